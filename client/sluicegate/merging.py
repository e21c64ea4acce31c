"""Merges concurrent calls into batches.

A batch is answered only when all its items are, so calls merge only with others that name the
same domains: each such set is a lane. A call that finds its lane empty goes at once, by itself,
from the caller's own thread or task. Calls that come meanwhile queue, and a sender carries them
when the lane is next free. Nobody waits for company.

Many lanes would each carry too little. Beyond a few, calls share one mixed lane, whose batches ask
the server to skip a domain that is locked; a skipped call then gets a lane of its own.

A lane exists only while it has a sender, and the last sender leaves only when the queue is empty.
Calls have no timers of their own. One watcher ends those whose deadline has passed, and sends a
queue that is stuck behind a slow answer: its calls must reach the server in time to learn of a
held mutex, rather than miss their deadline and count as an outage.
"""

import threading
from collections.abc import Awaitable, Hashable
from time import monotonic

from sluicegate.batch import MAX_BATCH, Call, Outcome, fail, send_batch
from sluicegate.errors import DeadlineExceeded, DomainLocked, SluicegateError
from sluicegate.failover import Failover
from sluicegate.methods import ACQUIRE
from sluicegate.runtime import Runtime, Waiter
from sluicegate.v1 import throttle_pb2 as pb

_TICK = 0.01
_STUCK_AFTER = 0.05
_MOST_LANES = 4
_MIXED = object()


class _Lane:
    __slots__ = ("batches", "last_sent", "name", "queue", "senders")

    def __init__(self, name: Hashable) -> None:
        self.name = name
        self.senders = 1
        self.queue: list[Call] = []
        self.batches: dict[int, list[Call]] = {}  # in flight, by id
        self.last_sent = monotonic()

    def share(self, overlap_from: int) -> tuple[int, int]:
        """How many senders the callers warrant, and how many calls each should carry."""
        callers = len(self.queue) + sum(map(len, self.batches.values()))
        if callers < overlap_from:
            return 1, callers
        return 2, min((callers + 1) // 2, MAX_BATCH)


class Merger:
    def __init__(self, failover: Failover, runtime: Runtime) -> None:
        self._failover, self._runtime = failover, runtime
        self._new_waiter = runtime.new_waiter
        self._lock = threading.Lock()
        self._lanes: dict[Hashable, _Lane] = {}
        self._watching = False

    def submit(
        self, name: Hashable, request: pb.AcquireRequest, deadline: float, may_mix: bool = True
    ) -> Awaitable[Outcome]:
        """To be awaited at once. No coroutine itself, as each costs a tenth of a merged call."""
        with self._lock:
            lane = self._lanes.get(name)
            if lane is not None:
                return self._enqueue(lane, request, deadline)
            if may_mix and (_MIXED in self._lanes or len(self._lanes) >= _MOST_LANES):
                return self._go_mixed(name, request, deadline)
            lane = self._lanes[name] = _Lane(name)
            return self._go_alone(lane, request, deadline)

    def close(self, error: SluicegateError) -> None:
        with self._lock:
            for lane in self._lanes.values():
                for calls in (lane.queue, *lane.batches.values()):
                    fail(calls, error)

    def _enqueue(self, lane: _Lane, request: pb.AcquireRequest, deadline: float) -> Waiter:
        waiter = self._new_waiter()
        lane.queue.append((request, deadline, waiter))
        if not self._watching:
            self._runtime.spawn(self._watch())
            self._watching = True
        return waiter

    async def _go_mixed(
        self, name: Hashable, request: pb.AcquireRequest, deadline: float
    ) -> Outcome:
        with self._lock:
            lane = self._lanes.get(_MIXED)
            if lane is None:
                lane = self._lanes[_MIXED] = _Lane(_MIXED)
                self._runtime.spawn(self._send(lane))
            waiter = self._enqueue(lane, request, deadline)
        outcome: Outcome = await waiter
        if isinstance(outcome, DomainLocked):
            return await self.submit(name, request, deadline, may_mix=False)
        return outcome

    async def _go_alone(
        self, lane: _Lane, request: pb.AcquireRequest, deadline: float
    ) -> pb.AcquireResponse:
        try:
            return await self._failover.call(ACQUIRE, request.SerializeToString(), deadline)
        finally:
            with self._lock:
                if lane.queue:
                    self._runtime.spawn(self._send(lane))
                else:
                    self._leave(lane)

    async def _send(self, lane: _Lane, batch: list[Call] | None = None) -> None:
        while batch := batch or self._next_batch(lane):
            try:
                await send_batch(self._failover, batch, skip_locked=lane.name is _MIXED)
                if len(batch) > 1:  # else a caller left on its own would never go alone again
                    await self._runtime.let_run(waiter for _, _, waiter in batch)
            finally:
                with self._lock:
                    del lane.batches[id(batch)]
            batch = None

    def _next_batch(self, lane: _Lane) -> list[Call] | None:
        with self._lock:
            senders, size = lane.share(self._runtime.overlap_from)
            if not lane.queue or lane.senders > senders:
                self._leave(lane)
                return None
            batch = self._take(lane, size)
            if lane.queue and lane.senders < senders:
                self._add_sender(lane, size)
            return batch

    def _take(self, lane: _Lane, size: int) -> list[Call]:
        batch, lane.queue = lane.queue[:size], lane.queue[size:]
        lane.batches[id(batch)] = batch
        lane.last_sent = monotonic()
        return batch

    def _add_sender(self, lane: _Lane, size: int) -> None:
        self._runtime.spawn(self._send(lane, self._take(lane, size)))
        lane.senders += 1

    def _leave(self, lane: _Lane) -> None:
        lane.senders -= 1
        if not lane.senders:
            del self._lanes[lane.name]

    async def _watch(self) -> None:
        while True:
            await self._runtime.sleep(_TICK)
            with self._lock:
                busy = [lane for lane in self._lanes.values() if lane.queue or lane.batches]
                for lane in busy:
                    self._tend(lane, monotonic())
                if not busy:
                    self._watching = False
                    return

    def _tend(self, lane: _Lane, now: float) -> None:
        for calls in (lane.queue, *lane.batches.values()):
            if overdue := [call for call in calls if call[1] <= now]:
                fail(overdue, DeadlineExceeded("no answer came before the deadline"))
        if now - lane.last_sent >= _STUCK_AFTER:
            while lane.queue:
                self._add_sender(lane, MAX_BATCH)
