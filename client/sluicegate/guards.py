"""What `limit` and `reserve` return: ways to run code only after a grant."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, ParamSpec, TypeVar

from sluicegate.decision import Decision
from sluicegate.errors import Throttled
from sluicegate.requests import Charge

P = ParamSpec("P")
R = TypeVar("R")


def granted(decision: Decision) -> Decision:
    if not decision:
        raise Throttled(decision)
    return decision


class Limit:
    """Acquires on each entry or call, and raises Throttled if denied. Reusable and thread-safe."""

    def __init__(self, acquire: Callable[[], Decision]) -> None:
        self._acquire = acquire

    def __enter__(self) -> Decision:
        return granted(self._acquire())

    def __exit__(self, *_: object) -> None:
        """A grant is spent, whatever the block did."""

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("Client.limit would block the event loop: use AsyncClient.limit")

        @functools.wraps(function)
        def limited(*args: P.args, **kwargs: P.kwargs) -> R:
            with self:
                return function(*args, **kwargs)

        return limited


class AsyncLimit:
    """As Limit, for `async with` and coroutine functions."""

    def __init__(self, acquire: Callable[[], Awaitable[Decision]]) -> None:
        self._acquire = acquire

    async def __aenter__(self) -> Decision:
        return granted(await self._acquire())

    async def __aexit__(self, *_: object) -> None:
        """A grant is spent, whatever the block did."""

    def __call__(self, function: Callable[P, Awaitable[R]]) -> Callable[P, Coroutine[Any, Any, R]]:
        if not inspect.iscoroutinefunction(function):
            raise TypeError("AsyncClient.limit decorates `async def` functions: use Client.limit")

        @functools.wraps(function)
        async def limited(*args: P.args, **kwargs: P.kwargs) -> R:
            async with self:
                result: R = await function(*args, **kwargs)
                return result

        return limited


class Grant(Generic[R]):
    """A granted estimate. Unless it is settled, the estimate stands."""

    def __init__(
        self,
        decision: Decision,
        own: Charge,
        request_id: str,
        settle: Callable[[Decision, str, str, int, str], R],
    ) -> None:
        self.decision = granted(decision)
        self.request_id = request_id
        self._own, self._settle = own, settle

    def settle(self, cost: int, *, charge: Charge | None = None) -> R:
        """States the true cost of the request's own charge, or of one of its `also` charges."""
        domain, key, _ = charge or self._own
        return self._settle(self.decision, domain, self.request_id, cost, key)
