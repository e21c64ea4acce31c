"""A client's settings, checked once."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import grpc

from sluicegate.channels import TLS, Credentials
from sluicegate.pool import Pool
from sluicegate.replica import Replica
from sluicegate.requests import MAX_WAIT
from sluicegate.runtime import Runtime

DEFAULT_TARGET = "127.0.0.1:50051"

OnError = Literal["raise", "allow", "deny"]
TLSChoice = TLS | grpc.ChannelCredentials | bool | None


class Options:
    def __init__(
        self,
        target: str | Sequence[str],
        token: str | None,
        tls: TLSChoice,
        timeout: float,
        on_error: OnError,
        prefetch: int,
    ) -> None:
        if not 0 < timeout <= MAX_WAIT:
            raise ValueError(f"timeout must be above 0 and at most a day, not {timeout!r}")
        if on_error not in get_args(OnError):
            raise ValueError(f"on_error must be 'raise', 'allow' or 'deny', not {on_error!r}")
        if type(prefetch) is not int or prefetch < 0:
            raise ValueError(f"prefetch must be a number of permits, not {prefetch!r}")
        self.timeout, self.on_error, self.prefetch = timeout, on_error, prefetch
        self._targets = _targets(target)
        self._credentials = Credentials(tls=TLS() if tls is True else tls or None, token=token)

    def replicas(self, pool: Pool[Any], runtime: Runtime) -> list[Replica]:
        return [Replica(it, self._credentials, pool, runtime, self.timeout) for it in self._targets]


def _targets(target: str | Sequence[str]) -> list[str]:
    if isinstance(target, str):
        # gRPC's own ipv4: and ipv6: schemes list the addresses of one target with commas.
        target = [target] if target.startswith(("ipv4:", "ipv6:")) else target.split(",")
    targets = [each.strip() for each in target]
    if not targets or not all(targets):
        raise ValueError("a target is empty: give HOST:PORT, or a list of them")
    for each in targets:
        if each.lower().startswith(("http://", "https://", "grpc://", "grpcs://")):
            raise ValueError(f"the target {each!r} is a URL: give HOST:PORT")
    return targets
