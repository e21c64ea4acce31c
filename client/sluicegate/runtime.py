"""The few steps that differ between threads and asyncio.

All of the client's logic is written once, as coroutines that wait only through a Runtime. Under
`Threads` each wait blocks instead of suspending, so `complete` runs such a coroutine to its end
in the caller's own thread, with no event loop.
"""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable, Coroutine, Generator, Iterable
from typing import Any, Protocol, TypeVar

import grpc

from sluicegate.errors import Unavailable
from sluicegate.methods import Method

R = TypeVar("R")
Work = Coroutine[Any, Any, None]

_log = logging.getLogger(__name__)
_LONGEST_YIELD = 0.005


class Timer(Protocol):
    def cancel(self) -> None: ...


CallLater = Callable[[float, Callable[[], None]], Timer]


class Waiter(Protocol):
    """Where one caller waits for one value: the part of asyncio.Future that is needed."""

    def done(self) -> bool: ...
    def set_result(self, result: Any, /) -> None: ...
    def __await__(self) -> Generator[Any, None, Any]: ...


class Runtime(Protocol):
    # From this many callers, two half batches that keep both ends busy beat one whole one.
    overlap_from: int

    @property
    def new_waiter(self) -> Callable[[], Waiter]: ...

    async def call(self, channel: Any, method: Method[R], request: bytes, timeout: float) -> R: ...

    async def sleep(self, seconds: float) -> None: ...

    async def let_run(self, waiters: Iterable[Any]) -> None:
        """Gives the callers just answered a turn, so that their next calls join the next batch."""

    def spawn(self, work: Work) -> None: ...


def complete(work: Coroutine[Any, Any, R]) -> R:
    try:
        work.send(None)
    except StopIteration as stop:
        result: R = stop.value
        return result
    raise RuntimeError("a blocking client's coroutine was suspended")


def call_later_in_thread(delay: float, callback: Callable[[], None]) -> Timer:
    timer = threading.Timer(delay, callback)
    _start(timer)
    return timer


def _start(thread: threading.Thread) -> None:
    thread.name, thread.daemon = "sluicegate", True
    try:
        thread.start()
    except RuntimeError:
        # Python 3.12 starts no threads at exit, when a lone last call needs no housekeeping.
        if threading.main_thread().is_alive():
            raise


class _ThreadWaiter:
    """The first result stands, so threads that race to set one need no lock."""

    __slots__ = ("_done", "_results", "resumed")

    def __init__(self) -> None:
        self._results: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._done = self.resumed = False

    def done(self) -> bool:
        return self._done

    def set_result(self, result: Any, /) -> None:
        self._done = True
        self._results.put(result)

    def __await__(self) -> Generator[Any, None, Any]:
        yield from ()
        try:
            return self._results.get()
        finally:
            self._done = self.resumed = True


class Threads:
    overlap_from = 32  # waking a thread costs several times what waking a task does
    new_waiter = _ThreadWaiter

    async def call(
        self, channel: grpc.Channel, method: Method[R], request: bytes, timeout: float
    ) -> R:
        invoke: Any = channel.unary_unary(method.path, None, None)
        return method.parse(invoke(request, timeout=timeout))

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def let_run(self, waiters: Iterable[_ThreadWaiter]) -> None:
        until = time.monotonic() + _LONGEST_YIELD
        for waiter in waiters:
            while not waiter.resumed and time.monotonic() < until:
                time.sleep(1e-5)

    def spawn(self, work: Work) -> None:
        _start(threading.Thread(target=complete, args=(work,)))


class Tasks:
    overlap_from = 128

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.new_waiter = self.loop.create_future
        self._tasks: set[asyncio.Task[None]] = set()

    async def call(
        self, channel: grpc.aio.Channel, method: Method[R], request: bytes, timeout: float
    ) -> R:
        try:
            return method.parse(await self._invoke(channel, method, request, timeout))
        except asyncio.CancelledError:
            # Closing a channel cancels its calls, which must not look like cancelling the caller.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise Unavailable("the channel was closed") from None

    async def _invoke(
        self, channel: grpc.aio.Channel, method: Method[R], request: bytes, timeout: float
    ) -> bytes:
        invoke: Any = channel.unary_unary(method.path)
        response: bytes = await invoke(request, timeout=timeout)
        return response

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def let_run(self, waiters: Iterable[Any]) -> None:
        await asyncio.sleep(0)

    def spawn(self, work: Work) -> None:
        # Not create_task: an eager task factory would run the work under its spawner's lock.
        task = asyncio.Task(work, loop=self.loop, name="sluicegate")
        self._tasks.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _log.warning("background work failed", exc_info=error)

    async def stop(self) -> None:
        """Ends the background work."""
        await asyncio.sleep(0)  # one turn is all that closing a channel takes
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
