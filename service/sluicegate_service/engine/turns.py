"""Jobs that wait for a domain's mutex.

Safety comes from the compares in each commit; the mutex adds fairness when replicas keep colliding,
and lets an operator stop a domain. A replica has one place in each domain's line, and a turn is one
commit of all the jobs that waited for it.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from operator import attrgetter
from typing import TYPE_CHECKING

from ..errors import MutexHeld, ServiceError
from ..stores.store import Store, Turn
from ..tasks import Tasks
from .job import Job
from .observer import Observer

if TYPE_CHECKING:
    from .committer import Committer

REVIEW_SECONDS = 0.05
# After a contended turn, arrivals go straight to the line for this long, as a free try would fail.
LINGER_SECONDS = 0.02


class Line:
    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.arrival = asyncio.Event()

    def take(self) -> list[Job]:
        jobs, self.jobs = self.jobs, []
        self.arrival.clear()
        return sorted((job for job in jobs if job.is_wanted()), key=attrgetter("seq"))


class Turns:
    def __init__(
        self, committer: "Committer", store: Store, tasks: Tasks, observer: Observer
    ) -> None:
        self.lines: dict[str, Line] = {}
        self._committer = committer
        self._store = store
        self._tasks = tasks
        self._observer = observer

    def jobs(self) -> Iterator[Job]:
        return (job for line in self.lines.values() for job in line.jobs)

    def divert(self, job: Job) -> bool:
        """Parks the job if one of its domains has a line."""
        for counter in job.counters:
            if counter.scope in self.lines:
                self.park(job, counter.scope)
                return True
        return False

    def park(self, job: Job, scope: str) -> None:
        line = self.lines.get(scope)
        if line is None:
            line = self.lines[scope] = Line()
            self._tasks.spawn(self._serve(scope, line))
        job.blocked_since = job.blocked_since or time.monotonic()
        line.jobs.append(job)
        line.arrival.set()

    async def _serve(self, scope: str, line: Line) -> None:
        try:
            while line.jobs and (turn := await self._await_turn(scope, line)):
                await self._committer.run_in_line(line.take(), scope, turn)
                if not turn.waited and not any(job.conflicts for job in line.jobs):
                    break
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(LINGER_SECONDS):
                        await line.arrival.wait()
        except ServiceError as error:
            self._observer.store_failed()
            for job in line.take():
                job.fail(error)
        finally:
            del self.lines[scope]
            self._committer.resubmit(line.take())

    async def _await_turn(self, scope: str, line: Line) -> Turn | None:
        """None if no job is left to wait for."""
        started = time.monotonic()
        locking = asyncio.create_task(self._store.lock(scope))
        try:
            while line.jobs or locking.done():
                if (await asyncio.wait([locking], timeout=REVIEW_SECONDS))[0]:
                    return locking.result()
                await self._review(scope, line)
            return None
        finally:
            locking.cancel()
            self._observer.waited_for_mutex(time.monotonic() - started)

    async def _review(self, scope: str, line: Line) -> None:
        """Answers what needs no mutex, and what has waited too long."""
        jobs = await self._committer.screen(line.take())
        now = time.monotonic()
        for job in (job for job in jobs if job.grants):
            if now >= min(job.blocked_since + job.call.mutex_patience, job.call.answer_by):
                waited = now - job.blocked_since
                job.fail(MutexHeld(f"the mutex of {scope} has been held for {waited:.1f} s"))
            else:
                job.call.renew_patience(now)
                self.park(job, scope)
        if amendments := [job for job in jobs if not job.grants]:
            await self._committer.run_in_line(amendments, scope, None)
