"""Envoy's rate limit service. A denied request charges none of its descriptors."""

from collections.abc import Sequence
from typing import Any

from envoy.service.ratelimit.v3 import rls_pb2 as rls
from envoy.type.v3.ratelimit_unit_pb2 import RateLimitUnit
from google.protobuf.unknown_fields import UnknownFieldSet

from ..config.envoy import MAX_UINT32, PERIODS, EnvoySection
from ..engine.acquiring import Charges
from ..engine.counters import Counter
from ..engine.engine import Engine
from ..errors import InvalidRequest
from ..rules.decision import Decision
from ..rules.limit import MAX_COUNT, SECOND, wall_clock
from .access import Caller, Right
from .envoy_rules import Domain, Match, Rule
from .rpc import Service

MAX_DESCRIPTORS = 64  # as many counters as one commit compares
MAX_ENTRIES = 64

_Response = rls.RateLimitResponse
_OK, _OVER_LIMIT = _Response.OK, _Response.OVER_LIMIT
_UNIT_NUMBERS = {name.lower(): number for name, number in _Response.RateLimit.Unit.items()}
_SENT_UNITS = {n: name.lower() for name, n in RateLimitUnit.items() if name.lower() in PERIODS}
_IS_NEGATIVE_HITS = 4  # a descriptor's field that Envoy has and older stubs lack


class EnvoyService(Service):
    descriptor = rls.DESCRIPTOR.services_by_name["RateLimitService"]

    def __init__(self, engine: Engine, section: EnvoySection) -> None:
        self._engine = engine
        self.methods = {"ShouldRateLimit": (self.should_rate_limit, Right.SPEND)}
        self.reload(section)

    def reload(self, section: EnvoySection) -> None:
        self._domains = {file.domain: Domain(file) for file in section.domains}

    async def should_rate_limit(self, message: Any, caller: Caller, timeout: float | None) -> Any:
        name, descriptors = message.domain, message.descriptors[:]
        _check_request(name, len(descriptors))
        caller.check_domain(name)
        domain = self._domains.get(name)
        matches = [_match(domain, it) if domain else None for it in descriptors]
        if len(matches) > 1:
            matches = _reconciled(matches)
        charges = _charges(descriptors, matches, message.hits_addend or 1)
        decisions = await self._engine.acquire_itemized(charges, timeout) if charges else []
        return _response(matches, decisions)


def _check_request(domain: str, descriptors: int) -> None:
    if not domain:
        raise InvalidRequest("domain is required")
    if not 0 < descriptors <= MAX_DESCRIPTORS:
        raise InvalidRequest(f"descriptors must hold 1 to {MAX_DESCRIPTORS}, not {descriptors:,}")


def _match(domain: Domain, descriptor: Any) -> Match | None:
    if not descriptor.HasField("limit"):
        return domain.match(descriptor.entries)
    unit = _SENT_UNITS.get(descriptor.limit.unit)
    if unit is None:
        raise InvalidRequest("a descriptor's limit has no known unit")
    if len(descriptor.entries) > MAX_ENTRIES:
        raise InvalidRequest(f"a descriptor with a limit has more than {MAX_ENTRIES} entries")
    return domain.match_sent(descriptor.entries, descriptor.limit.requests_per_unit, unit)


def _reconciled(matches: list[Match | None]) -> list[Match | None]:
    """Drops the rules that others replace. A counter sent with two limits gets the lower."""
    replaced: set[str] = set()
    lowest: dict[str, Match] = {}
    for match in filter(None, matches):
        rule, counter = match
        if rule.section.replaces:
            replaced.update(it.name for it in rule.section.replaces)
        rival, _ = lowest.setdefault(counter.id, match)
        if rule.section.requests_per_unit < rival.section.requests_per_unit:
            lowest[counter.id] = match
    return [
        lowest[it[1].id] if it and it[0].section.name not in replaced else None for it in matches
    ]


def _charges(descriptors: list[Any], matches: list[Match | None], cost: int) -> Charges:
    charges: list[tuple[Counter, int]] = []
    for descriptor, match in zip(descriptors, matches, strict=True):
        if match and match[1].limits:
            has_own = descriptor.HasField("hits_addend")
            charges.append((match[1], _own_cost(descriptor) if has_own else cost))
    return charges


def _own_cost(descriptor: Any) -> int:
    unknown: Any = UnknownFieldSet(descriptor)
    unread_refund = any(field.field_number == _IS_NEGATIVE_HITS for field in unknown)
    if unread_refund or getattr(descriptor, "is_negative_hits", False):
        raise InvalidRequest("is_negative_hits is not supported")
    return int(min(descriptor.hits_addend.value, MAX_COUNT))


def _response(matches: list[Match | None], decisions: Sequence[Decision]) -> Any:
    response = _Response(overall_code=_OK)
    unread = iter(decisions)
    for match in matches:
        status = response.statuses.add(code=_OK)
        if match and match[1].limits:
            decision = next(unread)
            _describe(status, match[0], decision)
            if not decision.allowed:
                status.code = response.overall_code = _OVER_LIMIT
        elif match:
            status.limit_remaining = MAX_UINT32
    return response


def _describe(status: Any, rule: Rule, decision: Decision) -> None:
    current, section = status.current_limit, rule.section
    current.name = section.name
    current.requests_per_unit = decision.limit
    current.unit = _UNIT_NUMBERS[section.unit]
    status.limit_remaining = decision.remaining
    # Envoy's headers drop the fraction, so round up. An unused window has an end all the same.
    period = rule.plan.limits[0].period
    left = decision.reset_after_ms * 1_000 or period - wall_clock() % period
    status.duration_until_reset.seconds = -(-left // SECOND)
