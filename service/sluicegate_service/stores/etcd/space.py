"""Keeps etcd's data within the budget. Left alone, it keeps history until it is full."""

import asyncio
import logging
import time
from collections.abc import Callable

from aetcd import rpc

from ...config.etcd import EtcdSettings
from ...errors import Overloaded, ServiceError
from ..store import Shortage
from .cluster import PROBE_SECONDS, Cluster
from .failures import EtcdError, is_forbidden, says
from .session import TTL_SECONDS

log = logging.getLogger(__name__)

CHECK_SECONDS = 0.2
REVIEW_SECONDS = 1.0  # between looks at what only an operator changes
COMPACTION_SECONDS = 300.0
# Compaction aims at this share of the budget, so that it is not due again at once.
KEPT_SHARE = 0.7
# Compaction gets this long, and this much headroom, before callers are refused.
GRACE_SECONDS = 5.0
HEADROOM = 1.5
# Members differ a little in size, and the eldest replica compacts by its own member's.
MEMBERS_DIFFER_BY = 1.1
# A ledger adds keys even to a counter that exists, and deleting them takes as much room again
# until the next compaction. So its grants stop at this share over the budget, and these bytes.
LEDGER_HEADROOM = 0.25
LEAST_LEDGER_HEADROOM = 4 * 2**20

_FUTURE_REVISION = 2**62


class Space:
    def __init__(self, cluster: Cluster, settings: EtcdSettings) -> None:
        self._cluster = cluster
        self._settings = settings
        self._over = f"etcd holds more than etcd.budget ({settings.budget.human_readable()})"
        self._compacted = 0  # history is gone at least up to here
        self._within_budget_at = time.monotonic()
        self._reviewed_at = 0.0
        self._obstacle = ""  # why we may not compact, with the remedy
        self._compaction: asyncio.Task[None] | None = None
        self._is_blind = False
        self._in_use = 0

    def ledger_refusal(self) -> Overloaded | None:
        budget = self._settings.budget
        if self._in_use - budget <= max(LEDGER_HEADROOM * budget, LEAST_LEDGER_HEADROOM):
            return None
        remedy = "raise the budget and etcd's quota, or set ledger: false on busy domains"
        return Overloaded(f"{self._over}, so grants that add to a ledger are refused: {remedy}")

    async def keep(
        self, is_eldest: Callable[[], bool], report: Callable[[Shortage | None], None]
    ) -> None:
        try:
            while True:
                try:
                    report(await self._check(is_eldest()))
                    self._is_blind = False
                except ServiceError as error:
                    self._note(error)
                await asyncio.sleep(REVIEW_SECONDS if self._is_blind else CHECK_SECONDS)
        finally:
            if self._compaction:
                self._compaction.cancel()

    async def _check(self, is_eldest: bool) -> Shortage | None:
        status = await self._cluster.call("maintenance.Status", rpc.StatusRequest(), PROBE_SECONDS)
        in_use, budget = status.dbSizeInUse, self._settings.budget
        self._in_use = in_use
        if in_use <= budget * (1 if is_eldest else MEMBERS_DIFFER_BY):
            self._within_budget_at = time.monotonic()
        if in_use <= budget:
            return None
        await self._review()
        if self._obstacle:
            return Shortage(Overloaded(f"{self._over} and {self._obstacle}"), True)
        if is_eldest and (self._compaction is None or self._compaction.done()):
            self._compaction = asyncio.create_task(self._compact(status.header.revision, in_use))
        if in_use > HEADROOM * budget or time.monotonic() - self._within_budget_at > GRACE_SECONDS:
            remedy = "raise the budget and etcd's quota, or shorten request_ttl or long windows"
            message = f"{self._over}, so new counters and request ids are refused: {remedy}"
            return Shortage(Overloaded(message), False)
        return None

    async def _review(self) -> None:
        if time.monotonic() - self._reviewed_at > REVIEW_SECONDS:
            self._obstacle = await self._find_obstacle()
            self._reviewed_at = time.monotonic()
            # etcd counts freed pages only at a later write, and we may be refusing them all.
            # A lease is a write that leaves no history.
            await self._cluster.call("lease.LeaseGrant", rpc.LeaseGrantRequest(TTL=TTL_SECONDS))

    async def _find_obstacle(self) -> str:
        if self._settings.compact is False:
            cause, remedy = "etcd.compact is false", "set etcd.compact: true"
        elif self._settings.compact is None and await self._may_be_shared():
            cause, remedy = "it may hold others' keys", "set etcd.compact: true"
        elif not await self._is_permitted():
            cause, remedy = "etcd denies it to our user", "give that user the root role"
        else:
            return ""
        return f"we may not compact it, as {cause}: compact it, {remedy}, or raise the budget"

    async def _may_be_shared(self) -> bool:
        prefix = self._cluster.prefix
        try:
            for start, end in [(b"\0", prefix), (prefix[:-1] + b"0", b"\0")]:
                request = rpc.RangeRequest(key=start, range_end=end, limit=1, keys_only=True)
                if (await self._cluster.call("kv.Range", request)).kvs:
                    return True
        except EtcdError as error:
            if is_forbidden(error):
                return True
            raise
        return False

    async def _is_permitted(self) -> bool:
        """Asks for a compaction that cannot happen, to see which refusal comes."""
        try:
            await self._cluster.call("kv.Compact", rpc.CompactionRequest(revision=_FUTURE_REVISION))
        except EtcdError as error:
            if is_forbidden(error):
                return False
            if not says(error, "future revision"):
                raise
        return True

    async def _compact(self, head: int, in_use: int) -> None:
        """Drops history in proportion to the excess. The next check drops more if need be."""
        if self._compacted > head:
            self._compacted = 0  # etcd was restored from a backup
        kept_share = KEPT_SHARE * self._settings.budget / in_use
        while self._compacted < head:
            target = head - int((head - self._compacted) * kept_share)
            try:
                request = rpc.CompactionRequest(revision=target, physical=True)
                await self._cluster.call("kv.Compact", request, COMPACTION_SECONDS)
            except ServiceError as error:
                if not says(error, "has been compacted"):
                    return log.warning("could not compact etcd", extra={"cause": str(error)})
                self._compacted = target
            else:
                self._compacted = target
                facts = {"revision": target, "kept": head - target, "bytes_before": in_use}
                return log.info("compacted etcd's history", extra=facts)
        return None

    def _note(self, error: ServiceError) -> None:
        """Outages are logged elsewhere; a missing permission would otherwise go unseen."""
        if is_forbidden(error) and not self._is_blind:
            self._is_blind = True
            cause = "etcd does not tell our user its size: give that user the root role"
            log.error("cannot keep etcd within its budget", extra={"cause": cause})
