"""Follows the counters that other replicas write, so that a first try is seldom stale."""

import time
from collections.abc import Callable, Set

from ..stores.store import Record, Store
from .cache import Cache

MAX_FOLLOWED = 256
QUIET_SECONDS = 5.0


class Rivals:
    def __init__(self, store: Store, cache: Cache, busy: Set[str]) -> None:
        self.seen_at = 0.0
        self._store = store
        self._cache = cache
        self._busy = busy
        self._stops: dict[str, Callable[[], None]] = {}
        self._written_at: dict[str, float] = {}

    def collided(self, counter_id: str) -> None:
        self.seen_at = time.monotonic()
        if counter_id not in self._stops and len(self._stops) < MAX_FOLLOWED:
            stop = self._store.watch(counter_id, lambda record: self._changed(counter_id, record))
            self._stops[counter_id] = stop
        if counter_id in self._stops:
            self._written_at[counter_id] = self.seen_at

    def tidy(self) -> None:
        quiet_since = time.monotonic() - QUIET_SECONDS
        for counter_id in [key for key, at in self._written_at.items() if at < quiet_since]:
            del self._written_at[counter_id]
            self._stops.pop(counter_id)()

    def _changed(self, counter_id: str, record: Record) -> None:
        is_news = self._cache.hear(counter_id, record)
        # During our own commit, the write may be ours.
        if is_news and counter_id in self._stops and counter_id not in self._busy:
            self.seen_at = self._written_at[counter_id] = time.monotonic()
