"""Concurrent calls share batches, and nothing else."""

import asyncio

import pytest
from grpc import StatusCode

from sluicegate import AsyncClient, Charge, DeadlineExceeded, InvalidRequest, NotFound, Request
from tests.client.drivers import eventually, start


async def occupy_lane(client, scripted):
    """Leaves a call in flight, so that the next ones are merged."""
    scripted.held.add("first")
    call = start(client.acquire("vfs", "first"))
    await eventually(lambda: scripted.calls)
    return call


async def test_calls_are_merged_and_not_held_up_by_a_slow_one(connect, scripted):
    client = connect(scripted.target, timeout=30)
    first = await occupy_lane(client, scripted)
    decisions = await asyncio.gather(*(client.acquire("vfs", str(n)) for n in range(200)))
    assert [it.limit_name for it in decisions] == [str(n) for n in range(200)]
    assert len(scripted.calls) < 100
    assert not first.done()
    scripted.release()
    assert await first


async def test_a_held_domain_holds_up_no_other(connect, scripted):
    client = connect(scripted.target)
    scripted.held = {"locked"}
    blocked = asyncio.gather(*(client.acquire("locked") for _ in range(10)))
    assert all(await asyncio.gather(*(client.acquire("vfs") for _ in range(10))))
    assert not blocked.done()
    scripted.release()
    assert all(await blocked)


async def test_only_calls_that_name_the_same_domains_share_a_batch(connect, scripted):
    client = connect(scripted.target)
    await asyncio.gather(*(client.acquire("vfs", also=[Charge("b")] * (n % 2)) for n in range(40)))
    assert all(len({len(request.also) for request in call}) == 1 for call in scripted.calls)


async def test_a_waiting_call_goes_alone(connect, scripted):
    client = connect(scripted.target)
    await asyncio.gather(*(client.acquire("vfs", wait=10 * (n % 2)) for n in range(40)))
    waiting = [call for call in scripted.calls if any(it.max_wait_ms for it in call)]
    assert [len(call) for call in waiting] == [1] * 20


async def test_each_caller_keeps_its_own_deadline(connect, scripted):
    client = connect(scripted.target, timeout=30)
    first = await occupy_lane(client, scripted)
    scripted.held.add("vfs")
    patient = start(client.acquire("vfs"))
    with pytest.raises(DeadlineExceeded):
        await client.acquire("vfs", timeout=0.2)
    scripted.release()
    assert await patient and await first


async def test_each_caller_keeps_its_own_error(connect, scripted):
    client = connect(scripted.target, on_error="allow")
    first = await occupy_lane(client, scripted)
    scripted.item_status = {"lost": StatusCode.NOT_FOUND}
    calls = [client.acquire("vfs", it) for it in ("ok", "lost", "x" * 5_000_000, "\ud800", "ok")]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(it) for it in outcomes[1:4]] == [NotFound, InvalidRequest, InvalidRequest]
    assert outcomes[0].limit_name == outcomes[4].limit_name == "ok"
    scripted.release()
    assert await first


async def test_a_caller_cancelled_in_the_queue_is_not_sent(scripted):
    async with AsyncClient(scripted.target) as client:
        first, leaver, stayer = (start(client.acquire("vfs", it)) for it in "abc")
        await asyncio.sleep(0)
        leaver.cancel()
        assert await first and await stayer
    assert sorted(scripted.txn_ids) == ["a", "c"]


async def test_cancelling_the_call_in_flight_strands_nobody(scripted):
    async with AsyncClient(scripted.target) as client:
        first = await occupy_lane(client, scripted)
        queued = start(client.acquire("vfs"))
        await asyncio.sleep(0)
        first.cancel()
        assert await queued
        assert first.cancelled()


async def test_the_largest_requests_fit_the_servers_message_limit(connect, scripted):
    name = "é" * 128
    largest = Request(name, name, 10**15, name, [Charge(name, name, 10**15)] * 15, name)
    assert all(await connect(scripted.target, timeout=30).acquire_many([largest] * 1000))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"cost": 1.5}, "cost"),
        ({"cost": 2**63}, "cost"),
        ({"key": 17}, "key"),
        ({"key": "k" * 257}, "key is longer"),
        ({"also": Charge("b")}, "list of Charge"),
        ({"also": [Charge("b")] * 16}, "the most is 15"),
        ({"wait": -1}, "wait"),
        ({"timeout": float("nan")}, "timeout"),
    ],
)
async def test_a_bad_argument_is_named_and_not_sent(connect, dead_target, arguments, cause):
    with pytest.raises(InvalidRequest, match=cause):
        await connect(dead_target, on_error="allow").acquire("vfs", **arguments)


async def test_calls_to_many_domains_share_batches(scripted):
    async with AsyncClient(scripted.target) as client:
        decisions = await asyncio.gather(*(client.acquire(f"d{n}", str(n)) for n in range(300)))
    assert [it.limit_name for it in decisions] == [str(n) for n in range(300)]
    assert len(scripted.calls) < 20


async def test_a_locked_domain_leaves_a_mixed_batch_and_waits_apart(connect, new_fleet, etcd):
    fleet = new_fleet(None, etcd).start()
    client, lock = connect(fleet[0].target), f"{fleet.prefix}/locked/mutex/outsider"
    etcd.ctl("put", lock, "")
    domains = ["locked" if n % 100 == 50 else f"d{n}" for n in range(300)]
    calls = [start(client.acquire(domain)) for domain in domains]
    await eventually(lambda: sum(call.done() for call in calls) == 297)
    etcd.ctl("del", lock)
    assert all(await asyncio.gather(*calls))
    assert fleet[0].used("locked")["burst"] == 3
