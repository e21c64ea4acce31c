"""Turns callers' arguments into messages.

Sizes are checked here, before a request joins a batch: one caller cannot then push a batch over
the server's message limit, nor have that refusal mistaken for overload and let through.
"""

import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import Message

from sluicegate.errors import InvalidRequest
from sluicegate.v1 import throttle_pb2 as pb

M = TypeVar("M", bound=Message)

_MAX_NAME_BYTES = 256
_MAX_ALSO = 15
MAX_WAIT = 24 * 3600
MAX_PAUSE = 48 * 3600


class Charge(NamedTuple):
    """A further counter to charge together with a request's own."""

    domain: str
    key: str = ""
    cost: int = 1


class Request(NamedTuple):
    """One item for `acquire_many`, with the arguments of `acquire`."""

    domain: str
    txn_id: str = ""
    cost: int = 1
    key: str = ""
    also: Sequence[Charge] = ()
    request_id: str = ""


def acquire_message(
    domain: str, txn_id: str, cost: int, key: str, also: Sequence[Charge], request_id: str
) -> pb.AcquireRequest:
    try:
        # The usual request is short enough to need no closer look.
        if not also and len(domain) + len(txn_id) + len(key) + len(request_id) <= _MAX_NAME_BYTES:
            request = pb.AcquireRequest()
            request.domain = domain
            if txn_id:
                request.txn_id = txn_id
            if cost != 1:
                request.cost = cost
            if key:
                request.key = key
            if request_id:
                request.request_id = request_id
            return request
    except (TypeError, ValueError):
        pass  # the slow way names the field
    fields = {"domain": domain, "txn_id": txn_id, "key": key, "request_id": request_id}
    return message(pb.AcquireRequest, cost=cost, also=_charges(also), **fields)


def _charges(also: Sequence[Charge]) -> list[pb.Charge]:
    if not isinstance(also, Sequence) or not all(isinstance(item, Charge) for item in also):
        raise InvalidRequest("also must be a list of Charge")
    if len(also) > _MAX_ALSO:
        raise InvalidRequest(f"also holds {len(also)} charges; the most is {_MAX_ALSO}")
    return [message(pb.Charge, **charge._asdict()) for charge in also]


def message(kind: type[M], **fields: Any) -> M:
    """Builds a message, or raises InvalidRequest naming the field at fault."""
    built = kind()
    for name, value in fields.items():
        try:
            built.MergeFrom(kind(**{name: value}))
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"{name} cannot be {value!r:.60}: {error}") from None
        if isinstance(value, str | bytes) and len(getattr(built, name).encode()) > _MAX_NAME_BYTES:
            raise InvalidRequest(f"{name} is longer than {_MAX_NAME_BYTES} bytes")
    return built


def check_seconds(name: str, value: float, most: float = 10 * MAX_WAIT) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= most:
        raise InvalidRequest(f"{name} must be from 0 to {most} seconds, not {value!r}")
    return value


def milliseconds(seconds: float) -> int:
    return math.ceil(round(seconds * 1000, 3))


def new_request_id() -> str:
    return os.urandom(16).hex()
