"""condor_tail, condor_ssh_to_job and condor_submit -i."""

import os
import subprocess

import pytest

from tests.harness import wait_for
from tests.startd.support import SANDBOXED, is_alive, outcome, start

pytestmark = pytest.mark.live


@pytest.fixture
def job(pool):
    script = f"""
        echo first; echo wrong >&2; echo noted > notes; touch {pool.work}/ready
        until [ -e stop ]; do sleep 0.05; done; echo last
    """
    cluster = start(pool, script, SANDBOXED, "environment = COLOUR=red")
    wait_for((pool.work / "ready").exists)
    return cluster


def stop(pool, job):
    """The job may be gone before the command's status is fetched."""
    pool.run("condor_ssh_to_job", job, "touch", "stop", check=False)


def test_tail_shows_and_follows(pool, job):
    assert pool.run("condor_tail", "-stderr", "-max", 3, job).stdout == "ng\n"
    assert pool.run("condor_tail", f"{job}.0", "notes").stdout == "noted\n"
    command = ["condor_tail", "-f", str(job)]
    with subprocess.Popen(command, env=pool.env, stdout=subprocess.PIPE, text=True) as tail:
        assert tail.stdout.readline() == "first\n"
        stop(pool, job)
        assert tail.stdout.read() == "last\n"
    assert tail.returncode == 0


def test_tail_follows_several_files_to_their_last_words(pool):
    script = "echo 1 | tee a > b; touch {0}/ready; until [ -e {0}/stop ]; do sleep 0.05; done"
    cluster = start(pool, script.format(pool.work) + "; sleep 2; echo 2 | tee -a a >> b", SANDBOXED)
    wait_for((pool.work / "ready").exists)
    command = ["condor_tail", "-f", str(cluster), "a", "b"]
    with subprocess.Popen(command, env=pool.env, stdout=subprocess.PIPE, text=True) as tail:
        assert tail.stdout.read(4) == "1\n1\n"
        pool.write("stop", "")
        assert tail.stdout.read() == "2\n2\n"


def test_a_command_runs_beside_the_job(pool, job):
    text = "0123456789\n" * 50_000
    done = pool.run(
        "condor_ssh_to_job", job, "cat notes -; echo $COLOUR >&2; exit 7", input=text, check=False
    )
    assert (done.stdout, done.stderr, done.returncode) == ("noted\n" + text, "red\n", 7)
    pid = pool.run("condor_ssh_to_job", job, "setsid sleep 300 >&- & echo $!").stdout
    stop(pool, job)
    outcome(pool, job)
    assert not is_alive(int(pid))
    assert pool.run("condor_ssh_to_job", job, "true", check=False).returncode == 1


def test_a_shell_has_a_terminal_if_its_user_does(pool, job):
    ours, theirs = os.openpty()
    os.write(ours, b"stty size < /dev/tty > size; exit 3\n")
    subprocess.run(["stty", "rows", "33", "cols", "99"], stdin=theirs, check=True)
    assert pool.run("condor_ssh_to_job", job, stdin=theirs, check=False).returncode == 3
    os.close(ours), os.close(theirs)
    assert pool.run("condor_tail", job, "size").stdout == "33 99\n"


def test_only_the_owner_looks_in_and_sees_no_more_than_the_job(pool, job):
    assert pool.run("condor_ssh_to_job", job, "true", user="eve", check=False).returncode == 1
    assert pool.run("condor_tail", job, user="eve", check=False).returncode == 1
    if pool.ads("Machine")[0]["JobIsolation"] != "none":
        key = next(pool.layout.dir.glob("credentials/*/tls.key"))
        for path in (key, f"/proc/{pool.pid('worker-default-0')}/root{key}", "/proc/self/environ"):
            assert "cannot read" in pool.run("condor_tail", job, path, check=False).stderr


def test_an_interactive_job_is_a_shell_in_a_slot(pool):
    pool.write("i.sub", "request_cpus = 2\nqueue")
    done = pool.run("condor_submit", "-i", "i.sub", input="echo cores $OMP_NUM_THREADS\n")
    assert "cores 2" in done.stdout
    wait_for(lambda: not pool.jobs())
