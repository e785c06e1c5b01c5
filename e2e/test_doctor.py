"""`kubectl condor doctor` names what is wrong, and its remedy."""

import pytest

from e2e.harness import DEADLINE, wait_for, workers

pytestmark = pytest.mark.together


@pytest.fixture(scope="module")
def pool(shared_namespace):
    return shared_namespace.pool(collector={"shards": 2}, users=[{"name": "erin"}]).ready()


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


def test_a_user_who_may_read_only_the_central_pods(pool):
    pods = [f"test-{role}-0" for role in ("collector", "negotiator", "schedd")]
    rules = [
        {"apiGroups": ["condorpool.dev"], "resources": ["condorpools"], "verbs": ["get", "list"]},
        *(
            {"apiGroups": [""], "resources": [kind], "resourceNames": names, "verbs": verbs}
            for kind, names, verbs in (
                ("pods", pods, ["get"]),
                ("pods/portforward", pods, ["get", "create"]),
                ("secrets", ["test-user-erin"], ["get"]),
            )
        ),
    ]
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "erin"}}
    binding = {
        "roleRef": {"kind": "Role", "name": "erin"},
        "subjects": [{"kind": "User", "name": "erin"}],
    }
    pool.namespace.apply(
        head | {"kind": "Role", "rules": rules}, head | {"kind": "RoleBinding"} | binding
    )
    question = ("auth", "can-i", "--as=erin", "get", "secret/test-user-erin")
    wait_for(lambda: pool.namespace.kubectl(*question, check=False).returncode == 0)
    report = pool.condor("--as", "erin", "doctor", "-wait", DEADLINE).stdout
    for claim in ("the nodes are alive", "the pods run", "a probe job runs"):
        assert f"ok       {claim}" in report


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


def test_a_claim_that_is_being_deleted(pool):
    pool.namespace.kubectl("delete", "pvc/state-test-schedd-0", "--wait=false")
    assert "kubectl condor backup" in complaint(pool, "state-test-schedd-0 is being deleted")


def test_an_unbound_volume(namespace):
    pool = namespace.pool(schedd={"storageClassName": "missing"}, workers={})
    assert "create the StorageClass missing" in complaint(pool, "is not bound")


def memory(limit):
    return {"resources": {"requests": {"memory": "8Mi"}, "limits": {"memory": limit}}}


def test_a_schedd_runs_out_of_memory(namespace):
    pool = namespace.pool(schedd=memory("16Mi"), workers={})  # too little to start
    remedy = "raise spec.schedd.resources.limits.memory"
    wait_for(lambda: pool.condition("MemorySufficient").get("reason") == "OOMKilled")
    message = pool.condition("MemorySufficient")["message"]
    assert message.endswith(f"at its limit of 16Mi: {remedy}")
    wait_for(lambda: "at its limit of 16Mi" in pool.condition("Ready")["message"])
    report = pool.condor("doctor", check=False).stdout
    assert "at its limit of 16Mi" in report and remedy in report, report
    assert any(event.startswith("OOMKilled: schedd-0") for event in namespace.events())

    pool.patch(schedd=memory("512Mi"))
    assert pool.ready().condition("MemorySufficient")["status"] == "True"
