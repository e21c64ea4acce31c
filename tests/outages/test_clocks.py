"""Replicas whose wall clocks disagree."""

import time

import pytest

from tests.harness.clocks import FakeClock
from tests.harness.processes import eventually

from .watching import await_health, await_outcome, outcome, through

CONFIG = """
defaults: {limits: {burst: 3/5m}, when_store_down: allow}
domains:
  brief: {limits: {burst: 1/1s}}
"""


@pytest.fixture
def fleet(new_fleet, etcd):
    return new_fleet(CONFIG, etcd)


def add_with_clock(fleet, offset):
    clock = FakeClock(fleet.folder / f"clock{len(fleet.replicas)}", offset)
    return fleet.add(env=clock.env).spawn(), clock


def assert_declines(replica, side):
    assert await_outcome(replica, "d", f" s {side} the oldest").startswith("UNAVAILABLE")
    await_health(replica, "NOT_SERVING")
    eventually(lambda: any(side in it["cause"] for it in replica.events("not ready")))


def outcomes_until(replica, text):
    seen = []

    def arrived():
        seen.append(outcome(replica, "d"))
        return text in seen[-1]

    eventually(arrived, every=0.005)
    return seen


def assert_keeps_time(replica):
    await_outcome(replica, "brief", "granted", patience=4)
    assert replica.acquire("brief").retry_after_ms <= 1000
    await_outcome(replica, "brief", "granted", patience=3)


def test_a_skewed_replica_declines_until_its_clock_is_set(fleet):
    eldest = fleet.start()[0]
    assert eldest.grants("d", 4) == 3
    (ahead, clock), (behind, _) = add_with_clock(fleet, 600), add_with_clock(fleet, -600)
    assert_declines(ahead, "ahead of")
    assert_declines(behind, "behind")
    assert outcome(ahead, "brief").startswith("UNAVAILABLE")
    assert outcome(eldest, "d") == "denied"
    assert_keeps_time(eldest)
    clock.set(0)
    await_outcome(ahead, "d", "denied")
    await_health(ahead, "SERVING")


def test_the_tolerance_is_one_second(fleet):
    fleet.start()
    near, far = add_with_clock(fleet, 0.7)[0], add_with_clock(fleet, 1.2)[0]
    near.wait_until_ready()
    assert_declines(far, "ahead of")
    assert not far.events("ready")


@pytest.mark.parametrize(("step", "side"), [(600, "ahead of"), (-600, "behind")])
def test_a_clock_that_steps_is_caught_at_once_even_the_eldests(fleet, step, side):
    eldest, clock = add_with_clock(fleet, 0)
    eldest.wait_until_ready()
    other = fleet.start()[1]
    assert eldest.grants("d", 3) == 3
    clock.set(step)
    assert "granted" not in outcomes_until(eldest, side)
    assert_declines(eldest, side)
    assert outcome(other, "d") == "denied"
    assert_keeps_time(other)


def test_a_lone_clock_is_trusted_and_so_is_its_correction(fleet):
    replica, clock = add_with_clock(fleet, -600)
    assert replica.wait_until_ready().grants("d", 4) == 3
    assert_keeps_time(replica)
    clock.set(0)
    await_outcome(replica, "d", "granted")


def test_when_the_eldest_leaves_a_trusted_replica_succeeds_it(fleet):
    eldest = fleet.start()[0]
    assert eldest.grants("d", 3) == 3
    skewed, _ = add_with_clock(fleet, 600)
    assert_declines(skewed, "ahead of")
    youngest = fleet.start()[2]
    eldest.kill()
    eventually(lambda: len(fleet.entries("@replicas/")) == 2)
    assert outcome(fleet.start()[3], "d") == outcome(youngest, "d") == "denied"
    assert not skewed.events("ready")

    youngest.terminate()
    fleet[3].terminate()
    left = time.monotonic()
    await_health(skewed, "SERVING")
    assert time.monotonic() - left > 3  # a restart of the others would not have let it in


def test_an_outage_does_not_hand_the_fleet_to_a_skewed_replica(fleet, etcd, new_proxy):
    routes = [new_proxy(etcd.members[0]) for _ in range(2)]
    eldest = fleet.add(env=through(routes[0])).start()
    assert eldest.grants("d", 3) == 3
    skewed = fleet.add(env=FakeClock(fleet.folder / "clock", 600).env | through(routes[1])).spawn()
    assert_declines(skewed, "ahead of")
    for route in routes:
        route.cut()
    time.sleep(5.5)  # longer than a skewed replica waits once it is alone
    routes[1].heal()
    eventually(lambda: fleet.entries("@replicas/"))
    time.sleep(1)
    routes[0].heal()
    assert await_outcome(eldest, "brief", "granted", patience=4)
    assert outcome(eldest, "d") == "denied"
    assert "ahead of" in outcome(skewed, "d")


def test_a_replica_back_from_a_partition_defers_to_whoever_took_over(fleet, etcd, new_proxy):
    route = new_proxy(etcd.members[0])
    absent = fleet.add(env=FakeClock(fleet.folder / "clock", 600).env | through(route)).start()
    route.cut()
    eventually(lambda: not fleet.entries("@replicas/"))
    assert fleet.start()[1].grants("d", 3) == 3
    route.heal()
    assert "granted" not in outcomes_until(absent, "ahead of")
