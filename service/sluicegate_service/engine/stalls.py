"""Fails calls in time when the store is down or silent, with no timer for each."""

import time
from collections.abc import Awaitable, Iterable, Sequence
from itertools import chain
from typing import TypeVar

from ..errors import StoreDown
from ..stores.store import Store
from .job import Job

STALL_SECONDS = 0.25

_T = TypeVar("_T")


class Stalls:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._at_store: dict[object, tuple[float, Sequence[Job]]] = {}  # oldest first

    async def timed(self, operation: Awaitable[_T], jobs: Sequence[Job]) -> _T:
        """Awaits a store operation that these jobs depend on."""
        self._at_store[operation] = (time.monotonic(), jobs)
        try:
            return await operation
        finally:
            del self._at_store[operation]

    def fail_overdue(self, queued: Iterable[Job]) -> None:
        """While an operation is stalled, jobs queued behind it are overdue like its own."""
        now = time.monotonic()
        oldest = next(iter(self._at_store.values()), (now,))[0]
        if now - oldest > STALL_SECONDS:
            fault = self._store.fault
            for job in chain(queued, *(jobs for _, jobs in self._at_store.values())):
                if fault or job.call.give_up_at <= now:
                    job.fail(fault or StoreDown(f"{self._store.name} did not answer in time"))
