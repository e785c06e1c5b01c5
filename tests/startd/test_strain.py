"""A worker under a burst of claims, and on a full disk."""

import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from condorpool.job import HoldCode
from tests.harness import wait_for, workers
from tests.startd.support import SANDBOXED, client, lines, outcome, parent_slot, run, start

pytestmark = pytest.mark.live
WORKER = "worker-default-0"


def test_256_claims_at_once_all_run_during_a_large_transfer(make_pool):
    pool = make_pool(workers={"default": workers(cpu=257, memory="64Gi")}).start()
    with open(pool.work / "big", "wb") as file:
        file.truncate(size := 256 << 20)
    pool.signal("negotiator", signal.SIGSTOP)
    large = start(pool, "stat -c %s big", SANDBOXED, "transfer_input_files = big", name="large")
    start(pool, "echo >> running; exec sleep 300", count=256)
    pool.signal("negotiator", signal.SIGCONT)
    lines(pool, "running", 256)
    assert outcome(pool, large)["NumJobStarts"] == 1
    assert lines(pool, "large.out") == [str(size)]
    wait_for(lambda: len(pool.ads("Machine", 'Activity == "Busy"')) == 256)
    assert pool.log(WORKER).count("linked to") == 1
    status = Path(f"/proc/{pool.pid(WORKER)}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) * 1024 < size / 2


def test_a_full_disk_is_named_and_heals(make_pool):
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    pool = make_pool(config={"DISK": "1000000", "ISOLATE_JOBS": "false"})
    state = pool.state(WORKER)
    state.mkdir(parents=True)
    mount = f"mount -t tmpfs -o size=16m small {state} && exec {shlex.join(pool.commands[WORKER])}"
    pool.commands[WORKER] = ["unshare", "-Urm", "sh", "-c", mount]
    pool.start("collector", "negotiator", "schedd-0").start(WORKER, wait=False)

    cluster = start(pool, "head -c 20M /dev/zero; true", SANDBOXED, "request_disk = 100MB")
    held = outcome(pool, cluster)
    assert held["HoldReasonCode"] == HoldCode.OUT_OF_RESOURCES
    assert "disk was full" in held["HoldReason"]
    (pool.work / "big").write_bytes(os.urandom(20 << 20))
    held = outcome(pool, start(pool, "", SANDBOXED, "transfer_input_files = big"))
    assert held["HoldReason"] == "Transfer input files failure: big: No space left on device"
    with client(pool) as api:
        api.remove(constraint="true")

    assert parent_slot(pool)["JobIsolation"] == "none"
    filler = Path(f"/proc/{pool.pid(WORKER)}/root{state}/filler")
    wait_for(lambda: not pool.jobs() and not parent_slot(pool).get("WorkerProblem"))
    filler.write_bytes(bytes(31 << 19))
    wait_for(lambda: parent_slot(pool).get("WorkerProblem") == "the worker's disk is full")
    filler.unlink()
    assert run(pool, "echo healed", SANDBOXED, name="after") == "healed\n"
