"""Moves calls to a live replica.

A client stays with one replica until it fails: one replica's grants share commits, whereas
several would contend for the same counters.
"""

import random
from collections.abc import Awaitable, Callable, Iterator, Sequence
from time import monotonic
from typing import Protocol, TypeVar

from sluicegate.errors import DeadlineExceeded, Outage, Unauthenticated, Unavailable
from sluicegate.methods import Method
from sluicegate.runtime import Runtime

R = TypeVar("R")

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.02, 0.4


class Peer(Protocol):
    async def call(self, method: Method[R], request: bytes, deadline: float) -> R: ...
    def close(self) -> None: ...


class Failover:
    def __init__(self, peers: Sequence[Peer], runtime: Runtime) -> None:
        self._peers, self._runtime = peers, runtime
        self._current = 0

    async def call(self, method: Method[R], request: bytes, deadline: float) -> R:
        return await self.retry(lambda peer: peer.call(method, request, deadline), deadline)

    async def call_once(self, method: Method[R], request: bytes, deadline: float) -> R:
        return await self._try_current(lambda peer: peer.call(method, request, deadline))

    async def retry(self, attempt: Callable[[Peer], Awaitable[R]], deadline: float) -> R:
        """Makes the attempt on one replica after another, for as long as it raises Unavailable."""
        failure: Outage = DeadlineExceeded("the deadline passed before the call was sent")
        pauses = self._pauses()
        while monotonic() < deadline:
            try:
                return await self._try_current(attempt)
            except Unavailable as error:
                failure = error
            except DeadlineExceeded:
                if not isinstance(failure, Unavailable):  # which would say more about the cause
                    raise
                break
            await self._runtime.sleep(max(0, min(next(pauses), deadline - monotonic())))
        raise failure

    def close(self) -> None:
        for peer in self._peers:
            peer.close()

    async def _try_current(self, attempt: Callable[[Peer], Awaitable[R]]) -> R:
        index = self._current
        try:
            return await attempt(self._peers[index])
        except (Outage, Unauthenticated):
            if self._current == index:  # calls that fail together move on by one, not one each
                self._current = (index + 1) % len(self._peers)
            raise

    def _pauses(self) -> Iterator[float]:
        """None until every replica has had its turn, then a growing, jittered one."""
        ceiling = _FIRST_BACKOFF
        while True:
            yield from [0.0] * (len(self._peers) - 1)
            yield random.uniform(ceiling / 2, ceiling)
            ceiling = min(2 * ceiling, _LONGEST_BACKOFF)
