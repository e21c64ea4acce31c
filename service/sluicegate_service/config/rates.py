"""Rates as people type them, and the limits that they make."""

import re
from fractions import Fraction
from typing import Annotated, Literal, NamedTuple, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from ..durations import parse_duration
from ..rules.alignment import CalendarAlignment, Unit
from ..rules.bucket import TokenBucket
from ..rules.fixed import FixedWindow
from ..rules.limit import DAY, HOUR, MAX_COUNT, MILLISECOND, SECOND, Limit, Usage
from ..rules.sliding import SlidingWindow
from .document import Mistake, Section

MAX_PERIOD = 3_660 * DAY

_ALGORITHMS: dict[str, type[Usage]] = {
    "fixed": FixedWindow,
    "sliding": SlidingWindow,
    "token_bucket": TokenBucket,
}
_CALENDAR_UNITS: dict[int | None, Unit] = {
    60 * SECOND: "minute",
    HOUR: "hour",
    DAY: "day",
    7 * DAY: "week",
    None: "month",
}
_RATE = re.compile(r"(?P<count>[^/]{1,40}?)\s*(?:/|\bper\b)\s*(?P<period>.{1,60})", re.IGNORECASE)
_NUMBER = re.compile(r"(\d+(_\d+)*|[1-9]\d{0,2}(,\d{3})+|(?=\.))(\.\d+)?", re.ASCII)
_MONTH = re.compile(r"(1\s*)?(mo|month)s?", re.IGNORECASE)


class Rate(NamedTuple):
    count_: Fraction
    period: int | None  # None is a calendar month
    text: str


def parse_rate(value: object) -> Rate:
    match = _RATE.fullmatch(" ".join(value.split())) if isinstance(value, str) else None
    if match is None:
        raise ValueError(f"{value!r:.80} is not a rate: write a count and a period, such as 60/1m")
    if re.fullmatch(r"[\d. ]*M", match["period"]):
        raise ValueError(f"M in {value!r} could mean minutes or months: write min or month")
    period = None if _MONTH.fullmatch(match["period"]) else parse_duration(match["period"])
    if period is not None and not MILLISECOND <= period <= MAX_PERIOD:
        raise ValueError(f"the period of {value!r} must be from 1 ms to 10 years")
    return Rate(_parse_number(match["count"]), period, match[0])


def _parse_number(text: str) -> Fraction:
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{text!r:.80} is not a count: write it like 1000, 1,000 or 0.5")
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise ValueError(f"{text!r} could mean thousands or a fraction: write it without the point")
    number = Fraction(text.replace(",", ""))
    if number > MAX_COUNT:
        raise ValueError(f"{text} is more than the largest count, 10^15")
    return number


def _parse_zone(name: object) -> ZoneInfo:
    try:
        return ZoneInfo(str(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone such as UTC or Europe/Paris") from None


def _lowercase(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


Keyword = BeforeValidator(_lowercase)
Count = Annotated[
    int, BeforeValidator(lambda text: _parse_number(str(text))), Field(ge=0, le=MAX_COUNT)
]


class LimitSection(Section):
    """A limit as written. A key's override may leave out any field."""

    rate: Annotated[Rate, PlainValidator(parse_rate)] | None = None
    algorithm: Annotated[Literal["fixed", "sliding", "token_bucket"], Keyword] = "fixed"
    capacity: Count | None = None
    align: Annotated[ZoneInfo, PlainValidator(_parse_zone)] | None = None
    counts: Annotated[Literal["cost", "requests"], Keyword] = "cost"
    shadow: bool = False

    @model_validator(mode="before")
    @classmethod
    def _bare_rate(cls, data: object) -> object:
        return {"rate": data} if isinstance(data, str) else data

    def overlaid(self, other: Self) -> Self:
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set})

    def build(self, name: str, place: tuple[str, ...]) -> Limit:
        if self.rate is None:
            raise Mistake(place, "a rate is required, such as 60/1m")
        if mistake := self._mistake(self.rate):
            raise Mistake(place, mistake)
        count, period, _ = self.rate
        return Limit(
            name=name,
            count=count.numerator,
            period=(period or 31 * DAY) * count.denominator,
            size=self.capacity if count and self.capacity is not None else int(count),
            algorithm=_ALGORITHMS[self.algorithm],
            alignment=CalendarAlignment(self.align, _CALENDAR_UNITS[period])
            if self.align
            else None,
            counts_requests=self.counts == "requests",
            shadow=self.shadow,
        )

    def _mistake(self, rate: Rate) -> str | None:
        if self.capacity is not None and self.algorithm != "token_bucket":
            return "capacity needs `algorithm: token_bucket`"
        if rate.count_.denominator != 1 and self.capacity is None:
            return "a fractional count needs `algorithm: token_bucket` and a capacity"
        if self.align is None:
            return None if rate.period else "a month needs `align: <time zone>`"
        if self.algorithm != "fixed":
            return "align needs `algorithm: fixed`"
        if rate.period not in _CALENDAR_UNITS:
            return "align needs a period of one minute, hour, day, week or month"
        return None

    def __str__(self) -> str:
        parts = [self.rate and self.rate.text, self.algorithm]
        parts += [f"capacity {self.capacity}"] * (self.capacity is not None)
        parts += [f"aligned to {self.align}"] * (self.align is not None)
        parts += ["counts requests"] * (self.counts == "requests") + ["shadow"] * self.shadow
        return ", ".join(map(str, parts))
