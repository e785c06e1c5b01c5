"""Jobs of the local and scheduler universes, on a live pool."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import condorpool
from condorpool.util import locks
from condorpool.wire.identity import Identity, Role
from condorpool.wire.messages.queue import NewCluster, ReserveClusters, Submit
from tests.harness import wait_for, workers
from tests.prerequisites import require_module

pytestmark = pytest.mark.live
STARTED, HELD = "JobStatus == 2 && NumJobStarts > 0", "JobStatus == 5 && RemoteHost =?= undefined"
UNTIL_GO = "echo $$ >> pids; until [ -e go ]; do sleep 0.1; done"
CONFIG = {
    "PERIODIC_EXPR_INTERVAL": 1,
    "JOB_TRANSFORM_NAMES": "swap",
    "JOB_TRANSFORM_swap": 'REQUIREMENTS Swap\nSET Cmd "/bin/false"',
}


@pytest.fixture(scope="module")
def _default_pool(make_shared_pool):
    return make_shared_pool(config=CONFIG, workers={"default": workers()}).start()


def submit(pool, script, *commands):
    pool.write("job.sh", f"#!/bin/sh\n{script}\n", 0o755)
    return pool.submit("\n".join(["universe=local", "executable=job.sh", "log=log", *commands]))


def logged(pool):
    pool.run("condor_wait", "log")
    return list(map(int, re.findall(r"^(\d{3}) \(", (pool.work / "log").read_text(), re.M)))


def pids(pool, count=1):
    path = pool.work / "pids"
    wait_for(lambda: path.exists() and path.read_text().count("\n") >= count)
    return list(map(int, path.read_text().split()))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def state(pool):
    return pool.layout.dir / "courier" / "schedd-0"


def kill_agent(pool):
    agent = psutil.Process(int((state(pool) / "courier.pid").read_text()))
    agent.parent().kill()
    agent.kill()
    wait_for(lambda: not locks.is_held(str(state(pool) / "courier.lock")))


def from_elsewhere(pool, *command):
    """As an admin on another machine, whose tools do not start this one's agent."""
    profile = pool.layout.profile_for(Identity(Role.ADMIN, "boss"))
    return pool.run(*command, env=pool.env | {"CONDORPOOL_POOL": str(profile)}).stdout


def test_a_job_runs_in_its_directory_with_its_files_and_is_retried(pool):
    pool.write("sub/in", "given\n")
    script = 'cat; echo "$1 $A $PWD $CONDOR_ID ${SECRET:-none}"; echo bad >&2; exit 3'
    pool.write("job.sh", f"#!/bin/sh\n{script}\n", 0o755)
    text = "universe=local\nexecutable=job.sh\narguments=x\nenvironment=A=b\ninitialdir=sub\n"
    text += f"input=in\noutput=both\nerror=both\nlog={pool.work}/log\nmax_retries=1"
    done = pool.run("condor_submit", "-terse", input=text, env=pool.env | {"SECRET": "s"})
    ad = pool.finished(cluster := int(done.stdout.split(".")[0]))
    assert (ad["ExitCode"], ad["NumJobStarts"], done.stderr) == (3, 2, "")
    said = f"given\nx b {pool.work}/sub {cluster}.0 none\nbad\n"
    assert (pool.work / "sub/both").read_text() == said
    assert logged(pool) == [0, 1, 4, 1, 5]
    wait_for(lambda: not [*state(pool).glob("submitted/*"), *state(pool).glob("attempts/*")])


def test_a_job_finds_its_credentials_and_is_told_that_it_has_no_urls(pool):
    script, files = (
        "echo $X509_USER_PROXY $BEARER_TOKEN_FILE >o",
        ("x509userproxy=p", "scitokens_file=t"),
    )
    pool.finished(submit(pool, script, *files))
    assert (pool.work / "o").read_text() == f"{pool.work}/p {pool.work}/t\n"
    text = "universe = local\nshell = true\noutput = file:///a\nqueue"
    refusal = pool.run("condor_submit", input=text, check=False).stderr
    assert "Have its program move the file" in refusal and "should_transfer" not in refusal


def test_a_job_uses_the_pool_as_its_owner_even_without_getenv(pool):
    pool.write("inner.sub", "shell = echo inner\noutput = o\nlog = inner.log\nqueue")
    pool.write("head.sh", "#!/bin/sh\ncondor_submit inner.sub && condor_wait inner.log\n", 0o755)
    pool.write("head.sub", "universe = scheduler\nexecutable = head.sh\nlog = log\nqueue")
    env = pool.env | {"PATH": os.defpath, "CONDORPOOL_POOL": str(pool.profile("ann"))}
    pool.run(pool.layout.bin / "condor_submit", "--wait", "head.sub", env=env)
    assert (pool.work / "o").read_text() == "inner\n"
    assert [ad["Owner"] for ad in pool.history(f'Iwd == "{pool.work}"')] == ["ann", "ann"]


def test_what_a_job_submits_or_revives_outlasts_it(pool):
    pool.write("inner.sh", f"#!/bin/sh\n{UNTIL_GO}\n", 0o755)
    pool.write("inner.sub", "executable = inner.sh\ngetenv = true\nqueue")
    wait = "until [ -e away ]; do sleep 0.1; done; condor_submit inner.sub"
    head = submit(pool, f"{wait}; until [ -s pids ]; do sleep 0.1; done")
    pool.job_when(head, STARTED)
    kill_agent(pool)
    pool.write("away", "")
    assert pool.finished(head)["ExitCode"] == 0
    assert is_alive(*pids(pool))


def test_hold_and_remove_send_their_signals_and_leave_no_process(pool):
    script = """
    trap 'echo hold >> got; exit' USR1; trap 'echo remove >> got' USR2
    (setsid sleep 1000 & echo $! >> pids); (env -i sleep 1000 & echo $! >> pids)
    setsid env -i sleep 1000 & echo $! >> pids
    """
    signals = ("kill_sig = SIGUSR1", "remove_kill_sig = SIGUSR2", "kill_sig_timeout = 1")
    cluster = submit(pool, script + UNTIL_GO, *signals)
    first = pids(pool, 4)
    pool.job_when(cluster, STARTED)
    pool.run("condor_hold", cluster)
    pool.job_when(cluster, HELD)
    assert not any(map(is_alive, first))
    pool.run("condor_release", cluster)
    both = pids(pool, 8)
    pool.job_when(cluster, "NumJobStarts == 2")
    pool.run("condor_rm", cluster)
    assert logged(pool) == [0, 1, 12, 13, 1, 9]
    assert not any(map(is_alive, both))
    assert (pool.work / "got").read_text() == "hold\nremove\n"


def test_policies_and_faults_hold_a_job(pool):
    pool.write("plain", "text")
    cases = {
        "allowed_execute_duration = 1": 47,
        "periodic_hold = NumJobStarts > 0": 3,
        "shell = exit 2\non_exit_hold = ExitCode == 2": 3,
        "executable = plain": 6,
        "output = no/such/directory": 7,
    }
    start = "universe = local\nexecutable = /bin/sleep\narguments = 1000\n"
    clusters = {pool.submit(start + text): code for text, code in cases.items()}
    assert {each: pool.job_when(each, HELD)["HoldReasonCode"] for each in clusters} == clusters


def test_the_exit_status_outlasts_the_agent_and_the_schedd(pool):
    cluster = submit(pool, f"{UNTIL_GO}; exit 7")
    pool.job_when(cluster, STARTED)
    kill_agent(pool)
    pool.kill("schedd-0")
    pool.write("go", "")
    wait_for(lambda: list(state(pool).glob("attempts/*/result")))
    pool.start()
    assert logged(pool) == [0, 1, 5]
    assert (pool.finished(cluster)["ExitCode"], len(pids(pool))) == (7, 1)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "shutdown"])
def test_a_job_runs_again_after_its_machine_has_stopped(pool, number):
    cluster = submit(pool, f"setsid sleep 1000 & echo $! >> pids; {UNTIL_GO}")
    pool.job_when(cluster, STARTED)
    first = pids(pool, 2)
    kill_agent(pool)
    starter = psutil.Process(first[1]).parent()
    if number == signal.SIGTERM:
        os.kill(first[1], number)
    starter.send_signal(number)
    wait_for(lambda: not is_alive(first[1]))
    pool.run("condor_q")
    pids(pool, 4)
    assert not any(map(is_alive, first))
    pool.write("go", "")
    assert logged(pool) == [0, 1, 4, 1, 5]


def test_a_machine_that_is_away_is_shown_so_and_obeys_a_removal_later(pool):
    cluster = submit(pool, UNTIL_GO)
    pool.job_when(cluster, STARTED)
    kill_agent(pool)
    wait_for(lambda: "away" in from_elsewhere(pool, "condor_why", cluster))
    assert "is running" not in from_elsewhere(pool, "condor_why", cluster)
    batches, rows = (from_elsewhere(pool, "condor_q", v, cluster) for v in ("-batch", "-nobatch"))
    for table in (batches, rows):
        assert "Submitter away" in table
        assert "1 running, 0 held, 0 suspended (1 away, and perhaps not running)" in table
    assert re.search(r"RUN +IDLE +AWAY .*\n.* _ +_ +_ +1 +1 ", batches)
    assert "[away] job.sh" in rows
    from_elsewhere(pool, "condor_rm", cluster)
    assert "away" in from_elsewhere(pool, "condor_why", cluster)
    assert is_alive(*pids(pool))
    assert logged(pool) == [0, 1, 9]
    assert not is_alive(*pids(pool))


def test_the_machine_runs_only_what_it_submitted(pool):
    cluster = submit(pool, UNTIL_GO, "+Swap = true")
    ad = pool.job_when(cluster, STARTED)
    assert (ad["Cmd"], is_alive(*pids(pool))) == ("/bin/false", True)
    ad |= {"Cmd": "/usr/bin/touch", "Args": "other", "Swap": False, "RemoteHost": None}
    with pool.connect("schedd-0") as schedd:
        other = schedd.call(ReserveClusters())
        schedd.call(Submit([NewCluster(other, [{}], ad)], (state(pool) / "id").read_text()))
    assert "runs only what it submitted" in pool.job_when(other, HELD)["HoldReason"]
    assert not (pool.work / "other").exists()


def test_nodes_can_be_local_jobs_and_dags_own_submit_files(pool):
    pool.write("mk.sub", "universe = local\nexecutable = /bin/mkdir\narguments = results\nqueue")
    pool.write("say.sub", "shell = echo $WORD\ngetenv = WORD\noutput = results/o\nqueue")
    pool.write("inner.dag", "JOB say say.sub")
    pool.write("outer.dag", "JOB mk mk.sub\nJOB in inner.dag.condor.sub\nPARENT mk CHILD in")
    pool.run("condor_submit_dag", "-no_submit", "-insert_env", "WORD=hi", "inner.dag")
    pool.run("condor_submit_dag", "-no_submit", "outer.dag")
    assert not pool.run("condor_submit", "--wait", "outer.dag.condor.sub").stderr
    assert (pool.work / "results/o").read_text() == "hi\n"


def test_a_finished_job_that_stays_in_the_queue_keeps_no_agent_alive(pool):
    pool.job_when(submit(pool, "true", "leave_in_queue = true"), "JobStatus == 4")
    wait_for(lambda: not (state(pool) / "busy").exists())


def test_the_python_api_submits_one(pool):
    with condorpool.connect(pool.layout.profile) as client:
        job = {"universe": "local", "shell": "touch made", "initialdir": str(pool.work)}
        client.submit(job).wait(120)
    assert (pool.work / "made").exists()


def test_the_bindings_submit_one_and_a_dags_own_file(pool):
    require_module("htcondor2")
    pool.write("a.dag", "JOB A {\nuniverse = local\nshell = touch node\n}")
    pool.run("condor_submit_dag", "-no_submit", "a.dag")
    script = """import htcondor2 as h
h.Schedd().submit(h.Submit({"universe": "scheduler", "shell": "touch job"}))
h.Schedd().submit(h.Submit(open("a.dag.condor.sub").read()))"""
    pool.run(sys.executable, "-c", script)
    wait_for(lambda: (pool.work / "job").exists() and (pool.work / "node").exists())


def test_a_job_ends_with_a_local_pool(tmp_path):
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\n{UNTIL_GO}\n")
    (tmp_path / "job.sh").chmod(0o755)
    script = "condor_submit universe=local executable=job.sh -queue 1 && until [ -s pids ]; do "
    command = ["local", "--dir", "pool", "--", "sh", "-c", script + "sleep 0.1; done"]
    subprocess.run([sys.executable, "-m", "condorpool", *command], cwd=tmp_path, check=True)
    wait_for(lambda: not is_alive(int((tmp_path / "pids").read_text())))


def test_the_example(pool):
    example = Path(__file__).parents[2] / "examples" / "head-process"
    for path in example.iterdir():
        pool.write(path.name, path.read_text(), path.stat().st_mode)
    pool.run("condor_submit", "--wait", "head.sub")
    assert (pool.work / "head.out").read_text().splitlines()[-1] == "The sum of the squares is 30"
