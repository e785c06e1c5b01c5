"""A sandboxed job has its own /tmp, /var/tmp and /dev/shm, and a bounded number of processes."""

import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from condorpool.startd.sandbox.execute_directory import remove_tree
from tests.harness import wait_for
from tests.prerequisites import require_namespaces
from tests.startd.support import SANDBOXED, is_alive, lines, outcome, read, run, start

pytestmark = pytest.mark.live
PLACES = ("/tmp", "/var/tmp", "/dev/shm")


@pytest.fixture(scope="module")
def _default_pool(make_shared_pool):
    require_namespaces()
    return make_shared_pool(config={"MAX_JOB_PROCESSES_PER_CPU": "20"}).start()


@pytest.fixture
def paths():
    """One unused name in each of the host's directories."""
    paths = [Path(place, f"test-{secrets.token_hex(6)}") for place in PLACES]
    yield paths
    for path in paths:
        remove_tree(str(path))


def words(paths):
    return " ".join(map(str, paths))


def finish(pool, cluster, count):
    mine = f"ClusterId == {cluster}"
    wait_for(lambda: len(pool.history(mine)) == count and not pool.jobs(mine))


def test_jobs_that_use_one_name_at_once_get_their_own_answers(pool, paths):
    script = f"""
        echo $1 | tee {words(paths)} >> {pool.work}/written
        until [ $(wc -l < {pool.work}/written) = 3 ]; do sleep 0.05; done; cat {words(paths)}
    """
    each = ("arguments = $(Process)", "output = out.$(Process)")
    finish(pool, start(pool, script, SANDBOXED, *each, count=3), 3)
    assert [read(pool, f"out.{n}").split() for n in "012"] == [[n] * 3 for n in "012"]
    assert not any(path.exists() for path in paths)


@pytest.mark.parametrize("place", PLACES)
def test_nothing_reaches_the_claims_next_job(pool, place):
    script = f"""
        stat -c %a {place}; ls {place} | grep left; echo $_CONDOR_SLOT
        case $1 in 0) mkdir {place}/left;; 1) chmod 500 {place};; esac
    """
    each = ("arguments = $(Process)", "output = out.$(Process)", "request_cpus = 4")
    finish(pool, start(pool, script, SANDBOXED, *each, count=3), 3)
    (seen,) = {read(pool, f"out.{n}") for n in range(3)}
    assert seen.split()[:-1] == ["1777"]


@pytest.mark.parametrize("size", [0, 3_000_000])
def test_nor_does_what_a_job_writes_beside_its_sandbox(pool, size):
    script = f"""
        [ -d ../results ] || {{ mkdir ../results; echo $1 > ../results/answer; }}
        cat ../results/answer; echo $_CONDOR_SLOT; head -c {size} /dev/zero > data.$1
    """
    each = ("arguments = $(Process)", "output = out.$(Process)", "request_cpus = 4")
    finish(pool, start(pool, script, SANDBOXED, *each, count=3), 3)
    answers, slots = zip(*(read(pool, f"out.{n}").split() for n in range(3)), strict=True)
    assert (answers, len(set(slots))) == (("0", "1", "2"), 1)
    assert [(pool.work / f"data.{n}").stat().st_size for n in range(3)] == [size] * 3


def test_only_a_job_that_runs_in_place_has_the_hosts(pool, paths):
    for path in paths:
        path.write_text("host\n")
    script = f"cat {words(paths)}; true"
    assert run(pool, script).split() == ["host"] * 3
    assert run(pool, script, SANDBOXED) == ""


def test_what_a_job_names_in_the_hosts_stays(pool, paths):
    output, programs, submit_directory = paths
    programs.mkdir(), submit_directory.mkdir()
    (submit_directory / "data").write_text("data\n")
    (programs / "job").write_text(
        f"#!/bin/sh\ncat {submit_directory}/data; $CONDORPOOL_PYTHON -c 'import condorpool'"
    )
    (programs / "job").chmod(0o755)
    (link := Path(f"{programs}-link")).symlink_to(programs)
    paths.append(link)
    cluster = pool.submit(
        f"executable = {link}/job\ntransfer_executable = false\n{SANDBOXED}\n"
        f"initialdir = {submit_directory}\noutput = {output}\ntransfer_output = false\nqueue"
    )
    assert outcome(pool, cluster).get("ExitCode") == 0
    assert output.read_text() == "data\n"


@pytest.mark.parametrize(
    ("place", "subcode"), [*zip(PLACES, (104, 104, 102), strict=True), ("..", 104)]
)
def test_files_count_towards_the_jobs_limits(pool, place, subcode):
    script = f"head -c {150 if subcode == 102 else 30}M /dev/zero > {place}/large; sleep 300"
    requests = ("request_disk = 10MB", "request_memory = 128")
    ad = outcome(pool, start(pool, script, SANDBOXED, *requests))
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (34, subcode)


def test_a_file_that_is_open_in_shm_counts_once(pool):
    script = "exec 3> /dev/shm/open; head -c 80M /dev/zero >&3; sleep 300"
    cluster = start(pool, script, SANDBOXED, "request_memory = 128")
    pool.job_when(cluster, "JobStatus == 2 && MemoryUsage >= 80 && MemoryUsage < 100")


WITHOUT_LANDLOCK_OR_ROOT = """
import os, subprocess, tempfile
from condorpool.startd.linux import isolation, landlock, libc, masks

if os.getuid() == 0:
    os.setgid(65534), os.setuid(65534)
    libc.call("prctl", libc._SET_DUMPABLE, 1, 0, 0, 0)  # as if it had started so
landlock.version = lambda: 0
with tempfile.TemporaryDirectory(dir="/tmp") as top:
    os.mkdir(f"{top}/state"), os.mkdir(own := f"{top}/state/own"), os.mkdir(f"{top}/state/tmp")
    private = masks.Private({"/tmp": f"{top}/state/tmp", "/dev/shm": None}, [top])
    confinement = isolation.Isolation([isolation.Path(top, "state")]).confinement(own, private)
    script = f"touch /tmp/mine; ls /dev/shm/* /tmp/mine; ls {top}/state"
    confinement.run(lambda: subprocess.run(["sh", "-c", script], cwd="/"))
    print("mine" in os.listdir(f"{top}/state/tmp"))
"""


def test_it_needs_neither_landlock_nor_root():
    command = [sys.executable, "-c", WITHOUT_LANDLOCK_OR_ROOT]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == ["/tmp/mine", "own", "True"], done.stderr


THREADS = "import threading as t, time; [t.Timer(300, int).start() for _ in range(40)]"


@pytest.mark.parametrize(
    "script",
    [
        "for n in {1..40}; do sleep 300 & echo $! >> pids; done; wait",
        "for n in {1..40}; do (setsid sleep 300 & echo $! >> pids); done; sleep 300",
        f"echo $$ > pids; exec {sys.executable} -c '{THREADS}'",
    ],
    ids=["children", "daemons", "threads"],
)
def test_a_job_with_too_many_processes_is_held_and_others_go_on(pool, script):
    within = "for n in {1..30}; do sleep 300 & done; echo $$ > pid; wait"
    start(pool, within, "request_cpus = 2", name="neighbour")
    (neighbour,) = lines(pool, "pid")
    ad = outcome(pool, start(pool, script))
    assert ad["HoldReasonCode"] == 34
    assert "processes and threads, against a limit of 20." in ad["HoldReason"]
    assert not any(map(is_alive, lines(pool, "pids"))) and is_alive(neighbour)
