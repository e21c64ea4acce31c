"""Keeps etcd's data within the budget. Left alone, it keeps history until it is full."""

import asyncio
import logging
import time
from collections.abc import Callable

import grpc
from aetcd import rpc

from ...config.etcd import EtcdSettings
from ...errors import Overloaded, ServiceError
from ..store import Shortage
from .cluster import Cluster, EtcdError

log = logging.getLogger(__name__)

CHECK_SECONDS = 0.2
STUCK_CHECK_SECONDS = 1.0
COMPACTION_SECONDS = 300.0
# Compaction gets this long, and this much headroom, before callers are refused.
GRACE_SECONDS = 5.0
HEADROOM = 1.5


class Space:
    def __init__(self, cluster: Cluster, settings: EtcdSettings) -> None:
        self._cluster = cluster
        self._settings = settings
        self._compacted = 0  # history is gone at least up to here
        self._within_budget_at = time.monotonic()
        self._compaction: asyncio.Task[None] | None = None
        self._last_failure = ""

    async def keep(
        self, is_eldest: Callable[[], bool], report: Callable[[Shortage | None], None]
    ) -> None:
        shortage = None
        try:
            while True:
                try:
                    shortage = await self._check(is_eldest())
                    report(shortage)
                except ServiceError as error:
                    self._note(error)
                await asyncio.sleep(STUCK_CHECK_SECONDS if shortage else CHECK_SECONDS)
        finally:
            if self._compaction:
                self._compaction.cancel()

    async def _check(self, is_eldest: bool) -> Shortage | None:
        status = await self._cluster.call("maintenance.Status", rpc.StatusRequest())
        in_use, budget = status.dbSizeInUse, self._settings.budget
        if in_use <= budget:
            self._within_budget_at = time.monotonic()
            return None
        over = f"etcd holds more than etcd.budget ({budget.human_readable()})"
        if not await self._may_compact():
            remedy = "compact it, set etcd.compact: true, or raise the budget"
            return Shortage(Overloaded(f"{over} and we may not compact it: {remedy}"), True)
        if is_eldest and (self._compaction is None or self._compaction.done()):
            self._compaction = asyncio.create_task(self._compact(status.header.revision, in_use))
        if in_use > HEADROOM * budget or time.monotonic() - self._within_budget_at > GRACE_SECONDS:
            remedy = "raise the budget and etcd's quota, or shorten request_ttl or long windows"
            message = f"{over}, so new counters and request ids are refused: {remedy}"
            return Shortage(Overloaded(message), False)
        return None

    async def _may_compact(self) -> bool:
        if self._settings.compact is not None:
            return self._settings.compact
        prefix = self._cluster.prefix
        others = [(b"\0", prefix), (prefix[:-1] + b"0", b"\0")]
        try:
            for start, end in others:
                request = rpc.RangeRequest(key=start, range_end=end, limit=1, keys_only=True)
                if (await self._cluster.call("kv.Range", request)).kvs:
                    return False
        except EtcdError as error:
            if error.code == grpc.StatusCode.PERMISSION_DENIED:
                return False
            raise
        return True

    async def _compact(self, head: int, in_use: int) -> None:
        """Drops the oldest third of the history. The next check drops more if need be."""
        while self._compacted < head:
            target = self._compacted + (head - self._compacted + 2) // 3
            try:
                request = rpc.CompactionRequest(revision=target, physical=True)
                await self._cluster.call("kv.Compact", request, COMPACTION_SECONDS)
            except ServiceError as error:
                if "has been compacted" not in str(error):
                    return self._note(error)
                self._compacted = target
            else:
                self._compacted = target
                facts = {"revision": target, "kept": head - target, "bytes_before": in_use}
                return log.info("compacted etcd's history", extra=facts)
        return None

    def _note(self, error: ServiceError) -> None:
        """Outages are logged elsewhere; a missing permission would otherwise go unseen."""
        denied = isinstance(error, EtcdError) and error.code == grpc.StatusCode.PERMISSION_DENIED
        if denied and str(error) != self._last_failure:
            self._last_failure = str(error)
            log.error("cannot keep etcd within its budget", extra={"cause": str(error)})
