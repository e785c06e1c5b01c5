import pytest

from tests.direct.support import Web


@pytest.fixture
def make_web():
    servers = []

    def make(**options):
        servers.append(Web(**options))
        return servers[-1]

    yield make
    for server in servers:
        server.close()


@pytest.fixture
def web(make_web):
    return make_web()
