import pytest

from tests.harness.proxy import Proxy


@pytest.fixture
def new_proxy():
    proxies = []

    def make(member):
        proxies.append(Proxy(member.address))
        return proxies[-1]

    yield make
    for proxy in proxies:
        proxy.close()
