"""Requests that wait until they fit, first come first served.

A waiter sleeps in the queue of each of its counters. A forecast charges the waiters in order to a
copy of the counter, which tells when each is due. One timer a queue wakes those that are, and the
committer decides them like any other job. Nothing polls: a queue is reviewed when its timer fires,
its members change, or any replica writes its counter.
"""

import asyncio
import contextlib
import time
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Sequence, Set
from operator import attrgetter

from ..errors import Overloaded, ServiceError
from ..rules.decision import Decision, Reason
from ..rules.limit import MILLISECOND, SECOND, wall_clock
from ..rules.tally import Tally
from ..stores.store import Record, Store
from .acquiring import AcquireJob, Charges
from .cache import Cache
from .counters import Counter
from .draft import Draft, Group, Sheet
from .job import Call, Job

# A woken waiter is granted a little late, and a window that it opens closes that much later.
LATENESS = 5 * MILLISECOND
# A whole forecast stands this long for each waiter in it, so long queues cannot hog the process.
FORECAST_SECONDS_A_WAITER = 50e-6
ALWAYS_FORECAST_UP_TO = 100
NEVER = 2**63

_seq = attrgetter("seq")


class Waiter(AcquireJob):
    __slots__ = ("asleep", "dues", "queued", "timer", "wait_until")

    def __init__(
        self, call: Call, room: "WaitingRoom", charges: Charges, txn_id: str, max_wait_ms: int
    ) -> None:
        super().__init__(call, room, charges, txn_id)
        seconds = min(max_wait_ms / 1_000, call.answer_by - call.started)
        self.wait_until = wall_clock() + int(seconds * SECOND)
        self.dues: dict[str, int] = {}  # by counter: when it fits there
        self.queued = self.asleep = False
        self.timer = asyncio.get_running_loop().call_later(seconds + 0.002, self._time_is_up)

    def due(self) -> int:
        return max(self.dues.values())

    def screen(self, sheet: Sheet) -> bool:
        if not super().screen(sheet):
            return False
        if not self.answer.allowed and self.due() <= self.wait_until:
            self.room.join(self)
        else:
            self.room.leave(self)
        return True

    def decide(self, draft: Draft, group: Group) -> None:
        super().decide(draft, group)
        # If this grant does not commit, the waiter is decided again ahead of its followers.
        if self.answer.allowed:
            self.room.leave(self)

    def deliver(self) -> None:
        if self.queued and isinstance(self.answer, Decision):
            self.asleep = True
            self.conflicts, self.blocked_since = 0, 0.0
            self.room.touch(counter.id for counter in self.counters)
            if wall_clock() > self.wait_until:
                self._time_is_up()
        else:
            self.room.leave(self)
            super().deliver()

    def fail(self, error: ServiceError) -> None:
        self.room.leave(self)
        super().fail(error)

    def _denials(self, sheet: Sheet) -> list[Decision | None]:
        denials = super()._denials(sheet)
        for counter, denial in zip(self.counters, denials, strict=True):
            wait_ms = denial.retry_after_ms if denial else 0
            self.dues[counter.id] = (
                NEVER if wait_ms is None else sheet.clock + wait_ms * MILLISECOND
            )
        return denials

    def _time_is_up(self) -> None:
        self.room.wake([self])


class Forecast:
    """A counter as it will be once the waiters up to `through` have been served."""

    def __init__(self, sheet: Sheet, counter: Counter) -> None:
        self.through = 0
        self.revision = sheet.record(counter.id).revision
        self.made_at = time.monotonic()
        self._id = counter.id
        self._tally: Tally = sheet.tally(counter).copy()
        self._last_due = sheet.clock

    def due(self, cost: int) -> int:
        fits_at, _ = self._tally.fits_at(cost)
        if fits_at is None:
            return NEVER
        return self._last_due if fits_at == self._tally.now else fits_at

    def book(self, waiter: Waiter) -> None:
        cost = waiter.charges[waiter.keys.index(self._id)][1]
        waiter.dues[self._id] = self.due(cost)
        due = waiter.due()
        if due <= waiter.wait_until:
            if due > self._last_due or not self.through:
                self._tally.bind(self._tally.limits, due + LATENESS)
            self._tally.charge(cost)
            self._last_due = due
        self.through = waiter.seq


class Queue:
    def __init__(self, counter: Counter, unwatch: Callable[[], None]) -> None:
        self.counter = counter
        self.unwatch = unwatch
        self.waiters: list[Waiter] = []  # in order of arrival
        self.forecast: Forecast | None = None
        self.shrunk = False
        self.timer: asyncio.TimerHandle | None = None

    def place(self, seq: int) -> int:
        return bisect_left(self.waiters, seq, key=_seq)

    def may_forecast(self) -> bool:
        if self.forecast is None or len(self.waiters) <= ALWAYS_FORECAST_UP_TO:
            return True
        age = time.monotonic() - self.forecast.made_at
        return age > len(self.waiters) * FORECAST_SECONDS_A_WAITER

    def forecast_before(self, seq: int, sheet: Sheet, counter: Counter) -> Forecast:
        """Goes on from the last forecast where it can, so that each arrival costs one booking."""
        forecast = self.forecast
        stale = forecast and (self.shrunk or forecast.revision != sheet.record(counter.id).revision)
        if forecast is None or forecast.through >= seq or (stale and self.may_forecast()):
            forecast = self.forecast = Forecast(sheet, counter)
            self.shrunk = False
        for waiter in self.waiters[self.place(forecast.through + 1) : self.place(seq)]:
            forecast.book(waiter)
        return forecast

    def stop_timer(self) -> None:
        if self.timer:
            self.timer.cancel()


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
            insort(queue.waiters, waiter, key=_seq)

    def leave(self, waiter: Waiter) -> None:
        if not waiter.queued:
            return
        waiter.queued = waiter.asleep = False
        self.waiters.remove(waiter)
        for counter in waiter.counters:
            queue = self.queues[counter.id]
            del queue.waiters[queue.place(waiter.seq)]
            queue.shrunk = True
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
            if record.revision > self._cache.get(counter.id).revision:
                self._cache.learn(counter.id, record)
                self.touch([counter.id])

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
