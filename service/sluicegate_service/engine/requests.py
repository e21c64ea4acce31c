"""What fronts ask of the engine, and the bounds on it."""

from collections.abc import Sequence

from msgspec import Struct

from ..config.policy import MAX_NAME_BYTES
from ..errors import InvalidRequest, ServiceError
from ..rules.limit import MAX_COUNT

MAX_BATCH = 1_000
MAX_ALSO = 15
MAX_WAIT_MS = 24 * 3_600_000
MAX_PAUSE_MS = 48 * 3_600_000
MAX_PERMITS = 1_000_000
MAX_PAGE = 1_000

# Text of no more characters than this is short enough in any script.
SURELY_SHORT = MAX_NAME_BYTES // 4


class Charge(Struct, gc=False):
    domain: str
    key: str = ""
    cost: int = 1


class Request(Struct, gc=False):
    domain: str
    key: str = ""
    cost: int = 1
    txn_id: str = ""
    request_id: str = ""
    also: Sequence[Charge] = ()
    max_wait_ms: int = 0


class Run(Struct, gc=False):
    """Consecutive requests of a batch that name one counter and set nothing but these fields."""

    domain: str
    key: str
    costs: Sequence[int]
    txn_ids: Sequence[str]

    def requests(self) -> list[Request]:
        pairs = zip(self.costs, self.txn_ids, strict=True)
        return [Request(self.domain, self.key, cost, txn_id) for cost, txn_id in pairs]


# An error stands in the place of a request that the front has refused.
Batch = Sequence[Request | Run | ServiceError]


def check_text(field: str, text: str, *, required: bool = False) -> None:
    if len(text) > SURELY_SHORT and len(text.encode()) > MAX_NAME_BYTES:
        raise InvalidRequest(f"{field} is longer than {MAX_NAME_BYTES} bytes")
    if required and not text:
        raise InvalidRequest(f"{field} is required")


def check_number(field: str, number: int, most: int = MAX_COUNT, least: int = 0) -> None:
    if not least <= number <= most:
        raise InvalidRequest(f"{field} must be from {least} to {most:,}, not {number}")
