"""The tools and the doctor while daemons are silent, through a profile and through kubectl."""

import json
import os
import shutil
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from signal import SIGCONT, SIGSTOP

import pytest

import condorpool
from condorpool.client import memory
from condorpool.client.home import Use, choose, reconcile
from condorpool.wire.errors import Unreachable
from condorpool.wire.identity import CERTIFICATE, KEY, TRUST, Identity, Role
from condorpool.wire.messages.collector import FindHome
from tests.client.spy import spied
from tests.harness import wait_for

HELD = "executable = /bin/true\ntransfer_executable = false\nhold = true\nqueue"
CONFIG = {"JOB_DEFAULT_REQUESTMEMORY": 77}
CENTRAL = {"collector-0": "collector", "negotiator-0": "negotiator"}
CENTRAL |= {name: name for name in ("schedd-0", "schedd-1")}
SILENT = Unreachable("timed out")


@pytest.mark.parametrize(
    ("first", "second", "home"),
    [
        (Use(False, 9), Use(True, 0), "b"),
        (Use(False, 9), Use(False, 3), "a"),
        (SILENT, Use(True, 0), "b"),
        (SILENT, Use(False, 9), "a may have jobs of yours"),
        (Use(True, 0), Use(True, 9), "a and b have jobs of yours"),
    ],
)
def test_a_home_is_where_the_jobs_are_and_is_never_guessed(first, second, home):
    if len(home) == 1:
        assert choose("ann", {"a": first, "b": second}) == home
    else:
        with pytest.raises(Unreachable, match=home):
            choose("ann", {"a": first, "b": second})


@pytest.mark.parametrize(
    ("ours", "theirs", "home"),
    [
        (Use(), Use(), "told"),
        (Use(True), Use(), "ours"),
        (Use(False, 9), Use(), "ours"),
        (Use(False, 9), Use(True), "told"),
        (SILENT, Use(), "ours"),
    ],
)
def test_a_new_home_hides_no_job(ours, theirs, home):
    assert reconcile("ours", "told", {"ours": ours, "told": theirs}) == home


@pytest.fixture(scope="module")
def _pool(make_shared_pool):
    return make_shared_pool(schedd={"replicas": 2}, config=CONFIG).start()


@pytest.fixture
def pool(_pool, tmp_path):
    _pool.work = tmp_path
    return _pool


@contextmanager
def stopped(pool, *names):
    for name in names:
        pool.signal(name, SIGSTOP)
    try:
        yield
    finally:
        for name in names:
            pool.signal(name, SIGCONT)


class Cluster:
    """The local pool behind a fake kubectl, for a user with no more than the generated Role."""

    def __init__(self, pool, directory, user, schedds):
        self._pool, self.file = pool, directory / "cluster.json"
        credential = pool.layout.issue(Identity(Role.USER, user))
        files = {
            n: b64encode((credential / n).read_bytes()).decode() for n in (CERTIFICATE, KEY, TRUST)
        }
        spec = {"users": [{"name": user}], "config": CONFIG, "schedd": {"replicas": schedds}}
        parts = dict(list(CENTRAL.items())[: 2 + schedds])
        secret = f"test-user-{user.lower()}"
        self.pods = {part: self._pod(part) for part in parts}
        self.resource = self._object("test", spec=spec, status={"conditions": []})
        self.state = {
            "objects": {
                "condorpools": [self.resource],
                "secrets": [self._object(secret, data=files)],
                "pods": list(self.pods.values()),
            },
            "rights": {
                "condorpools": "*",
                "secrets": [secret],
                "pods": [f"test-{p}" for p in parts],
            },
            "ports": {f"test-{part}": pool.address(name).port for part, name in parts.items()},
        }
        self.kill()
        script = Path(__file__).with_name("fake_kubectl.py")
        (kubectl := directory / "kubectl").write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -IS "{script}" "$@"\n'
        )
        kubectl.chmod(0o755)
        self.env = pool.env | {
            "PATH": f"{directory}{os.pathsep}{pool.env['PATH']}",
            "FAKE_CLUSTER": str(self.file),
            "CONDORPOOL_KUBE": "{}",
            "XDG_CACHE_HOME": str(directory / "cache"),
            "XDG_STATE_HOME": str(directory / "state"),
        }

    def kill(self, *parts):
        """From now on the nodes of these pods, and no others, are dead."""
        draft = self.file.with_suffix(".new")
        draft.write_text(json.dumps(self.state | {"dead": [f"test-{part}" for part in parts]}))
        draft.replace(self.file)

    def run(self, command, **options):
        return self._pool.run(*command.split(), env=self.env, **options)

    def _object(self, name, labels=None, **fields):
        metadata = {"name": name, "namespace": "lab", "uid": name, "labels": labels or {}}
        return {"metadata": metadata, **fields}

    def _pod(self, part):
        conditions = [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")]
        return self._object(
            f"test-{part}",
            {"condorpool.dev/role": part.partition("-")[0]},
            spec={"nodeName": f"under-{part}"},
            status={"phase": "Running", "conditions": conditions},
        )


@pytest.fixture
def make_cluster(pool, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    yield lambda user, schedds=1: Cluster(pool, directory, user, schedds)
    shutil.rmtree(directory)  # which ends the forwards and the agent


@pytest.mark.live
def test_a_new_user_works_through_kubectl_with_nothing_but_the_schedd(pool, make_cluster):
    cluster = make_cluster("Ann")
    cluster.kill("collector-0", "negotiator-0")
    with ThreadPoolExecutor() as threads:
        status = threads.submit(cluster.run, "condor_status", check=False)
        job = "shell = echo done\noutput = out\nlog = log\nqueue"
        id = cluster.run("condor_submit -terse", input=job).stdout.split(".")[0]
        assert "Total for Ann" in cluster.run("condor_q").stdout
        cluster.run("condor_wait log")
    assert (pool.work / "out").read_text() == "done\n"
    history = f"condor_history {id} -af Owner RequestMemory"
    assert wait_for(lambda: cluster.run(history).stdout) == "Ann 77\n"
    assert "`kubectl condor doctor` may say why" in status.result().stderr


@pytest.mark.live
def test_jobs_on_a_second_schedd_are_found_and_a_replaced_pod_too(pool, make_cluster):
    id = pool.submit(HELD, "-name", "schedd-1", user="bea")
    cluster = make_cluster("bea", schedds=2)
    cluster.kill("collector-0", "negotiator-0")
    assert cluster.run("condor_q -af ClusterId").stdout == f"{id}\n"
    cluster.kill("collector-0", "schedd-1")
    assert "cannot reach pod test-schedd-1" in cluster.run(f"condor_rm {id}", check=False).stderr
    cluster.kill("collector-0")
    cluster.run(f"condor_rm {id}")


@pytest.mark.live
def test_through_kubectl_a_submit_to_one_of_two_schedds_waits_only_twice(pool, make_cluster):
    cluster = make_cluster("dot", schedds=2)
    pool.write("held.sub", "executable = /bin/true\ntransfer_executable = false\nhold = true\n")

    def requests_through_the_agent():
        _, writes, modules = spied(pool, "submit", "log=log", "held.sub", "-q", env=cluster.env)
        return "ssl" not in modules and [tag for tags in writes for tag in tags]

    # The first three go before any answer is awaited, and so do the last two.
    expected = ["GetSettings", "ReserveClusters", "FindHome", "CheckJobs", "Submit"]
    assert wait_for(requests_through_the_agent) == expected


@pytest.mark.live
def test_jobs_stay_in_sight_when_the_collector_returns_with_another_home(
    pool, monkeypatch, request
):
    for user in (f"cy{number}" for number in range(30)):
        guess = choose(user, dict.fromkeys(("schedd-0", "schedd-1"), Use()))
        with pool.connect("collector", Identity(Role.USER, user)) as collector:
            if (told := collector.call(FindHome()).schedd) != guess:
                break
    # As a Secret's volume is, with no name beside the certificate.
    profile = pool.layout.issue(Identity(Role.USER, user), pool.work / "secret")
    shutil.copy(pool.layout.settings_file, profile)
    request.addfinalizer(lambda: shutil.rmtree(profile))  # which ends the agent
    with stopped(pool, "collector", "negotiator"), condorpool.connect(profile) as client:
        jobs = client.submit({"executable": "/bin/true", "hold": "true"})
        assert client.user == user and client.schedd == guess != told
    monkeypatch.setattr(memory, "SILENT_FOR", 0)
    with condorpool.connect(profile) as client:
        assert len(list(client.jobs(jobs))) == 1


@pytest.mark.live
def test_a_plain_users_doctor_names_the_nodes_with_no_word_from_the_operator(make_cluster):
    cluster = make_cluster("dan", schedds=2)
    sound = cluster.run("condorpool doctor -wait 60").stdout
    assert "ok       the nodes are alive" in sound and "ok       a probe job runs" in sound
    cluster.pods["collector-0"]["status"]["conditions"][0]["status"] = "False"
    cluster.kill("collector-0", "schedd-0")
    report = cluster.run("condorpool doctor", check=False)
    print(report.stdout)
    assert report.returncode == 1
    assert "node under-collector-0 is dead or unreachable" in report.stdout
    assert "pod test-schedd-0 shows as Running on node under-schedd-0" in report.stdout
    assert "unknown  the pods run" in report.stdout
