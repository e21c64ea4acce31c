"""Reading counters and ledgers. Always from the store, never from the cache."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from ..errors import InvalidRequest, NotFound, StoreDown, Unreadable
from ..rules.decision import LimitStatus
from ..rules.fixed import FixedWindow
from ..rules.limit import wall_clock
from ..rules.tally import Tally
from ..stores import keys
from ..stores.store import Record, Store
from .counters import Counter, Counters
from .job import Call
from .requests import MAX_PAGE, check_number

DEFAULT_PAGE = 100
MAX_TOKEN_LENGTH = 4_096


class CounterReport(NamedTuple):
    domain: str
    key: str
    limits: Sequence[LimitStatus] = ()
    paused_for_ms: int = 0
    error: str = ""


class LedgerEntry(NamedTuple):
    limit_name: str
    txn_id: str
    epoch: int
    number: int
    cost: int


class Page(NamedTuple):
    size: int = 0
    token: str = ""  # the last key of the page before


class Reports:
    def __init__(self, store: Store, counters: Counters) -> None:
        self._store = store
        self._counters = counters

    async def inspect(self, name: str, key: str, timeout: float | None) -> CounterReport:
        counter = self._counters.resolve(name, key)
        async with self._in_time(timeout):
            records = await self._store.read([counter.id])
        return _report(counter, records[counter.id])

    async def counters(
        self, name: str, key: str, page: Page, timeout: float | None
    ) -> tuple[list[CounterReport], str]:
        """A page of the counters in use, and the token of the next."""
        size = _page_size(page)
        async with self._in_time(timeout):
            if key:
                found = list(
                    (await self._store.read([self._counters.resolve(name, key).id])).items()
                )
            else:
                prefix = self._counters.whole_domain(name).id if name else keys.COUNTERS
                found = await self._store.scan(prefix, page.token, size)
        reports = [report for stored in found if (report := self._report_in_use(*stored))]
        return reports, found[-1][0] if len(found) == size and not key else ""

    async def ledger(
        self, name: str, key: str, page: Page, timeout: float | None
    ) -> tuple[list[LedgerEntry], str]:
        """A page of the grants in the open windows, and the token of the next."""
        counter, room = self._counters.resolve(name, key), _page_size(page)
        entries: list[LedgerEntry] = []
        async with self._in_time(timeout):
            for window, limit_name, opened in await self._open_windows(counter):
                found = await self._store.scan(keys.ledger(window), page.token, room)
                # Keys from before the window opened are a closed one's, awaiting clean-up.
                entries += [_entry(limit_name, k, it) for k, it in found if it.revision >= opened]
                room -= len(found)
                if not room:
                    return entries, found[-1][0]
        return entries, ""

    async def _open_windows(self, counter: Counter) -> list[tuple[str, str, int]]:
        """Each one's prefix, limit name and opening revision, in the order of their keys."""
        leases = {window: keys.window_lease(window) for _, window in counter.windows}
        records = await self._store.read([counter.id, *leases.values()])
        meters = Tally(counter.limits, records[counter.id].value, wall_clock()).meters
        return sorted(
            (window, meters[place][0].name, records[leases[window]].revision)
            for place, window in counter.windows
            if isinstance(usage := meters[place][1], FixedWindow) and usage.entries
        )

    def _report_in_use(self, counter_id: str, record: Record) -> CounterReport | None:
        domain, key = keys.counter_names(counter_id)
        try:
            counter = self._counters.resolve(domain, key)
            report = _report(counter, record)
        except (NotFound, InvalidRequest):
            return None  # left by another config
        except Unreadable as error:
            return CounterReport(domain, key, error=str(error))
        in_use = report.paused_for_ms or any(limit.used for limit in report.limits)
        return report if in_use and counter.id == counter_id else None

    @contextlib.asynccontextmanager
    async def _in_time(self, timeout: float | None) -> AsyncIterator[None]:
        if self._store.fault:
            raise self._store.fault.with_traceback(None)
        call = Call(timeout)
        try:
            async with asyncio.timeout(call.give_up_at - call.started):
                yield
        except TimeoutError:
            raise StoreDown(f"{self._store.name} did not answer in time") from None


def _report(counter: Counter, record: Record) -> CounterReport:
    tally = Tally(counter.limits, record.value, wall_clock())
    return CounterReport(counter.domain, counter.key, tally.statuses(), tally.paused_for_ms())


def _entry(limit_name: str, key: str, record: Record) -> LedgerEntry:
    try:
        return LedgerEntry(limit_name, *keys.ledger_entry_parts(key), int(record.value or b""))
    except ValueError:
        raise Unreadable(f"the ledger key {key!r} is damaged: Admin/Reset clears it") from None


def _page_size(page: Page) -> int:
    check_number("page_size", page.size, MAX_PAGE)
    if len(page.token) > MAX_TOKEN_LENGTH:
        raise InvalidRequest("page_token is not one that a listing gave")
    return page.size or DEFAULT_PAGE
