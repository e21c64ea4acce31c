"""GET /metrics."""

import signal

import pytest

from sluicegate.v1 import throttle_pb2 as pb
from tests.fronts.web import add_with_http
from tests.harness.calls import refusal
from tests.harness.processes import Process, eventually

CONFIG = """
defaults: {per_key: true, limits: {burst: 10/1h}}
domains:
  vfs: {limits: {burst: 3/1h}}
  trial: {limits: {next: {rate: 1/1h, shadow: true}}}
  shared: {limits: {burst: 1000/1h}}
  lenient: {limits: {burst: 1000/1h}, when_store_down: allow}
"""


@pytest.fixture(scope="module")
def fleet(new_module_fleet, etcd):
    fleet = new_module_fleet(CONFIG, etcd)
    add_with_http(fleet).spawn()
    fleet.add().start()
    fleet[0].wait_until_ready()
    return fleet


def test_decisions_by_domain_limit_and_outcome(fleet):
    replica, metric = fleet[0], fleet[0].web.metric
    calls = metric("call_seconds_count")
    replica.acquire("vfs", request_id="r")
    replica.web.acquire("vfs", request_id="r")
    replica.batch([pb.AcquireRequest(domain="vfs")] * 6)
    replica.acquire("vfs", cost=4)
    expected = {"granted": 3, "replayed": 1, "exhausted": 4, "never_fits": 1}
    labels = {"domain": "vfs", "limit": "burst", "degraded": "false"}
    assert {it: metric("decisions_total", outcome=it, **labels) for it in expected} == expected
    assert metric("call_seconds_count") == metric("call_seconds_bucket", le="30.0") == calls + 4
    assert metric("call_seconds_sum") > 0
    assert metric("batch_size_sum") > metric("batch_size_count") > 0


def test_shadow_denials_and_errors(fleet):
    replica = fleet[0]
    assert replica.grants("trial", 3) == 3
    assert replica.web.metric("shadow_denials_total", domain="trial", limit="next") == 2
    refusal(replica.acquire, "")
    replica.web.acquire("")
    assert replica.web.metric("errors_total", status="INVALID_ARGUMENT") == 2


def test_callers_names_make_no_series(fleet):
    fleet[0].batch([pb.AcquireRequest(domain=f"stray{i}", key=f"stray{i}") for i in range(50)])
    assert "stray" not in fleet[0].web.get("/metrics").text
    assert fleet[0].web.metric("decisions_total", domain="(defaults)") == 50


def test_conflicts_and_mutex_waits(fleet, tmp_path):
    metric = fleet[0].web.metric
    assert all(fleet[i].acquire("shared").allowed for i in range(4))
    assert metric("conflicts_total") >= 1
    lock = fleet.etcd.ctl_command("lock", f"{fleet.prefix}/shared/mutex")
    holder = Process(lock, tmp_path / "lock.log").spawn()
    try:
        eventually(holder.log)
        call = fleet[0].begin("shared")
        eventually(lambda: len(fleet.entries("shared/mutex/")) == 2)
    finally:
        holder.terminate()
    assert call.result().allowed
    assert metric("mutex_wait_seconds_count") >= 1


def test_reloads_store_errors_and_degraded_answers(new_fleet, new_etcd):
    fleet = new_fleet(CONFIG, new_etcd().start())
    replica = add_with_http(fleet).start()
    fleet.reload(CONFIG)
    fleet.write_config({"domians": {}})
    replica.signal(signal.SIGHUP)
    eventually(lambda: replica.web.metric("reloads_total", outcome="refused"))
    assert replica.web.metric("reloads_total", outcome="applied") == 1
    fleet.etcd.members[0].freeze()
    assert replica.acquire("lenient", timeout=1).degraded
    assert replica.web.metric("decisions_total", outcome="granted", degraded="true") == 1
    fleet.etcd.kill()
    eventually(lambda: replica.web.metric("store_errors_total"))
