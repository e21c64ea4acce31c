"""From the names in a request to the counter that they mean."""

from functools import lru_cache

from msgspec import Struct

from ..config.policy import Limits, Plan, Policy
from ..errors import InvalidRequest, NotFound
from ..rules.fixed import FixedWindow
from ..stores import keys
from .requests import check_text

MAX_LEDGER_LIMIT = 10_000


class Counter(Struct, gc=False):
    id: str  # its key in the store
    scope: str  # its domain, as keys spell it
    domain: str
    key: str
    plan: Plan
    limits: Limits
    windows: tuple[tuple[int, str], ...] = ()  # each limit with a ledger: its place, its prefix


class Counters:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.whole_domain = lru_cache(maxsize=4_096)(self._whole_domain)

    def resolve(self, name: str, key: str, field: str = "") -> Counter:
        """`name` is a domain or a service. `field` prefixes errors, as in `also[0].key`."""
        whole = self.whole_domain(name, field)
        plan = whole.plan
        if not plan.per_key:
            if key:
                raise InvalidRequest(f"{field}key is not allowed: {whole.domain!r} is not per_key")
            return whole
        if not key:
            raise InvalidRequest(f"{field}key is required: {whole.domain!r} is per_key")
        check_text(f"{field}key", key)
        counter_id = keys.counter(whole.scope, key)
        return Counter(counter_id, whole.scope, whole.domain, key, plan, plan.limits_for(key))

    def _whole_domain(self, name: str, field: str = "") -> Counter:
        check_text(f"{field}domain", name, required=True)
        domain = self.policy.domain_of(name)
        plan = self.policy.plan_of(domain)
        if plan is None:
            raise NotFound(f"{field}domain {name!r} is not in the config")
        scope = keys.escape(domain)
        windows = tuple(
            (place, keys.window(scope, limit.name))
            for place, limit in enumerate(plan.limits if plan.ledger else ())
            if limit.algorithm is FixedWindow
            and limit.size <= MAX_LEDGER_LIMIT
            and not limit.shadow
        )
        return Counter(keys.counter(scope, ""), scope, domain, "", plan, plan.limits, windows)
