"""Running shell scripts as jobs, and watching their processes."""

import textwrap
from pathlib import Path

import condorpool
from condorpool.job import Status
from tests.harness import wait_for

SANDBOXED = "should_transfer_files = YES"


def start(pool, script, *commands, name="job", count=1, user=None):
    """Submit a script, with NAME.out, NAME.err and NAME.log. Returns its cluster."""
    pool.write(f"{name}.sh", "#!/bin/bash\n" + textwrap.dedent(script), 0o755)
    files = f"executable = {name}.sh\noutput = {name}.out\nerror = {name}.err\nlog = {name}.log"
    return pool.submit("\n".join([files, *commands, f"queue {count}"]), user=user)


def outcome(pool, cluster):
    """The ad of the cluster's one job, once it is held, or delivered and gone from the queue."""
    mine = f"ClusterId == {cluster}"
    held = f"{mine} && JobStatus == {Status.HELD:d}"
    return wait_for(lambda: pool.jobs(held) or (not pool.jobs(mine) and pool.history(mine)))[0]


def run(pool, script, *commands, name="job"):
    """Run a script that is to succeed, and return its output."""
    ad = outcome(pool, start(pool, script, *commands, name=name))
    assert ad.get("ExitCode") == 0, (ad.get("HoldReason"), read(pool, f"{name}.err"))
    return read(pool, f"{name}.out")


def read(pool, name):
    path = pool.work / name
    return path.read_text() if path.exists() else ""


def lines(pool, name, count=1):
    """The words of a file, once it has so many whole lines."""
    wait_for(lambda: read(pool, name).count("\n") >= count)
    return read(pool, name).split()


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def client(pool):
    return condorpool.connect(str(pool.layout.profile))


def parent_slot(pool):
    return pool.ads("Machine", "PartitionableSlot")[0]
