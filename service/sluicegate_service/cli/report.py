"""What `status` found, as text for people and as JSON for scripts."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from sluicegate import LedgerEntry, LimitUsage, Usage
from sluicegate_service.cli.terminal import counter_name, printable, span

_BAR_WIDTH = 20


@dataclass
class Report:
    counters: list[Usage]
    ledger: list[LedgerEntry] | None = None  # None when it was not read
    truncated: bool = False
    notes: list[str] = field(default_factory=list)


def as_json(report: Report) -> str:
    counters = [
        {**counter._asdict(), "limits": [limit._asdict() for limit in counter.limits]}
        for counter in report.counters
    ]
    ledger = None if report.ledger is None else [entry._asdict() for entry in report.ledger]
    return json.dumps({"counters": counters, "ledger": ledger, "truncated": report.truncated})


def as_lines(report: Report) -> Iterator[str]:
    for counter in report.counters:
        yield from _counter(counter)
    if not report.counters:
        yield "no counter has any usage"
    if report.ledger:
        yield from _ledger(report.ledger)
    if report.truncated:
        yield "there is more: raise --max, or give 0 for all"
    yield from map(printable, report.notes)


def _counter(counter: Usage) -> Iterator[str]:
    paused = f"  paused for {span(counter.paused_for)}" if counter.paused_for else ""
    yield counter_name(counter.domain, counter.key) + paused
    if counter.error:
        yield f"  unreadable: {printable(counter.error)}"
    yield from _table([_limit(limit) for limit in counter.limits])


def _limit(limit: LimitUsage) -> list[str]:
    remarks = [f"resets in {span(limit.reset_after)}"] if limit.reset_after else []
    remarks += ["(shadow)"] if limit.shadow else []
    return [printable(limit.name), _bar(limit), f"{limit.used}/{limit.limit}", " ".join(remarks)]


def _bar(limit: LimitUsage) -> str:
    """Empty only when unused, and full only when nothing is left."""
    if limit.used >= limit.limit:
        filled = _BAR_WIDTH
    else:
        filled = max(limit.used * _BAR_WIDTH // limit.limit, min(limit.used, 1))
    return f"[{'#' * filled:.<{_BAR_WIDTH}}]"


def _ledger(entries: list[LedgerEntry]) -> Iterator[str]:
    transactions = defaultdict(list)
    for entry in entries:
        transactions[entry.limit_name, entry.txn_id].append(entry)
    yield ""
    yield "ledger"
    heading = ["LIMIT", "TRANSACTION", "GRANTS", "COST", "LATEST (UTC)"]
    yield from _table([heading, *map(_transaction, transactions.values())])


def _transaction(grants: list[LedgerEntry]) -> list[str]:
    latest = datetime.fromtimestamp(max(grant.epoch for grant in grants), UTC)
    names = [printable(grants[0].limit_name), printable(grants[0].txn_id) or "-"]
    return [*names, str(len(grants)), str(sum(it.cost for it in grants)), f"{latest:%F %T}"]


def _table(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
