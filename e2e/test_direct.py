"""Jobs read and write a real S3 server on the node, past the schedd."""

import gzip
import hashlib
import os
import shutil

import pytest

from e2e import registry as images
from e2e.harness import ROOT, needs_embedded
from e2e.test_on_demand import SMALL
from tests.s3 import KEYS, bucket, seaweedfs

pytestmark = [pytest.mark.together, needs_embedded]


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3"), images.NODE) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def pool(shared_namespace, endpoint):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}}
    shared_namespace.apply(secret | {"stringData": KEYS | {"AWS_ENDPOINT_URL": endpoint}})
    return shared_namespace.pool(
        onDemand={"maxCpus": 1, "podTemplate": {"spec": SMALL}},
        users=[{"name": "alice", "secrets": ["s3"]}, {"name": "bob"}],
    ).ready()


def schedd_traffic(pool):
    """Bytes in and out of its pod, on all interfaces: port-forwards use loopback."""
    table = pool.namespace.kubectl("exec", "test-schedd-0", "--", "cat", "/proc/net/dev").stdout
    rows = [line.partition(":")[2].split() for line in table.splitlines()[2:]]
    return sum(int(row[0]) + int(row[8]) for row in rows)


def test_fifty_jobs_move_their_data_past_the_schedd(pool, endpoint):
    store, samples = bucket(endpoint), [os.urandom(1 << 20) for _ in range(50)]
    for number, sample in enumerate(samples):
        store.put(f"samples/{number}", sample)
    shutil.copy(ROOT / "examples/direct/checksum.sub", pool.work)
    pool.write("access_key_id", KEYS["AWS_ACCESS_KEY_ID"])
    pool.write("secret_access_key", KEYS["AWS_SECRET_ACCESS_KEY"])

    before = schedd_traffic(pool)
    arguments = ("checksum.sub", "bucket=bucket", f"endpoint={endpoint}")
    pool.condor("--credential", "bob", "submit", *arguments)
    pool.wait("checksum.log")
    traffic = schedd_traffic(pool) - before
    print(f"{traffic} bytes passed through the schedd")

    assert 0 < traffic < 1_000_000
    for number, sample in enumerate(samples):
        assert gzip.decompress(store.get(f"results/{number}.gz").bytes()) == sample
        printed = bytes(store.get(f"results/{number}.sha256").bytes()).decode()
        assert printed.split() == [hashlib.sha256(sample).hexdigest(), str(number)]
    views = [pool.condor("history", "-long").stdout, *pool.namespace.logs().values()]
    assert KEYS["AWS_SECRET_ACCESS_KEY"] not in "".join(views)


def test_a_secret_serves_its_owner_in_an_image_that_has_nothing(pool, endpoint):
    bucket(endpoint).put("private", b"hers\n")
    job = f"""
        input = s3://bucket/private
        output = s3://bucket/copy
        environment = AWS_ENDPOINT_URL={endpoint}
        transfer_executable = false
        log = log
    """
    with images.NodeRegistry() as registry:
        image = registry.push("scratch:1", images.scratch())
        hers = f"{job}\ncontainer_image = {image}\nexecutable = /busybox\narguments = cat\nqueue"
        assert not pool.hold_reason(pool.submit(hers, user="alice"))
    assert bucket(endpoint).get("copy").bytes() == b"hers\n"
    his = f"{job}\nexecutable = /bin/cat"
    assert "HTTP 403" in pool.hold_reason(pool.submit(f"{his}\nqueue", user="bob"))
    of_worker = f"{his}\ninput = file:///proc/1/root/etc/passwd\nqueue"
    assert "Transfer input files failure" in pool.hold_reason(pool.submit(of_worker, user="bob"))
