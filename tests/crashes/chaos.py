"""Jobs flow through a real pool while its processes are killed at random.

At full size: `python -m tests.crashes.chaos 10000 100`.
"""

import os
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from signal import SIGKILL

from condorpool.wire.errors import WireError
from condorpool.wire.messages.queue import CountJobs
from tests.harness import Pool, wait_for, workers

JOB = """\
#!/bin/sh
exec 9> {folder}/locks/$1
flock -n 9 || echo $1 >> {folder}/clashes
echo $1 >> {folder}/starts
sleep 0.0$(( $1 % 7 ))
echo $1 > result.$1
"""
SUBMIT = """
    executable = job.sh
    arguments = $(Process)
    should_transfer_files = yes
    log = log
    queue {jobs}
"""
DAEMONS = (
    "collector",
    "negotiator",
    "schedd-0",
    "schedd-0",
    "worker-default-0",
    "worker-default-1",
)
CHILDREN = {"shard": "state/collector/shard-0.pid", "courier": "courier/schedd-0/courier.pid"}
SPEC = {"workers": {"default": workers(2)}, "collector": {"shards": 2}}


def jobs_left(pool):
    with suppress(WireError), pool.connect("schedd-0") as schedd:
        return sum(schedd.call(CountJobs()).values())
    return float("inf")


def kill(pool, name):
    """Returns whether there was such a process."""
    if name in DAEMONS:
        pool.kill(name)
        pool.start(name, wait=False)
        return True
    with suppress(FileNotFoundError, ProcessLookupError, ValueError):
        pid = int((pool.layout.dir / CHILDREN[name]).read_text())
        if b"condorpool" in Path(f"/proc/{pid}/cmdline").read_bytes():
            os.kill(pid, SIGKILL)
            return True
    return False


def chaos(pool, jobs, kills, seed=1):
    """Kills are spread over the run by its progress, so that each meets jobs in flight."""
    random, killed = Random(seed), Counter()
    (pool.work / "locks").mkdir()
    pool.write("job.sh", JOB.format(folder=pool.work), 0o755)
    pool.submit(SUBMIT.format(jobs=jobs))
    while (done := killed.total()) < kills:
        wait_for(lambda: jobs_left(pool) <= jobs * (1 - 0.9 * done / kills))
        time.sleep(random.uniform(0, 0.05))
        name = random.choice([*DAEMONS, *CHILDREN])
        killed[name] += kill(pool, name)
    pool.run("condor_wait", "log")

    everyone = list(range(jobs))
    ended = re.findall(r"^005 \(\d+\.(\d+)\.", (pool.work / "log").read_text(), re.MULTILINE)
    assert sorted(map(int, ended)) == everyone
    assert sorted(ad["ProcId"] for ad in pool.history("ExitCode == 0")) == everyone
    assert [int((pool.work / f"result.{n}").read_text()) for n in everyone] == everyone
    assert not (pool.work / "clashes").exists()
    assert pool.jobs() == []
    reruns = len((pool.work / "starts").read_text().split()) - jobs
    return killed, reruns


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        pool = Pool(Path(folder), **SPEC).start()
        try:
            killed, reruns = chaos(pool, *map(int, sys.argv[1:]))
        finally:
            pool.close()
        print(f"none lost, overlapped or recorded twice; {reruns} reruns after {dict(killed)}")
