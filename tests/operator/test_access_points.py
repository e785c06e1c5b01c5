"""Access points through the reconciler: their start, their homes, their stop and their loss."""

import pytest
from msgspec.structs import replace

from condorpool.spec import parse_pool
from condorpool.wire.messages.access import AccessPoint
from condorpool_operator import names
from condorpool_operator.kube.objects import Kind
from condorpool_operator.render.access_points import home_of
from tests.operator.support import OWNER

SET, POD, HOME = "demo-access-alice", "demo-access-alice-0", "home-demo-access-alice-0"
ALICE = {"name": "alice", "uid": 2001, "groups": [3000], "secrets": ["s3"]}
LAB = {"name": "lab", "claimName": "lab", "mountPath": "/lab"}


def template(cluster, name=SET):
    return cluster.get(Kind.STATEFUL_SET, name)["spec"]["template"]


def replicas(cluster, name=SET):
    return cluster.get(Kind.STATEFUL_SET, name)["spec"]["replicas"]


def told(cluster, owner="alice"):
    point = cluster.link.described[owner]
    return point.state, point.reason


async def say(cluster, owner="alice", **fields):
    """Change what the collector knows."""
    points = cluster.link.access_points
    points[owner] = replace(points.get(owner) or AccessPoint(owner), **fields)
    await cluster.reconcile()


def make_pod(cluster, **status):
    cluster.make_pod(POD, **status)
    notes = {"annotations": template(cluster)["metadata"]["annotations"]}
    return cluster.api.edit(Kind.POD, POD, {"metadata": notes})["metadata"]["uid"]


def fail_to_pull(cluster):
    make_pod(cluster, running=False)
    waiting = {"waiting": {"reason": "ErrImagePull", "message": "not found"}}
    status = {"containerStatuses": [{"name": names.CONTAINER, "state": waiting}]}
    cluster.api.edit(Kind.POD, POD, {"status": status})


@pytest.fixture
async def asked(cluster):
    """Alice waits for her first access point."""
    cluster.change({"users": [ALICE, {"name": "bob"}], "sharedVolumes": [LAB]})
    await say(cluster, wanted=True)
    metadata = {"namespace": OWNER.namespace, "name": HOME, "labels": {names.POOL: OWNER.name}}
    size = {"resources": {"requests": {"storage": "10Gi"}}}
    cluster.api.store(Kind.PVC, {"metadata": metadata, "spec": size, "status": {"phase": "Bound"}})
    return cluster


@pytest.fixture
async def running(asked):
    make_pod(asked)
    await asked.reconcile()
    await say(asked, wanted=False, instance=make_pod(asked), busy=["jobs or DAGs"])
    return asked


async def test_a_home_is_given_to_its_user_by_a_pod_without_shared_volumes(asked):
    first = template(asked)["spec"]
    assert (first["securityContext"]["fsGroup"], first.get("volumes")) == (2001, None)
    make_pod(asked)
    await asked.reconcile()
    assert asked.get(Kind.POD, POD) is None
    real = template(asked)["spec"]
    ids = real["securityContext"]
    assert (ids["runAsUser"], ids["supplementalGroups"], "fsGroup" in ids) == (2001, [3000], False)
    secrets = {each["secret"]["secretName"] for each in real["volumes"] if "secret" in each}
    assert secrets == {"demo-user-alice", "s3"}
    mounts = {each["mountPath"] for each in real["containers"][0]["volumeMounts"]}
    assert {"/home/alice", "/lab", "/etc/machine-id"} <= mounts
    assert real["automountServiceAccountToken"] is False
    assert asked.get(Kind.NETWORK_POLICY, SET)


async def test_it_stops_only_once_it_has_agreed(running):
    await say(running, busy=[], idle_for=899.0)
    assert replicas(running) == 1
    running.link.retires = False
    await say(running, idle_for=901.0)
    assert replicas(running) == 1
    running.link.retires = True
    await running.reconcile()
    assert (replicas(running), told(running)) == (0, ("Stopped", ""))
    await say(running, instance="", wanted=True)
    assert replicas(running) == 1
    assert "fsGroup" not in template(running)["spec"]["securityContext"]


async def test_one_that_is_not_heard_from_stays_whatever_is_wrong(running):
    running.link.access_points.clear()
    running.api.remove(Kind.POD, POD)
    fail_to_pull(running)
    running.restart_operator()
    await running.reconcile()
    assert (replicas(running), told(running)) == (1, ("Failed", "ErrImagePull: not found"))


async def test_an_image_changes_only_while_it_is_idle_and_a_bad_one_is_given_up(running):
    await say(running, wanted=True, wanted_image="docker.io/library/nosuch:1")
    assert template(running)["spec"]["containers"][0]["image"] == "image:1"
    await say(running, busy=[])
    assert template(running)["spec"]["containers"][0]["image"] == "docker.io/library/nosuch:1"
    fail_to_pull(running)
    await say(running, instance="")
    assert told(running)[0] == "Failed"
    await say(running, wanted=False, wanted_image=None)
    assert replicas(running) == 0
    running.change({"onDemand": {"images": ["ghcr.io/*"]}})
    await say(running, wanted=True)
    assert replicas(running) == 0
    assert "does not allow" in told(running)[1]


async def test_an_upgrade_waits_for_a_busy_one_but_a_lost_right_does_not(running):
    running.change({"image": "image:2", "accessPoints": {"storage": "20Gi"}})
    await running.reconcile()
    assert running.get(Kind.POD, POD)
    assert running.get(Kind.PVC, HOME)["spec"]["resources"]["requests"]["storage"] == "20Gi"
    running.change({"users": [ALICE | {"secrets": []}]})
    await running.reconcile()
    assert (running.get(Kind.POD, POD), replicas(running)) == (None, 1)


async def test_a_removed_user_loses_it_and_the_home_stays(running):
    assert "persistentVolumeClaimRetentionPolicy" not in running.get(Kind.STATEFUL_SET, SET)["spec"]
    running.change({"users": [{"name": "bob"}]})
    await say(running, wanted=True)
    gone = (Kind.STATEFUL_SET, SET), (Kind.POD, POD), (Kind.NETWORK_POLICY, SET)
    assert not any(running.get(*each) for each in gone)
    assert running.get(Kind.PVC, HOME)


async def test_a_missing_secret_is_named(running):
    running.api.remove(Kind.POD, POD)
    make_pod(running, running=False)
    await say(running, instance="")
    assert told(running)[1] == "the Secret s3, which spec.users gives alice, does not exist"


async def test_an_idle_one_makes_room_and_a_busy_one_does_not(running):
    running.change({"accessPoints": {"max": 1}})
    await say(running, "bob", wanted=True)
    assert told(running, "bob") == ("Starting", "all 1 of spec.accessPoints.max are busy")
    await say(running, busy=[], idle_for=11.0)
    assert (replicas(running), replicas(running, "demo-access-bob")) == (0, 1)


async def test_a_pod_on_a_lost_node_is_fenced_and_replaced(running):
    running.api.remove(Kind.POD, POD)
    uid = make_pod(running, node="other")
    await say(running, instance=uid)
    running.lose_node("other")
    await running.reconcile()
    assert running.get(Kind.POD, POD)  # only its kubelet is silent
    await say(running, instance="")
    assert (running.get(Kind.POD, POD), replicas(running)) == (None, 1)
    assert uid in running.get(Kind.CONFIG_MAP, "demo-config")["data"]["settings.json"]


def test_no_two_users_get_the_same_home():
    users = "a-b", "a_b", "a.b", "A-b", "a--b", "x" * 63, "x" * 62 + "y"
    parts = {OWNER.child(names.access_part(OWNER, user)) for user in users}
    assert len(parts) == len(users)
    assert max(map(len, parts)) <= 52


def test_a_home_is_never_inside_a_shared_volume():
    spec = parse_pool({"spec": {"sharedVolumes": [LAB | {"mountPath": "/home"}]}}).spec
    assert home_of(spec, "alice") == "/condor-home/alice"
