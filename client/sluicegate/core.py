"""Everything that Client and AsyncClient do, written once."""

import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from time import monotonic
from typing import Any, TypeVar

from google.protobuf.message import Message

from sluicegate import methods, usage
from sluicegate.batch import MAX_BATCH, Call, Outcome, send_batch, unwrap
from sluicegate.decision import Decision
from sluicegate.errors import ClientClosed, InvalidRequest, Outage, SluicegateError, Unauthenticated
from sluicegate.failover import Failover, Peer
from sluicegate.merging import Merger
from sluicegate.methods import Method
from sluicegate.options import Options
from sluicegate.prefetch import Prefetcher
from sluicegate.requests import (
    MAX_PAUSE,
    MAX_WAIT,
    Charge,
    Request,
    acquire_message,
    check_seconds,
    message,
    milliseconds,
)
from sluicegate.runtime import Runtime
from sluicegate.usage import LedgerEntry, Usage
from sluicegate.v1 import throttle_pb2 as pb

R = TypeVar("R")

_log = logging.getLogger(__name__)
_PAGE = 1000
_RETRY_OUTAGE_AFTER_MS = 1000
_WARN_EVERY = 10.0


class Core:
    def __init__(self, options: Options, failover: Failover, runtime: Runtime) -> None:
        self._timeout, self._on_error, self._runtime = options.timeout, options.on_error, runtime
        self._failover = failover
        self._merger = Merger(self._failover, runtime)
        self.prefetcher = (
            Prefetcher(options.prefetch, self._failover, runtime) if options.prefetch else None
        )
        self._warn_after = 0.0
        self.closed = False

    async def acquire(
        self,
        domain: str,
        txn_id: str,
        cost: int,
        key: str,
        also: Sequence[Charge],
        request_id: str,
        wait: float,
        timeout: float | None,
    ) -> Decision:
        request = acquire_message(domain, txn_id, cost, key, also, request_id)
        deadline = self._deadline(timeout)
        lane = frozenset([domain, *(charge.domain for charge in also)]) if also else domain
        try:
            if self.prefetcher:
                return await self._with_prefetch(self.prefetcher, lane, request, wait, deadline)
            if wait:
                return Decision(await self._wait_in_line(request, wait, deadline))
            return Decision(unwrap(await self._merger.submit(lane, request, deadline)))
        except Outage as error:
            return self._degrade(error)

    async def acquire_many(
        self, requests: Iterable[Request], timeout: float | None
    ) -> list[Decision]:
        deadline = self._deadline(timeout)
        calls = [self._prepare(request, deadline) for request in requests]
        for start in range(0, len(calls), MAX_BATCH):
            await send_batch(self._failover, calls[start : start + MAX_BATCH])
        outcomes = [await waiter for _, _, waiter in calls]
        # Raising is safe only when it hides no grant.
        fatal = Unauthenticated | ClientClosed | (Outage if self._on_error == "raise" else None)
        if outcomes and all(isinstance(outcome, fatal) for outcome in outcomes):
            raise outcomes[0]
        return [self._item_decision(outcome) for outcome in outcomes]

    async def inspect(self, domain: str, key: str, timeout: float | None) -> Usage:
        request = message(pb.InspectRequest, domain=domain, key=key)
        response = await self._call(methods.INSPECT, request, timeout)
        return usage.from_inspection(domain, key, response)

    async def settle(
        self, domain: str, request_id: str, cost: int, key: str, timeout: float | None
    ) -> None:
        request = message(
            pb.SettleRequest, domain=domain, key=key, request_id=request_id, cost=cost
        )
        await self._call(methods.SETTLE, request, timeout)

    async def settle_grant(
        self, decision: Decision, domain: str, request_id: str, cost: int, key: str
    ) -> None:
        """Settles after the work is done, when an outage should not undo `on_error`."""
        try:
            if not decision.degraded:  # else nothing was recorded
                await self.settle(domain, request_id, cost, key, None)
        except Outage as error:
            self._degrade(error)

    async def pause(self, domain: str, seconds: float, key: str, timeout: float | None) -> None:
        duration_ms = milliseconds(check_seconds("a pause", seconds, MAX_PAUSE))
        request = message(pb.PauseRequest, domain=domain, key=key, duration_ms=duration_ms)
        await self._call(methods.PAUSE, request, timeout)
        if self.prefetcher:
            await self.prefetcher.forget(domain, key, self._deadline(timeout))

    async def reset(self, domain: str, key: str, timeout: float | None) -> None:
        request = message(pb.ResetRequest, domain=domain, key=key)
        if self.prefetcher:
            await self.prefetcher.forget(domain, key, self._deadline(timeout))
        await self._call(methods.RESET, request, timeout)

    async def list_counters(self, domain: str, key: str, most: int | None) -> list[Usage]:
        request = message(pb.ListCountersRequest, domain=domain, key=key)
        found = await self._pages(methods.LIST_COUNTERS, request, lambda it: it.counters, most)
        return [usage.from_counter(counter) for counter in found]

    async def list_ledger(self, domain: str, key: str, most: int | None) -> list[LedgerEntry]:
        request = message(pb.ListLedgerRequest, domain=domain, key=key)
        found = await self._pages(methods.LIST_LEDGER, request, lambda it: it.entries, most)
        return [usage.from_entry(entry) for entry in found]

    async def close(self, close_pool: Callable[[], None]) -> None:
        if self.closed:
            return
        self.closed = True
        try:
            if self.prefetcher:
                await self.prefetcher.close()
        finally:
            close_pool()  # first, so that no call can borrow after the loans are ended
            self._merger.close(ClientClosed("the client was closed during the call"))
            self._failover.close()

    def _deadline(self, timeout: float | None) -> float:
        if self.closed:
            raise ClientClosed("the client is closed")
        return monotonic() + (
            self._timeout if timeout is None else check_seconds("timeout", timeout)
        )

    async def _call(self, method: Method[R], request: Message, timeout: float | None) -> R:
        deadline = self._deadline(timeout)
        return await self._failover.call(method, request.SerializeToString(), deadline)

    async def _pages(
        self, method: Method[Any], request: Any, items: Callable[[Any], Any], most: int | None
    ) -> list[Any]:
        found: list[Any] = []
        while most is None or len(found) < most:
            request.page_size = _PAGE if most is None else min(_PAGE, most - len(found))
            page = await self._call(method, request, None)
            found += items(page)
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
        return found[:most]

    async def _wait_in_line(
        self, request: pb.AcquireRequest, wait: float, deadline: float
    ) -> pb.AcquireResponse:
        until = monotonic() + check_seconds("wait", wait, MAX_WAIT)

        async def attempt(peer: Peer) -> pb.AcquireResponse:
            request.max_wait_ms = max(0, milliseconds(until - monotonic()))
            return await peer.call(methods.ACQUIRE, request.SerializeToString(), deadline + wait)

        return await self._failover.retry(attempt, deadline + wait)

    async def _with_prefetch(
        self,
        prefetcher: Prefetcher,
        lane: Hashable,
        request: pb.AcquireRequest,
        wait: float,
        deadline: float,
    ) -> Decision:
        plain = not (wait or request.also or request.request_id or request.HasField("cost"))
        if plain and (permit := await prefetcher.restock(request.domain, request.key, deadline)):
            return permit
        first_sent = monotonic()
        while True:
            sent_at = monotonic()
            if wait:
                left = max(0, check_seconds("wait", wait, MAX_WAIT) - (sent_at - first_sent))
                response = await self._wait_in_line(request, left, deadline + wait - left)
            else:
                response = unwrap(await self._merger.submit(lane, request, deadline))
            if response.reason != pb.REASON_EXHAUSTED:
                return Decision(response)
            full: Any = (
                request.also[response.charge_index - 1] if response.charge_index else request
            )
            if not await prefetcher.reclaim(full.domain, full.key, sent_at, deadline + wait):
                return Decision(response)

    def _prepare(self, request: Request, deadline: float) -> Call:
        if not isinstance(request, Request):
            raise InvalidRequest(f"acquire_many takes Request objects, not {type(request)}")
        waiter = self._runtime.new_waiter()
        try:
            return acquire_message(*request), deadline, waiter
        except InvalidRequest as error:
            waiter.set_result(error)
            return pb.AcquireRequest(), deadline, waiter

    def _item_decision(self, outcome: Outcome) -> Decision:
        if not isinstance(outcome, Exception):
            return Decision(outcome)
        if not isinstance(outcome, SluicegateError):
            raise outcome
        if isinstance(outcome, Outage) and self._on_error != "raise":
            return self._degrade(outcome)
        return Decision(pb.AcquireResponse(), outcome)

    def _degrade(self, error: Outage) -> Decision:
        if self._on_error == "raise":
            raise error
        if monotonic() >= self._warn_after:
            self._warn_after = monotonic() + _WARN_EVERY
            _log.warning("following on_error=%r after %r", self._on_error, error)
        if self._on_error == "allow":
            return Decision(pb.AcquireResponse(allowed=True, degraded=True), error)
        denial = pb.AcquireResponse(degraded=True, retry_after_ms=_RETRY_OUTAGE_AFTER_MS)
        return Decision(denial, error)
