"""A busy AsyncClient's batches go on streams, and fare there as they would as calls."""

import asyncio
import signal

import pytest
from grpc import StatusCode

from sluicegate import AsyncClient, DeadlineExceeded, DomainLocked, PermissionDenied, Request
from sluicegate.channels import make_aio_channel
from tests.client.drivers import eventually, start

CONFIG = "defaults: {limits: {burst: 100000000/1h}}"


async def keep_busy(client, until, domain="hot"):
    """The number of grants."""

    async def caller():
        grants = 0
        while not until():
            grants += (await client.acquire(domain)).allowed
        return grants

    return sum(await asyncio.gather(*(caller() for _ in range(8))))


async def test_a_stream_carries_the_token_and_its_status(scripted):
    async with AsyncClient(scripted.target, token="secret") as client:
        await keep_busy(client, lambda: scripted.streams)
        assert scripted.authorization == "Bearer secret"
        scripted.status = StatusCode.PERMISSION_DENIED
        calls = await asyncio.gather(
            *(client.acquire("hot") for _ in range(8)), return_exceptions=True
        )
        assert {type(it) for it in calls} == {PermissionDenied}


async def test_a_stream_keeps_the_deadline_and_the_client_goes_on(scripted):
    async with AsyncClient(scripted.target) as client:
        await keep_busy(client, lambda: scripted.streams)
        scripted.held = {"slow"}
        with pytest.raises(DeadlineExceeded):
            await client.acquire_many([Request("slow")], timeout=0.2)
        assert await client.acquire("hot")
    assert len(scripted.peers) == 1


async def test_another_factorys_channels_get_no_streams(scripted):
    async with AsyncClient(scripted.target, factory=lambda *it: make_aio_channel(*it)) as client:
        await keep_busy(client, lambda: len(scripted.calls) > 200)
    assert not scripted.streams


async def test_a_replica_that_stops_under_load_charges_nothing_twice(new_fleet, etcd):
    fleet = new_fleet(CONFIG, etcd).start(2)
    async with AsyncClient([replica.target for replica in fleet.replicas]) as client:
        load = start(keep_busy(client, lambda: not fleet[0].running))
        await asyncio.sleep(0.5)
        fleet[0].signal(signal.SIGTERM)
        grants = await asyncio.wait_for(load, 4)  # less than the replica's grace
    assert (fleet[0].popen.returncode, fleet[1].used("hot")) == (0, {"burst": grants})


async def test_a_killed_replica_costs_no_caller_an_error(new_fleet, etcd):
    fleet = new_fleet(CONFIG, etcd).start(2)
    async with AsyncClient([replica.target for replica in fleet.replicas]) as client:
        finished = asyncio.Event()
        load = start(keep_busy(client, finished.is_set))
        await asyncio.sleep(0.5)
        fleet[0].kill()
        before = fleet[1].used("hot")["burst"]
        await eventually(lambda: fleet[1].used("hot")["burst"] > before + 100)
        finished.set()
        assert await load <= fleet[1].used("hot")["burst"]


async def test_a_held_mutex_is_told_within_a_streamed_batchs_deadline(new_fleet, etcd):
    fleet = new_fleet(CONFIG, etcd).start()
    etcd.ctl("put", f"{fleet.prefix}/held/mutex/outsider", "")
    async with AsyncClient(fleet[0].target) as client:
        for _ in range(50):
            await client.acquire_many([Request("hot")])
        (decision,) = await client.acquire_many([Request("held")], timeout=1)
    assert isinstance(decision.error, DomainLocked)
