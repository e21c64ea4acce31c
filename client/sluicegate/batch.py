"""Sends several callers' requests as one AcquireBatch and gives each its own outcome."""

from collections.abc import Iterable
from copy import copy
from operator import itemgetter

from sluicegate import errors
from sluicegate.errors import ClientClosed, ServerError, Unavailable
from sluicegate.failover import Failover, Peer
from sluicegate.methods import ACQUIRE_BATCH
from sluicegate.runtime import Waiter
from sluicegate.v1 import throttle_pb2 as pb

# The largest request that passes the client's checks is 9 KiB; a message may hold 4 MiB.
MAX_BATCH = 400

Outcome = pb.AcquireResponse | Exception
# A request, its deadline, and where its outcome goes. A bare tuple, for speed.
Call = tuple[pb.AcquireRequest, float, Waiter]
_deadline_of = itemgetter(1)


async def send_batch(failover: Failover, calls: list[Call], *, skip_locked: bool = False) -> None:
    """Gives every waiter a result. Only items that were UNAVAILABLE are sent again."""
    deadline = max(map(_deadline_of, calls))
    try:
        await failover.retry(lambda peer: _attempt(peer, calls, deadline, skip_locked), deadline)
    except Exception as error:
        fail(calls, error)
    except BaseException:
        fail(calls, ClientClosed("the client was stopped during the call"))
        raise


def unwrap(outcome: Outcome) -> pb.AcquireResponse:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def fail(calls: Iterable[Call], error: Exception) -> None:
    for _, _, waiter in calls:
        if not waiter.done():
            waiter.set_result(copy(error))  # each caller adds a traceback of its own


async def _attempt(peer: Peer, calls: list[Call], deadline: float, skip_locked: bool) -> None:
    calls = [call for call in calls if not call[2].done()]  # one who has left is not charged
    if not calls:
        return
    request = pb.AcquireBatchRequest(
        requests=[request for request, _, _ in calls], skip_locked=skip_locked
    )
    responses = (await peer.call(ACQUIRE_BATCH, request.SerializeToString(), deadline)).responses
    if len(responses) != len(calls):
        raise ServerError(f"{len(calls)} requests got {len(responses)} responses")
    _deliver(calls, responses[:])


def _deliver(calls: list[Call], responses: list[pb.AcquireResponse]) -> None:
    unavailable = None
    for (_, _, waiter), response in zip(calls, responses, strict=True):
        if waiter.done():
            continue
        if response.allowed or not response.HasField("error"):
            waiter.set_result(response)
            continue
        error = errors.from_item(response.error.code, response.error.message)
        if isinstance(error, Unavailable):
            unavailable = error
        else:
            waiter.set_result(error)
    if unavailable:
        raise unavailable
