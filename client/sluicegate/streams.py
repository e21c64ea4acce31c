"""Carries a busy asyncio client's batches on open streams, at half the cost of a call each.

A stream holds one batch at a time, so it behaves as a call does: a failure ends it with a status,
and cancelling it withdraws the batch. Streams are closed as soon as the load lets up, so that none
keeps a replica from shutting down.
"""

import asyncio
from itertools import chain
from typing import Any, TypeVar

import grpc

from sluicegate.channels import bearer_metadata
from sluicegate.errors import DeadlineExceeded, Unavailable
from sluicegate.methods import ACQUIRE_BATCH, ACQUIRE_BATCHES, Method
from sluicegate.requests import milliseconds
from sluicegate.runtime import Tasks
from sluicegate.v1 import throttle_pb2 as pb

R = TypeVar("R")

# Opening a stream costs more than a call, so it waits for this many batches in one tick.
_BUSY_FROM = 8
_TICKS_A_SECOND = 10


class StreamingTasks(Tasks):
    def __init__(self, token: str | None) -> None:
        super().__init__()
        self._metadata = bearer_metadata(token)
        self._idle: dict[grpc.aio.Channel, list[Any]] = {}
        self._batches = 0  # in this tick
        self._ticking = False

    async def _invoke(
        self, channel: grpc.aio.Channel, method: Method[R], request: bytes, timeout: float
    ) -> bytes:
        if method is ACQUIRE_BATCH:
            self._batches += 1
            if not self._ticking:
                self._ticking = True
                self.spawn(self._tick())
            if self._idle.get(channel) or self._batches > _BUSY_FROM:
                return await self._exchange(channel, request, timeout)
        return await super()._invoke(channel, method, request, timeout)

    async def _exchange(self, channel: grpc.aio.Channel, request: bytes, timeout: float) -> bytes:
        stream = self._take(channel)
        deadline = pb.AcquireBatchesRequest(timeout_ms=max(1, milliseconds(timeout)))
        try:
            async with asyncio.timeout(timeout):
                response = await _write_and_read(stream, request + deadline.SerializeToString())
        except BaseException as error:
            stream.cancel()
            if isinstance(error, TimeoutError):
                raise DeadlineExceeded("no answer came before the deadline") from None
            raise
        if response is None:
            # grpc hides why a write failed behind INTERNAL. A plain call gets the true status.
            return await super()._invoke(channel, ACQUIRE_BATCH, request, timeout)
        if self._ticking:
            self._idle.setdefault(channel, []).append(stream)
        else:
            stream.cancel()
        return response

    def _take(self, channel: grpc.aio.Channel) -> Any:
        idle = self._idle.get(channel, [])
        while idle:
            if not (stream := idle.pop()).done():
                return stream
        return channel.stream_stream(ACQUIRE_BATCHES)(metadata=self._metadata)

    async def _tick(self) -> None:
        """Closes the idle streams when the load lets up, and each second besides."""
        for _ in range(_TICKS_A_SECOND):
            await asyncio.sleep(1 / _TICKS_A_SECOND)
            batches, self._batches = self._batches, 0
            if batches <= _BUSY_FROM:
                break
        idle, self._idle, self._ticking = self._idle, {}, False
        for stream in chain.from_iterable(idle.values()):
            stream.cancel()


async def _write_and_read(stream: Any, request: bytes) -> bytes | None:
    """None if the stream had ended before it took the request."""
    try:
        await stream.write(request)
    except (asyncio.InvalidStateError, grpc.RpcError):
        return None
    response = await stream.read()
    if not isinstance(response, bytes):
        raise Unavailable("the replica ended the stream")
    return response
