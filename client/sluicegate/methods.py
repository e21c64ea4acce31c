"""The gRPC methods that the client calls. A table, so that no channel needs stubs built for it."""

from collections.abc import Callable
from typing import Generic, TypeVar

from sluicegate.v1 import throttle_pb2 as pb

R = TypeVar("R")


class Method(Generic[R]):
    def __init__(self, path: str, parse: Callable[[bytes], R]) -> None:
        self.path = path
        self.parse = parse


_THROTTLE, _ADMIN = "/sluicegate.v1.Throttle/", "/sluicegate.v1.Admin/"

ACQUIRE = Method(_THROTTLE + "Acquire", pb.AcquireResponse.FromString)
ACQUIRE_BATCH = Method(_THROTTLE + "AcquireBatch", pb.AcquireBatchResponse.FromString)
ACQUIRE_BATCHES = _THROTTLE + "AcquireBatches"  # a stream of the same messages
INSPECT = Method(_THROTTLE + "Inspect", pb.InspectResponse.FromString)
SETTLE = Method(_THROTTLE + "Settle", pb.SettleResponse.FromString)
PAUSE = Method(_THROTTLE + "Pause", pb.PauseResponse.FromString)
PREFETCH = Method(_THROTTLE + "Prefetch", pb.PrefetchResponse.FromString)
RESET = Method(_ADMIN + "Reset", pb.ResetResponse.FromString)
LIST_COUNTERS = Method(_ADMIN + "ListCounters", pb.ListCountersResponse.FromString)
LIST_LEDGER = Method(_ADMIN + "ListLedger", pb.ListLedgerResponse.FromString)
HEALTH = Method("/grpc.health.v1.Health/Check", bytes)
