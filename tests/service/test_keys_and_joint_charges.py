import random
from collections import Counter

from sluicegate.v1 import throttle_pb2 as pb
from tests.harness.calls import refusal

CONFIG = """
defaults: {limits: {burst: 5/1h}}
domains:
  api:
    per_key: true
    limits: {burst: 2/1h}
    keys: {"premium-*": {limits: {burst: 4/1h}}}
  users: {per_key: true, limits: {burst: 3/1h}}
  account: {limits: {burst: 700/1h}}
  x: {limits: {burst: 90/1h}}
  y: {limits: {burst: {rate: 120/1h, algorithm: sliding}}}
  z: {limits: {burst: {rate: 150/3650d, algorithm: token_bucket}}}
  slow: {limits: {day: 1/24h}}
"""


def also(*domains, **fields):
    return [pb.Charge(domain=domain, **fields) for domain in domains]


def test_each_key_has_a_counter_of_its_own(fleet):
    keys = ["a", "a/", "a%2F", "b", "premium-1", "premium-2"]
    assert [fleet[i].grants("api", 5, key=key) for i, key in enumerate(keys)] == [2, 2, 2, 2, 4, 4]
    assert refusal(fleet[0].acquire, "api") == (
        "INVALID_ARGUMENT",
        "key is required: 'api' is per_key",
    )


def test_large_new_counters_are_split_to_fit_the_store(new_fleet, etcd):
    limits = {f"{n}".ljust(250, "x"): "1/1h" for n in range(32)}
    replica = new_fleet({"defaults": {"per_key": True, "limits": limits}}, etcd).start()[0]
    answers = replica.batch([pb.AcquireRequest(domain="d", key=str(n)) for n in range(250)])
    assert all(it.allowed for it in answers)


def test_a_joint_denial_charges_nothing(fleet):
    fleet[0].acquire("empty", cost=5)
    denial = fleet[1].acquire("full", also=also("empty"))
    assert (denial.allowed, denial.charge_index) == (False, 1)
    assert fleet[2].inspect("full")["burst"].remaining == 5


def test_the_answer_describes_least_left_or_the_longest_wait(fleet):
    grant = fleet[0].acquire("p", cost=4, also=also("p", "slow", cost=1))
    assert (grant.allowed, grant.remaining, grant.charge_index) == (True, 0, 0)
    denial = fleet[0].acquire("p", also=also("p", "slow"))
    assert (denial.limit_name, denial.charge_index) == ("day", 2)
    assert denial.retry_after_ms > 23 * 3_600_000


def test_a_counter_named_twice_is_charged_the_sum(fleet):
    assert (
        fleet[0].acquire("twice", cost=3, also=also("twice", cost=3)).reason == pb.REASON_NEVER_FITS
    )
    assert fleet[0].acquire("twice", cost=1, also=also("twice", cost=3)).remaining == 1


def test_racing_joint_charges_leave_every_counter_equal_to_its_grants(fleet):
    rng = random.Random(1)
    orders = [rng.sample("xyz", rng.randint(1, 3)) for _ in range(450)]
    calls = [fleet[i].begin(first, also=also(*rest)) for i, (first, *rest) in enumerate(orders)]
    granted = Counter(
        d for order, call in zip(orders, calls, strict=True) if call.result().allowed for d in order
    )
    assert {domain: fleet[0].used(domain)["burst"] for domain in "xyz"} == granted
    assert (granted["x"], granted["y"]) == (90, 120)


def test_many_keys_share_an_account(fleet):
    requests = [
        pb.AcquireRequest(domain="users", key=f"u{i}", also=also("account")) for i in range(300)
    ]
    message = pb.AcquireBatchRequest(requests=requests)
    calls = [fleet[i].throttle.AcquireBatch.future(message, 30) for i in range(3)]
    answers = [it for call in calls for it in call.result().responses]
    assert [it.error.message for it in answers if it.error.code] == []
    assert sum(it.allowed for it in answers) == 700
    counters, token = [], ""
    while token is not None:
        page = fleet[0].admin.ListCounters(pb.ListCountersRequest(domain="users", page_token=token))
        counters, token = [*counters, *page.counters], page.next_page_token or None
    assert sum(it.limits[0].used for it in counters) == 700


def test_sixteen_domains_a_request_chained_through_a_batch(fleet):
    requests = [
        pb.AcquireRequest(domain=f"c{i * 15}", also=also(*(f"c{i * 15 + n}" for n in range(1, 16))))
        for i in range(20)
    ]
    assert all(it.allowed for it in fleet[0].batch(requests))
    assert [fleet[1].used(f"c{n}")["burst"] for n in (0, 14, 15, 300)] == [1, 1, 2, 1]
