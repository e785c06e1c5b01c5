import pytest
from hypothesis import HealthCheck, settings

from tests.harness import Pool
from tests.s3 import seaweedfs

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _private_home(tmp_path_factory):
    """Keeps tests away from the developer's own pools, and those away from the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.delenv("CONDORPOOL_POOL", raising=False)
        patch.delenv("CONDORPOOL_KUBE", raising=False)
        patch.delenv("CONDORPOOL_BINDINGS", raising=False)
        yield


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The endpoint of an S3 server on loopback."""
    with seaweedfs(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


def _pools(tmp_path_factory):
    pools = []

    def make(**spec):
        pools.append(Pool(tmp_path_factory.mktemp("pool"), **spec))
        return pools[-1]

    yield make
    for pool in pools:
        pool.processes.stop()
    for pool in pools:
        pool.close()


@pytest.fixture
def make_pool(tmp_path_factory):
    """Makes pools of a test's own, not yet started."""
    yield from _pools(tmp_path_factory)


@pytest.fixture(scope="module")
def make_shared_pool(tmp_path_factory):
    """Makes pools for a module's tests to share, not yet started."""
    yield from _pools(tmp_path_factory)


@pytest.fixture(scope="module")
def _default_pool(make_shared_pool):
    return make_shared_pool().start()


@pytest.fixture
def pool(_default_pool, tmp_path):
    """A pool of four CPUs for a module's tests. Each finds it idle, in a new work directory."""
    _default_pool.work = tmp_path
    yield _default_pool
    _default_pool.clear()
