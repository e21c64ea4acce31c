"""Calls to etcd: TLS, login, the choice of a live member, and errors in our own terms."""

import asyncio
import logging
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import grpc
from aetcd import rpc

from ...config.document import read_bytes
from ...config.etcd import Endpoint, EtcdSettings
from ...errors import InvalidRequest, Overloaded, ServiceError, SetupError, StoreDown
from ...tasks import Tasks
from .. import keys

log = logging.getLogger(__name__)

CALL_SECONDS = 2.5
PROBE_SECONDS = 1.0

_OPTIONS = [
    ("grpc.enable_retries", 0),  # a commit is never sent twice
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.keepalive_time_ms", 10_000),  # etcd refuses pings more often than every 5 s
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.max_receive_message_length", -1),
]
# Without it, a member that is cut off from its peers goes silent instead of failing.
_REQUIRE_LEADER = ("hasleader", "true")
_STALE_LOGIN = ("invalid auth token", "revision of auth store is old", "user name is empty")


class EtcdError(StoreDown):
    def __init__(self, member: "Member", error: grpc.aio.AioRpcError) -> None:
        self.code = error.code()
        self.details = error.details() or self.code.name
        cause = (
            "no answer in time" if self.code == grpc.StatusCode.DEADLINE_EXCEEDED else self.details
        )
        super().__init__(f"etcd at {member.address} is unavailable: {cause}")


class Member:
    def __init__(self, endpoint: Endpoint, credentials: grpc.ChannelCredentials | None) -> None:
        self.address = str(endpoint.address)
        self._credentials = credentials
        self.metadata: tuple[tuple[str, str], ...] = (_REQUIRE_LEADER,)
        self.connect()

    def connect(self) -> None:
        target = f"dns:///{self.address}"
        if self._credentials:
            self.channel = grpc.aio.secure_channel(target, self._credentials, _OPTIONS)
        else:
            self.channel = grpc.aio.insecure_channel(target, _OPTIONS)
        self.kv = rpc.KVStub(self.channel)
        self.lease = rpc.LeaseStub(self.channel)
        self.watch = rpc.WatchStub(self.channel)
        self.auth = rpc.AuthStub(self.channel)
        self.maintenance = rpc.MaintenanceStub(self.channel)


class Cluster:
    def __init__(self, settings: EtcdSettings, tasks: Tasks) -> None:
        self.prefix = f"{settings.prefix}/".encode()
        self.on_switch: Callable[[], None] = lambda: None
        self._tasks = tasks
        self._login = settings.password and rpc.AuthenticateRequest(
            name=settings.user, password=settings.password.read()
        )
        endpoints = settings.endpoints or []
        credentials = _credentials(settings, endpoints)
        self._members = [Member(endpoint, credentials) for endpoint in endpoints]
        self.member = self._members[0]
        self._lost = False

    def key(self, key: str) -> bytes:
        return self.prefix + key.encode()

    def span(self, prefix: str) -> dict[str, bytes]:
        """The fields that select every key with this prefix."""
        return {"key": self.key(prefix), "range_end": self.key(keys.end_of(prefix))}

    async def call(self, method: str, request: Any, timeout: float = CALL_SECONDS) -> Any:
        """Calls a method, such as `kv.Txn`, on the present member, and on no other."""
        return await self._call(self.member, method, request, timeout)

    async def probe(self, request: Any) -> Any:
        """Reads a range from the present member or, failing that, moves to the first that can."""
        if not self._lost:
            try:
                return await self._probe(self.member, request)
            except ServiceError:
                self._lost = True
        member, response = await self._race(request)
        self._lost = False
        if member is not self.member:
            log.warning("moved to another etcd member", extra={"member": member.address})
        self.member = member
        self.on_switch()
        return response

    async def close(self) -> None:
        await asyncio.gather(*(member.channel.close() for member in self._members))

    async def _race(self, request: Any) -> tuple[Member, Any]:
        async def attempt(member: Member) -> tuple[Member, Any]:
            try:
                return member, await self._probe(member, request)
            except ServiceError as error:
                return member, error

        attempts = [asyncio.create_task(attempt(member)) for member in self._members]
        try:
            causes = []
            for finished in asyncio.as_completed(attempts):
                member, result = await finished
                if not isinstance(result, ServiceError):
                    return member, result
                causes.append(str(result))
            raise StoreDown("; ".join(sorted(causes)))
        finally:
            for task in attempts:
                task.cancel()

    async def _probe(self, member: Member, request: Any) -> Any:
        try:
            return await self._call(member, "kv.Range", request, PROBE_SECONDS)
        except EtcdError as error:
            if error.code == grpc.StatusCode.DEADLINE_EXCEEDED:
                # The connection may be dead without knowing it; a new one finds etcd's return.
                self._tasks.spawn(member.channel.close(CALL_SECONDS))
                member.connect()
            raise

    async def _call(self, member: Member, method: str, request: Any, timeout: float) -> Any:
        try:
            try:
                return await _send(member, method, request, timeout)
            except grpc.aio.AioRpcError as error:
                if not (self._login and any(s in (error.details() or "") for s in _STALE_LOGIN)):
                    raise
            # etcd applies nothing under a stale token, so this second sending is safe.
            login = await member.auth.Authenticate(self._login, timeout=timeout)
            member.metadata = (_REQUIRE_LEADER, ("token", login.token))
            return await _send(member, method, request, timeout)
        except grpc.aio.AioRpcError as error:
            raise _translate(member, error) from None


async def _send(member: Member, method: str, request: Any, timeout: float) -> Any:
    try:
        call = attrgetter(method)(member)(request, timeout=timeout, metadata=member.metadata)
        if isinstance(call, grpc.aio.StreamStreamCall):
            return [response async for response in call]
        return await call
    except (asyncio.CancelledError, grpc.aio.UsageError):
        # grpc reports a channel that was closed under a call as a cancellation.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise StoreDown(f"etcd at {member.address} is unavailable: connection dropped") from None


def _translate(member: Member, error: grpc.aio.AioRpcError) -> ServiceError:
    details = error.details() or ""
    if "database space exceeded" in details:
        return Overloaded(
            "etcd is out of space: compact and defragment it, disarm its alarm, "
            "and keep etcd.budget well under its quota"
        )
    if "too many requests" in details:
        return Overloaded("etcd is overloaded")
    if "request is too large" in details or "larger than max" in details:
        return InvalidRequest("the request writes more than one etcd transaction holds")
    return EtcdError(member, error)


def _credentials(
    settings: EtcdSettings, endpoints: list[Endpoint]
) -> grpc.ChannelCredentials | None:
    schemes = {endpoint.scheme for endpoint in endpoints}
    tls = settings.tls
    if not tls and "https" not in schemes:
        return None
    if "http" in schemes:
        raise SetupError("etcd.endpoints: an http:// endpoint cannot go with https:// or etcd.tls")
    files = (tls.ca, tls.key, tls.cert) if tls else ()
    return grpc.ssl_channel_credentials(*(read_bytes(path) if path else None for path in files))
