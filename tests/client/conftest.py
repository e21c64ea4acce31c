import socket

import pytest

from sluicegate import AsyncClient
from tests.client.drivers import ThreadedClient
from tests.client.scripted import Scripted


@pytest.fixture(params=[ThreadedClient, AsyncClient], ids=["threads", "asyncio"])
async def connect(request):
    """Makes clients of each kind in turn, and closes them."""
    clients = []

    def make(*args, **options):
        clients.append(request.param(*args, **options))
        return clients[-1]

    yield make
    for client in clients:
        await client.close()


@pytest.fixture
def start_scripted():
    servers = []

    def make(*args, **options):
        servers.append(Scripted(*args, **options))
        return servers[-1]

    yield make
    for server in servers:
        server.stop()


@pytest.fixture
def scripted(start_scripted):
    return start_scripted()


@pytest.fixture
def dead_target():
    """A port that refuses connections, and that no other test can take meanwhile."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"
