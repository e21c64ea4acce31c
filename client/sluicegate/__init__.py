"""The Python client of Sluicegate. Start with `Client` or `AsyncClient`."""

from sluicegate.async_client import AsyncClient
from sluicegate.channels import TLS, Credentials, make_aio_channel, make_channel
from sluicegate.client import Client
from sluicegate.decision import Decision, Reason
from sluicegate.errors import (
    AlreadySettled,
    ClientClosed,
    DeadlineExceeded,
    DomainLocked,
    InvalidRequest,
    NotFound,
    Outage,
    Overloaded,
    PermissionDenied,
    ServerError,
    SluicegateError,
    Throttled,
    Unauthenticated,
    Unavailable,
    WrongContext,
)
from sluicegate.guards import Grant
from sluicegate.pool import ChannelPool, PoolStats
from sluicegate.requests import Charge, Request
from sluicegate.usage import LedgerEntry, LimitUsage, Usage

__all__ = [
    "TLS",
    "AlreadySettled",
    "AsyncClient",
    "ChannelPool",
    "Charge",
    "Client",
    "ClientClosed",
    "Credentials",
    "DeadlineExceeded",
    "Decision",
    "DomainLocked",
    "Grant",
    "InvalidRequest",
    "LedgerEntry",
    "LimitUsage",
    "NotFound",
    "Outage",
    "Overloaded",
    "PermissionDenied",
    "PoolStats",
    "Reason",
    "Request",
    "ServerError",
    "SluicegateError",
    "Throttled",
    "Unauthenticated",
    "Unavailable",
    "Usage",
    "WrongContext",
    "make_aio_channel",
    "make_channel",
]
