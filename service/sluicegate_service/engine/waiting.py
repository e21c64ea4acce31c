"""Requests that wait until they fit, first come first served.

A waiter sleeps in the queue of each of its counters. One timer a queue wakes those that are due,
and the committer decides them like any other job. Nothing polls: a queue is reviewed when its timer
fires, its members change, or any replica writes its counter.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Sequence, Set

from ..errors import Overloaded, ServiceError
from ..rules.decision import Decision, Reason
from ..rules.limit import SECOND, wall_clock
from ..stores.store import Record, Store
from .cache import Cache
from .counters import Counter
from .draft import Sheet
from .job import Job
from .queues import LATENESS, Forecast, Queue
from .waiter import Waiter


class WaitingRoom:
    def __init__(
        self,
        store: Store,
        cache: Cache,
        busy: Set[str],
        submit: Callable[[Sequence[Job]], None],
        capacity: int,
    ) -> None:
        self.queues: dict[str, Queue] = {}
        self.waiters: set[Waiter] = set()
        self._store = store
        self._cache = cache
        self._busy = busy
        self._submit = submit
        self._capacity = capacity
        self._touched: set[str] = set()
        self._refusal: ServiceError | None = None

    def has_waiters_before(self, job: Job, counter: Counter) -> bool:
        queue = self.queues.get(counter.id)
        return queue is not None and queue.waiters[0].seq < job.seq

    def behind_waiters(
        self, job: Job, sheet: Sheet, counter: Counter, cost: int
    ) -> Decision | None:
        """The denial of a job that may not pass earlier waiters, with a wait that counts them."""
        if not self.has_waiters_before(job, counter):
            return None
        tally = sheet.tally(counter)
        denial = tally.denial(cost) or tally.standing()
        if denial.reason != Reason.NEVER_FITS:
            due = self.queues[counter.id].forecast_before(job.seq, sheet, counter).due(cost)
            wait_ms = tally.ms_until(max(due, sheet.clock) + LATENESS)
            denial.retry_after_ms = max(wait_ms, denial.retry_after_ms or 0)
            denial.allowed, denial.reason = False, denial.reason or Reason.EXHAUSTED
        return denial

    def join(self, waiter: Waiter) -> None:
        if waiter.queued:
            return
        if self._refusal:
            raise self._refusal.with_traceback(None)
        if len(self.waiters) >= self._capacity:
            raise Overloaded(f"this replica already has {self._capacity:,} waiters")
        waiter.queued = True
        self.waiters.add(waiter)
        for counter in waiter.counters:
            queue = self.queues.get(counter.id) or self._open(counter)
            queue.add(waiter)

    def leave(self, waiter: Waiter) -> None:
        if not waiter.queued:
            return
        waiter.queued = waiter.asleep = False
        self.waiters.remove(waiter)
        for counter in waiter.counters:
            queue = self.queues[counter.id]
            queue.remove(waiter)
            if not queue.waiters:
                self._close(queue)
        self.touch(counter.id for counter in waiter.counters)

    def wake(self, waiters: Iterable[Waiter]) -> None:
        sleepers = [waiter for waiter in waiters if waiter.asleep]
        for waiter in sleepers:
            waiter.asleep = False
            waiter.call.renew_patience(time.monotonic())
        self._submit(sleepers)

    def touch(self, counter_ids: Iterable[str]) -> None:
        """Has these counters' queues reviewed soon."""
        idle = not self._touched
        self._touched.update(self.queues.keys() & counter_ids)
        if idle and self._touched:
            asyncio.get_running_loop().call_soon(self._review_touched)

    def turn_away(self, error: ServiceError) -> None:
        """Fails every waiter, now and from now on."""
        self._refusal = error
        for waiter in list(self.waiters):
            waiter.fail(error)

    def rebind(self, resolve: Callable[[Counter], Counter]) -> None:
        """Moves the waiters to a new config's limits."""
        for waiter in list(self.waiters):
            try:
                waiter.charges = [(resolve(counter), cost) for counter, cost in waiter.charges]
                waiter.counters = [counter for counter, _ in waiter.charges]
            except ServiceError as error:
                waiter.fail(error)
        for queue in self.queues.values():
            queue.counter, queue.forecast = resolve(queue.counter), None
        self.touch(self.queues)

    def _open(self, counter: Counter) -> Queue:
        def changed(record: Record) -> None:
            self._cache.hear(counter.id, record)
            self.touch([counter.id])  # what the cache knew already may still be news to the queue

        queue = self.queues[counter.id] = Queue(counter, self._store.watch(counter.id, changed))
        return queue

    def _close(self, queue: Queue) -> None:
        del self.queues[queue.counter.id]
        queue.stop_timer()
        queue.unwatch()

    def _review_touched(self) -> None:
        touched, self._touched = self._touched, set()
        # A busy counter is touched again when its commit ends.
        for counter_id in (touched & self.queues.keys()) - self._busy:
            queue = self.queues[counter_id]
            queue.stop_timer()
            ready: Iterable[Waiter] = queue.waiters  # if the counter is unreadable, to be told so
            with contextlib.suppress(ServiceError):
                ready = self._review(queue, Sheet(self._cache.get))
            self.wake(ready)

    def _review(self, queue: Queue, sheet: Sheet) -> Iterable[Waiter]:
        """Sets the timer, and finds those who are due or who can no longer fit in time."""
        forecast, whole = Forecast(sheet, queue.counter), queue.may_forecast()
        ready: dict[Waiter, None] = {}
        next_due = None
        for waiter in queue.waiters:
            forecast.book(waiter)
            due = waiter.due()
            if due > waiter.wait_until or (due <= sheet.clock and self._is_next(waiter, ready)):
                if waiter.asleep:
                    ready[waiter] = None
                continue
            if next_due is None and due > sheet.clock:
                next_due = due
            if not whole:
                break
        if whole:
            queue.forecast, queue.shrunk = forecast, False
        if next_due is not None:
            delay = (next_due - wall_clock()) / SECOND + 0.001
            queue.timer = asyncio.get_running_loop().call_later(
                delay, self.touch, [queue.counter.id]
            )
        return ready

    def _is_next(self, waiter: Waiter, ready: dict[Waiter, None]) -> bool:
        """Whether only those being woken stand before it. Others touch its queue as they go."""
        for counter in waiter.counters:
            queue = self.queues[counter.id]
            place = queue.place(waiter.seq)
            if place and queue.waiters[place - 1] not in ready:
                return False
        return True
