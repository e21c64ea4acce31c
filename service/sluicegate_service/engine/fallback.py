"""Degraded answers: what each domain's `when_store_down` allows, counted in this replica alone."""

from typing import Any

from msgspec.structs import replace

from ..errors import StoreDown
from ..rules.decision import Decision, Reason
from ..rules.limit import wall_clock
from ..rules.tally import Tally
from .acquiring import AcquireJob, Charges, RunJob
from .cache import Cache
from .counters import Counter

MEMORY_BYTES = 32 * 2**20


class Fallback:
    def __init__(self) -> None:
        # Never tidied by age: nothing else remembers this usage.
        self._usage = Cache(MEMORY_BYTES)

    def answer(self, job: AcquireJob | RunJob, error: StoreDown) -> Any:
        """The job's answer without the store: the error, unless all its domains have a fallback."""
        if any(counter.plan.when_store_down == "error" for counter in job.counters):
            return error
        if isinstance(job, RunJob):
            return [self._decide([(job.counters[0], cost)])[0] for cost in job.costs]
        return job.combine(self._decide(job.charges))

    def _decide(self, charges: Charges) -> list[Decision]:
        clock = wall_clock()
        tallies = [self._tally(counter, clock) for counter, _ in charges]
        denials = [_denial(tally, *charge) for tally, charge in zip(tallies, charges, strict=True)]
        if not any(denials):
            for tally, (counter, cost) in zip(tallies, charges, strict=True):
                tally.charge(cost)
                if tally.limits:
                    self._usage.put(counter.id, tally.encode()[0], 0, 0)
        pairs = zip(denials, tallies, strict=True)
        return [replace(denial or tally.standing(), degraded=True) for denial, tally in pairs]

    def _tally(self, counter: Counter, clock: int) -> Tally:
        limits = counter.plan.when_store_down
        assert limits != "error"
        return Tally(limits, self._usage.get(counter.id).value, clock)


def _denial(local: Tally, counter: Counter, cost: int) -> Decision | None:
    # What the real limits could never grant needs no store to deny.
    if never := Tally(counter.limits, None, local.clock).denial(cost):
        return never
    denial = local.denial(cost)
    return denial and replace(denial, reason=Reason.STORE_DOWN)
