"""Leases that clean up keys. No decision depends on when one expires.

Keys that expire within the same five seconds share leases, and a lease's id starts with the number
of that slot. etcd renews every lease when its leader changes, so each is also listed under
`@leases/`, where the eldest replica finds those that have overstayed.
"""

import asyncio
import secrets
import zlib
from collections.abc import Iterable

from aetcd import rpc

from ...rules.limit import SECOND, wall_clock
from .. import keys
from ..store import EXPIRY_MARGIN, Change, LedgerAppend
from .cluster import CALL_SECONDS, Cluster
from .failures import EtcdError, is_missing_lease, says

SLOT = 5 * SECOND
SLOT_SHIFT = 31
# Revoking a lease deletes all its keys in one write, which blocks every other.
KEYS_A_LEASE = 4_000
LEDGER_LEASES_A_SLOT = 8
MAX_REMEMBERED = 100_000


class Leases:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._filling: dict[int, tuple[int, int]] = {}  # slot -> a lease, and its count of keys
        self._grants: dict[int, asyncio.Future[None]] = {}

    async def attach(self, changes: Iterable[Change]) -> None:
        """Gives every put a lease that outlives it, and makes sure that those leases exist."""
        needed = set()
        for change in changes:
            for put in change.puts:
                slot = _slot(put.expires)
                if put.lease >> SLOT_SHIFT != slot:
                    put.lease = self._with_room(slot)
                    needed.add(put.lease)
            for append in change.ledgers:
                needed.add(self.for_ledger(append))
        if grants := [grant for grant in map(self._grant_once, needed) if not grant.done()]:
            for result in await asyncio.shield(asyncio.gather(*grants, return_exceptions=True)):
                if result is not None:
                    raise result

    def for_ledger(self, append: LedgerAppend) -> int:
        """Derived from the window, so that every replica hangs its keys on the same lease."""
        shard = zlib.crc32(append.window.encode()) % LEDGER_LEASES_A_SLOT
        return _slot(append.expires) << SLOT_SHIFT | (zlib.crc32(self._cluster.prefix) >> 2) + shard

    def forget(self) -> None:
        self._filling.clear()
        self._grants.clear()

    def forget_expired(self) -> None:
        if len(self._grants) > MAX_REMEMBERED:
            self.forget()
        present = wall_clock() // SLOT
        self._filling = {slot: it for slot, it in self._filling.items() if slot > present}
        self._grants = {i: it for i, it in self._grants.items() if i >> SLOT_SHIFT > present}

    async def revoke_overdue(self) -> None:
        request = rpc.RangeRequest(
            key=self._cluster.key(keys.LEASES),
            range_end=self._listing(wall_clock() // SLOT + 1 << SLOT_SHIFT),
            limit=500,
        )
        for listed in (await self._cluster.call("kv.Range", request)).kvs:
            await revoke(self._cluster, listed.lease)

    def _with_room(self, slot: int) -> int:
        lease, count = self._filling.get(slot, (0, KEYS_A_LEASE))
        if count >= KEYS_A_LEASE:
            lease, count = slot << SLOT_SHIFT | secrets.randbits(SLOT_SHIFT), 0
        self._filling[slot] = (lease, count + 1)
        return lease

    def _grant_once(self, lease: int) -> asyncio.Future[None]:
        grant = self._grants.get(lease)
        if grant is None or (grant.done() and grant.exception()):
            grant = self._grants[lease] = asyncio.ensure_future(self._grant(lease))
        return grant

    async def _grant(self, lease: int) -> None:
        ttl = max(2, ((lease >> SLOT_SHIFT) * SLOT - wall_clock()) // SECOND + 1)
        try:
            await self._cluster.call("lease.LeaseGrant", rpc.LeaseGrantRequest(ID=lease, TTL=ttl))
        except EtcdError as error:
            if not says(error, "lease already exists"):
                raise
        await self._cluster.call("kv.Put", rpc.PutRequest(key=self._listing(lease), lease=lease))

    def _listing(self, lease: int) -> bytes:
        return self._cluster.key(f"{keys.LEASES}{lease:019}")


def _slot(expires: int) -> int:
    return (expires + EXPIRY_MARGIN) // SLOT + 1


async def revoke(cluster: Cluster, lease: int, timeout: float = CALL_SECONDS) -> None:
    try:
        await cluster.call("lease.LeaseRevoke", rpc.LeaseRevokeRequest(ID=lease), timeout)
    except EtcdError as error:
        if not is_missing_lease(error):
            raise
