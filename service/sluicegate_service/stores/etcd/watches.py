"""All of a replica's watches, on one stream that is opened again whenever it breaks."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from aetcd import rpc

from .cluster import Cluster

REOPEN_SECONDS = 0.25

# Called with a key's new state, or with None when earlier events may have been missed.
Listener = Callable[[Any], None]


class Watches:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._ids = itertools.count(1)
        self._watches: dict[int, tuple[Any, Listener]] = {}
        self._outbox: asyncio.Queue[Any] | None = None
        self._stream: Any = None
        self._wanted = asyncio.Event()

    def add(self, listener: Listener, **selection: Any) -> Callable[[], None]:
        """Watches from now on: a start in the past would wait up to 100 ms to catch up."""
        watch_id = next(self._ids)
        create = rpc.WatchCreateRequest(watch_id=watch_id, **selection)
        request = rpc.WatchRequest(create_request=create)
        self._watches[watch_id] = (request, listener)
        self._send(request)
        self._wanted.set()
        return lambda: self._remove(watch_id)

    def reopen(self) -> None:
        if self._stream:
            self._stream.cancel()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            listening = asyncio.create_task(self._listen())
            try:
                # Not awaited directly: grpc ends a cancelled stream by cancelling its reader.
                await asyncio.wait([listening])
            finally:
                listening.cancel()
                self.reopen()
                self._send(None)  # ends grpc's task that drains the outbox
                self._outbox = None
            if not self._watches:
                self._wanted.clear()
            await asyncio.sleep(REOPEN_SECONDS)

    def _remove(self, watch_id: int) -> None:
        del self._watches[watch_id]
        self._send(rpc.WatchRequest(cancel_request=rpc.WatchCancelRequest(watch_id=watch_id)))

    def _send(self, request: Any) -> None:
        if self._outbox:
            self._outbox.put_nowait(request)

    async def _listen(self) -> None:
        self._outbox = asyncio.Queue()
        for request, _ in self._watches.values():
            self._send(request)
        member = self._cluster.member
        with contextlib.suppress(grpc.aio.AioRpcError, grpc.aio.UsageError):
            self._stream = member.watch.Watch(_drain(self._outbox), metadata=member.metadata)
            async for response in self._stream:
                watch = self._watches.get(response.watch_id)
                if response.canceled and (watch or response.created):
                    return  # compacted, or refused for an expired token
                if watch and (response.created or response.events):
                    watch[1](response.events[-1].kv if response.events else None)


async def _drain(outbox: asyncio.Queue[Any]) -> AsyncIterator[Any]:
    while (request := await outbox.get()) is not None:
        yield request
