"""The workloads. Each takes a running pool of either kind, and returns figures by name."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import transfers
from benchmarks.commands import round_trips
from benchmarks.peer import time_until
from benchmarks.sides import EXECUTE_SIDE, SUBMIT_SIDE, TIMEOUT, Ours, Side, slot_ads, slot_key

Figures = dict[str, float]
TERMINATED, EXECUTING = b"\n005 (", b"\n001 ("
SMALL = "transfer_executable = false\nrequest_memory = 16\nrequest_disk = 1MB\nlog = log\n"
TRUE = f"executable = /bin/true\n{SMALL}"
COPY = f"""\
executable = /bin/cp
arguments = input output.$(Process)
transfer_input_files = input
should_transfer_files = YES
{SMALL}"""
QUEUED, SLOTS, MATCHED, AUTOCLUSTERS, INVALIDATED, RUNNING = 100_000, 20_000, 10_000, 100, 2000, 200
THEIR_JOBS, OUR_JOBS = 300, 5000
STARTS, SAMPLE_SECONDS, SETTLE_SECONDS = 11, 15, 2


class Log:
    """Counts events of one kind in the user log, reading each byte once."""

    def __init__(self, mark: bytes) -> None:
        self._mark, self._offset, self._count = mark, 0, 0

    def count(self) -> int:
        with open("log", "ab+") as file:
            file.seek(max(0, self._offset - len(self._mark) + 1))
            self._count += file.read().count(self._mark)
            self._offset = file.tell()
        return self._count


def timed(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def usual_time(action: Callable[[], object]) -> float:
    """Over as long a time on each side, as a virtual machine's speed changes by the second."""
    times, until = [], time.monotonic() + SAMPLE_SECONDS
    while time.monotonic() < until:
        times.append(timed(action))
    return median(times)


def job_rate(name: str, job: str, side: Side) -> Figures:
    """From the first terminated event to the last, so that neither side's start counts."""
    jobs, log = THEIR_JOBS if side.is_peer else OUR_JOBS, Log(TERMINATED)
    Path("input").write_bytes(bytes(1000))
    side.run("condor_submit", stdin=f"{job}queue {jobs}")
    time_until(log.count, TIMEOUT, 0.01)
    early = log.count()
    return {name: max(1, jobs - early) / time_until(lambda: log.count() == jobs, TIMEOUT, 0.02)}


def far_worker(side: Ours) -> Figures:
    """The job rate once the worker has moved away, as a share of that just before."""
    near = job_rate("", TRUE, side)[""]
    os.unlink("log")
    with side.worker_far_away():
        return {"far rate": job_rate("", TRUE, side)[""] / near}


def small_things(side: Side) -> Figures:
    submit, delays = side.submitter(), []
    for number in range(STARTS):
        mark = Path(f"started.{number}").absolute()
        job = {"executable": "/usr/bin/touch", "arguments": str(mark), "log": "log"}
        began = time.monotonic()
        submit(job | {"transfer_executable": "false"})
        time_until(mark.exists, TIMEOUT, 0.001)
        delays.append(time.monotonic() - began)
        side.run("condor_wait", "log")
        time_until(lambda: not side.run("condor_status", "-claimed", "-af", "Name"), TIMEOUT)
        time.sleep(0.37 * (number % 4))  # so as not to fall in step with a timer
    Path("held.sub").write_text(f"{TRUE}hold = true\nqueue")
    side.run("condor_submit", "held.sub")
    return {
        "start": median(delays),
        "q process": usual_time(partial(side.run, "condor_q")),
        "submit process": usual_time(partial(side.run, "condor_submit", "held.sub")),
    }


def long_queue(side: Side) -> Figures:
    def all_visible() -> bool:
        return f"{QUEUED} jobs" in side.run("condor_q", "-totals", check=False)

    job = f"{TRUE}arguments = $(Process)\nrequirements = TARGET.Cpus > 1000\nqueue {QUEUED}"
    figures = {"queue": timed(lambda: side.run("condor_submit", stdin=job))}
    assert all_visible()
    time_until(lambda: Path("log").stat().st_size > 50 * QUEUED, TIMEOUT)
    side.settle("schedd")
    figures["q summary"] = median(timed(lambda: side.run("condor_q")) for _ in range(3))
    began = side.restart_schedd()
    last = ["condor_q", f"1.{QUEUED - 1}", "-af", "ProcId"]
    time_until(lambda: side.run(*last, check=False).strip() == str(QUEUED - 1), TIMEOUT, 0.01)
    figures["restart"] = time.monotonic() - began
    assert all_visible()
    return figures


def matching(side: Side) -> Figures:
    sizes = " ".join(str(128 + 100 * number) for number in range(AUTOCLUSTERS))
    jobs = (
        "executable = /bin/true\ntransfer_executable = false\nshould_transfer_files = YES\n"
        "request_memory = $(size)\nrequest_disk = 1MB\nrequirements = TARGET.Simulated\n"
        f"queue {MATCHED // AUTOCLUSTERS} size in ({sizes})"
    )
    return {"match": side.match(SLOTS, jobs, MATCHED)}


def simulated_slots(side: Side) -> int:
    return len(side.run("condor_status", "-constraint", "Simulated", "-af", "Name").split())


def streaming(side: Side) -> Figures:
    side.pause("negotiator")
    send = side.streamer(SLOTS)
    figures = {name: SLOTS / side.cost("collector", send) for name in ("first ad", "update")}
    assert simulated_slots(side) == SLOTS
    return figures


def collecting(side: Side) -> Figures:
    side.pause("negotiator")
    cpu, memory = side.cpu("collector"), side.memory("collector")
    side.add_slots(SLOTS)
    return {
        "crowd's first ad": SLOTS / (side.cpu("collector") - cpu),
        "collector memory": (side.memory("collector") - memory) / 2**20,
        "crowd's update": 1 / side.update_slots(SLOTS),
    }


def invalidating(side: Side) -> Figures:
    side.pause("negotiator")
    ads, advertise = slot_ads(SLOTS), ["condor_advertise", "-tcp", "-multiple"]
    side.run(*advertise, "-fake-private-ad", "UPDATE_STARTD_AD", stdin=ads)
    side.settle("collector")
    victims = range(0, SLOTS, SLOTS // INVALIDATED)
    keys = (f'MyType = "Query"\nTargetType = "Machine"\n{slot_key(number)}' for number in victims)
    invalidate = partial(side.run, *advertise, "INVALIDATE_STARTD_ADS", stdin="\n".join(keys))
    cost = side.cost("collector", invalidate)
    assert simulated_slots(side) == SLOTS - INVALIDATED
    return {"invalidate": 1e6 * cost / INVALIDATED}


def running_memory(side: Side) -> Figures:
    """What each job adds beyond the first."""
    log, sizes = Log(EXECUTING), []
    for jobs, total in ((1, 1), (RUNNING, 1 + RUNNING)):
        side.run(
            "condor_submit", stdin=f"executable = /bin/sleep\narguments = 600\n{SMALL}queue {jobs}"
        )
        time_until(lambda total=total: log.count() == total, TIMEOUT)
        time.sleep(SETTLE_SECONDS)
        sizes.append([side.memory(*SUBMIT_SIDE), side.memory(*EXECUTE_SIDE)])
    each = [(after - before) / RUNNING / 1024 for before, after in zip(*sizes, strict=True)]
    return dict(zip(("submit memory", "execute memory"), each, strict=True))


def spawn_floor(cores: int, each: int = 2000) -> float:
    """How many `/bin/true` a second these cores can start and reap, doing nothing else."""
    spawn = "os.waitpid(os.posix_spawn('/bin/true', ['true'], {}), 0)"
    loop = f"import os\nfor _ in range({each}): {spawn}"
    began = time.monotonic()
    for child in [subprocess.Popen([sys.executable, "-c", loop]) for _ in range(cores)]:
        child.wait()
    return cores * each / (time.monotonic() - began)


class Workload(NamedTuple):
    cpus: int
    run: Callable[[Side], Figures]
    has_peer: bool = True


WORKLOADS = {
    **{
        name: Workload(cpus, partial(job_rate, name, job))
        for kind, job in (("rate", TRUE), ("files", COPY))
        for cpus in (8, 64)
        for name in [f"{kind} {cpus}"]
    },
    "far": Workload(8, far_worker, has_peer=False),
    "outputs": Workload(8, transfers.many_outputs),
    "inputs": Workload(8, transfers.many_inputs),
    "large": Workload(8, transfers.large_file),
    "small": Workload(8, small_things),
    "round trips": Workload(8, round_trips, has_peer=False),
    "queue": Workload(8, long_queue),
    "match": Workload(1, matching),
    "stream": Workload(1, streaming),
    "collect": Workload(1, collecting),
    "invalidate": Workload(1, invalidating),
    "memory": Workload(RUNNING + 1, running_memory),
}
