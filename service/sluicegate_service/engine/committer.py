"""The commit loop: decide what has queued, commit it, answer or decide again.

A counter has one commit in flight at most. Arrivals queue meanwhile, and the next commit carries
them all. A commit whose outcome is unknown fails its calls and is never sent again.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from ..errors import ServiceError, Unavailable
from ..rules.limit import SECOND
from ..stores.store import EXPIRY_MARGIN, Blocked, Conflict, Outcome, Store, Turn
from ..tasks import Tasks
from .cache import Cache
from .draft import Draft, Group, Sheet
from .gathering import Gathering
from .job import Job
from .observer import Observer
from .rivals import Rivals
from .stalls import Stalls
from .turns import Turns

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 4
MAX_JOBS_A_DRAFT = 1_024
# A conflict or two is only a stale cache, and one stale key is no reason to lock a per_key domain.
CONFLICTS_BEFORE_MUTEX = 3
CONFLICTS_BEFORE_MUTEX_PER_KEY = 5
UPKEEP_SECONDS = 0.05


class Committer:
    def __init__(self, store: Store, cache: Cache, tasks: Tasks, observer: Observer) -> None:
        self.busy: set[str] = set()
        self.on_commit: Callable[[Iterable[str]], None] = lambda counter_ids: None
        self._store = store
        self._cache = cache
        self._tasks = tasks
        self._observer = observer
        self._turns = Turns(self, store, tasks, observer)
        self._queue: deque[Job] = deque()
        self._stalls = Stalls(store)
        self._in_flight = 0
        self._rivals = Rivals(store, cache, self.busy)
        self._gathering = Gathering(self._queue, self._rivals, self._launch)

    def submit(self, jobs: Sequence[Job]) -> None:
        self._queue.extend(jobs)
        key = jobs[0].keys[0] if len(jobs) == 1 else None
        if key in self.busy and key not in self._cache.denying:
            return  # the end of that commit starts the next
        if self._queue and self._in_flight < MAX_IN_FLIGHT:
            self._gathering.begin()

    def resubmit(self, jobs: Sequence[Job]) -> None:
        """Ahead of later arrivals, and at once: what was just learnt of their keys goes stale."""
        self._queue.extendleft(reversed(jobs))
        if jobs:
            self._launch()
        self.submit(())

    async def run_in_line(self, jobs: list[Job], scope: str, turn: Turn | None) -> None:
        """Commits jobs from a domain's line, on fresh state. The rest go back to the line."""
        await self._refresh(jobs[:MAX_JOBS_A_DRAFT])
        waiting = deque(jobs)
        draft, groups = self._draft(waiting, divert=False)
        for job in chain(waiting, await self._commit(draft, groups, turn)):
            self._turns.park(job, scope)
        self.submit(())

    async def screen(self, jobs: list[Job]) -> list[Job]:
        """Answers the jobs that fresh state denies, and returns the others."""
        await self._refresh(jobs)
        return self._answer_from_cache(jobs, is_fresh=lambda key: True)

    async def keep_up(self) -> None:
        while True:
            await asyncio.sleep(UPKEEP_SECONDS)
            self._cache.tidy()
            self._rivals.tidy()
            self._stalls.fail_overdue(chain(self._queue, self._turns.jobs()))

    async def _refresh(self, jobs: list[Job]) -> None:
        """Reads what the jobs read, or fails them."""
        keys = {key for job in jobs for key in job.keys}
        try:
            records = await self._stalls.timed(self._store.read(keys), jobs)
        except ServiceError as error:
            self._observer.store_failed()
            for job in jobs:
                job.fail(error)
            return
        for key, record in records.items():
            self._cache.learn(key, record)

    def _launch(self) -> None:
        waiting = len(self._queue)
        if self._cache.denying:
            self._first_check()
        draft, groups = self._draft(self._queue, divert=True)
        if groups:
            self._in_flight += 1
            self._tasks.spawn(self._fly(draft, groups))
        if waiting > MAX_JOBS_A_DRAFT and len(self._queue) < waiting:
            self.submit(())

    def _first_check(self) -> None:
        """Denies what freshly confirmed state denies, with no lock and no call to the store."""
        jobs = [self._queue.popleft() for _ in range(min(len(self._queue), MAX_JOBS_A_DRAFT))]
        # Receipts are never fresh here, so a request_id is looked up before it is denied.
        others = self._answer_from_cache(jobs, self._cache.is_freshly_denying)
        self._queue.extendleft(reversed(others))

    def _answer_from_cache(self, jobs: list[Job], is_fresh: Callable[[str], bool]) -> list[Job]:
        """Answers the jobs that need no write and read only fresh keys. Returns the others."""
        sheet, others = Sheet(self._cache.get), []
        for job in filter(Job.is_wanted, jobs):
            if all(map(is_fresh, job.keys)) and sheet.answers(job):
                job.deliver()
            else:
                others.append(job)
        return others

    async def _fly(self, draft: Draft, groups: list[Group]) -> None:
        try:
            retries = await self._commit(draft, groups, None)
        finally:
            self._in_flight -= 1
        self.resubmit([job for job in retries if not self._yield_to_rivals(job)])

    def _draft(self, queue: deque[Job], *, divert: bool) -> tuple[Draft, list[Group]]:
        """Takes what it can from the front of the queue."""
        draft = Draft(self._cache.get, self.busy, self._store.shortage)
        fault, turns, later = self._store.fault, self._turns, []
        for _ in range(min(len(queue), MAX_JOBS_A_DRAFT)):
            job = queue.popleft()
            if fault:
                job.fail(fault)
            elif not job.is_wanted() or (divert and turns.lines and turns.divert(job)):
                continue
            elif not draft.add(job):
                later.append(job)
        queue.extendleft(reversed(later))
        self.busy.update(draft.group_of)
        return draft, draft.seal()

    async def _commit(self, draft: Draft, groups: list[Group], turn: Turn | None) -> list[Job]:
        """Returns the jobs that must be decided again."""
        jobs = [job for group in groups for job in group.jobs]
        outcomes: Sequence[Outcome]
        try:
            commit = self._store.commit([group.change for group in groups], turn)
            outcomes = await self._stalls.timed(commit, jobs)
        except Exception:
            log.exception("a commit crashed")
            outcomes = [ServiceError("internal error: see the replica's log")] * len(groups)
        finally:
            self.busy.difference_update(draft.group_of)
        if time.monotonic() - draft.started > EXPIRY_MARGIN / SECOND:
            late = Unavailable("the commit was acknowledged too late to rely on")
            outcomes = [late] * len(groups)
        self._observer.committed(sum([job.size for job in jobs]))
        retries: list[Job] = []
        for group, outcome in zip(groups, outcomes, strict=True):
            if isinstance(outcome, int):
                self._succeed(draft, group, outcome)
            else:
                retries += self._recover(group, outcome)
        if any(isinstance(outcome, ServiceError) for outcome in outcomes):
            self._observer.store_failed()
        self.on_commit(draft.group_of)
        return retries

    def _succeed(self, draft: Draft, group: Group, revision: int) -> None:
        for put in group.change.puts:
            self._cache.put(put.key, put.value, revision, put.lease)
        for counter in group.counters:
            tally = draft.tallies.get(counter.id)
            if tally and tally.shadow_denials:
                self._observer.shadow_denied(counter.plan.label, tally.shadow_denials)
            if group.denies:
                self._cache.confirm_denying(counter.id, draft.started)
        for job in group.jobs:
            job.deliver()

    def _recover(self, group: Group, outcome: Conflict | Blocked | ServiceError) -> list[Job]:
        if isinstance(outcome, Blocked):
            retries = []
            for job in group.jobs:
                if any(counter.scope == outcome.domain for counter in job.counters):
                    self._turns.park(job, outcome.domain)
                else:
                    retries.append(job)
            return retries
        for key in group.change.expects:
            self._cache.forget(key)
        if isinstance(outcome, ServiceError):
            for job in group.jobs:
                job.fail(outcome)
            return []
        self._observer.conflicted()
        for counter in group.counters:
            if group.change.expects[counter.id] and not counter.plan.per_key:
                self._rivals.collided(counter.id)
        for key, record in outcome.records.items():
            self._cache.learn(key, record)
        for job in group.jobs:
            job.conflicts += 1
        return group.jobs

    def _yield_to_rivals(self, job: Job) -> bool:
        """Parks a job that keeps colliding."""
        if self._turns.divert(job):
            return True
        shared = [counter for counter in job.counters if not counter.plan.per_key]
        if job.conflicts < (CONFLICTS_BEFORE_MUTEX if shared else CONFLICTS_BEFORE_MUTEX_PER_KEY):
            return False
        self._turns.park(job, (shared or job.counters)[0].scope)
        return True
