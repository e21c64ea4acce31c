"""The `Throttle` and `Admin` gRPC services."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from sluicegate.v1 import throttle_pb2 as pb

from ..engine.engine import Engine
from ..engine.reports import CounterReport, Page
from ..engine.requests import MAX_BATCH, Request, Run
from ..errors import InvalidRequest, PermissionDenied, ServiceError
from ..rules.decision import LimitStatus
from .access import Caller, Right
from .columns import Batch
from .messages import batch_of, request_of, response_of, serialize_batch
from .rpc import Service

Timeout = float | None


class Throttle(Service):
    descriptor = pb.DESCRIPTOR.services_by_name["Throttle"]

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.methods = {
            "Acquire": (self.acquire, Right.SPEND),
            "AcquireBatch": (self.acquire_batch, Right.SPEND),
            "AcquireBatches": (self.acquire_batches, Right.SPEND),
            "Inspect": (self.inspect, Right.SPEND),
            "Settle": (self.settle, Right.SPEND),
            "Prefetch": (self.prefetch, Right.SPEND),
            "Pause": (self.pause, Right.PAUSE),
        }

    async def acquire(self, message: pb.AcquireRequest, caller: Caller, timeout: Timeout) -> Any:
        request = request_of(message)
        caller.check_request(request, self._engine.policy)
        return response_of(await self._engine.acquire(request, timeout))

    async def acquire_batch(self, message: Batch, caller: Caller, timeout: Timeout) -> bytes:
        if (count := len(message.requests)) > MAX_BATCH:
            raise InvalidRequest(f"requests holds {count:,} items; {MAX_BATCH:,} at most")
        batch = batch_of(message)
        items = self._permitted(batch, caller) if caller.domains else batch
        answers = await self._engine.acquire_batch(items, timeout, skip_locked=message.skip_locked)
        return serialize_batch(answers)

    async def acquire_batches(
        self, message: pb.AcquireBatchesRequest, caller: Caller, timeout: Timeout
    ) -> bytes:
        if self._engine.stopping:
            raise self._engine.stopping.with_traceback(None)
        return await self.acquire_batch(message, caller, message.timeout_ms / 1_000 or timeout)

    async def inspect(self, message: pb.InspectRequest, caller: Caller, timeout: Timeout) -> Any:
        caller.check(message.domain, self._engine.policy)
        report = await self._engine.reports.inspect(message.domain, message.key, timeout)
        return pb.InspectResponse(
            limits=_statuses(report.limits), paused_for_ms=report.paused_for_ms
        )

    async def settle(self, message: pb.SettleRequest, caller: Caller, timeout: Timeout) -> Any:
        caller.check(message.domain, self._engine.policy)
        if not message.HasField("cost"):
            raise InvalidRequest("cost is required")
        await self._engine.settle(
            message.domain, message.key, message.request_id, message.cost, timeout
        )
        return pb.SettleResponse()

    async def prefetch(self, message: pb.PrefetchRequest, caller: Caller, timeout: Timeout) -> Any:
        caller.check(message.domain, self._engine.policy)
        block = await self._engine.prefetch(
            message.domain, message.key, message.request_id, message.permits, timeout
        )
        return pb.PrefetchResponse(
            permits=block.permits,
            valid_for_ms=block.valid_for_ms,
            unsupported=block.unsupported,
            grant=response_of(block.grant) if block.grant else None,
        )

    async def pause(self, message: pb.PauseRequest, caller: Caller, timeout: Timeout) -> Any:
        caller.check(message.domain, self._engine.policy)
        await self._engine.pause(message.domain, message.key, message.duration_ms, timeout)
        return pb.PauseResponse()

    def _permitted(
        self, batch: list[Request | Run], caller: Caller
    ) -> list[Request | Run | ServiceError]:
        """The batch, with an error in place of each request that the token may not make."""
        items: list[Request | Run | ServiceError] = []
        for item in batch:
            try:
                caller.check_request(item, self._engine.policy)
                items.append(item)
            except ServiceError as error:
                items += [error] * (len(item.costs) if isinstance(item, Run) else 1)
        return items


class Admin(Service):
    descriptor = pb.DESCRIPTOR.services_by_name["Admin"]

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.methods = {
            "Reset": (self.reset, Right.ADMIN),
            "ListCounters": (self.list_counters, Right.ADMIN),
            "ListLedger": (self.list_ledger, Right.ADMIN),
        }

    async def reset(self, message: pb.ResetRequest, caller: Caller, timeout: Timeout) -> Any:
        caller.check(message.domain, self._engine.policy)
        await self._engine.reset(message.domain, message.key, timeout)
        return pb.ResetResponse()

    async def list_counters(
        self, message: pb.ListCountersRequest, caller: Caller, timeout: Timeout
    ) -> Any:
        # Even a page token would tell a restricted admin of other domains' keys.
        if caller.domains is not None and not message.domain:
            raise PermissionDenied("this token is for some domains only: name one")
        caller.check(message.domain, self._engine.policy)
        page = Page(message.page_size, message.page_token)
        reports, token = await self._engine.reports.counters(
            message.domain, message.key, page, timeout
        )
        counters = [_counter_status(it) for it in reports]
        return pb.ListCountersResponse(counters=counters, next_page_token=token)

    async def list_ledger(
        self, message: pb.ListLedgerRequest, caller: Caller, timeout: Timeout
    ) -> Any:
        caller.check(message.domain, self._engine.policy)
        page = Page(message.page_size, message.page_token)
        entries, token = await self._engine.reports.ledger(
            message.domain, message.key, page, timeout
        )
        listed = [pb.LedgerEntry(**entry._asdict()) for entry in entries]
        return pb.ListLedgerResponse(entries=listed, next_page_token=token)


def _counter_status(report: CounterReport) -> pb.CounterStatus:
    fields: dict[str, Any] = report._asdict() | {"limits": _statuses(report.limits)}
    return pb.CounterStatus(**fields)


def _statuses(limits: Sequence[LimitStatus]) -> list[pb.LimitStatus]:
    return [pb.LimitStatus(**asdict(limit)) for limit in limits]
