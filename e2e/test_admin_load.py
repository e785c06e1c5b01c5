"""The operator under load: everything at once, an overloaded shard, and many pools."""

import secrets
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest

from condorpool.daemon.duty import WINDOW
from condorpool.spec import API_VERSION, KIND
from condorpool.wire.messages.collector import QueryAds
from e2e.admin import HeldOpen, lives, replicas, settled, starts, timed
from e2e.harness import TAG, Namespace, Pool, wait_for, workers


@contextmanager
def watching_machines(pool):
    """Collect every different answer that the collector gives about its workers meanwhile."""
    answers, done = set(), threading.Event()
    collector = pool.dial("collector")

    def watch():
        while not done.wait(0.05):
            pages = list(collector.stream(QueryAds(["Machine"], projection=["Machine"])))
            answers.add(frozenset(ad["Machine"] for page in pages for ad in page.ads))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield answers
        assert watcher.is_alive()
    finally:
        done.set()
        watcher.join()


def shard_ports(pool):
    ports = pool.namespace.get("service", "test-collector")["spec"]["ports"]
    return sorted({each["port"] for each in ports} - {9618})


def steady_duties(pool, count, workers):
    """Each shard's duty cycle, over a whole window in which they have held these workers."""
    with pool.dial("collector") as collector:

        def shards():
            pages = collector.stream(QueryAds(["Collector"], "ShardIndex >= 0"))
            return [ad for page in pages for ad in page.ads]

        def all_placed():
            held = [ad["Workers"] for ad in shards()]
            return len(held) == count and all(held) and sum(held) == workers

        wait_for(all_placed)
        time.sleep(WINDOW + 2)  # the length of the measurement
        return [ad["RecentDaemonCoreDutyCycle"] for ad in shards()]


def test_jobs_flow_through_all_housekeeping_and_none_restarts(namespace, operator):
    pool = namespace.pool(workers={"default": workers(3, cpu=2)}, certificates={"overlap": 1})
    settled(pool)
    flow = pool.submit("shell = sleep 1\nlog = flow.log\nmax_idle = 10\nqueue 5000")

    central, machines = lives(pool).items() - lives(pool, "worker").items(), pool.machines()
    with watching_machines(pool) as answers:
        for shards in (3, 2):
            pool.patch(collector={"shards": shards})
            wait_for(lambda n=shards: shard_ports(pool) == list(range(10000, 10000 + n)))
            settled(pool)
    assert answers == {frozenset(machines)}

    authority = namespace.get("secret", "test-admin")["data"]["ca.crt"]
    image = f"localhost/condorpool-example-worker:{TAG}"
    pool.patch(certificates={"rotation": 1}, workers={"default": {"replicas": 2, "image": image}})
    wait_for(lambda: pool.status()["certificates"]["phase"] != "Settled")
    selector = "app.kubernetes.io/name=condorpool-operator"
    operator.kubectl("delete", "pod", "-l", selector, "--grace-period=1")
    wait_for(lambda: pool.status()["certificates"]["rotation"] == 1)
    assert settled(pool)["workers"]["default"]["replicas"] == 2
    assert namespace.get("secret", "test-admin")["data"]["ca.crt"] != authority
    assert {pod["spec"]["containers"][0]["image"] for pod in pool.pods("worker").values()} == {
        image
    }
    assert central <= lives(pool).items()

    assert starts(pool, pool.submit("shell = greet\npriority = 1\nqueue"), 1) == [1]
    assert pool.table("q", flow, "-constraint", "NumJobStarts > 1", "-af", "ProcId") == []
    ended = pool.table("history", flow, "-af", "ExitCode", "NumJobStarts")
    assert len(ended) > 20
    assert {tuple(row) for row in ended} == {("0", "1")}
    assert "evicted" not in (pool.work / "flow.log").read_text()


def test_the_operator_adds_shards_when_one_is_overloaded(namespace):
    collector = {"shards": "auto", "resources": {"requests": {"cpu": "200m"}, "limits": {"cpu": 3}}}
    pool = namespace.pool(collector=collector)
    assert settled(pool)["shards"] == 1
    job, before = HeldOpen(pool), lives(pool)
    job.machines()
    generator = (
        *("kubectl", "-n", namespace.name, "exec", "test-worker-default-0", "--"),
        *("python", "-m", "condorpool.loadgen", "--credentials=/etc/condorpool/credentials"),
        *("--settings=/etc/condorpool/settings/settings.json", "--workers=90", "--update-rate=15"),
    )
    with subprocess.Popen(generator, stderr=subprocess.DEVNULL) as load:
        try:
            # Simulating an update costs more than taking it, so on two cores no load fills a
            # shard. The limit is put below the load instead.
            (alone,) = steady_duties(pool, 1, workers=91)
            pool.patch(collector={"maxDutyCycle": max(1, int(25 * alone))})
            decision, *_ = wait_for(lambda: pool.status()["tuning"]["decisions"])
            assert decision["setting"] == "spec.collector.shards"
            assert "the busiest of 1 shards had a duty cycle of" in decision["evidence"]
            count = int(decision["value"])
            wait_for(lambda: len(shard_ports(pool)) == count > 1)
            shared = steady_duties(pool, count, workers=91)
            print(f"\nthe duty cycle fell from {alone} to {shared}")
            assert max(shared) < 0.8 * alone
        finally:
            load.terminate()
    assert any(event.startswith(f"Tuned: {decision['evidence']}") for event in namespace.events())
    assert job.finish() == [1]
    assert lives(pool) == before


@pytest.fixture
def unwatched_namespace():
    """The usual one reads each pod's log at the end, which takes minutes for hundreds."""
    namespace = Namespace(f"e2e-{secrets.token_hex(3)}").create()
    yield namespace
    namespace.delete()


def test_one_change_among_fifty_pools_is_acted_on(unwatched_namespace):
    namespace = unwatched_namespace
    nowhere = {"podTemplate": {"spec": {"nodeSelector": {"no-such": "node"}}}}
    stored = nowhere | {"storageClassName": "missing"}
    spec = dict.fromkeys(("collector", "negotiator", "schedd"), stored)
    spec["workers"] = {"default": workers(**nowhere)}
    header = {"apiVersion": API_VERSION, "kind": KIND, "spec": spec}
    namespace.apply(*(header | {"metadata": {"name": f"pool-{number}"}} for number in range(50)))
    wait_for(lambda: namespace.kubectl("get", "pods", "-o", "name").stdout.count("\n") == 200)
    pool = Pool(namespace, "pool-49")
    wait_for(lambda: "Unschedulable" in pool.condition("Ready").get("message", ""))
    for wanted in (3, 0):
        with timed("one change among 50 pools was acted on"):
            pool.patch(workers={"default": {"replicas": wanted}})
            wait_for(lambda n=wanted: replicas(pool, "worker-default") == n)
