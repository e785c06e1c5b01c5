"""The examples and the tools for watching, through `kubectl condor`."""

import re
import shlex
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from e2e.admin import HeldOpen
from e2e.harness import DEADLINE, FLAGS, ROOT, Pool, run, wait_for

pytestmark = pytest.mark.together

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def pool(shared_namespace):
    return shared_namespace.pool("demo", config={"CLAIM_WORKLIFE": 77}).ready()


@contextmanager
def started(pool, *arguments):
    """A command that runs while the test goes on."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(pool.command(*arguments), cwd=pool.work, **pipes) as command:
        try:
            yield command
        finally:
            command.kill()


def test_the_parameter_sweep(pool):
    shutil.copytree(EXAMPLES / "sweep", pool.work, dirs_exist_ok=True)
    progress = pool.condor("submit", "--wait", "sweep.sub")
    assert (pool.work / "results" / "20_45.txt").read_text().strip() == "40.8"
    assert "\x1b" not in progress.stdout + progress.stderr


def test_the_dag(pool):
    shutil.copytree(EXAMPLES / "dag", pool.work, dirs_exist_ok=True)
    assert "--detach" in pool.condor("submit_dag", "-wait", "primes.dag").stderr
    assert (pool.work / "total.txt").read_text().strip() == "3245"


def test_a_dag_goes_on_through_a_restart_of_the_schedd(pool):
    pool.write("node.sub", f"shell = until [ -e {FLAGS}/open ]; do sleep 0.2; done\nqueue")
    pool.write("chain.dag", "JOB A node.sub\nJOB B node.sub\nPARENT A CHILD B")
    pool.condor("submit_dag", "chain.dag")
    nodes = ("-constraint", 'DAGNodeName == "A" || DAGNodeName == "B"', "-af", "DAGNodeName")
    wait_for(lambda: pool.table("q", *nodes, "JobStatus") == [["A", "2"]])
    pool.namespace.kubectl("delete", "pod", "demo-schedd-0")
    pool.namespace.kubectl("exec", "demo-worker-default-0", "--", "touch", f"{FLAGS}/open")
    wait_for(lambda: pool.condor("history", *nodes, check=False).stdout == "B\nA\n")
    wait_for(lambda: not pool.table("q", "-af", "ClusterId"))
    assert pool.table("history", *nodes, "NumJobStarts") == [["B", "1"], ["A", "1"]]


def test_the_executor_script(pool):
    script = f'eval "$({shlex.join(pool.command("env"))})" && python "$0"'
    done = run("sh", "-c", script, EXAMPLES / "executor.py", cwd=pool.work)
    assert done.stdout == "pi is about 3.14\n"


def test_env_makes_htcondors_names_reach_the_pool(pool):
    script = 'eval "$("$@")"; condor_config_val -startd CLAIM_WORKLIFE'
    command = ["sh", "-c", script, "sh", *pool.command("env")]
    assert subprocess.check_output(command, text=True, timeout=DEADLINE) == "77\n"


def test_watch_q_follows_jobs_to_their_end(pool):
    job = HeldOpen(pool)
    with started(pool, "watch_q", job.cluster) as watch:
        assert "0 of 1 done" in watch.stdout.readline()
        job.release()
        assert watch.communicate(timeout=DEADLINE)[0].endswith("1 of 1 done\n")


def test_tail_follows_what_ssh_to_job_causes(pool):
    pool.write(
        "job.sh", "#!/bin/sh\necho one; until [ -s said ]; do sleep 0.2; done; cat said", 0o755
    )
    cluster = pool.submit("executable = job.sh\noutput = out\nqueue")
    with started(pool, "tail", "-auto-retry", "-f", f"{cluster}.0") as tail:
        assert tail.stdout.readline() == "one\n"
        session = pool.condor("ssh_to_job", f"{cluster}.0", "uname -n; exit 7", check=False)
        assert (session.stdout, session.returncode) == ("demo-worker-default-0\n", 7)
        pool.condor("ssh_to_job", f"{cluster}.0", "cat >said", input="two\n", check=False)
        assert tail.communicate(timeout=DEADLINE)[0] == "two\n"


def test_an_interactive_job(pool):
    pool.write("job.sub", "request_cpus = 2\nqueue")
    session = pool.condor("submit", "-i", "job.sub", input="echo $OMP_NUM_THREADS on $(uname -n)\n")
    assert "2 on demo-worker-default-0" in session.stdout
    wait_for(lambda: not pool.table("q", "-af", "ClusterId"))


def test_why_names_the_clause_that_no_worker_meets(pool):
    cluster = pool.submit("shell = true\nrequest_memory = 64GB\nqueue")
    assert re.search(r"Memory.*1024", pool.condor("why", cluster).stdout, re.DOTALL | re.IGNORECASE)
    pool.condor("rm", cluster)


def test_the_autoscaled_example_grows_from_zero_and_returns(namespace):
    namespace.kubectl("apply", "-f", EXAMPLES / "autoscaled-pool.yaml")
    pool = Pool(namespace, "elastic").ready()
    assert not pool.pods("worker")
    pool.submit("shell = uname -n\nrequest_cpus = 4\noutput = out\nlog = log\nqueue")
    pool.wait("log")
    assert (pool.work / "out").read_text() == "elastic-worker-large-0\n"
    assert not [event for event in namespace.events() if "scaled the group small" in event]
    pool.patch(workers={"large": {"autoscale": {"calmPeriod": "1s"}}})
    wait_for(lambda: not pool.pods("worker"))
