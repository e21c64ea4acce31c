"""Keeps a replica whose clock disagrees with the fleet's from serving.

Each replica keeps a heartbeat under `@replicas/`. The eldest trusted one is the reference. Another
asks for the time by writing its own heartbeat; the eldest answers with its clock and the revision
that it has seen. That clock was read between question and answer, so no delay can pass for skew.
Heartbeats are written only to ask and to answer, so an idle fleet adds little to etcd's history.
"""

import time
from typing import Any, Literal, NamedTuple

import msgspec
from aetcd import rpc

from ...errors import Unavailable
from ...rules.limit import SECOND, wall_clock
from ...rules.records import FORMAT_VERSION, encode
from .. import keys
from .cluster import Cluster, EtcdError
from .leases import is_missing_lease
from .session import Session

TOLERANCE = SECOND
STEP = SECOND // 2
# Longer than a restart takes, so that a skewed replica does not take over during one.
ALONE_SECONDS = 5.0
ASK_EVERY_SECONDS = {"new": 0.0, "skewed": 2.0, "trusted": 30.0}

State = Literal["new", "trusted", "skewed"]


class Heartbeat(msgspec.Struct):
    v: int
    state: State
    clock: int
    seen: int


class _Peer(NamedTuple):
    created: int
    modified: int
    beat: Heartbeat


class _Question(NamedTuple):
    revision: int
    clock: int


class ClockCheck:
    def __init__(self, cluster: Cluster) -> None:
        self.session = Session(cluster)
        self.is_eldest = False
        self._cluster = cluster
        self._state: State = "new"
        self._skew = 0
        self._offset = _offset()
        self._has_peers = False
        self._question: _Question | None = None
        self._asked_at = self._accompanied_at = 0.0

    def request(self) -> Any:
        return rpc.RangeRequest(**self._cluster.span(keys.REPLICAS))

    def doubt(self) -> Unavailable | None:
        """Why this replica's clock may not be used now."""
        if self._state == "skewed":
            side = "ahead of" if self._skew > 0 else "behind"
            return Unavailable(
                f"this replica's clock is {abs(self._skew) / SECOND:.1f} s {side} "
                "the oldest replica's: it serves again once they are within 1 s"
            )
        if self._state == "new" or (self._has_peers and self.has_stepped()):
            return Unavailable("this replica is checking its clock against the other replicas'")
        return None

    def is_new(self) -> bool:
        return self._state == "new"

    def has_stepped(self) -> bool:
        return abs(_offset() - self._offset) > STEP

    async def review(self, heartbeats: Any) -> None:
        lease = await self.session.lease()
        peers = {kv.lease: peer for kv in heartbeats.kvs if (peer := _peer(kv))}
        me = peers.pop(lease, None)
        self._has_peers = bool(peers)
        if self.has_stepped():
            self._offset, self._question = _offset(), None
            self._state = "new" if peers else self._state
        if me is not None:
            self._judge(me, list(peers.values()))
        if (
            me is None
            or me.beat.state != self._state
            or self._should_write(me, list(peers.values()))
        ):
            await self._write(lease, heartbeats.header.revision)

    def _judge(self, me: _Peer, peers: list[_Peer]) -> None:
        eldest = min((peer for peer in peers if peer.beat.state == "trusted"), default=None)
        newcomers = [peer for peer in peers if peer.beat.state == "new"]
        if eldest or newcomers:
            self._accompanied_at = time.monotonic()
        if eldest is None:
            if self._state == "new" and me <= min(newcomers, default=me):
                self._state = "trusted"
            elif (
                self._state == "skewed" and time.monotonic() - self._accompanied_at > ALONE_SECONDS
            ):
                self._state = "new"
        self.is_eldest = self._state == "trusted" and (eldest is None or me < eldest)
        if self.is_eldest:
            self._question = None
        elif eldest and self._question and eldest.beat.seen >= self._question.revision:
            self._compare(self._question.clock, eldest.beat.clock, wall_clock())

    def _compare(self, asked: int, theirs: int, answered: int) -> None:
        self._question, self._offset = None, _offset()
        if not asked - TOLERANCE <= theirs <= answered + TOLERANCE:
            self._state, self._skew = "skewed", (asked + answered) // 2 - theirs
        elif answered - asked < TOLERANCE:
            self._state = "trusted"
        else:
            self._asked_at = 0.0  # too slow to tell

    def _should_write(self, me: _Peer, peers: list[_Peer]) -> bool:
        if self.is_eldest:
            return any(peer.modified > me.beat.seen for peer in peers)
        due = time.monotonic() - self._asked_at >= ASK_EVERY_SECONDS[self._state]
        return due and self._question is None

    async def _write(self, lease: int, seen: int) -> None:
        beat = Heartbeat(FORMAT_VERSION, self._state, wall_clock(), seen)
        key = self._cluster.key(f"{keys.REPLICAS}{lease:x}")
        try:
            request = rpc.PutRequest(key=key, value=encode(beat), lease=lease)
            response = await self._cluster.call("kv.Put", request)
        except EtcdError as error:
            if not is_missing_lease(error):
                raise
            self.session.abandon(lease)
        else:
            self._question = _Question(response.header.revision, beat.clock)
            self._asked_at = time.monotonic()


def _offset() -> int:
    return wall_clock() - time.monotonic_ns() // 1_000


def _peer(kv: Any) -> _Peer | None:
    try:
        beat = msgspec.json.decode(kv.value, type=Heartbeat)
    except ValueError:
        return None
    return _Peer(kv.create_revision, kv.mod_revision, beat)
