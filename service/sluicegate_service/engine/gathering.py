"""When to start the next commit.

A commit costs as much as several calls. A lone call goes at once; but while calls keep arriving the
replica has work to do anyway, so it lets them join until there is a lull. Timers are too coarse for
that, so it looks once in each turn of the event loop.
"""

import asyncio
import time
from collections.abc import Callable, Sized

LULL_SECONDS = 0.0002
LONGEST_SECONDS = 0.004
CROWD = 3  # calls in one commit
CROWD_MEMORY_SECONDS = 0.02


class Gathering:
    def __init__(self, queue: Sized, launch: Callable[[], None]) -> None:
        self._queue = queue
        self._launch = launch
        self._begun = False
        self._crowded_until = self._ends_by = self._lull_at = 0.0
        self._size = 0

    def saw_crowd(self) -> None:
        self._crowded_until = time.monotonic() + CROWD_MEMORY_SECONDS

    def begin(self) -> None:
        if not self._begun:
            self._begun, self._size = True, 0
            now = time.monotonic()
            self._ends_by = now + LONGEST_SECONDS if now < self._crowded_until else now
            asyncio.get_running_loop().call_soon(self._look)

    def _look(self) -> None:
        now = time.monotonic()
        if len(self._queue) > self._size:
            self._size, self._lull_at = len(self._queue), now + LULL_SECONDS
        if now < self._ends_by and now < self._lull_at:
            asyncio.get_running_loop().call_soon(self._look)
        else:
            self._begun = False
            self._launch()
