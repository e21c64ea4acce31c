"""A call, and the jobs that it is made of."""

import asyncio
import itertools
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..errors import ServiceError
from .counters import Counter

if TYPE_CHECKING:
    from .draft import Draft, Group, Sheet

MUTEX_PATIENCE_SECONDS = 4.0
STORE_PATIENCE_SECONDS = 2.7
ANSWER_MARGIN_SECONDS = 0.2  # an answer this long before a deadline still arrives in time

_arrivals = itertools.count(1)


class Call:
    """`finished` is done when every job is, or when the caller has left."""

    __slots__ = ("answer_by", "finished", "give_up_at", "mutex_patience", "open_jobs", "started")

    def __init__(self, timeout: float | None, *, skip_locked: bool = False) -> None:
        self.finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.started = now = time.monotonic()
        self.answer_by = math.inf
        if timeout is not None:
            self.answer_by = now + max(timeout - ANSWER_MARGIN_SECONDS, timeout / 2)
        self.mutex_patience = 0.0 if skip_locked else MUTEX_PATIENCE_SECONDS
        self.open_jobs = 0
        self.renew_patience(now)

    def renew_patience(self, now: float) -> None:
        """`give_up_at` is when a stalled store counts as down, for this call."""
        self.give_up_at = min(now + STORE_PATIENCE_SECONDS, self.answer_by)


class Job:
    """Decided any number of times; only an answer that the store has confirmed is delivered."""

    __slots__ = (
        "answer", "blocked_since", "call", "conflicts", "counters", "done", "keys", "seq", "weight"
    )  # fmt: skip

    grants = True  # so a domain's mutex holds it back
    alone = False  # shares no commit with other jobs on its counters
    size = 1  # in requests

    def __init__(self, call: Call, counters: Sequence[Counter], keys: Sequence[str]) -> None:
        """`keys` are all that it reads: its counters' ids, then any receipts."""
        self.call = call
        self.counters = counters
        self.keys = keys
        self.seq = next(_arrivals)
        self.weight = 0  # of its ledger entries
        self.conflicts = 0
        self.blocked_since = 0.0
        self.done = False
        self.answer: Any = None
        call.open_jobs += 1

    def is_wanted(self) -> bool:
        return not (self.done or self.call.finished.done())

    def screen(self, sheet: "Sheet") -> bool:
        """Sets `answer` and returns True if the answer needs no write."""
        return False

    def decide(self, draft: "Draft", group: "Group") -> None:
        """Sets `answer` and makes its writes. Raises before any write, or not at all."""
        raise NotImplementedError

    def deliver(self) -> None:
        if not self.done:
            self.done = True
            call = self.call
            call.open_jobs -= 1
            if not call.open_jobs and not call.finished.done():
                call.finished.set_result(None)

    def fail(self, error: ServiceError) -> None:
        if not self.done:
            self.answer = error
            Job.deliver(self)
