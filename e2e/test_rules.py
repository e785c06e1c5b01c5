"""A pool in a namespace with the rules of a managed cluster, and its admin's mistakes."""

import pytest

from condorpool.wire.errors import WireError
from condorpool.wire.messages.queue import CountJobs
from e2e.admin import group_status, replicas, settled, starts
from e2e.harness import wait_for

pytestmark = pytest.mark.together


def manifest(kind, name, spec, version="v1"):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


@pytest.fixture(scope="module")
def pool(shared_namespace):
    limits = {"type": "Container", "default": {"cpu": "1", "memory": "256Mi"}}
    deny = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    shared_namespace.apply(
        manifest("LimitRange", "small", {"limits": [limits]}),
        manifest("NetworkPolicy", "deny", deny, "networking.k8s.io/v1"),
    )
    peers = [{"podSelector": {"matchLabels": {"app": "dask"}}}]
    group = {"resources": {"requests": {"cpu": "10m"}}, "ingressFrom": peers}
    return shared_namespace.pool(workers={"default": group}, users=[{"name": "ann"}]).ready()


def test_a_worker_offers_what_a_limit_range_gave_it_and_its_flows_are_allowed(pool):
    assert pool.table("status", "-af", "TotalMemory") == [["256"]]
    (container,) = pool.pods()["test-worker-default-0"]["spec"]["containers"]
    assert container["resources"]["requests"]["memory"] == "256Mi"
    size = pool.namespace.kubectl("exec", "test-worker-default-0", "--", "df", "-m", "/dev/shm")
    assert size.stdout.splitlines()[1].split()[1] == "128"
    policies = {each["metadata"]["name"] for each in pool.namespace.list("networkpolicies")}
    parts = ("collector", "negotiator", "schedd", "worker-default", "on-demand")
    assert policies == {"deny", "test-workers", *(f"test-{part}-allow" for part in parts)}


def test_pods_that_a_quota_refuses_are_the_groups_problem_and_its_jobs_spill_over(pool):
    pool.namespace.apply(manifest("ResourceQuota", "disk", {"hard": {"ephemeral-storage": "1Gi"}}))

    def group(memory, disk):
        requests = {"cpu": "10m", "memory": memory, "ephemeral-storage": disk}
        return {"resources": {"requests": requests}, "autoscale": {"max": 1, "calmPeriod": "1m"}}

    pool.patch(workers={"refused": group("200Mi", "2Gi"), "next": group("250Mi", "1Gi")})
    job = "shell = true\nrequest_memory = 16\nrequest_disk = 1MB"
    cluster = pool.submit(f'{job}\nrequirements = WorkerGroup != "default"\nqueue')
    assert starts(pool, cluster, 1) == [1]
    assert "exceeded quota" in group_status(pool, "refused")["problem"]
    pool.patch(workers={"refused": None, "next": None})
    wait_for(lambda: replicas(pool, "worker-next") == 0)
    pool.namespace.kubectl("delete", "resourcequota", "disk")


def test_a_job_saves_its_checkpoint_within_a_short_grace(pool):
    script = """
        #!/bin/sh
        [ -e saved ] && exec cat saved
        trap 'echo resumed >saved; exit 0' TERM
        touch /pod/tmp/started
        while true; do sleep 0.2; done
    """
    pool.write("job.sh", script, 0o755)
    more = "when_to_transfer_output = ON_EXIT_OR_EVICT\nrequest_memory = 16"
    cluster = pool.submit(f"executable = job.sh\noutput = out\n{more}\nqueue")
    started = ("exec", "test-worker-default-0", "--", "test", "-e", "/pod/tmp/started")
    wait_for(lambda: pool.namespace.kubectl(*started, check=False).returncode == 0)
    pool.namespace.kubectl("delete", "pod", "test-worker-default-0", "--grace-period=15")
    assert starts(pool, cluster, 1) == [2]
    assert (pool.work / "out").read_text() == "resumed\n"


def test_a_user_is_removed_although_the_rest_of_the_spec_is_refused(pool):
    with pool.dial("schedd", user="ann") as connection:
        pool.patch(users=[], config={"START": "Memory >"})
        wait_for(lambda: is_revoked(connection))
    assert pool.namespace.get("secret", "test-user-ann") is None
    assert pool.condition("Valid")["status"] == "False"
    pool.patch(config=None)


def is_revoked(connection):
    try:
        connection.call(CountJobs())
    except WireError as error:
        return "revoked" in str(error)
    return False


def test_neither_a_deleted_claim_nor_the_empty_volume_after_it_is_silent(pool):
    kubectl = pool.namespace.kubectl
    before = pool.submit("shell = true\nhold = true\nqueue")
    kubectl("delete", "pvc", "state-test-schedd-0", "--wait=false")
    wait_for(lambda: pool.condition("VolumesSafe")["status"] == "False")
    kubectl("delete", "pod", "test-schedd-0")
    wait_for(lambda: pool.condition("Ready")["reason"] == "ScheddHalted")
    assert "accept-loss" in pool.condition("Ready")["message"]
    reasons = {event.partition(":")[0] for event in pool.namespace.events()}
    assert "ClaimDeleted" in reasons

    kubectl("exec", "test-schedd-0", "--", "touch", "/var/lib/condorpool/accept-loss")
    settled(pool)
    assert pool.submit("shell = true\nhold = true\nqueue") > before
