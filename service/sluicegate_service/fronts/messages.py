"""Acquire's messages, to and from the engine's terms."""

import struct
from collections.abc import Sequence
from typing import Any

import grpc

from sluicegate.v1 import throttle_pb2 as pb

from ..engine.requests import MAX_ALSO, Charge, Request, Run
from ..errors import ServiceError
from ..rules.decision import Decision
from .columns import Batch, as_one_run


def request_of(message: pb.AcquireRequest) -> Request:
    also = message.also
    return Request(
        message.domain,
        message.key,
        message.cost if message.HasField("cost") else 1,
        message.txn_id,
        message.request_id,
        # One too many is enough for the engine to refuse.
        [_charge_of(charge) for charge in also[: MAX_ALSO + 1]] if also else (),
        message.max_wait_ms,
    )


def _charge_of(message: pb.Charge) -> Charge:
    return Charge(message.domain, message.key, message.cost if message.HasField("cost") else 1)


def batch_of(message: Batch) -> list[Request | Run]:
    """Joins neighbours that differ only in cost and txn_id into runs."""
    if whole := as_one_run(message):
        return [whole]
    batch: list[Request | Run] = []
    run: list[Request] = []
    for request in map(request_of, message.requests):
        plain = not (request.request_id or request.also or request.max_wait_ms)
        if run and not (plain and request.key == run[0].key and request.domain == run[0].domain):
            batch.append(_joined(run))
            run = []
        (run if plain else batch).append(request)
    return [*batch, _joined(run)] if run else batch


def _joined(run: list[Request]) -> Request | Run:
    if len(run) == 1:
        return run[0]
    return Run(run[0].domain, run[0].key, [it.cost for it in run], [it.txn_id for it in run])


def response_of(decision: Decision) -> pb.AcquireResponse:
    return fill(pb.AcquireResponse(), decision)


def fill(response: pb.AcquireResponse, decision: Decision) -> pb.AcquireResponse:
    response.limit_name = decision.limit_name
    response.limit = decision.limit
    response.remaining = decision.remaining
    response.reset_after_ms = decision.reset_after_ms
    if decision.allowed:
        response.allowed = True
    else:
        response.reason = decision.reason  # type: ignore[assignment]
        if decision.retry_after_ms is not None:
            response.retry_after_ms = decision.retry_after_ms
    if decision.charge_index or decision.replayed or decision.degraded:
        response.charge_index = decision.charge_index
        response.replayed = decision.replayed
        response.degraded = decision.degraded
    return response


def serialize_batch(answers: Sequence[Decision | ServiceError]) -> bytes:
    """Serialized messages, laid end to end, read as one with all their responses."""
    parts: list[bytes] = []
    batch = pb.AcquireBatchResponse()
    add = batch.responses.add
    for answer in answers:
        if isinstance(answer, ServiceError):
            add(error=pb.Error(code=grpc.StatusCode[answer.status].value[0], message=str(answer)))
            continue
        fill(add(), answer)
        if answer.repeats:
            parts += (batch.SerializeToString(), _repeats(answer))
            del batch.responses[:]
    return b"".join([*parts, batch.SerializeToString()])


_pack_remaining = struct.Struct("<q").pack
_PLACEHOLDER = -0x0102030405060708  # its bytes are in no UTF-8 name, and in no number before it


def _repeats(decision: Decision) -> bytes:
    """`remaining` has a fixed width, so one serialized response serves as the mould for all."""
    mould: Any = pb.AcquireBatchResponse()
    fill(mould.responses.add(), decision).remaining = _PLACEHOLDER
    head, _, tail = mould.SerializeToString().partition(_pack_remaining(_PLACEHOLDER))
    packed: bytes = head + (tail + head).join(map(_pack_remaining, decision.repeats)) + tail
    return packed
