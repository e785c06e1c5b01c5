"""From `kubectl apply -f examples/pool.yaml` to finished jobs, and to the pool's deletion.

The tests share that pool, and run in order: the last one deletes it.
"""

import base64
import shutil
import ssl

import pytest

from condorpool.client.kube.discovery import find
from condorpool.client.kube.forward import Forward
from condorpool.client.kube.selection import Selection
from condorpool.wire.address import COLLECTOR_PORT, FIRST_SHARD_PORT
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.errors import Unreachable, WireError
from condorpool.wire.identity import Role, tls_context
from condorpool.wire.messages.collector import GetSettings
from condorpool.wire.messages.queue import CountJobs, NewCluster, ReserveClusters, Submit
from e2e.harness import FLAGS, ROOT, Pool, wait_for

pytestmark = pytest.mark.together

CHILDREN = "secrets,configmaps,services,statefulsets,networkpolicies"
OF_DEMO = "condorpool.dev/pool=demo"
USAGE = "demo-negotiator-state"


@pytest.fixture(scope="module")
def pool(shared_namespace):
    shared_namespace.kubectl("apply", "-f", ROOT / "examples" / "pool.yaml")
    pool = Pool(shared_namespace, "demo").ready()
    await_workers(pool, 2)
    return pool


@pytest.fixture(scope="module")
def other(shared_namespace):
    """A second pool beside it, with an empty spec."""
    header = {"apiVersion": "condorpool.dev/v1alpha1", "kind": "CondorPool"}
    shared_namespace.apply({**header, "metadata": {"name": "other"}, "spec": {}})
    return Pool(shared_namespace, "other").ready()


def worker_names(count):
    return {f"demo-worker-default-{index}" for index in range(count)}


def await_workers(pool, count):
    wait_for(lambda: set(pool.pods("worker")) == worker_names(count))
    wait_for(lambda: pool.machines() == worker_names(count))


def await_reconcile(pool):
    """Make the operator go over the whole pool once more."""
    generation = pool.resource()["metadata"]["generation"]
    pool.patch(config={"TOUCHED": generation})
    pool.observed()


def test_a_ready_pool_lists_a_worker_and_shows_in_kubectl_get(pool):
    assert pool.machines()

    def first_columns():
        table = pool.namespace.kubectl("get", "condorpool", "demo").stdout
        return [line.split()[:3] for line in table.splitlines()]

    wait_for(lambda: first_columns() == [["NAME", "READY", "WORKERS"], ["demo", "True", "2"]])


def test_the_word_counts_run_in_worker_pods_and_come_back(pool):
    shutil.copytree(ROOT / "examples" / "wordcount", pool.work, dirs_exist_ok=True)
    pool.condor("submit", "wordcount.sub")
    pool.wait("wordcount.log")
    texts = list(pool.work.glob("texts/*.txt"))
    for text in texts:
        output = (pool.work / f"{text.stem}.out").read_text()
        assert output.startswith(f"{text.name}: {len(text.read_text().split())} words")
        assert output.split()[-1] in worker_names(2)
    wait_for(lambda: not pool.table("q", "-af", "ProcId"))
    assert len(texts) == 4
    wait_for(lambda: pool.table("history", "-af", "ExitCode") == [["0"]] * 4)


def test_the_operator_owns_its_children_and_their_pods_have_probes(pool):
    children = pool.namespace.list(CHILDREN, OF_DEMO)
    owned = (child["metadata"] for child in children if child["metadata"]["name"] != USAGE)
    owners = {owner["uid"] for metadata in owned for owner in metadata["ownerReferences"]}
    assert owners == {pool.resource()["metadata"]["uid"]}
    sets = {child["metadata"]["name"] for child in children if child["kind"] == "StatefulSet"}
    assert sets == {"demo-collector", "demo-negotiator", "demo-schedd", "demo-worker-default"}
    ports = pool.namespace.get("service", "demo-collector")["spec"]["ports"]
    assert {port["port"] for port in ports if port["protocol"] == "TCP"} == {9618, 10000, 10001}
    for pod in pool.pods().values():
        assert {"livenessProbe", "readinessProbe"} <= pod["spec"]["containers"][0].keys()


def test_workers_are_denied_ingress_and_listen_on_no_port(pool):
    labels = pool.pods("worker")["demo-worker-default-0"]["metadata"]["labels"]
    [policy] = [
        policy["spec"]
        for policy in pool.namespace.list("networkpolicies", OF_DEMO)
        if policy["spec"]["podSelector"]["matchLabels"].items() <= labels.items()
    ]
    assert "Ingress" in policy["policyTypes"]
    assert not policy.get("ingress")
    tables = ("cat", "/proc/net/tcp", "/proc/net/tcp6")
    sockets = pool.namespace.kubectl("exec", "demo-worker-default-0", "--", *tables, check=False)
    states = {line.split()[3] for line in sockets.stdout.splitlines()}
    established, listening = "01", "0A"
    assert established in states
    assert listening not in states


def test_deleted_and_edited_children_are_repaired(pool):
    namespace = pool.namespace
    doomed = ("service/demo-negotiator", "configmap/demo-config", "secret/demo-admin")
    namespace.kubectl("delete", *doomed)
    namespace.kubectl("delete", "networkpolicies", "-l", OF_DEMO)
    namespace.kubectl("scale", "statefulset/demo-negotiator", "--replicas=0")
    ports = namespace.get("service", "demo-collector")["spec"]["ports"]
    removal = '[{"op": "remove", "path": "/spec/ports/1"}]'
    namespace.kubectl("patch", "service/demo-collector", "--type=json", "--patch", removal)

    wait_for(lambda: all(namespace.get(*child.split("/")) for child in doomed))
    wait_for(lambda: namespace.list("networkpolicies", OF_DEMO))
    wait_for(lambda: namespace.get("statefulset", "demo-negotiator")["spec"]["replicas"] == 1)
    wait_for(lambda: len(namespace.get("service", "demo-collector")["spec"]["ports"]) == len(ports))
    pool.submit("executable = /bin/true\ntransfer_executable = false\nlog = log\nqueue")
    pool.wait("log")


def test_config_reaches_the_daemons(pool):
    pool.patch(config={"STARTD_ATTRS": "Colour", "Colour": '"green"'})
    wait_for(lambda: {row[0] for row in pool.table("status", "-af", "Colour")} == {"green"})
    assert pool.condor("config_val", "STARTD_ATTRS").stdout == "Colour\n"


def test_scaling_from_2_to_4_to_1_is_not_undone(pool):
    await_workers(pool, 2)
    pool.namespace.kubectl("scale", "statefulset/demo-worker-default", "--replicas=4")
    await_workers(pool, 4)
    await_reconcile(pool)
    assert pool.namespace.get("statefulset", "demo-worker-default")["spec"]["replicas"] == 4

    pool.namespace.kubectl("scale", "condorpool/demo", "--replicas=1")
    await_workers(pool, 1)
    await_reconcile(pool)
    assert pool.namespace.get("statefulset", "demo-worker-default")["spec"]["replicas"] == 1
    wait_for(lambda: pool.status()["replicas"] == 1)


def test_the_queue_is_whole_after_the_schedd_pod_is_deleted(pool):
    gate = f"#!/bin/sh\nuntil [ -e {FLAGS}/open ]; do sleep 0.2; done; echo $1"
    pool.write("gate.sh", gate, 0o755)
    cluster = pool.submit("""
        executable = gate.sh
        arguments = $(Process)
        output = out.$(Process)
        log = log
        queue 10
    """)

    def queue():
        return sorted(pool.table("q", cluster, "-af", "ProcId", "JobStatus"))

    before = wait_for(lambda: [row[1] for row in queue()].count("2") == 4 and queue())
    pool.namespace.kubectl("delete", "pod", "demo-schedd-0")
    wait_for(lambda: pool.condor("q", check=False).returncode == 0)
    assert len(before) == 10
    assert queue() == before

    pool.namespace.kubectl("exec", "demo-worker-default-0", "--", "touch", f"{FLAGS}/open")
    pool.wait("log")
    assert [(pool.work / f"out.{n}").read_text() for n in range(10)] == [
        f"{n}\n" for n in range(10)
    ]
    wait_for(lambda: not queue())
    assert pool.table("history", cluster, "-af", "NumJobStarts") == [["1"]] * 10


def test_ready_is_false_while_a_shard_is_frozen_in_a_running_pod(pool):
    def signal_shards(name):
        script = f"for p in $(grep -la 'shar[d]' /proc/[0-9]*/cmdline | cut -d/ -f3); do kill -{name} $p; done"  # noqa: E501
        pool.namespace.kubectl("exec", "demo-collector-0", "--", "sh", "-c", script)

    pool.ready()
    signal_shards("STOP")
    try:
        wait_for(lambda: pool.condition("Ready")["status"] == "False")
    finally:
        signal_shards("CONT")
    pool.ready()


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"workers": {"default": {"replicas": -1}}}, "replicas"),
        ({"collector": {"shards": "many"}}, "shards"),
        ({"tuning": "Sometimes"}, "tuning"),
        ({"schedd": {"storage": "1Mi"}}, "storage"),
        ({"workers": {"default": {"autoscale": {"min": 3, "max": 1}}}}, "autoscale"),
    ],
)
def test_the_api_server_refuses_what_a_schema_can(pool, spec, field):
    refusal = pool.patch(check=False, **spec)
    assert refusal.returncode
    assert field in refusal.stderr


def test_a_bad_knob_is_named_and_changes_nothing(pool):
    def state():
        settings = pool.namespace.get("configmap", "demo-config")["data"]
        return settings, {pod["metadata"]["uid"] for pod in pool.pods().values()}

    before = state()
    pool.patch(config={"START": "Memory >"}, workers={"default": {"replicas": 3}})
    wait_for(lambda: pool.condition("Valid")["status"] == "False")
    assert "spec.config" in pool.condition("Valid")["message"]
    assert "START" in pool.condition("Valid")["message"]
    wait_for(lambda: any("START" in event for event in pool.namespace.events()))
    assert state() == before
    await_workers(pool, 1)

    pool.patch(config={"START": None}, workers={"default": {"replicas": 1}})
    wait_for(lambda: pool.condition("Valid")["status"] == "True")


def test_two_pools_run_side_by_side(pool, other):
    for each in (pool, other):
        each.submit(f"""
            executable = /bin/uname
            transfer_executable = false
            arguments = -n
            output = {each.name}.out
            log = {each.name}.log
            queue
        """)
    for each in (pool, other):
        each.wait(f"{each.name}.log")
        assert (pool.work / f"{each.name}.out").read_text().startswith(f"{each.name}-worker-")
        assert all(machine.startswith(each.name) for machine in each.machines())


def credential(pool, secret, directory, trust=None):
    """A TLS context with this Secret's certificate, that trusts `trust`'s CA or else its own."""
    files = pool.namespace.get("secret", secret)["data"]
    files["ca.crt"] = pool.namespace.get("secret", trust or secret)["data"]["ca.crt"]
    for name, content in files.items():
        (directory / name).write_bytes(base64.b64decode(content))
    return tls_context(directory, server=False)


def connect(pool, pod, port, role, tls):
    kubectl = find(Selection(pool.name, pool.namespace.name)).kubectl
    return BlockingConnection(Forward(kubectl, pod, port).start(), tls, role)


@pytest.mark.parametrize(
    ("pod", "port", "role", "question"),
    [
        ("demo-collector-0", COLLECTOR_PORT, Role.COLLECTOR, GetSettings()),
        ("demo-collector-0", FIRST_SHARD_PORT, Role.COLLECTOR, GetSettings()),
        ("demo-schedd-0", COLLECTOR_PORT, Role.SCHEDD, CountJobs()),
    ],
    ids=["collector", "shard", "schedd"],
)
def test_only_the_pools_own_certificates_get_in(pool, other, tmp_path, pod, port, role, question):
    own = credential(pool, "demo-admin", tmp_path)
    anonymous = ssl.create_default_context(cafile=tmp_path / "ca.crt")
    anonymous.check_hostname = False
    foreign = credential(pool, "other-admin", tmp_path, trust="demo-admin")

    connect(pool, pod, port, role, own).close()
    for tls in (anonymous, foreign):
        with pytest.raises(Unreachable), connect(pool, pod, port, role, tls) as connection:
            connection.call(question)


def test_a_workers_certificate_cannot_submit(pool, tmp_path):
    volumes = pool.pods("worker")["demo-worker-default-0"]["spec"]["volumes"]
    [secret] = [volume["secret"]["secretName"] for volume in volumes if "secret" in volume]
    tls = credential(pool, secret, tmp_path)
    with pool.dial(Role.SCHEDD) as admin:
        cluster = admin.call(ReserveClusters())
    with (
        connect(pool, "demo-schedd-0", COLLECTOR_PORT, Role.SCHEDD, tls) as worker,
        pytest.raises(WireError, match="worker"),
    ):
        worker.call(Submit([NewCluster(cluster, [{}], {"Cmd": "/bin/true"})]))
    assert [str(cluster)] not in pool.table("q", "-allusers", "-af", "ClusterId")


def test_deleting_a_busy_pool_removes_all_but_the_queue_and_the_usage(pool, other):
    pool.submit("executable = /bin/sleep\ntransfer_executable = false\narguments = 3000\nqueue")
    wait_for(lambda: pool.table("q", "-af", "JobStatus") == [["2"]])
    pool.delete()

    def left():
        found = pool.namespace.list(f"{CHILDREN},pods,poddisruptionbudgets,pvc", OF_DEMO)
        return {each["metadata"]["name"] for each in found}

    wait_for(lambda: left() == {USAGE, "state-demo-schedd-0"})
    assert other.machines()
