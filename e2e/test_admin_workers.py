"""Workers come and go, and no job dies for it."""

import pytest

from e2e.admin import (
    HeldOpen,
    group_status,
    guest,
    is_running,
    lives,
    replicas,
    settled,
    starts,
    timed,
)
from e2e.harness import wait_for, workers

BUSY = "condorpool.dev/busy=true"


@pytest.fixture(scope="module")
def shared_pool(shared_namespace):
    return shared_namespace.pool(workers={"default": workers(2, cpu=1)}).ready()


@pytest.fixture
def pool(shared_pool):
    wait_for(lambda: group_status(shared_pool).get("replicas") == 2)
    settled(shared_pool)
    return shared_pool


def drained_by(pool):
    return dict(pool.table("status", "-af", "Machine", "DrainedBy"))


def evict(pool, name):
    eviction = f'{{"apiVersion":"policy/v1","kind":"Eviction","metadata":{{"name":"{name}"}}}}'
    path = f"/api/v1/namespaces/{pool.namespace.name}/pods/{name}/eviction?dryRun=All"
    return pool.namespace.kubectl("create", "--raw", path, "-f", "-", input=eviction, check=False)


def test_groups_grow_from_zero_for_the_jobs_that_they_match_and_return(pool):
    autoscale = {"min": 0, "max": 4, "calmPeriod": "2s", "maxStarting": 1}
    picky = {"START": "TARGET.Picky =?= true"}
    pool.patch(
        workers={
            "wide": workers(cpu=4, autoscale=autoscale, drainTimeout=0),
            "wider": workers(cpu=8, autoscale=autoscale, config=picky),
        }
    )
    settled(pool)
    hopeless = pool.submit("shell = true\nrequest_cpus = 6\nqueue 5")
    jobs = HeldOpen(pool, 3, "request_cpus = 2")
    with timed("the StatefulSet grew after the submit"):
        wait_for(lambda: replicas(pool, "worker-wide"))
    assert set(jobs.machines()) == {"test-worker-wide-0", "test-worker-wide-1"}
    wait_for(lambda: replicas(pool, "worker-wide") == 2)
    events = pool.namespace.events()
    assert "Scaled: scaled the group wide from 0 to 1" in events
    assert not [event for event in events if "scaled the group wider" in event]

    # The top worker is now surplus, but its job outlives even a drainTimeout of nothing.
    pool.namespace.kubectl("exec", "test-worker-wide-0", "--", "touch", jobs.flag)
    wait_for(lambda: drained_by(pool).get("test-worker-wide-1") == "operator")
    wait_for(lambda: replicas(pool, "worker-wide") == 2)
    pool.namespace.kubectl("exec", "test-worker-wide-1", "--", "touch", jobs.flag)
    assert starts(pool, jobs.cluster, 3) == [1, 1, 1]
    wait_for(lambda: replicas(pool, "worker-wide") == 0)
    pool.condor("rm", hopeless)
    pool.patch(workers={"wide": None, "wider": None})


def test_a_group_grows_only_within_limits_and_a_stuck_one_spills_over(pool):
    autoscale = {"max": 9, "calmPeriod": "2s"}
    nowhere = {"spec": {"nodeSelector": {"no-such": "node"}}}
    groups = {
        "stuck": workers(cpu=2, autoscale=autoscale, podTemplate=nowhere),
        "second": workers(cpu=3, autoscale=autoscale),
    }
    pool.patch(workers=groups, config={"seats_LIMIT": 1})
    settled(pool)
    cluster = pool.submit(
        "shell = sleep 600\nrequest_cpus = 2\nconcurrency_limits = seats\nqueue 5"
    )
    wait_for(lambda: ["2"] in pool.table("q", cluster, "-af", "JobStatus"))
    wait_for(lambda: (replicas(pool, "worker-stuck"), replicas(pool, "worker-second")) == (0, 1))
    assert "Scaled: scaled the group stuck from 0 to 1" in pool.namespace.events()
    pool.condor("rm", cluster)
    pool.patch(workers=dict.fromkeys(groups))


def test_jobs_outlast_a_direct_scale_a_pod_deletion_and_a_removed_group(pool):
    pool.patch(workers={"extra": workers(cpu=1)})
    settled(pool)
    jobs = HeldOpen(pool, 3)
    assert len(set(jobs.machines())) == 3
    pool.namespace.kubectl("scale", "statefulset/test-worker-default", "--replicas=1")
    pool.namespace.kubectl("delete", "pod", "test-worker-default-0", "--wait=false")
    pool.patch(workers={"extra": None})
    wait_for(lambda: set(drained_by(pool).values()) == {"shutdown", "operator"})
    assert jobs.finish() == [1, 1, 1]
    wait_for(lambda: pool.namespace.get("statefulset", "test-worker-extra") is None)
    wait_for(lambda: pool.namespace.get("secret", "test-worker-extra") is None)
    assert replicas(pool, "worker-default") == 1
    wait_for(lambda: group_status(pool)["replicas"] == 1)
    pool.namespace.kubectl("scale", "statefulset/test-worker-default", "--replicas=2")


def test_a_cordon_drains_and_the_budget_covers_only_the_busy(pool):
    job = HeldOpen(pool)
    (busy,) = job.machines()
    (idle,) = pool.pods("worker").keys() - {busy}
    wait_for(
        lambda: [pod["metadata"]["name"] for pod in pool.namespace.list("pods", BUSY)] == [busy]
    )
    wait_for(lambda: "disruption budget" in evict(pool, busy).stderr)
    assert evict(pool, idle).returncode == 0
    node = pool.pods()[busy]["spec"]["nodeName"]
    pool.namespace.kubectl("cordon", node)
    try:
        wait_for(lambda: drained_by(pool).get(busy) == "operator")
        assert job.finish() == [1]
        wait_for(lambda: evict(pool, busy).returncode == 0)
    finally:
        pool.namespace.kubectl("uncordon", node)
    wait_for(lambda: group_status(pool)["draining"] == 0)


def test_a_restart_knob_drains_first_and_spares_an_admins_drain(pool):
    pool.condor("drain", "test-worker-default-1")
    wait_for(lambda: drained_by(pool).get("test-worker-default-1") == "admin")
    job, before = HeldOpen(pool), lives(pool, "worker")
    assert job.machines() == ["test-worker-default-0"]
    pool.patch(workers={"default": {"config": {"MACHINE_RESOURCE_Seats": 3}}})
    wanted = {"test-worker-default-0": "operator", "test-worker-default-1": "admin"}
    wait_for(lambda: wanted.items() <= drained_by(pool).items())
    assert job.finish() == [1]
    wait_for(
        lambda: ["test-worker-default-0", "3"] in pool.table("status", "-af", "Machine", "Seats")
    )
    assert drained_by(pool)["test-worker-default-1"] == "admin"
    assert lives(pool)["test-worker-default-1"] == before["test-worker-default-1"]

    pool.condor("drain", "-cancel", "test-worker-default-1")
    wait_for(lambda: pool.table("status", "-af", "Seats") == [["3"], ["3"]])


def test_a_job_is_requeued_at_once_when_the_kubelet_saw_its_worker_die(pool):
    job = HeldOpen(pool)
    (machine,) = job.machines()
    uid = lives(pool)[machine][0]
    # Frozen, the worker says no goodbye, and the kubelet has to kill it.
    pool.namespace.kubectl(
        "exec", machine, "--", "sh", "-c", "kill -STOP $(cat /proc/1/task/1/children)"
    )
    pool.namespace.kubectl("delete", "pod", machine, "--grace-period=1")
    with timed("a dead worker's job ran again"):
        wait_for(lambda: pool.table("q", job.cluster, "-af", "NumJobStarts") == [["2"]])
    wait_for(lambda: lives(pool).get(machine, [""])[0] != uid)
    assert job.finish() == [2]


@pytest.fixture
def node(pool):
    """A Node with no kubelet. A pod that is bound to it never starts, and never ends."""
    name = pool.namespace.name
    pool.namespace.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
    yield name
    pool.namespace.kubectl("delete", "node", name, "--ignore-not-found")


@pytest.mark.parametrize("verdict", ["delete", "taint"])
def test_a_job_is_requeued_at_once_when_its_node_is_declared_dead(pool, node, verdict):
    kubectl, machine = pool.namespace.kubectl, "test-worker-far-0"
    pool.patch(workers={"far": workers(podTemplate={"spec": {"nodeName": node}})})
    uid, _ = wait_for(lambda: lives(pool).get(machine))
    # That pod's worker really runs in another pod, where it freezes as if it had been cut off.
    options = (f"--name={machine}", f"--instance={uid}", f"--dir=/pod/tmp/{uid}/state")
    with guest(pool, "condorpool.startd", "--group=far", *options) as pid:
        job = HeldOpen(pool, more=f'requirements = Machine == "{machine}"')
        log = pool.work / job.log
        wait_for(lambda: log.exists() and "Job executing" in log.read_text())
        kubectl("exec", "test-worker-default-0", "--", "sh", "-c", f"kill -STOP {pid}")
        pool.patch(workers={"far": None})
        pool.observed()
        assert job.machines() == [machine]
        taint = ["node.kubernetes.io/out-of-service:NoExecute"] if verdict == "taint" else []
        kubectl(verdict, "node", node, *taint)
        wait_for(lambda: "is deleted or out of service" in log.read_text())
    pool.condor("qedit", job.cluster, "Requirements", "true")
    assert job.finish() == [2]
    wait_for(lambda: replicas(pool, "worker-far") == 0)
    kubectl("delete", "pod", machine, "--force", "--ignore-not-found")


def test_past_the_drain_timeout_a_job_is_requeued_and_not_failed(pool):
    pool.patch(workers={"brief": workers(cpu=2, drainTimeout="1s")})
    job = HeldOpen(pool, more="request_cpus = 2")
    assert job.machines() == ["test-worker-brief-0"]
    pool.patch(workers={"brief": {"replicas": 0}})
    wait_for(lambda: replicas(pool, "worker-brief") == 0)
    wait_for(lambda: pool.table("q", job.cluster, "-af", "JobStatus") == [["1"]])
    pool.condor("qedit", job.cluster, "RequestCpus", "1")
    assert job.finish() == [2]


def test_a_pool_that_is_made_again_at_once_has_its_queue_and_new_workers(pool):
    HeldOpen(pool).machines()
    held = pool.submit("shell = true\nhold = true\nqueue")
    before = {uid for uid, _ in lives(pool).values()}
    pool.delete()
    pool.namespace.pool(workers={"default": workers(2, cpu=1)})
    settled(pool)
    assert before.isdisjoint(uid for uid, _ in lives(pool).values())
    assert not [uid for uid in before if is_running(uid)]
    assert pool.table("q", held, "-af", "JobStatus") == [["5"]]
