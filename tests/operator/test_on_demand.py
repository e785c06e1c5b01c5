"""On-demand workers, through whole reconcile passes: sizes, pods, shares and failures."""

import json
import time
from collections import Counter

import pytest

from condorpool.classad import ClassAd, Expr
from condorpool.classad.budget import METER
from condorpool.config import Config, Layer
from condorpool.job.slots import NO_LANDLOCK, new_worker_slots
from condorpool.wire.authority import KeyPair
from condorpool_operator import names
from condorpool_operator.decide.on_demand.planner import TURN
from condorpool_operator.kube.objects import Kind, secret_files
from condorpool_operator.status import timestamp
from tests.operator.cluster import FIRST, LAST

USERS = [{"name": name} for name in ("alice", "bob")]
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}

HUGE = 1 << 20
"""MiB that no node has."""


def image(name):
    return f"docker.io/library/{name}:latest"


class Pool:
    """The fake cluster, with a clock, a kubelet, and a schedd that starts what fits."""

    def __init__(self, cluster, monkeypatch):
        self.cluster, self.link, self.now = cluster, cluster.link, time.time()
        monkeypatch.setattr("time.time", lambda: self.now)
        cluster.api.now = lambda: timestamp(self.now)

    def submit(self, owner, name, count=1, **attrs):
        job = {"Owner": owner, "Requirements": True, "RequestCpus": 1, "RequestMemory": 128}
        job |= {"ResolvedImage": image(name)} if name else {"WantOwnWorker": True}
        self.link.idle.append([job | {"RequestDisk": 1} | attrs, count])

    @property
    def classes(self):
        """Of the workers that are wanted, by the name of their pod."""
        return {
            f"{name}-0": json.loads(note)
            for name, body in self.cluster.api.objects[Kind.STATEFUL_SET].items()
            if (note := body["metadata"]["annotations"].get(names.WORKER_CLASS))
            and body["spec"]["replicas"]
        }

    @property
    def owners(self):
        return Counter(kind["owner"] for kind in self.classes.values())

    def pods(self):
        sets = self.cluster.api.objects[Kind.STATEFUL_SET]
        return [sets[name[:-2]]["spec"]["template"]["spec"] for name in self.classes]

    def waiting(self):
        ad = next(ClassAd(ad) for ad in self.link.published if ad["Name"] == "onDemand")
        return [each.text("Reason") for each in ad.evaluate("Waiting")]

    def draining(self):
        return [name for name, ad in self.link.workers.items() if ad.get("DrainedBy")]

    async def look(self, seconds=1, passes=1):
        for _ in range(passes):
            self.now += seconds
            await self.cluster.reconcile(1)

    async def run(self, passes=5):
        for _ in range(passes):
            await self.look()
            classes = self.classes
            for name in self.link.workers.keys() - {FIRST, *classes}:
                del self.link.workers[name]
            for name, kind in classes.items():
                if kind["size"][1] >= HUGE:
                    self.leave_pending(name)
                    continue
                if name not in self.link.workers:
                    self.cluster.start_worker(name)
                self._start_jobs(self.link.workers[name], kind)

    def leave_pending(self, name):
        self.cluster.make_pod(name, running=False, node="")
        self.cluster.api.edit(Kind.POD, name, {"status": {"conditions": [UNSCHEDULABLE]}})

    def finish(self, *pods):
        for name in pods or self.classes.keys() & self.link.workers.keys():
            self.link.workers[name]["NumJobs"] = 0
            self._start_jobs(self.link.workers[name], self.classes[name])

    def _start_jobs(self, ad, kind):
        for backlog in () if ad.get("DrainedBy") else self.link.idle:
            job, idle = backlog
            is_its = (job["Owner"], job.get("ResolvedImage", "")) == (kind["owner"], kind["image"])
            if is_its and job["RequestMemory"] != HUGE:
                started = min(idle, kind["jobs"] - ad["NumJobs"])
                backlog[1], ad["NumJobs"] = idle - started, ad["NumJobs"] + started
        free = kind["jobs"] - ad["NumJobs"]
        ad |= {"Cpus": free * kind["size"][0], "Memory": free * kind["size"][1], "Disk": 1 << 24}
        ad["WorkerOwner"] = kind["owner"]


@pytest.fixture
def pool(cluster, monkeypatch):
    cluster.change({"users": USERS})
    return Pool(cluster, monkeypatch)


@pytest.mark.parametrize(
    ("count", "requests", "limits"),
    [
        (1, {}, [("1", "512Mi")]),
        (6, {}, [("4", "896Mi"), ("2", "640Mi")]),
        (1, {"RequestMemory": Expr("128")}, [("1", "2432Mi")]),
        (2, {"RequestCpus": 16, "RequestMemory": 33_000}, [("16", "37248Mi")] * 2),
    ],
)
async def test_pods_fit_the_jobs(pool, count, requests, limits):
    pool.submit("alice", "debian", count, **requests)
    await pool.look(passes=3)
    found = [pod["containers"][0]["resources"]["limits"] for pod in pool.pods()]
    assert sorted((each["cpu"], each["memory"]) for each in found) == sorted(limits)


async def test_a_large_disk_is_requested_though_a_smaller_worker_is_idle(pool):
    pool.submit("alice", "debian")
    await pool.run()
    pool.finish()
    pool.submit("alice", "debian", RequestDisk=2 << 20)
    await pool.look(passes=2)
    requests = [pod["containers"][0]["resources"]["requests"] for pod in pool.pods()]
    assert [each.get("ephemeral-storage") for each in requests] == [None, "2097152Ki"]


async def test_jobs_get_the_nodes_of_the_group_or_the_architecture_that_they_ask_for(pool):
    template = {"spec": {"nodeSelector": {"card": "yes"}, "hostNetwork": True}}
    gpus = {"replicas": 0, "resources": {"limits": {"amd.com/gpu": 4}}, "podTemplate": template}
    fast = {"replicas": 0, "config": {"STARTD_ATTRS": "IsFast", "IsFast": True}}
    fast["podTemplate"] = {"spec": {"nodeSelector": {"fast": "yes"}}}
    pool.cluster.change({"workers": {"gpus": gpus, "fast": fast}})
    pool.cluster.set_node("other", metadata={"labels": {"kubernetes.io/arch": "s390x"}})
    pool.submit("alice", "a", RequestGPUs=2)
    pool.submit("alice", "b", Requirements=Expr("TARGET.IsFast"))
    pool.submit("alice", "c", Requirements=Expr('TARGET.Arch == "s390x"'))
    pool.submit("alice", "d", Requirements=Expr("TARGET.IsSlow"))
    await pool.look(passes=3)
    a, b, c = sorted(pool.pods(), key=lambda pod: pod["containers"][0]["image"])
    assert a["containers"][0]["resources"]["limits"]["amd.com/gpu"] == "2"
    assert (a["nodeSelector"], a.get("hostNetwork")) == ({"card": "yes"}, None)
    assert b["nodeSelector"] == {"fast": "yes"}
    assert "--group=fast" in b["containers"][0]["args"]
    assert c["nodeSelector"] == {"kubernetes.io/arch": "s390x"}
    assert "No on-demand worker would match it." in pool.waiting()


async def test_a_pod_has_its_owners_identity_and_secrets_and_no_others(pool):
    alice = {"name": "alice", "uid": 2001, "groups": [3000], "secrets": ["alice-s3"]}
    alice["imagePullSecrets"] = [{"name": "alice-pull"}]
    anyone = {"spec": {"securityContext": {"runAsUser": 7}}}
    pool.cluster.change({"users": [alice, USERS[1]], "onDemand": {"podTemplate": anyone}})
    pool.submit("alice", "debian")
    pool.submit("bob", "debian")
    await pool.look(passes=2)
    hers, his = sorted(pool.pods(), key=lambda pod: -pod["securityContext"]["runAsUser"])
    ids = {"runAsUser": 2001, "runAsGroup": 2001, "supplementalGroups": [3000]}
    assert ids.items() <= hers["securityContext"].items()
    assert "fsGroup" not in hers["securityContext"]
    assert hers["imagePullSecrets"] == [{"name": "alice-pull"}]
    assert "alice-s3" in json.dumps(hers["volumes"])
    assert "alice" not in json.dumps(his)
    assert {pod["containers"][0]["imagePullPolicy"] for pod in (hers, his)} == {"Always"}


async def test_a_workers_certificate_is_its_owners_and_is_revoked_with_them(pool):
    pool.submit("alice", "debian")
    await pool.run()
    (pod,) = pool.classes
    files = secret_files(pool.cluster.get(Kind.SECRET, pod[:-2]))
    identity = KeyPair(files["tls.crt"], files["tls.key"]).identity
    assert (identity.owner, f"demo-worker-{identity.name}-0") == ("alice", pod)
    assert identity.grant in pool.cluster.settings["grants"]
    pool.submit("alice", "debian")
    pool.cluster.change({"users": USERS[1:]})
    await pool.run()
    assert identity.grant not in pool.cluster.settings["grants"]
    assert not pool.classes
    assert not pool.cluster.get(Kind.SECRET, pod[:-2])
    assert pool.waiting() == ["alice is no user of this pool."]


async def test_workers_come_and_go_without_new_settings_and_outlast_the_operator(pool):
    await pool.run()
    generation = pool.cluster.settings["generation"]
    pool.submit("alice", "debian")
    await pool.run()
    before = pool.classes
    pool.cluster.restart_operator()
    await pool.look(1000, passes=3)
    assert (pool.classes, pool.draining()) == (before, [])
    pool.finish()
    await pool.look(100, passes=2)
    assert pool.classes == before
    await pool.look(100, passes=4)
    assert not any(name.startswith("demo-worker-alice") for name in pool.cluster.cache[Kind.SECRET])
    assert pool.cluster.settings["generation"] == generation


async def test_a_hundred_images_keep_nobody_out(pool):
    pool.cluster.change({"onDemand": {"max": 4}})
    for number in range(100):
        pool.submit("alice", f"image{number}", 5)
    await pool.run()
    assert pool.owners == {"alice": 3}
    pool.submit("bob", "debian", 100)
    await pool.run()
    assert pool.owners == {"alice": 3, "bob": 1}
    (giving_way,) = pool.draining()
    assert pool.link.drains[-1].vacate_after > 1e8
    assert any("waits its turn" in reason for reason in pool.waiting())
    pool.finish(giving_way)
    await pool.run()
    assert pool.owners == {"alice": 2, "bob": 2}


async def test_an_idle_worker_gives_way_at_once(pool):
    pool.cluster.change({"onDemand": {"max": 1}})
    pool.submit("alice", "debian")
    await pool.run()
    pool.finish()
    pool.submit("bob", "debian")
    await pool.run(3)
    assert pool.owners == {"bob": 1}


@pytest.mark.parametrize("subjects", [("alice a", "bob a", "admin a"), ("bob a", "bob b", "bob c")])
async def test_owners_and_images_take_turns_when_they_outnumber_the_workers(pool, subjects):
    pool.cluster.change({"onDemand": {"max": 1}})
    for subject in subjects:
        pool.submit(*subject.split(), 1000)
    served = []
    for _ in range(6):
        await pool.run()
        (kind,) = pool.classes.values()
        served.append((kind["owner"], kind["image"]))
        assert not pool.draining()
        await pool.look(TURN, passes=2)
        pool.finish()
    assert len(set(served[:3])) == 3
    assert served[3:] == served[:3]


async def test_a_pod_that_finds_no_room_is_halved_and_idle_ones_make_room(pool):
    pool.submit("bob", "debian")
    await pool.run()
    pool.finish()
    pool.submit("alice", "debian", 4)
    for _ in range(6):
        await pool.look()
        for name in pool.classes.keys() - pool.cluster.api.objects[Kind.POD].keys():
            pool.leave_pending(name)
    assert [(kind["owner"], kind["jobs"]) for kind in pool.classes.values()] == [("alice", 1)] * 4
    assert "waits for room: Unschedulable" in pool.waiting()[0]


@pytest.mark.parametrize(
    ("container", "message", "is_held"),
    [
        ("containerStatuses", "manifest unknown", True),
        ("containerStatuses", "pull QPS exceeded", False),
        ("initContainerStatuses", "the pool's image is missing", False),
    ],
)
async def test_only_an_image_that_keeps_failing_holds_its_jobs(pool, container, message, is_held):
    pool.submit("alice", "missing")
    await pool.look(passes=2)
    (name,) = pool.classes
    pool.cluster.make_pod(name, running=False)
    await pool.look()
    assert pool.waiting()[0].endswith("which is pulling its image.")
    state = {"waiting": {"reason": "ErrImagePull", "message": message}}
    status = {container: [{"name": names.CONTAINER, "state": state}]}
    pool.cluster.api.edit(Kind.POD, name, {"status": status})
    await pool.look(passes=7)
    assert not pool.link.holds
    await pool.look(passes=3)
    assert [(hold.selection.owners, message in hold.reason) for hold in pool.link.holds] == [
        (["alice"], True)
    ] * is_held
    assert list(pool.classes) == [name] * (not is_held)


async def test_a_missing_secret_is_named(pool):
    pool.cluster.change({"users": [{"name": "alice", "secrets": ["absent"]}]})
    pool.submit("alice", "")
    await pool.look(passes=2)
    pool.cluster.make_pod(*pool.classes, running=False)
    await pool.look(11)
    assert "the Secret absent" in pool.waiting()[0]


@pytest.mark.parametrize("fault", ["tag", "cordon", "node"])
async def test_a_worker_that_can_take_no_more_jobs_is_replaced_and_keeps_its_job(pool, fault):
    pool.submit("alice", "debian")
    await pool.run()
    (first,) = pool.classes
    if fault == "tag":
        pool.link.workers[first]["ImageOutdated"] = True
    elif fault == "cordon":
        pool.cluster.set_node("node", spec={"unschedulable": True})
    else:
        del pool.link.workers[first]
        pool.cluster.lose_node("node")
    pool.submit("alice", "debian")
    await pool.look(passes=3)
    assert len(pool.classes.keys() - {first}) == 1
    assert (first in pool.cluster.api.deleted_pods) == (fault == "node")


@pytest.mark.parametrize("silent", ["collector", "schedd-0"])
async def test_no_worker_goes_while_the_demand_is_unknown(pool, silent):
    pool.submit("alice", "debian")
    await pool.run()
    pool.finish()
    before, pool.link.silent = pool.classes, {silent}
    await pool.look(1000, passes=3)
    assert pool.classes == before


async def test_a_refused_stateful_set_is_not_asked_for_under_ever_new_names(pool):
    await pool.run()
    pool.cluster.api.failures["apply", Kind.STATEFUL_SET] = 403
    pool.submit("alice", "debian")
    pool.cluster.api.requests.clear()
    await pool.look(passes=5)
    assert pool.cluster.api.requests.count(("apply", Kind.STATEFUL_SET)) == 1
    assert pool.cluster.condition("Reconciled")["reason"] == "WriteRefused"


async def test_all_jobs_get_their_own_workers_while_no_other_has_landlock(pool):
    async def is_for_everyone():
        await pool.look(11, passes=2)
        return pool.cluster.settings["on_demand"]["everyone"]

    assert not await is_for_everyone()
    assert not pool.link.edits
    pool.link.workers[FIRST]["WorkerProblem"] = NO_LANDLOCK
    assert await is_for_everyone()
    assert pool.link.edits[0].attrs == {"RunAsOwner": True}
    del pool.link.workers[FIRST]
    pool.cluster.restart_operator()
    assert await is_for_everyone()
    pool.cluster.start_worker(LAST)
    assert not await is_for_everyone()


async def test_in_a_mixed_pool_only_jobs_that_no_other_group_suits_get_their_own(pool):
    large = {"replicas": 1, "resources": {"requests": {"cpu": "64", "memory": "64Gi"}}}
    pool.cluster.change({"workers": {"large": large}})
    await pool.look(passes=2)
    pool.cluster.start_worker(old := FIRST.replace("main", "large"))
    job = {"Owner": "alice", "Requirements": Expr('TARGET.Name != "x"'), "RequestMemory": 128}
    jobs = [job | {"RequestCpus": cpus, "RequestDisk": 1} for cpus in (1, 48, 500)]
    pool.link.idle += [[each, 5] for each in jobs]
    await pool.look(11, passes=2)
    assert not pool.link.edits
    pool.link.workers[old]["WorkerProblem"] = NO_LANDLOCK
    await pool.look(11)
    (edit,) = pool.link.edits
    assert edit.attrs == {"RunAsOwner": True} and not pool.cluster.settings["on_demand"]["everyone"]
    chosen = {"JobStatus": 1, "Chosen": Expr(edit.selection.constraint)}
    assert [ClassAd(each | chosen).holds("Chosen") for each in jobs] == [False, True, False]


async def test_a_job_with_no_image_gets_a_groups_image_and_volumes(pool):
    template = {"spec": {"volumes": [{"name": "software", "emptyDir": {}}]}}
    pool.cluster.change({"workers": {"main": {"image": "lab:1", "podTemplate": template}}})
    pool.submit("alice", "")
    await pool.look(passes=2)
    (pod,) = pool.pods()
    assert pod["containers"][0]["image"] == "lab:1"
    assert "software" in [volume["name"] for volume in pod["volumes"]]


async def test_costly_requirements_take_a_bounded_part_of_a_pass(pool):
    pool.cluster.change({"workers": {"main": {"autoscale": {"max": 2}}}})
    text = "x" * 5_000_000
    for number in range(50):
        costly = Expr(f"size(toUpper(Text)) == {number}")
        pool.submit("alice", "debian", Requirements=costly, Text=text)
    pool.submit("bob", "debian")
    before = METER.exhausted
    await pool.look()
    assert 0 < METER.exhausted - before < 10
    assert pool.owners == {"bob": 1}


async def test_a_job_is_not_told_of_a_larger_jobs_pod_while_its_own_starts(pool):
    pool.submit("alice", "debian", RequestMemory=HUGE)
    await pool.run()
    assert f"{HUGE} MiB" in pool.waiting()[0]
    pool.submit("alice", "debian")
    await pool.look(passes=2)
    assert pool.waiting() == ["Its on-demand worker is being scheduled."]


async def test_a_corrected_job_does_not_wait_for_the_pod_that_was_too_large(pool):
    pool.submit("alice", "debian", RequestMemory=HUGE)
    await pool.run()
    pool.link.idle[0][0]["RequestMemory"] = 128
    await pool.run()
    assert [kind["size"][1] for kind in pool.classes.values()] == [128]


@pytest.mark.parametrize("name", ["debian", "other"])
@pytest.mark.parametrize(("most", "turns"), [(4, 0), (1, 1)])
async def test_jobs_that_fit_no_node_do_not_keep_their_owners_others_out(pool, name, most, turns):
    pool.cluster.change({"onDemand": {"max": most}})
    pool.submit("alice", "debian", 50, RequestMemory=HUGE)
    await pool.run()
    pool.submit("alice", name, 8)
    await pool.look(turns * TURN)
    await pool.run(8)
    assert pool.link.idle[1][1] == 4 * turns
    before = pool.classes
    await pool.run()
    assert pool.classes == before


async def test_a_pod_that_never_fits_does_not_cost_others_a_pod_for_each_job(pool):
    pool.submit("alice", "debian", RequestMemory=HUGE)
    await pool.run()
    pool.submit("bob", "debian")
    await pool.run()
    before = pool.classes
    pool.finish()
    await pool.run()
    assert pool.classes == before
    await pool.look(30, passes=3)
    assert pool.owners == {"alice": 1}


async def test_a_job_does_not_wait_for_room_on_a_worker_that_is_being_replaced(pool):
    pool.submit("alice", "debian", 4)
    await pool.run()
    (first,) = pool.classes
    pool.link.workers[first]["NumJobs"] = 1
    pool.cluster.change({"users": [{"name": "alice", "uid": 2001}, USERS[1]]})
    await pool.run()
    assert pool.draining() == [first]
    pool.submit("alice", "debian")
    await pool.run()
    assert pool.link.idle[1][1] == 0
    assert pool.draining() == [first]


async def test_a_worker_on_a_cordoned_node_has_only_the_drain_timeout(pool):
    pool.submit("alice", "debian")
    await pool.run()
    pool.cluster.set_node("node", spec={"unschedulable": True})
    await pool.look(passes=3)
    (drain,) = [each for each in pool.link.drains if each.machine in pool.classes]
    assert (drain.reason, drain.vacate_after) == ("its node is cordoned", None)


async def test_the_last_pod_is_kept_though_a_tag_moves_under_long_jobs(pool):
    pool.cluster.change({"onDemand": {"max": 3}})
    pool.submit("alice", "debian", 100)
    await pool.run()
    for name in pool.classes:
        pool.link.workers[name]["ImageOutdated"] = True
    await pool.run()
    pool.submit("bob", "debian")
    await pool.run()
    assert pool.owners == {"alice": 2, "bob": 1}


async def test_a_registry_that_refuses_further_pulls_is_not_asked_by_ever_new_pods(pool):
    pool.submit("alice", "debian")
    await pool.run()
    (first,) = pool.classes
    pool.submit("alice", "debian")
    await pool.look(passes=2)
    (second,) = pool.classes.keys() - {first}
    pool.cluster.make_pod(second, running=False)
    state = {"waiting": {"reason": "ErrImagePull", "message": "429 Too Many Requests"}}
    status = {"containerStatuses": [{"name": names.CONTAINER, "state": state}]}
    pool.cluster.api.edit(Kind.POD, second, {"status": status})
    await pool.look(20, passes=5)
    assert pool.classes.keys() == {first, second}
    assert "429" in pool.waiting()[0]
    await pool.look(TURN, passes=2)
    assert second not in pool.classes
    assert not pool.link.holds


async def test_a_pod_that_a_quota_refuses_is_asked_for_again(pool, monkeypatch):
    monkeypatch.setattr("condorpool_operator.reconcile.namespace.REFUSAL_DELAY", 0)
    pool.submit("alice", "debian")
    await pool.look()
    (name,) = (pod[:-2] for pod in pool.classes)
    uid = pool.cluster.get(Kind.STATEFUL_SET, name)["metadata"]["uid"]
    event = {"reason": "FailedCreate", "message": "exceeded quota", "involvedObject": {"uid": uid}}
    pool.cluster.api.store(Kind.EVENT, event | {"metadata": {"name": "refused"}})
    tries = set()
    for _ in range(3):
        await pool.look(20)
        notes = pool.cluster.get(Kind.STATEFUL_SET, name)["metadata"]["annotations"]
        tries.add(notes[names.RETRIED_AT])
    assert len(tries) == 3
    assert "waits for room: FailedCreate: exceeded quota" in pool.waiting()[0]


async def test_a_job_that_states_no_memory_gets_no_pod_that_was_cut_for_small_ones(pool):
    pool.submit("alice", "debian")
    await pool.run()
    pool.finish()
    pool.submit("alice", "debian", RequestMemory=Expr("128"))
    await pool.look(passes=2)
    assert sorted(kind["size"][1] for kind in pool.classes.values()) == [128, 2048]


async def test_a_worker_tells_of_the_system_that_its_jobs_were_matched_against(pool):
    pool.submit("alice", "alpine", Requirements=Expr("TARGET.OpSysMajorVer =!= 3"))
    await pool.look(passes=2)
    (pod,) = pool.pods()
    (own,) = (word for word in pod["containers"][0]["args"] if word.startswith("--knobs="))
    config = Config([Layer("own", knobs=json.loads(own.partition("=")[2]))], "STARTD")
    (real,) = new_worker_slots(config, facts={"OpSysName": "Alpine", "OpSysMajorVer": 3})
    promised = next(ad for ad in pool.link.published if ad["Name"] == "onDemand")
    for name in ("OpSysName", "OpSysMajorVer"):
        assert ClassAd(real).evaluate(name) == ClassAd(promised).evaluate(name)


async def test_a_released_job_does_not_meet_the_failure_of_a_pod_that_nobody_needed(pool):
    """Such a pod is made just after a hold, from a view that still shows the job idle."""
    pool.submit("alice", "missing")
    await pool.look(passes=2)
    (name,) = pool.classes
    pool.link.idle.clear()
    pool.cluster.make_pod(name, running=False)
    state = {"waiting": {"reason": "ErrImagePull", "message": "manifest unknown"}}
    status = {"containerStatuses": [{"name": names.CONTAINER, "state": state}]}
    pool.cluster.api.edit(Kind.POD, name, {"status": status})
    await pool.look(passes=5)
    pool.submit("alice", "missing")
    await pool.look(5, passes=4)
    assert not pool.link.holds
    assert len(pool.classes.keys() - {name}) == 1
