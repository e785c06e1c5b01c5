"""In a restricted pod, a greedy job harms only itself, and a curious one learns nothing."""

import re

import pytest

from e2e.admin import group_status, starts
from e2e.harness import FLAGS, wait_for, workers
from tests.prerequisites import require_full_isolation

pytestmark = pytest.mark.together

WORKER = "test-worker-default-0"
WAITER = """
    #!/bin/sh
    echo private >secret
    echo "$$ $PWD"
    until [ -e "/var/lib/condorpool/open-$1" ]; do sleep 0.2; done
"""
EATER = """
    #!/usr/bin/env python
    import sys, time
    eaten = []
    for _ in range(int(sys.argv[1]) // 10):
        eaten.append(b"x" * 10 * 2**20)
        time.sleep(0.02)
    time.sleep(float(sys.argv[2]))
"""


@pytest.fixture(scope="module")
def pool(shared_namespace):
    require_full_isolation()  # the nodes have this machine's kernel
    group = workers(cpu=4, memory="1Gi")
    return shared_namespace.pool(workers={"default": group}, isolation="Required").ready()


def in_worker(pool, *command, **options):
    return pool.namespace.kubectl("exec", WORKER, "--", *command, **options)


@pytest.fixture
def bystander(pool):
    """The process id and sandbox of a job that runs throughout the test, and must then succeed."""
    pool.write("waiter.sh", WAITER, 0o755)
    cluster = pool.submit("""
        executable = waiter.sh
        arguments = $(Cluster)
        request_memory = 32
        output = waiter.out
        stream_output = true
        log = waiter.log
        queue
    """)
    output = pool.work / "waiter.out"
    yield wait_for(lambda: output.exists() and output.read_text().split())
    in_worker(pool, "touch", f"{FLAGS}/open-{cluster}")
    pool.wait("waiter.log")
    outcome = wait_for(lambda: pool.table("history", cluster, "-af", "ExitCode", "NumJobStarts"))
    assert outcome == [["0", "1"]]
    assert pool.pods("worker")[WORKER]["status"]["containerStatuses"][0]["restartCount"] == 0


def hold_reason(pool, cluster):
    held = ("-constraint", f"ClusterId == {cluster} && JobStatus == 5")
    reason = wait_for(lambda: pool.condor("q", *held, "-af", "HoldReason").stdout)
    pool.condor("rm", cluster)
    return reason


def test_a_job_that_would_eat_the_pod_is_held_with_both_figures(pool, bystander):
    pool.write("eat.py", EATER, 0o755)
    cluster = pool.submit("executable = eat.py\narguments = 4000 600\nrequest_memory = 200\nqueue")
    reason = hold_reason(pool, cluster)
    figures = [int(figure) for figure in re.findall(r"(\d+) (?:MiB|MB|megabytes)", reason)]
    assert min(figures) == 200 < max(figures) < 1024, reason


def test_retry_request_memory_reruns_it_with_more(pool):
    pool.write("eat.py", EATER, 0o755)
    cluster = pool.submit("""
        executable = eat.py
        arguments = 300 5
        request_memory = 100
        retry_request_memory = 500
        log = log
        queue
    """)
    pool.wait("log")
    attributes = ("ExitCode", "RequestMemory", "NumJobStarts", "MemoryUsage")
    [[*outcome, used]] = wait_for(lambda: pool.table("history", cluster, "-af", *attributes))
    assert outcome == ["0", "500", "2"]
    assert 300 <= int(used) < 500


def test_a_job_past_its_disk_is_held(pool, bystander):
    cluster = pool.submit("""
        shell = head -c 100000000 /dev/zero >big; sleep 600
        request_disk = 20MB
        queue
    """)
    assert "disk" in hold_reason(pool, cluster)


def test_no_child_outlives_its_job(pool):
    pool.submit("shell = (setsid env -i sleep 7654 >/dev/null 2>&1 &); sleep 1\nlog = log\nqueue")
    pool.wait("log")
    assert "7654" not in in_worker(pool, "sh", "-c", "cat /proc/[0-9]*/cmdline", check=False).stdout


def test_a_job_is_kept_from_the_key_the_worker_and_other_jobs(pool, bystander):
    container = pool.pods("worker")[WORKER]["spec"]["containers"][0]
    words = " ".join(container["command"] + container.get("args", []))
    key = re.search(r"--credentials[= ](\S+)", words)[1] + "/tls.key"
    pid, sandbox = bystander
    in_worker(pool, "test", "-r", key, "-a", "-r", f"{sandbox}/secret")
    attempts = {
        "key": f"cat {key}",
        "sandbox": f"cat {sandbox}/secret",
        "sandbox-by-proc": f"cat /proc/{pid}/cwd/secret",
        "signal-job": f"kill -0 {pid}",
        "signal-worker": "kill -0 $PPID",
        "signal-self": "kill -0 $$",
        "system-files": "cat /etc/passwd",
        "tmp": "touch /tmp/mine && rm /tmp/mine",
        "own-sandbox": "touch mine && rm mine",
    }
    lines = [f"if ({one}) >/dev/null 2>&1; then echo {name}; fi" for name, one in attempts.items()]
    pool.write("try.sh", "\n".join(["#!/bin/sh", *lines]), 0o755)
    pool.submit("executable = try.sh\noutput = out\nlog = log\nqueue")
    pool.wait("log")
    allowed = (pool.work / "out").read_text().split()
    assert allowed == ["signal-self", "system-files", "tmp", "own-sandbox"]


def test_the_slot_and_the_pool_state_the_isolation(pool):
    [achieved] = {" ".join(row) for row in pool.table("status", "-af", "JobIsolation")}
    assert achieved not in ("undefined", "none")
    wait_for(lambda: pool.status().get("isolation") == achieved)


def test_a_worker_that_cannot_isolate_jobs_runs_none(pool):
    pool.patch(workers={"open": workers(config={"ISOLATE_JOBS": False})})
    wait_for(lambda: "isolation is 'none'" in group_status(pool, "open").get("problem", ""))
    cluster = pool.submit('shell = true\nrequirements = WorkerGroup == "open"\nqueue')
    wait_for(lambda: "REQUIRE_JOB_ISOLATION" in pool.condor("why", cluster).stdout)
    assert pool.table("q", cluster, "-af", "JobStatus", "NumJobStarts") == [["1", "0"]]
    pool.patch(isolation="BestEffort")
    assert starts(pool, cluster, 1) == [1]
