"""The job of a request that may wait: when it is denied, it sleeps instead of answering."""

import asyncio
from typing import TYPE_CHECKING

from ..errors import ServiceError
from ..rules.decision import Decision
from ..rules.limit import MILLISECOND, SECOND, wall_clock
from .acquiring import AcquireJob, Charges
from .draft import Draft, Group, Sheet
from .job import Call

if TYPE_CHECKING:
    from .waiting import WaitingRoom

NEVER = 2**63


class Waiter(AcquireJob):
    __slots__ = ("asleep", "dues", "queued", "timer", "wait_until")

    def __init__(
        self, call: Call, room: "WaitingRoom", charges: Charges, txn_id: str, max_wait_ms: int
    ) -> None:
        super().__init__(call, room, charges, txn_id)
        seconds = min(max_wait_ms / 1_000, call.answer_by - call.started)
        self.wait_until = wall_clock() + int(seconds * SECOND)
        self.dues: dict[str, int] = {}  # by counter: when it fits there
        self.queued = self.asleep = False
        self.timer = asyncio.get_running_loop().call_later(seconds + 0.002, self._time_is_up)

    def due(self) -> int:
        return max(self.dues.values())

    def screen(self, sheet: Sheet) -> bool:
        if not super().screen(sheet):
            return False
        if not self.answer.allowed and self.due() <= self.wait_until:
            self.room.join(self)
        else:
            self.room.leave(self)
        return True

    def decide(self, draft: Draft, group: Group) -> None:
        super().decide(draft, group)
        # If this grant does not commit, the waiter is decided again ahead of its followers.
        if self.answer.allowed:
            self.room.leave(self)

    def deliver(self) -> None:
        if self.queued and isinstance(self.answer, Decision):
            self.asleep = True
            self.conflicts, self.blocked_since = 0, 0.0
            self.room.touch(counter.id for counter in self.counters)
            if wall_clock() > self.wait_until:
                self._time_is_up()
        else:
            self.room.leave(self)
            super().deliver()

    def fail(self, error: ServiceError) -> None:
        self.room.leave(self)
        super().fail(error)

    def _denials(self, sheet: Sheet) -> list[Decision | None]:
        denials = super()._denials(sheet)
        for counter, denial in zip(self.counters, denials, strict=True):
            wait_ms = denial.retry_after_ms if denial else 0
            self.dues[counter.id] = (
                NEVER if wait_ms is None else sheet.clock + wait_ms * MILLISECOND
            )
        return denials

    def _time_is_up(self) -> None:
        self.room.wake([self])
