"""How the interceptors and the middleware turn a caller away."""

import logging
import math
from http import HTTPStatus
from typing import NamedTuple

from grpc import StatusCode

from sluicegate.async_client import AsyncClient
from sluicegate.client import Client
from sluicegate.decision import Decision
from sluicegate.errors import DomainLocked, InvalidRequest, Outage

_log = logging.getLogger(__name__)
# Any other error is the operator's mistake, and propagates to be logged as the server's own.
_REFUSABLE = (InvalidRequest, Outage, DomainLocked)


class Refusal(NamedTuple):
    """Its text is fixed: neither the caller's input nor the limiter's address is echoed."""

    http: HTTPStatus
    grpc: StatusCode
    text: str
    retry_after: float | None = None

    def headers(self) -> list[tuple[str, str]]:
        if self.retry_after is None:
            return []
        return [("retry-after", str(math.ceil(self.retry_after)))]


def admit(client: Client, domain: str, key: str | None) -> Refusal | None:
    try:
        return _from_decision(client.acquire(domain, key=key or ""))
    except _REFUSABLE as error:
        return _from_error(error)


async def admit_async(client: AsyncClient, domain: str, key: str | None) -> Refusal | None:
    try:
        return _from_decision(await client.acquire(domain, key=key or ""))
    except _REFUSABLE as error:
        return _from_error(error)


def _from_decision(decision: Decision) -> Refusal | None:
    if decision:
        return None
    http, grpc = HTTPStatus.TOO_MANY_REQUESTS, StatusCode.RESOURCE_EXHAUSTED
    return Refusal(http, grpc, "rate limit exceeded", decision.retry_after)


def _from_error(error: Exception) -> Refusal:
    _log.warning("refused a request: %r", error)
    if isinstance(error, InvalidRequest):
        text = "the rate limit key is missing or invalid"
        return Refusal(HTTPStatus.BAD_REQUEST, StatusCode.INVALID_ARGUMENT, text)
    text = "the rate limiter is unavailable"
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, StatusCode.UNAVAILABLE, text, 1)


def require(client: object, kind: type, user: object) -> None:
    if not isinstance(client, kind):
        raise TypeError(f"{type(user).__name__} takes {kind.__name__}, not {type(client).__name__}")
