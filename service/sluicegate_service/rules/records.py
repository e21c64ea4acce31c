"""The stored forms of a counter and of a receipt: JSON, with a format version in `v`."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from ..errors import NewerFormat, Unreadable
from .bucket import TokenBucket
from .decision import Decision
from .fixed import FixedWindow
from .limit import Time
from .sliding import SlidingWindow

FORMAT_VERSION = 1


class _Versioned(Struct, omit_defaults=True):
    v: int


class CounterRecord(_Versioned, forbid_unknown_fields=True):
    born: Time  # changes at a Reset, so that no refund crosses one
    at: Time  # the last write; a counter's time never goes back from it
    limits: dict[str, FixedWindow | SlidingWindow | TokenBucket]
    paused_until: Time = 0


class Receipt(_Versioned, forbid_unknown_fields=True):
    """What a grant with a request_id charged to one counter."""

    request: str  # a digest of all the request's charges
    cost: int
    born: int
    marks: dict[str, tuple[str, int]]  # limit -> its algorithm, and where the charge lies in it
    expires: Time
    grant: Decision
    permits: bool = False  # the cost is that many requests
    settled: bool = False


encode = msgspec.json.Encoder().encode

_R = TypeVar("_R", bound=_Versioned)
_versions = msgspec.json.Decoder(_Versioned)
_counters = msgspec.json.Decoder(CounterRecord)
_receipts = msgspec.json.Decoder(Receipt)


def decode_counter(value: bytes) -> CounterRecord:
    record = _decode(_counters, value, "counter")
    for name, usage in record.limits.items():
        if not usage.is_sound():
            raise _damaged("counter", f"impossible usage for limit {name!r}")
    return record


def decode_receipt(value: bytes) -> Receipt:
    return _decode(_receipts, value, "request_id")


def _decode(decoder: msgspec.json.Decoder[_R], value: bytes, what: str) -> _R:
    try:
        record = decoder.decode(value)
    except (ValueError, RecursionError) as error:
        _refuse_newer(value, what)
        raise _damaged(what, str(error)) from None
    if record.v != FORMAT_VERSION:
        _refuse_newer(value, what)
        raise _damaged(what, f"format version {record.v}")
    return record


def _refuse_newer(value: bytes, what: str) -> None:
    try:
        version = _versions.decode(value).v
    except (ValueError, RecursionError):
        return
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"the stored {what} has format version {version}, and this release reads "
            f"{FORMAT_VERSION}: upgrade this replica"
        )


def _damaged(what: str, cause: str) -> Unreadable:
    remedy = "Admin/Reset clears it" if what == "counter" else "use another request_id"
    return Unreadable(f"the stored {what} is damaged ({cause}): {remedy}")
