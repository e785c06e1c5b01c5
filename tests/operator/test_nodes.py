"""Whole reconcile passes while nodes are lost, shut down or taken away.

The objects are those that a cloud, its autoscalers and the kubelet would produce.
"""

import time

import pytest

from condorpool_operator.decide.groups import NEVER
from condorpool_operator.kube.api import ApiError
from condorpool_operator.kube.nodes import is_tied_to
from condorpool_operator.kube.objects import Kind
from condorpool_operator.status import timestamp
from tests.operator.cluster import FIRST, GROUP, LAST, later

SCHEDD = "demo-schedd-0"


def affinity(key, *values):
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}]
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}


def give_volume(cluster, spec):
    labels = {"condorpool.dev/role": "schedd"}
    claim = {"volumeName": "pv-1", "resources": {"requests": {"storage": "10Gi"}}}
    metadata = {"name": f"state-{SCHEDD}", "labels": labels}
    cluster.api.store(Kind.PVC, {"metadata": metadata, "spec": claim, "status": {"phase": "Bound"}})
    cluster.api.store(Kind.PV, {"metadata": {"name": "pv-1"}, "spec": spec})


def delete(cluster, pod, grace, left):
    metadata = {
        "deletionGracePeriodSeconds": grace,
        "deletionTimestamp": timestamp(time.time() + left),
    }
    spec = {"terminationGracePeriodSeconds": 3660}
    cluster.api.edit(Kind.POD, pod, {"metadata": metadata, "spec": spec})


@pytest.mark.parametrize("reads_nodes", [True, False])
@pytest.mark.parametrize("daemon", ["collector", "negotiator", "schedd-0"])
async def test_a_lost_daemon_is_fenced_and_replaced(cluster, daemon, reads_nodes):
    name = f"demo-{daemon.partition('-')[0]}-0"
    uid = cluster.make_pod(name, node="far")["metadata"]["uid"]
    cluster.link.silent = {daemon}
    await cluster.reconcile()
    assert cluster.api.deleted_pods == []
    cluster.lose_node("far")
    if not reads_nodes:
        cluster.nodes.clear()
    await cluster.reconcile()
    assert cluster.api.deleted_pods == [name]
    cluster.restart_operator()
    await cluster.reconcile()
    assert cluster.settings["fenced"] == {daemon: [uid]}
    assert (
        f"FailedOver: replacing the pod {name}, as its node far is unreachable" in cluster.events()
    )


async def test_a_daemon_that_lost_only_its_kubelet_serves_until_it_is_deleted(cluster):
    cluster.make_pod(SCHEDD, node="far")
    cluster.lose_node("far")
    await cluster.reconcile()
    assert cluster.api.deleted_pods == []
    delete(cluster, SCHEDD, 30, 30)
    await cluster.reconcile()
    assert cluster.api.deleted_pods == [SCHEDD]


async def test_a_fenced_pod_is_replaced_even_if_its_node_came_back_first(cluster):
    cluster.make_pod(SCHEDD, node="far")
    cluster.link.silent, cluster.api.failures = {"schedd-0"}, {("delete", Kind.POD): 500}
    cluster.lose_node("far")
    with pytest.raises(ApiError):
        await cluster.reconcile()
    cluster.api.failures = {}
    cluster.set_node("far")
    cluster.make_pod(SCHEDD, node="far")
    cluster.restart_operator()
    await cluster.reconcile()
    assert cluster.api.deleted_pods == [SCHEDD]


async def test_successors_that_are_bound_to_the_lost_node_push_out_no_fence(cluster):
    uid = cluster.make_pod(SCHEDD, node="far")["metadata"]["uid"]
    cluster.link.silent = {"schedd-0"}
    cluster.lose_node("far")
    for _ in range(10):
        await cluster.reconcile(1)
        cluster.make_pod(SCHEDD, running=False, node="far")
        cluster.api.edit(Kind.POD, SCHEDD, {"status": {"hostIP": None}})
    assert cluster.settings["fenced"] == {"schedd-0": [uid]}


async def test_a_backups_pod_on_a_lost_node_keeps_no_later_backup_from_starting(cluster):
    for node in ("far", "node"):
        metadata = {"name": f"backup-{node}", "labels": {"condorpool.dev/role": "backup"}}
        cluster.api.store(Kind.POD, {"metadata": metadata, "spec": {"nodeName": node}})
    cluster.lose_node("far")
    await cluster.reconcile()
    assert cluster.api.deleted_pods == ["backup-far"]


async def test_nothing_is_replaced_before_the_daemons_have_been_asked(cluster):
    cluster.lose_node("node")
    cluster.link.silent, cluster.link.has_polled = {"collector", "schedd-0"}, False
    await cluster.reconcile()
    assert cluster.api.deleted_pods == []


async def test_a_schedd_whose_volume_cannot_follow_stays_and_the_remedy_is_named(cluster):
    give_volume(cluster, affinity("kubernetes.io/hostname", "far"))
    cluster.make_pod(SCHEDD, node="far")
    cluster.link.silent = {"schedd-0"}
    cluster.link.daemons = [
        {"MyType": kind.title(), "Name": kind} for kind in ("collector", "negotiator")
    ]
    await cluster.reconcile()
    assert "node far, which alone has its volume" in cluster.condition("Ready")["message"]
    cluster.lose_node("far")
    await cluster.reconcile()
    ready = cluster.condition("Ready")
    assert (ready["reason"], cluster.api.deleted_pods) == ("NodeLost", [])
    assert "the node far of schedd-0" in ready["message"]
    assert "Bring the node back" in ready["message"]
    assert cluster.events().count(f"NodeLost: {ready['message']}") == 1

    cluster.set_node("node")
    del cluster.nodes["far"]
    cluster.api.remove(Kind.POD, SCHEDD)
    cluster.make_pod(SCHEDD, running=False, node="")
    await cluster.reconcile()
    assert cluster.condition("Ready")["message"] == ready["message"]
    cluster.set_node("far")
    await cluster.reconcile()
    assert cluster.condition("Ready")["reason"] != "NodeLost"


@pytest.mark.parametrize(
    ("spec", "is_tied"),
    [
        ({"csi": {}}, False),
        ({"nfs": {}}, False),
        (affinity("topology.kubernetes.io/zone", "eu-1a"), False),
        (affinity("kubernetes.io/hostname", "far", "near"), False),
        (affinity("topology.topolvm.io/node", "far"), True),
        ({"hostPath": {}}, True),
    ],
)
def test_which_volumes_can_follow(spec, is_tied):
    assert is_tied_to({"spec": spec}, {"far"}) == is_tied


async def test_only_the_waiting_schedds_volume_is_detached_and_only_from_a_lost_node(cluster):
    give_volume(cluster, {"csi": {}})
    for volume, node in (("pv-1", "far"), ("pv-1", "node"), ("others", "far")):
        spec = {"nodeName": node, "source": {"persistentVolumeName": volume}}
        cluster.api.store(
            Kind.VOLUME_ATTACHMENT, {"metadata": {"name": volume + node}, "spec": spec}
        )
    cluster.make_pod(SCHEDD, node="far")
    cluster.lose_node("far")
    await cluster.reconcile()
    assert len(cluster.api.objects[Kind.VOLUME_ATTACHMENT]) == 3  # it still answers
    cluster.link.silent = {"schedd-0"}
    await cluster.reconcile()
    cluster.restart_operator()
    cluster.make_pod(SCHEDD, running=False)
    await cluster.reconcile()
    assert set(cluster.api.objects[Kind.VOLUME_ATTACHMENT]) == {"pv-1node", "othersfar"}


@pytest.fixture
async def lost(cluster):
    """The first worker's node is lost, and another has been added."""
    cluster.make_pod(FIRST, node="far")
    cluster.start_worker(LAST)
    del cluster.link.workers[FIRST]
    cluster.lose_node("far")
    await cluster.reconcile()
    assert cluster.replicas == 3
    cluster.start_worker(f"{GROUP}-2")
    await cluster.reconcile()
    return cluster


async def test_a_lost_worker_is_made_up_for_until_it_is_back(lost):
    assert lost.condition("PodsCurrent")["status"] == "True"
    assert lost.status["workers"]["main"].items() >= {("ready", 2), ("lost", 1)}
    lost.set_node("far")
    lost.start_worker(FIRST, node="far")
    await lost.reconcile()
    assert (lost.replicas, lost.api.deleted_pods) == (2, [f"{GROUP}-2"])


async def test_the_jobs_of_a_lost_workers_stand_in_may_finish_unless_the_admin_scales_down(lost):
    def time_for_its_jobs():
        return [each.vacate_after for each in lost.link.drains if each.machine == f"{GROUP}-2"][-1]

    lost.link.workers[f"{GROUP}-2"]["NumJobs"] = 1
    lost.set_node("far")
    lost.start_worker(FIRST, node="far")
    await lost.reconcile()
    lost.restart_operator()
    await lost.reconcile()
    assert time_for_its_jobs() == NEVER
    lost.change({"workers": {"main": {"replicas": 1}}})
    await lost.reconcile()
    assert time_for_its_jobs() is None


async def test_a_lost_worker_blocks_neither_an_upgrade_nor_a_removal(lost):
    lost.change({"workers": {"main": {"image": "image:2", "maxUnavailable": 1}}})
    await lost.reconcile()
    assert lost.api.deleted_pods == [f"{GROUP}-2"]
    lost.change({"workers": {"main": None, "other": {"replicas": 0}}})
    await lost.reconcile()
    assert lost.replicas is None


async def test_a_size_given_to_the_stateful_set_is_not_fought_over_for_a_lost_worker(lost):
    lost.api.edit(Kind.STATEFUL_SET, GROUP, {"spec": {"replicas": 5}})
    await lost.reconcile()
    assert lost.replicas == 5


async def test_a_group_that_is_bound_to_a_lost_node_does_not_grow_without_end(cluster):
    for _ in range(20):
        for ordinal in range(cluster.replicas):
            cluster.make_pod(f"{GROUP}-{ordinal}", node="far")
        cluster.link.workers.clear()
        cluster.lose_node("far")
        await cluster.reconcile(1)
    assert cluster.replicas == 14


def taint(key):
    return {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}


SHUTTING_DOWN = {"type": "Ready", "status": "False", "message": "node is shutting down"}


@pytest.mark.parametrize(
    ("node", "vacate_after", "ends_in"),
    [
        (taint("karpenter.sh/disrupted"), None, None),
        (taint("ToBeDeletedByClusterAutoscaler"), None, None),
        ({"metadata": {"deletionTimestamp": timestamp(0)}}, None, None),
        (taint("aws-node-termination-handler/spot-itn"), 0, 90),
        (taint("cloud.google.com/impending-node-termination"), 0, 15),
        ({"status": {"conditions": [SHUTTING_DOWN]}}, 0, 15),
    ],
)
async def test_a_node_that_is_leaving_drains_its_workers(cluster, node, vacate_after, ends_in):
    cluster.start_worker(LAST, jobs=1, node="far")
    cluster.set_node("far", **taint("DeletionCandidateOfClusterAutoscaler"))
    await cluster.reconcile()
    assert cluster.link.drains == []
    cluster.set_node("far", **node)
    await cluster.reconcile()
    orders = [(each.machine, each.vacate_after, each.ends_in) for each in cluster.link.drains]
    assert orders == [(LAST, vacate_after, ends_in)]


@pytest.mark.parametrize(
    ("grace", "left", "orders"), [(3660, 3660, []), (600, 600, []), (600, 59, [58]), (15, 15, [13])]
)
async def test_jobs_are_stopped_only_when_a_short_grace_nears_its_end(cluster, grace, left, orders):
    cluster.start_worker(LAST, jobs=1)
    delete(cluster, LAST, grace, left)
    await cluster.reconcile()
    assert [each.ends_in for each in cluster.link.drains] == orders


async def test_an_eviction_is_proof_of_death_even_if_no_exit_was_seen(cluster):
    cluster.start_worker(LAST, jobs=1)
    unknown = {"terminated": {"reason": "ContainerStatusUnknown"}}
    containers = [{"name": "condor", "state": unknown}]
    status = {"phase": "Failed", "reason": "Evicted", "containerStatuses": containers}
    uid = cluster.api.edit(Kind.POD, LAST, {"status": status})["metadata"]["uid"]
    await cluster.reconcile(1)
    assert cluster.link.reported_dead == []
    cluster.api.remove(Kind.POD, LAST)
    with later(6):
        await cluster.reconcile(1)
    assert cluster.link.reported_dead == cluster.link.blamed == [uid]


async def test_the_budget_exists_only_while_a_worker_is_busy_and_can_be_turned_off(cluster):
    async def has_budget():
        await cluster.reconcile()
        return bool(cluster.api.objects[Kind.PDB])

    assert not await has_budget()
    cluster.start_worker(LAST, jobs=1)
    assert await has_budget()
    cluster.change({"disruptionBudget": False})
    assert not await has_budget()
    cluster.change({"disruptionBudget": True})
    cluster.link.silent = {"collector", "schedd-0"}
    with later(60):
        assert await has_budget()
    cluster.link.silent, cluster.link.workers[LAST]["NumJobs"] = set(), 0
    assert await has_budget()
    with later(120):
        assert not await has_budget()


async def test_an_earlier_pools_worker_gets_time_to_stop_by_itself(cluster):
    cluster.api.edit(Kind.POD, FIRST, {"metadata": {"labels": {"condorpool.dev/pool-uid": "old"}}})
    delete(cluster, FIRST, 3660, 3650)
    await cluster.reconcile()
    assert cluster.api.deleted_pods == []
    delete(cluster, FIRST, 3660, 3590)
    await cluster.reconcile()
    assert cluster.api.deleted_pods == [FIRST]
