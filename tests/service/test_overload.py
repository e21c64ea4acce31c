"""Each stated limit, met by a replica whose memory is capped."""

import sys
from collections import Counter

import grpc

from sluicegate.v1 import throttle_pb2 as pb
from tests.harness.calls import refusal
from tests.harness.processes import eventually

CONFIG = """
defaults: {limits: {burst: 1000000000/1h}}
domains:
  one: {limits: {burst: 1/1s}}
  keys: {per_key: true, limits: {burst: 1/1h}}
"""
# Caps the heap and the threads' stacks, of which an idle replica reserves about 250 MiB.
CAPPED = (
    ["sh", "-c", f'ulimit -d {640 * 1024} && exec "$@"', "sh"] if sys.platform == "linux" else []
)


def test_requests_past_the_queue_limit_are_refused_at_once(new_fleet, etcd):
    fleet = new_fleet(CONFIG, etcd).start(wrapper=CAPPED)
    etcd.ctl("put", f"{fleet.prefix}/held/mutex/outsider", "")
    batch = pb.AcquireBatchRequest(
        requests=[pb.AcquireRequest(domain="held", txn_id="t" * 64)] * 1000
    )
    calls = [fleet[0].throttle.AcquireBatch.future(batch, 30) for _ in range(80)]
    eventually(lambda: sum(call.done() for call in calls) >= 30)
    etcd.ctl("del", f"{fleet.prefix}/held/mutex/outsider")
    assert Counter(call.code().name for call in calls) == {"OK": 50, "RESOURCE_EXHAUSTED": 30}
    assert fleet[0].used("held") == {"burst": 50_000}


def test_waiters_past_the_limit_are_refused_at_once(new_fleet, etcd):
    replica = new_fleet(CONFIG, etcd).start(wrapper=CAPPED)[0]
    replica.pause("one", 3_600_000)
    calls = [replica.begin("one", timeout=None, max_wait_ms=80_000_000) for _ in range(10_005)]
    eventually(lambda: sum(call.done() for call in calls) == 5, timeout=60, every=0.3)
    assert {call.code() for call in calls if call.done()} == {grpc.StatusCode.RESOURCE_EXHAUSTED}
    assert replica.acquire("other").allowed


def test_the_largest_messages_are_refused_without_harm(new_fleet):
    replica = new_fleet(CONFIG).start(wrapper=CAPPED)[0]
    raw = replica.channel.unary_unary("/sluicegate.v1.Throttle/AcquireBatch")
    calls = [raw.future(b"\x0a\x00" * (2**21 - 8)) for _ in range(8)]
    assert {call.code().name for call in calls} == {"INVALID_ARGUMENT"}
    assert refusal(raw, b"\x0a\x00" * (2**21 + 8))[0] == "RESOURCE_EXHAUSTED"
    assert replica.acquire("other").allowed


def test_counters_past_the_cache_cost_no_memory_and_lose_no_usage(new_fleet, either_store):
    config = CONFIG + "capacity: {counter_cache: 16MiB}"
    replica = new_fleet(config, either_store).start(wrapper=CAPPED)[0]

    def grants(first, batches):
        keys = (
            [f"{b}-{i}".ljust(250, "/") for i in range(1000)] for b in range(first, first + batches)
        )
        requests = ([pb.AcquireRequest(domain="keys", key=key) for key in batch] for batch in keys)
        return sum(it.allowed for batch in requests for it in replica.batch(batch))

    assert grants(0, 25) == 25_000
    full = replica.memory_bytes()
    assert grants(25, 25) == 25_000  # 26 MB more, were they all kept
    assert replica.memory_bytes() - full < 12 * 2**20
    assert grants(0, 1) == 0
