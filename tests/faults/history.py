"""What the callers asked and heard. Times are Unix seconds, on the clock that the replicas use."""

from typing import NamedTuple

from sluicegate.v1 import throttle_pb2 as pb

LIMIT, PERIOD = 20, 2.0
REFILL_A_SECOND, CAPACITY = 10, 15
PLENTY = 10**9

# `total` and `witness` never run out or close, so they show afterwards what was charged: `total`
# in sum, and `witness` for each request, under that request's name.
CONFIG = {
    "domains": {
        "fixed": {"limits": {"fixed": f"{LIMIT}/{PERIOD:g}s"}},
        "sliding": {
            "limits": {"sliding": {"rate": f"{LIMIT}/{PERIOD:g}s", "algorithm": "sliding"}}
        },
        "bucket": {
            "limits": {
                "bucket": {
                    "rate": f"{REFILL_A_SECOND}/1s",
                    "algorithm": "token_bucket",
                    "capacity": CAPACITY,
                }
            }
        },
        "total": {"limits": {"total": f"{PLENTY}/24h"}},
        "witness": {"per_key": True, "limits": {"witness": f"{2 * PLENTY}/24h"}},
    }
}


class Attempt(NamedTuple):
    start: float
    end: float
    answer: pb.AcquireResponse | None
    error: str = ""  # the status, when there is no answer

    @property
    def granted(self):
        return self.answer is not None and self.answer.allowed


class Request(NamedTuple):
    """Only one that has a request_id is attempted more than once."""

    name: str
    domains: tuple[str, ...]
    cost: int
    attempts: list[Attempt]

    @property
    def grants(self):
        return [attempt for attempt in self.attempts if attempt.granted]

    @property
    def is_in_doubt(self):
        return not self.grants and any(attempt.answer is None for attempt in self.attempts)

    @property
    def span(self):
        """A grant took effect at some instant in here."""
        return min(it.start for it in self.attempts), min(it.end for it in self.grants)


class History(NamedTuple):
    requests: list[Request]
    total: int  # what these two held once all was quiet
    witnessed: dict[str, int]

    def granted(self, domain):
        return [it for it in self.requests if domain in it.domains and it.grants]

    def attempts(self):
        return [attempt for request in self.requests for attempt in request.attempts]
