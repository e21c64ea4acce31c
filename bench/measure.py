"""Contenders take turns, so that a noisy moment hits them alike."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Sample(NamedTuple):
    decisions: int
    seconds: float
    latencies: list[float]  # of calls, in seconds
    ends: Sequence[float] = ()  # when each call ended, where the load records it


@dataclass
class Contender:
    """`load(seconds)` runs it. `stored()` is the usage on record, which its grants must equal."""

    name: str
    load: Callable[[float], Sample]
    stored: Callable[[], int] | None = None
    samples: list[Sample] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return statistics.median(it.decisions / it.seconds for it in self.samples)

    def latency(self, percentile: int = 50) -> float:
        latencies = sorted(latency for it in self.samples for latency in it.latencies)
        return latencies[len(latencies) * percentile // 100]


class Bench:
    def __init__(self, seconds: float, rounds: int) -> None:
        self.seconds, self.rounds = seconds, rounds
        self.rates: dict[str, float] = {}
        self.missed: list[str] = []

    def race(self, *contenders: Contender, seconds: float | None = None) -> None:
        """`seconds` asks for one round of that length."""
        for turn in range(2 if seconds else 1 + self.rounds):
            for contender in contenders:
                # The first turn warms up, and is checked but not timed.
                sample = _checked(contender, (seconds or self.seconds) if turn else 0.3)
                contender.samples += [sample] if turn else []
        for it in contenders:
            self.rates[it.name] = it.rate
            times = f"{it.latency() * 1e3:9.3f} {it.latency(99) * 1e3:9.3f}"
            print(f"  {it.name:<58}{it.rate:>11,.0f} {times}", flush=True)

    def ratio(
        self, name: str, value: float, least: float | None = None, most: float | None = None
    ) -> None:
        goal = ""
        if least is not None or most is not None:
            met = (least or 0) <= value <= (most or value)
            bound = f"at least {least:g}" if most is None else f"at most {most:g}"
            goal = f"  ({bound}: {'met' if met else 'MISSED'})"
            self.missed += [] if met else [name]
        print(f"    => {name}: {value:.2f}{goal}", flush=True)


def _checked(contender: Contender, seconds: float) -> Sample:
    if contender.stored is None:
        return contender.load(seconds)
    before = contender.stored()
    sample = contender.load(seconds)
    if (stored := contender.stored() - before) != sample.decisions:
        raise SystemExit(f"{contender.name}: counted {sample.decisions} grants, stored {stored}")
    return sample
