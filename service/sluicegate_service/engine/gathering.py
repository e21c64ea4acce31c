"""When to start the next commit.

A commit costs as much as several calls. A lone call goes at once; but while calls keep arriving the
replica has work to do anyway, so it lets them join until there is a lull. Timers are too coarse for
that, so it looks once in each turn of the event loop. With rivals, a commit also undoes theirs, so
it waits for a longer lull.
"""

import asyncio
import time
from collections.abc import Callable, Collection
from itertools import islice

from .job import Job
from .rivals import Rivals

LULL_SECONDS = 0.0002
LULL_WITH_RIVALS_SECONDS = 0.001
LONGEST_SECONDS = 0.004
CROWD = 3  # calls queued at once
MEMORY_SECONDS = 0.05  # of a crowd or a rival


class Gathering:
    def __init__(self, queue: Collection[Job], rivals: Rivals, launch: Callable[[], None]) -> None:
        self._queue = queue
        self._rivals = rivals
        self._launch = launch
        self._begun = False
        self._crowded_until = self._ends_by = self._lull_at = 0.0
        self._size = 0

    def begin(self) -> None:
        if not self._begun:
            self._begun, self._size = True, 0
            now = time.monotonic()
            self._ends_by = now + LONGEST_SECONDS if now < self._crowded_until else now
            asyncio.get_running_loop().call_soon(self._look)

    def _look(self) -> None:
        now, loop = time.monotonic(), asyncio.get_running_loop()
        if len(self._queue) > self._size:
            self._size, self._lull_at = len(self._queue), now + LULL_SECONDS
        if now >= self._ends_by or now >= self._lull_at:
            self._end(now)
        elif now - self._rivals.seen_at < MEMORY_SECONDS:
            loop.call_later(LULL_WITH_RIVALS_SECONDS, self._look)
        else:
            loop.call_soon(self._look)

    def _end(self, now: float) -> None:
        self._begun = False
        sample = islice(self._queue, 0, 1_024, 1 + min(len(self._queue), 1_024) // 8)
        if len(self._queue) >= CROWD and len({job.call for job in sample}) >= CROWD:
            self._crowded_until = now + MEMORY_SECONDS
        self._launch()
