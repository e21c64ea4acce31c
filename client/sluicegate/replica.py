"""Calls to one target.

Calls in flight share one loan from the pool: the first borrows the channel and the last releases
it. A frozen process keeps its connections open, and keepalive is too slow to notice within a
deadline. So when a loan has been silent for a while, a health check tells a slow answer (a held
mutex, a queued waiter) from a dead peer, whose calls are then cut off to be sent elsewhere.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, TypeVar

import grpc

from sluicegate import errors
from sluicegate.errors import ClientClosed, DeadlineExceeded, SluicegateError, Unavailable
from sluicegate.methods import HEALTH, Method
from sluicegate.pool import Pool
from sluicegate.runtime import Runtime

R = TypeVar("R")

# A new channel resolves the name again and may pick another address; this bounds the churn.
_RENEW_EVERY = 0.25


class _Loan:
    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self.calls = 0
        self.heard = monotonic()
        self.spoiled = False  # takes no new calls, and is closed after its last
        self.severed: SluicegateError | None = None


class Replica:
    def __init__(
        self, target: str, credentials: object, pool: Pool[Any], runtime: Runtime, timeout: float
    ) -> None:
        self._target, self._credentials = target, credentials
        self._pool, self._runtime = pool, runtime
        # Together with the watcher's tick these come to 60% of a deadline, leaving time to move.
        self._patience, self._probe_timeout = max(0.2 * timeout, 0.1), max(0.3 * timeout, 0.25)
        self._lock = threading.Lock()
        self._loans: list[_Loan] = []
        self._renewed = 0.0
        self._watching = False

    async def call(self, method: Method[R], request: bytes, deadline: float) -> R:
        with self._sharing(self._join()) as loan:
            try:
                return await self._call(loan, method, request, deadline - monotonic())
            except Unavailable:
                self._spoil(loan)
                raise

    def close(self) -> None:
        for loan in list(self._loans):
            self._sever(loan, ClientClosed("the client was closed during the call"))

    async def _call(self, loan: _Loan, method: Method[R], request: bytes, timeout: float) -> R:
        try:
            response = await self._runtime.call(loan.channel, method, request, timeout)
        except Exception as error:
            raise self._explain(loan, error) from None
        loan.heard = monotonic()
        return response

    def _explain(self, loan: _Loan, error: Exception) -> Exception:
        if loan.severed:
            return type(loan.severed)(*loan.severed.args)
        if isinstance(error, grpc.RpcError):
            return errors.from_rpc_error(error)
        loan.spoiled |= not isinstance(error, DeadlineExceeded)
        return error

    def _join(self) -> _Loan:
        with self._lock:
            if not self._loans or self._loans[-1].spoiled:
                self._loans.append(_Loan(self._pool.borrow(self._target, self._credentials)))
            if not self._watching:
                self._runtime.spawn(self._watch())
                self._watching = True
            self._loans[-1].calls += 1
            return self._loans[-1]

    @contextmanager
    def _sharing(self, loan: _Loan) -> Iterator[_Loan]:
        try:
            yield loan
        finally:
            with self._lock:
                loan.calls -= 1
                if not loan.calls and not loan.severed:
                    self._end(loan)

    def _end(self, loan: _Loan) -> None:
        # Under the lock, or a call that came between the two steps would open a second channel.
        self._loans.remove(loan)
        if loan.spoiled:
            self._pool.discard(self._target, loan.channel)
        else:
            self._pool.release(self._target, self._credentials, loan.channel)

    def _spoil(self, loan: _Loan) -> None:
        if not loan.spoiled and monotonic() - self._renewed >= _RENEW_EVERY:
            loan.spoiled, self._renewed = True, monotonic()

    def _sever(self, loan: _Loan, cause: SluicegateError) -> None:
        with self._lock:
            if loan not in self._loans:
                return
            self._loans.remove(loan)
            loan.severed = cause
        self._pool.discard(self._target, loan.channel)

    async def _watch(self) -> None:
        while True:
            await self._runtime.sleep(self._patience / 2)
            while loan := self._join_silent():
                await self._probe(loan)
            with self._lock:
                if not self._loans:
                    self._watching = False
                    return

    def _join_silent(self) -> _Loan | None:
        with self._lock:
            for loan in self._loans:
                if monotonic() - loan.heard >= self._patience:
                    loan.calls += 1
                    return loan
        return None

    async def _probe(self, loan: _Loan) -> None:
        with self._sharing(loan), suppress(SluicegateError):  # any other status is a sign of life
            try:
                await self._call(loan, HEALTH, b"", self._probe_timeout)
            except DeadlineExceeded:
                if monotonic() - loan.heard >= self._probe_timeout:
                    self._sever(loan, Unavailable(f"{self._target} has stopped answering"))
        loan.heard = monotonic()
