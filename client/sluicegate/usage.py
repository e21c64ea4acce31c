"""What `inspect` and the listings report. Times are in seconds."""

from collections.abc import Iterable
from typing import NamedTuple

from sluicegate.v1 import throttle_pb2 as pb


class LimitUsage(NamedTuple):
    name: str
    limit: int
    used: int
    remaining: int
    reset_after: float
    shadow: bool


class Usage(NamedTuple):
    """One counter. `error` says why its stored value cannot be read, if it cannot."""

    domain: str
    key: str
    limits: tuple[LimitUsage, ...]
    paused_for: float
    error: str = ""


class LedgerEntry(NamedTuple):
    """One grant in one limit's window: its Unix second, its number there, and its cost."""

    limit_name: str
    txn_id: str
    epoch: int
    number: int
    cost: int


def from_inspection(domain: str, key: str, response: pb.InspectResponse) -> Usage:
    return Usage(domain, key, _limits(response.limits), response.paused_for_ms / 1000)


def from_counter(counter: pb.CounterStatus) -> Usage:
    limits, paused_for = _limits(counter.limits), counter.paused_for_ms / 1000
    return Usage(counter.domain, counter.key, limits, paused_for, counter.error)


def from_entry(entry: pb.LedgerEntry) -> LedgerEntry:
    return LedgerEntry(entry.limit_name, entry.txn_id, entry.epoch, entry.number, entry.cost)


def _limits(limits: Iterable[pb.LimitStatus]) -> tuple[LimitUsage, ...]:
    return tuple(
        LimitUsage(it.name, it.limit, it.used, it.remaining, it.reset_after_ms / 1000, it.shadow)
        for it in limits
    )
