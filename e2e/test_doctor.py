"""`kubectl condor doctor` names the first thing that is wrong, and its remedy."""

import pytest

from e2e.harness import DEADLINE, wait_for, workers

pytestmark = pytest.mark.together


@pytest.fixture(scope="module")
def pool(shared_namespace):
    return shared_namespace.pool(collector={"shards": 2}).ready()


def complaint(pool, about):
    """The doctor's report, once it is about this."""

    def report():
        done = pool.condor("doctor", "-wait", 1, check=False)
        print(done.stdout, done.stderr)
        return done.returncode == 1 and about in done.stdout and done.stdout

    return wait_for(report)


def test_a_sound_pool_passes_down_to_the_probe_job(pool):
    lines = pool.condor("doctor", "-wait", DEADLINE).stdout.splitlines()
    assert {line.split()[0] for line in lines} == {"ok"}
    assert "probe job" in lines[-1]
    wait_for(lambda: pool.table("history", "-af", "ExitCode") == [["0"]])


def test_a_bad_knob(pool):
    pool.patch(config={"START": "Memory >"})
    assert "START" in complaint(pool, "the spec was refused")
    pool.patch(config=None)


def test_an_image_that_cannot_be_pulled(pool):
    pool.patch(workers={"odd": workers(image="localhost/no-such-image:1")})
    assert "imagePullSecrets" in complaint(pool, "cannot pull the image localhost/no-such-image:1")
    pool.patch(workers={"odd": None})


def test_a_pod_that_fits_on_no_node(pool):
    template = {"spec": {"nodeSelector": {"no-such": "label"}}}
    pool.patch(workers={"far": workers(podTemplate=template)})
    assert "selector" in complaint(pool, "pod test-worker-far-0 fits on no node")
    pool.patch(workers={"far": None})
    wait_for(lambda: len(pool.pods("worker")) == 1)


def test_workers_that_take_no_job(pool):
    pool.patch(config={"START": False})
    wait_for(lambda: pool.table("status", "-af", "Start") == [["false"]])
    assert "START" in complaint(pool, "the probe job")
    wait_for(lambda: not pool.table("q", "-af", "ClusterId"))
    pool.patch(config=None)


def test_a_blocked_shard_port(pool):
    pool.patch(paused=True)
    pool.observed()
    ports = [
        port["port"] for port in pool.namespace.get("service", "test-collector")["spec"]["ports"]
    ]
    detour = (
        f'[{{"op": "replace", "path": "/spec/ports/{ports.index(10001)}/targetPort", "value": 9}}]'
    )
    pool.namespace.kubectl("patch", "service/test-collector", "--type=json", "--patch", detour)
    assert "TCP port 10001" in complaint(pool, "the port of shard 1 is blocked")


def test_an_unbound_volume(namespace):
    nowhere = {"storageClassName": "missing"}
    pool = namespace.pool(collector=nowhere, negotiator=nowhere, schedd=nowhere, workers={})
    assert "create the StorageClass missing" in complaint(pool, "is not bound")
