import pytest

from tests.collector.support import Rig


@pytest.fixture(scope="module")
def two_shards(make_shared_pool):
    return make_shared_pool(collector={"shards": 2}, schedd={"replicas": 2}).start("collector")


@pytest.fixture
async def rig(two_shards):
    """A collector with two shards, shared by a module's tests, and with no slots listed."""
    async with Rig(two_shards) as rig:
        await rig.until_listed([])
        yield rig


@pytest.fixture
async def make_rig(make_pool):
    """Starts a collector of a test's own."""
    async with Rig(None) as rigs:
        yield lambda **spec: rigs.enter_async_context(Rig(make_pool(**spec).start("collector")))
