"""One counter's waiters, and when each will fit.

A forecast charges the waiters, in order, to a copy of the counter.
"""

import asyncio
import time
from bisect import bisect_left, insort
from collections.abc import Callable
from operator import attrgetter

from ..rules.limit import MILLISECOND
from ..rules.tally import Tally
from .counters import Counter
from .draft import Sheet
from .waiter import NEVER, Waiter

# A woken waiter is granted a little late, and a window that it opens closes that much later.
LATENESS = 5 * MILLISECOND
# A whole forecast stands this long for each waiter in it, so long queues cannot hog the process.
FORECAST_SECONDS_A_WAITER = 50e-6
ALWAYS_FORECAST_UP_TO = 100

_seq = attrgetter("seq")


class Forecast:
    """A counter as it will be once the waiters up to `through` have been served."""

    def __init__(self, sheet: Sheet, counter: Counter) -> None:
        self.through = 0
        self.revision = sheet.record(counter.id).revision
        self.made_at = time.monotonic()
        self._id = counter.id
        self._tally: Tally = sheet.tally(counter).copy()
        self._last_due = sheet.clock

    def due(self, cost: int) -> int:
        fits_at, _ = self._tally.fits_at(cost)
        if fits_at is None:
            return NEVER
        return self._last_due if fits_at == self._tally.now else fits_at

    def book(self, waiter: Waiter) -> None:
        cost = waiter.charges[waiter.keys.index(self._id)][1]
        waiter.dues[self._id] = self.due(cost)
        due = waiter.due()
        if due <= waiter.wait_until:
            if due > self._last_due or not self.through:
                self._tally.bind(self._tally.limits, due + LATENESS)
            self._tally.charge(cost)
            self._last_due = due
        self.through = waiter.seq


class Queue:
    def __init__(self, counter: Counter, unwatch: Callable[[], None]) -> None:
        self.counter = counter
        self.unwatch = unwatch
        self.waiters: list[Waiter] = []  # in order of arrival
        self.forecast: Forecast | None = None
        self.shrunk = False
        self.timer: asyncio.TimerHandle | None = None

    def add(self, waiter: Waiter) -> None:
        insort(self.waiters, waiter, key=_seq)

    def remove(self, waiter: Waiter) -> None:
        del self.waiters[self.place(waiter.seq)]
        self.shrunk = True

    def place(self, seq: int) -> int:
        return bisect_left(self.waiters, seq, key=_seq)

    def may_forecast(self) -> bool:
        if self.forecast is None or len(self.waiters) <= ALWAYS_FORECAST_UP_TO:
            return True
        age = time.monotonic() - self.forecast.made_at
        return age > len(self.waiters) * FORECAST_SECONDS_A_WAITER

    def forecast_before(self, seq: int, sheet: Sheet, counter: Counter) -> Forecast:
        """Goes on from the last forecast where it can, so that each arrival costs one booking."""
        forecast = self.forecast
        stale = forecast and (self.shrunk or forecast.revision != sheet.record(counter.id).revision)
        if forecast is None or forecast.through >= seq or (stale and self.may_forecast()):
            forecast = self.forecast = Forecast(sheet, counter)
            self.shrunk = False
        for waiter in self.waiters[self.place(forecast.through + 1) : self.place(seq)]:
            forecast.book(waiter)
        return forecast

    def stop_timer(self) -> None:
        if self.timer:
            self.timer.cancel()
