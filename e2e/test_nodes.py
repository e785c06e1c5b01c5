"""Three nodes. The one under each role is killed, cut off and drained, while jobs flow.

There is a pool for each role, with only that role on the node that fails, and the operator's leader
is there too. So one failure tries every role, which takes a fifth of the time. Afterwards they are
all on the other spare node, which fails next.
"""

import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.admin import is_running, leader, lives, settled
from e2e.harness import DEADLINE, ROOT, install_chart, needs_embedded, run, wait_for, workers

pytestmark = needs_embedded  # kind's volumes stay on their nodes

ROLES = ("collector", "negotiator", "schedd", "worker")
SPARE_NODES = ("node-2", "node-3")
OPERATOR = "app.kubernetes.io/name=condorpool-operator"
# All nodes share one kernel, so a lock on the shared volume shows a job that runs twice at once.
JOB = """
    executable = job.sh
    arguments = $(ClusterId).$(Process) {work}
    output = {name}/$(Process).out
    log = {name}/log
    request_memory = 16
"""
SCRIPT = """
    #!/bin/sh
    exec 9>>/shared/$1.lock
    flock -n 9 || touch /shared/$1.doubled
    if [ $2 = long ]; then until [ -e /shared/end ]; do sleep 1; done; else sleep $2; fi
    echo $1
"""


def node(action, name):
    run(ROOT / "e2e" / "cluster", "node", action, name.removeprefix("node-"))


def on(*nodes):
    names = [{"key": "kubernetes.io/hostname", "operator": "In", "values": list(nodes)}]
    required = {"nodeSelectorTerms": [{"matchExpressions": names}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def placed(*nodes):
    return {"podTemplate": {"spec": {"affinity": on(*nodes)}}}


def together(work, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(work, items))


@pytest.fixture(scope="module")
def nodes(operator):
    together(lambda name: node("up", name), SPARE_NODES)
    yield
    run("kubectl", "cordon", *SPARE_NODES)
    install_chart("--set-json", "affinity={}")
    together(lambda name: node("remove", name), SPARE_NODES)


def make_pool(namespace, role):
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    header = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": role}}
    namespace.apply(header | {"spec": claim})
    spec = {each: placed(*SPARE_NODES if each == role else ["node-1"]) for each in ROLES}
    group = workers(cpu=2, **spec.pop("worker"))
    group["podTemplate"]["spec"]["securityContext"] = {"fsGroup": 10001}
    spec["collector"]["shards"] = 1
    spec["config"] = {"ACCOUNTING_PORTALS": "*"}  # so that the probe has a share of its own
    shared = [{"name": "shared", "claimName": role, "mountPath": "/shared"}]
    return namespace.pool(role, workers={"default": group}, sharedVolumes=shared, **spec)


@pytest.fixture(scope="module")
def pools(nodes, shared_namespace, operator):
    """By the role that each has on a spare node."""
    run("kubectl", "cordon", "node-3")
    pools = {role: make_pool(shared_namespace, role) for role in ROLES}
    wait_for(lambda: sum(bool(node_of(pod)) for pod in shared_namespace.list("pods")) == 16)
    run("kubectl", "uncordon", "node-3")
    install_chart("--set-json", f"affinity={json.dumps(on(*SPARE_NODES))}")
    return pools


def node_of(pod):
    return pod["spec"].get("nodeName")


def lead_from(operator, victim):
    """Have the leader on this node, and the other replica on the other."""

    def is_so():
        pods = [pod for pod in operator.list("pods", OPERATOR) if is_ready(pod)]
        places = {pod["metadata"]["name"]: node_of(pod) for pod in pods}
        if len(places) != 2 or (name := leader(operator)) not in places:
            return False
        if places[name] == victim and set(places.values()) == set(SPARE_NODES):
            return True
        spare = next(iter(places.keys() - {name}))
        operator.kubectl("delete", "pod", spare if places[name] == victim else name)
        return False

    wait_for(is_so)


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


class Flow:
    """One long job and a stream of short ones."""

    def __init__(self, pool, long=True):
        self.pool, self.clusters = pool, {}
        self._in_worker("rm", "-f", "/shared/end")
        if long:
            self.submit("long", "long", 1)
            wait_for(lambda: self.count("long", "001"))
        self.submit("short", 2, 300)
        wait_for(lambda: self.count("short", "005"))

    def submit(self, name, work, count, more=""):
        name = f"{self.pool.name}-{name}"
        (self.pool.work / name).mkdir()
        text = JOB.format(name=name, work=work) + f"    {more}\n    queue {count}"
        self.clusters[name] = self.pool.submit(text), count

    def log(self, name):
        path = self.pool.work / f"{self.pool.name}-{name}" / "log"
        return path.read_text() if path.exists() else ""

    def count(self, name, event):
        return len(re.findall(f"^{event} ", self.log(name), re.MULTILINE))

    def needs_a_new_match(self):
        """Submit a job that no present claim can take."""
        self.submit("probe", 0, 1, "accounting_group_user = probe")

    def finish(self):
        """Check that every job that began has one right result, and return how many began twice."""
        pool = self.pool
        self._in_worker("touch", "/shared/end")
        pool.condor("rm", "-constraint", "NumShadowStarts =?= undefined || NumShadowStarts == 0")
        wait_for(lambda: not pool.table("q", "-af", "ProcId"))
        assert "doubled" not in self._in_worker("ls", "/shared")
        restarted = 0
        for name, (cluster, count) in self.clusters.items():
            assert len(pool.table("history", cluster, "-af", "ProcId")) == count
            began = "NumShadowStarts > 0"
            fields = ("ProcId", "JobStatus", "ExitCode", "NumJobStarts")
            rows = pool.table("history", cluster, "-constraint", began, "-af", *fields)
            assert {(status, code) for _, status, code, _ in rows} == {("4", "0")}
            procs = sorted(int(row[0]) for row in rows)
            wait_for(lambda n=name, p=procs: self._ended(n) == p)
            for proc in procs:
                assert (pool.work / name / f"{proc}.out").read_text() == f"{cluster}.{proc}\n"
            restarted += sum(row[3] != "1" for row in rows)
        return restarted

    def _ended(self, name):
        text = (self.pool.work / name / "log").read_text()
        return sorted(map(int, re.findall(r"^005 \(\d+\.(\d+)", text, re.MULTILINE)))

    def _in_worker(self, *command):
        def output():
            name = next(
                (name for name, pod in self.pool.pods("worker").items() if is_ready(pod)), ""
            )
            done = name and self.pool.namespace.kubectl("exec", name, "--", *command, check=False)
            return done and not done.returncode and done

        return wait_for(output).stdout


def start_flows(pools, operator, is_drained=False):
    """Returns the flows by role, and the node that has every role."""
    pools["worker"].write("job.sh", SCRIPT, 0o755)
    together(settled, pools.values())
    wait_for(lambda: all(len(pool.pods()) == 4 for pool in pools.values()))
    (victim,) = {node_of(pod) for role, pool in pools.items() for pod in pool.pods(role).values()}
    lead_from(operator, victim)
    flows = together(lambda role: Flow(pools[role], not (is_drained and role == "worker")), ROLES)
    return dict(zip(ROLES, flows, strict=True)), victim


def fail_and_recover(flows, operator, action, victim):
    """Returns once each pool has run a job that needed a new match, and prints how long it took."""
    first_leader, began = leader(operator), time.monotonic()
    if action == "drain":
        run("kubectl", "drain", victim, "--delete-emptydir-data", f"--timeout={DEADLINE}s")
    else:
        node(action, victim)

    def recover(role):
        if role == "operator":
            wait_for(lambda: leader(operator) not in (None, "", first_leader))
        else:
            flow, pool = flows[role], flows[role].pool
            if role == "schedd":
                wait_for(lambda: any(map(has_moved, pool.pods(role).values())))
            elif role != "worker":  # these need only the schedd
                cluster = pool.submit("shell = true\nhold = true\nqueue")
                assert pool.table("q", cluster, "-af", "JobStatus") == [["5"]]
                pool.condor("rm", cluster)
                assert action == "drain" or not any(map(has_moved, pool.pods(role).values()))
            flow.needs_a_new_match()
            wait_for(lambda: flow.count("probe", "005"))
        return f"{role} {time.monotonic() - began:.0f} s"

    def has_moved(pod):
        return node_of(pod) != victim and is_ready(pod)

    print(
        f"\nworking again after a {action}:", *together(recover, [*ROLES, "operator"]), sep="\n  "
    )


def finish(flows):
    """How many jobs of each pool were started twice."""
    return dict(zip(flows, together(Flow.finish, flows.values()), strict=True))


def evict_worker(pool, victim):
    """Move the worker too, for the next failure."""
    run("kubectl", "cordon", victim)
    pool.namespace.kubectl("delete", "pod", "worker-worker-default-0")
    wait_for(lambda: node_of(pool.pods().get("worker-worker-default-0", {"spec": {}})))
    run("kubectl", "uncordon", victim)


@pytest.fixture
def stranded(pools, shared_namespace, tmp_path):
    """A pool whose schedd's volume exists only on node-2."""
    name = f"{shared_namespace.name}-tied"
    volume = {
        "storageClassName": name,
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": f"{os.environ['STATE']}/node-2/{name}"},
        "nodeAffinity": {"required": next(iter(on("node-2")["nodeAffinity"].values()))},
    }
    os.mkdir(volume["local"]["path"])
    header = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
    shared_namespace.apply(header | {"spec": volume})
    here = placed("node-1")
    spec = {"collector": here, "negotiator": here, "schedd": {"storageClassName": name}}
    pool = shared_namespace.pool("stranded", workers={}, **spec)
    yield pool
    pool.delete()


@pytest.fixture
def detached(pools, shared_namespace, tmp_path):
    """A DAG on an access point on node-2. Returns the file that it makes in the pod's successor."""
    central = dict.fromkeys(ROLES[:3], placed("node-1"))
    pool = shared_namespace.pool("far", workers={}, accessPoints=placed(*SPARE_NODES), **central)
    script = "#!/bin/sh\ntest -e began || { touch began; sleep 1000; }; touch ended\n"
    pool.write("far/pre.sh", script, 0o755)
    pool.write("far/a.dag", "JOB A none.sub NOOP\nSCRIPT PRE A pre.sh")
    run("kubectl", "cordon", "node-3")
    run(*pool.ready().command("submit_dag", "--detach", "a.dag"), cwd=pool.work / "far")
    run("kubectl", "uncordon", "node-3")
    pool.condor("shell", "--", "until [ -e detached/*/began ]; do sleep 0.2; done")
    yield pool.work / "far" / "ended"
    pool.delete()


def test_a_node_dies(pools, detached, stranded, operator):
    pools["negotiator"].ready().condor("userprio", "-setfactor", "ann", 4321)
    flows, victim = start_flows(pools, operator)
    settled(stranded)
    fail_and_recover(flows, operator, "kill", victim)
    assert "4321" in pools["negotiator"].condor("userprio", "-allusers", "-all").stdout
    assert pools["worker"].status()["workers"]["default"]["lost"] == 1
    wait_for(detached.exists)

    ready = stranded.condition("Ready")
    assert (ready["reason"], victim in ready["message"]) == ("NodeLost", True)
    assert ready["message"] in " ".join(stranded.condor("doctor", check=False).stdout.split())

    node("up", victim)
    restarted = finish(flows)
    assert restarted.pop("worker") in (1, 2)  # its two slots' jobs
    assert set(restarted.values()) == {0}
    stranded.ready()
    evict_worker(pools["worker"], victim)


def test_a_node_is_cut_off_and_comes_back(pools, operator):
    flows, victim = start_flows(pools, operator)
    old = [uid for role in ROLES[:3] for uid, _ in lives(pools[role], role).values()]
    assert all(map(is_running, old))
    fail_and_recover(flows, operator, "cut", victim)
    node("mend", victim)
    wait_for(lambda: not any(map(is_running, old)))
    assert set(finish(flows).values()) == {0}
    evict_worker(pools["worker"], victim)


def test_a_node_is_drained(pools, operator):
    flows, victim = start_flows(pools, operator, is_drained=True)
    fail_and_recover(flows, operator, "drain", victim)
    assert set(finish(flows).values()) == {0}
