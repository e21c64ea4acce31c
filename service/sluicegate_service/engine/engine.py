"""What every front calls: hands a call's jobs to the committer and waits for their answers."""

import time
from collections.abc import Sequence
from typing import Any

from ..config.policy import Policy
from ..config.settings import Capacity
from ..errors import NotFound, Overloaded, ServiceError, StoreDown, Unavailable
from ..rules.decision import Decision
from ..rules.limit import MILLISECOND
from ..stores.store import Store
from ..tasks import Tasks
from . import requests as bounds
from .acquiring import (
    BLOCK_RECEIPT_TTL,
    AcquireJob,
    Block,
    Charges,
    ItemizedJob,
    PrefetchJob,
    RunJob,
)
from .amending import PauseJob, ResetJob, SettleJob
from .cache import Cache
from .committer import Committer
from .counters import Counter, Counters
from .fallback import Fallback
from .intake import Intake
from .job import Call, Job
from .observer import Observer
from .reports import Reports
from .requests import Batch, Request, check_number, check_text
from .waiter import Waiter
from .waiting import WaitingRoom


class Engine:
    """`timeout` is always the seconds left until the caller's deadline, if it has one."""

    def __init__(
        self, store: Store, policy: Policy, capacity: Capacity, observer: Observer
    ) -> None:
        self._store = store
        self._observer = observer
        self._tasks = Tasks()
        cache = Cache(capacity.counter_cache)
        self._committer = committer = Committer(store, cache, self._tasks, observer)
        self._room = WaitingRoom(store, cache, committer.busy, committer.submit, capacity.waiters)
        committer.on_commit = self._room.touch
        self._fallback = Fallback()
        self._queued, self._max_queued = 0, capacity.queued_requests
        self.stopping: Unavailable | None = None
        self.reload(policy)

    def start(self) -> None:
        self._tasks.spawn(self._committer.keep_up())

    def drain(self) -> None:
        """Sends waiters to other replicas. Everything else is still answered."""
        self.stopping = Unavailable("this replica is shutting down")
        self._room.turn_away(self.stopping)

    async def close(self) -> None:
        await self._tasks.stop()

    def reload(self, policy: Policy) -> None:
        self.policy = policy
        self._counters = Counters(policy)
        self._intake = Intake(self._counters, self._room)
        self.reports = Reports(self._store, self._counters)
        self._room.rebind(self._resolve_again)

    def why_not_ready(self) -> str | None:
        fault = self.stopping or self._store.fault
        if isinstance(fault, StoreDown) and self.policy.answers_without_store():
            return None
        return str(fault) if fault else None

    async def acquire(self, request: Request, timeout: float | None) -> Decision:
        job = self._intake.job(Call(timeout), request)
        try:
            decision: Decision = await self._answer(job)
            return decision
        finally:
            if isinstance(job, Waiter):
                job.timer.cancel()
                self._room.leave(job)

    async def acquire_batch(
        self, requests: Batch, timeout: float | None, *, skip_locked: bool = False
    ) -> list[Decision | ServiceError]:
        """The answers in order. One with `repeats` stands for that many more requests."""
        call = Call(timeout, skip_locked=skip_locked)
        items = self._intake.batch(call, requests)
        await self._complete(call, [item for item in items if isinstance(item, Job)])
        answers: list[Decision | ServiceError] = []
        for item in items:
            answer = self._outcome(item) if isinstance(item, Job) else item
            if isinstance(answer, list):
                answers += answer
            elif isinstance(item, RunJob):
                answers += [answer] * item.size
            else:
                answers.append(answer)
        return answers

    async def acquire_itemized(self, charges: Charges, timeout: float | None) -> list[Decision]:
        """For a front that makes its own counters: a decision for each charge, all or nothing."""
        job = ItemizedJob(Call(timeout), self._room, charges)
        decisions: list[Decision] = await self._answer(job)
        return decisions

    async def prefetch(
        self, name: str, key: str, request_id: str, permits: int, timeout: float | None
    ) -> Block:
        counter = self._counters.resolve(name, key)
        check_text("request_id", request_id, required=True)
        check_number("permits", permits, bounds.MAX_PERMITS, least=1)
        if not PrefetchJob.suits(counter):
            return Block(unsupported=True)
        job = PrefetchJob(Call(timeout), self._room, [(counter, permits)])
        job.remember_as(request_id, BLOCK_RECEIPT_TTL)
        block: Block = await self._answer(job)
        if block.grant:
            self._observer.decided(counter.plan.label, block.grant, block.permits)
        return block

    async def settle(
        self, name: str, key: str, request_id: str, cost: int, timeout: float | None
    ) -> None:
        counter = self._counters.resolve(name, key)
        check_text("request_id", request_id, required=True)
        check_number("cost", cost)
        await self._answer(SettleJob(Call(timeout), counter, request_id, cost))

    async def pause(self, name: str, key: str, duration_ms: int, timeout: float | None) -> None:
        counter = self._counters.resolve(name, key)
        check_number("duration_ms", duration_ms, bounds.MAX_PAUSE_MS)
        await self._answer(PauseJob(Call(timeout), counter, duration_ms * MILLISECOND))

    async def reset(self, name: str, key: str, timeout: float | None) -> None:
        await self._answer(ResetJob(Call(timeout), self._counters.resolve(name, key)))

    def _resolve_again(self, old: Counter) -> Counter:
        counter = self._counters.resolve(old.domain, old.key)
        if counter.id != old.id:
            raise NotFound(f"domain {old.domain!r} is no longer in the config")
        return counter

    async def _answer(self, job: Job) -> Any:
        await self._complete(job.call, (job,))
        answer = self._outcome(job)
        if isinstance(answer, ServiceError):
            raise answer.with_traceback(None)
        return answer

    async def _complete(self, call: Call, jobs: Sequence[Job]) -> None:
        if jobs:
            size = sum([job.size for job in jobs])
            if self._queued + size > self._max_queued:
                raise Overloaded(f"this replica already has {self._queued:,} requests queued")
            self._queued += size
            self._committer.submit(jobs)
            try:
                await call.finished
            finally:
                self._queued -= size
        self._observer.answered(time.monotonic() - call.started)

    def _outcome(self, job: Job) -> Any:
        answer = job.answer
        if isinstance(answer, StoreDown) and isinstance(job, (AcquireJob, RunJob)):
            answer = answer if isinstance(job, PrefetchJob) else self._fallback.answer(job, answer)
        if isinstance(answer, Decision) and isinstance(job, AcquireJob):
            self._observer.decided(job.named[answer.charge_index][0].plan.label, answer, 1)
        elif isinstance(answer, list):
            # Beside a denial, an itemized request's other charges were not granted either.
            void = isinstance(job, ItemizedJob) and not all(it.allowed for it in answer)
            for decision in (it for it in answer if not it.allowed) if void else answer:
                count = 1 + len(decision.repeats)
                self._observer.decided(job.counters[0].plan.label, decision, count)
        return answer
