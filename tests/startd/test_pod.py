"""A worker whose mounts are laid out as the kubelet lays out a pod's."""

import asyncio
import os
import shlex
import sys
from pathlib import Path

import pytest

from condorpool.startd.linux.mounts import Mounts
from condorpool.startd.sandbox import temporary
from tests.harness import wait_for
from tests.prerequisites import require, require_namespaces
from tests.startd.support import SANDBOXED, is_alive, lines, outcome, parent_slot, run, start

pytestmark = pytest.mark.live
WORKER, POD = "worker-default-0", "0123-4567"
MEMFD = (
    "import os, time; f = os.memfd_create('m'); [os.write(f, bytes(1 << 20)) for _ in range(200)]"
)


@pytest.fixture(scope="module")
def _default_pool(make_shared_pool):
    """The node's disk has 200 MiB, and `tmp` and `shm` stand in for /tmp and /dev/shm."""
    require_namespaces()
    pool = make_shared_pool()
    require(not Mounts.read().is_in_memory(str(pool.work)), "a temporary directory on a disk")
    node, pool.tmp, pool.shm = (pool.work / name for name in ("node", "tmp", "shm"))
    for directory in (node, pool.tmp, pool.shm, state := pool.state(WORKER)):
        directory.mkdir(parents=True)
    pool.apply(config={"JOB_TMP_DIRS": f"{pool.tmp}, {pool.shm}", "ISOLATE_JOBS": "false"})
    volumes = f"{node}/pods/{POD}/volumes/kubernetes.io~empty-dir"
    script = f"""
        mount -t tmpfs -o size=200m node {node}; mkdir -p {volumes}/state
        mount --bind {volumes}/state {state}; umount {node}
        mount -t tmpfs shm {pool.shm}
        mkdir -p {volumes}/tmp; mount --bind {volumes}/tmp {pool.tmp}
        mount -t tmpfs private /dev/shm
        head -c 2M /dev/zero > {pool.tmp}/admins
        exec {shlex.join(pool.commands[WORKER])} --instance={POD}
    """
    pool.commands[WORKER] = ["unshare", "-Urm", "sh", "-ec", script]
    pool.start("collector", "negotiator", "schedd-0").start(WORKER, wait=False)
    wait_for(lambda: pool.ads("Machine"))
    return pool


@pytest.fixture
def neighbour(pool):
    """A job with files of its own in both directories, all of which must outlast the test."""
    mine = f"{pool.shm}/mine {pool.tmp}/mine"
    script = f"""
        head -c 2M /dev/zero | tee {mine} > /dev/null; echo $$ > pid
        until [ -e stop ]; do sleep 0.2; done; cat {mine} {pool.tmp}/admins > /dev/null
    """
    cluster = start(pool, script, "request_memory = 128", name="neighbour")
    assert is_alive(*lines(pool, "pid"))
    yield
    pool.write("stop", "")
    ad = outcome(pool, cluster)
    assert (ad.get("ExitCode"), ad["NumJobStarts"]) == (0, 1) and ad["MemoryUsage"] < 30


@pytest.mark.parametrize(
    "script",
    [
        f'{sys.executable} -c "{MEMFD}; time.sleep(300)"',
        "head -c 200M /dev/zero > $SHM/large",
        "mkdir $SHM/d; for n in $(seq 100); do head -c 2M /dev/zero > $SHM/d/$n; done",
    ],
    ids=["memfd", "one file", "many files"],
)
def test_files_in_memory_count_against_their_job_alone(pool, neighbour, script):
    ad = outcome(pool, start(pool, f"SHM={pool.shm}; {script}; sleep 300", "request_memory = 128"))
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (34, 102)
    assert 128 < ad["MemoryUsage"] < 240
    # What came while the neighbour was writing its own may be kept for it.
    status = os.statvfs(f"/proc/{pool.pid(WORKER)}/root{pool.shm}")
    assert (status.f_blocks - status.f_bfree) * status.f_frsize < 12 << 20


def test_tmp_counts_as_disk_and_leftovers_do_not_reach_the_next_job(pool, neighbour):
    script = f"head -c 30M /dev/zero > {pool.tmp}/large; sleep 300"
    ad = outcome(pool, start(pool, script, "request_disk = 10MB"))
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (34, 104)
    run(pool, f"head -c 60M /dev/zero > {pool.shm}/left", name="first")
    found = run(pool, f"find {pool.shm} {pool.tmp} -type f -printf '%f\\n' | sort", name="next")
    assert found.split() == ["admins", "mine", "mine"]


def test_not_even_an_empty_file_of_the_shortest_job_reaches_the_next(pool):
    files = f"{pool.shm}/lock {pool.tmp}/lock"
    script = f"set -C; for file in {files}; do : > $file || exit 1; done"
    pool.write("locks.sh", f"#!/bin/sh\n{script}\n", 0o755)
    cpus = parent_slot(pool)["TotalCpus"]
    cluster = pool.submit(f"executable = locks.sh\nrequest_cpus = {int(cpus)}\nqueue 20")
    wait_for(lambda: not pool.jobs(f"ClusterId == {cluster}"))
    assert [ad["ExitCode"] for ad in pool.history(f"ClusterId == {cluster}")] == [0] * 20


def test_a_job_is_stopped_before_the_node_reaches_the_kubelets_threshold(pool):
    assert 160 << 10 < parent_slot(pool)["TotalDisk"] <= 168 << 10
    ad = outcome(pool, start(pool, "head -c 168M /dev/zero > f; sleep 300", SANDBOXED))
    assert ad["HoldReasonSubCode"] == 104 and "had no more to spare" in ad["HoldReason"]


def test_more_files_than_are_listed_at_once_all_stay_for_their_job_and_then_go(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(temporary, "MAX_FILES", 4)
    directory = temporary.TemporaryDirectory(str(tmp_path), Mounts(), True, first_start=0)

    async def review(running):
        for _ in range(4):
            await directory.review(lambda: running)
            directory.note_ended(0)
        return len(list(tmp_path.iterdir()))

    for number in range(10):
        (tmp_path / str(number)).write_bytes(bytes(5000))
    assert asyncio.run(review({"job": []})) == 10
    assert asyncio.run(review({})) == 0


def test_memory_that_only_a_v2_cgroup_shows_is_its_only_jobs(make_pool):
    require_namespaces()
    require("0::" in Path("/proc/self/cgroup").read_text(), "a kernel with cgroup v2")
    pool = make_pool(config={"ISOLATE_JOBS": "false"})

    def show(mebibytes):
        pool.write("stat", f"anon {40 << 20}\nfile {900 << 20}\nshmem {mebibytes << 20}\n")
        (pool.work / "stat").replace(pool.work / "cgroup/memory.stat")

    pool.write("cgroup/memory.max", f"{1 << 30}\n")
    show(0)
    worker = f"{shlex.join(pool.commands[WORKER])} --instance={POD}"
    script = f"mount --bind {pool.work}/cgroup /sys/fs/cgroup; exec {worker}"
    pool.commands[WORKER] = ["unshare", "-Urm", "sh", "-ec", script]
    pool.start("collector", "negotiator", "schedd-0").start(WORKER, wait=False)
    cluster = start(pool, "exec sleep 300", "request_memory = 128")
    pool.job_when(cluster, "MemoryUsage > 0")
    assert parent_slot(pool)["TotalMemory"] == 1024
    show(900)
    ad = outcome(pool, cluster)
    assert (ad["HoldReasonSubCode"], ad["MemoryUsage"] // 10) == (102, 90)
