"""The two systems behind one interface, so that each workload is written once.

They differ only where one cannot be told what the other is: in how fake slots come to exist, in
their Python APIs, and in which processes are theirs.
"""

import contextlib
import os
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar
from unittest.mock import patch

import condorpool
from benchmarks.delay import far_from
from benchmarks.peer import TUNED, Peer, descendants, time_until, with_peer
from benchmarks.rig import COLLECTOR, MODEL_AD, running_pool, settle
from benchmarks.streamer import Streamer
from condorpool.classad.formats import read_ads
from condorpool.job import Status
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.messages.queue import CountJobs
from condorpool.wire.messages.shard import GetStats
from tests.collector.support import cpu_seconds, start_loadgen
from tests.harness import Pool, workers

T = TypeVar("T")
TIMEOUT = 600
SLOTS_EACH = 100
"""Of each fake worker."""
BUSY_WORKERS, WARM_UP_UPDATES = 100, 5000
SUBMIT_SIDE = ("schedd", "shadow")
EXECUTE_SIDE = ("startd", "starter", "procd")


def slot_key(number: int) -> str:
    """What names a fake slot. Its address is a closed port."""
    name = f"slot{number % SLOTS_EACH + 1}@sim-{number // SLOTS_EACH}"
    return f'Name = "{name}"\nMyAddress = "<127.0.0.1:9?sock=startd_{number}>"\n'


def slot_ads(count: int) -> str:
    """Static slots like the model, no two with the same memory and disk."""
    model = MODEL_AD.read_text().strip()
    return "\n".join(
        f'{model}\n{slot_key(number)}Machine = "sim-{number // SLOTS_EACH}"\n'
        "StartdIpAddr = MyAddress\nSimulated = true\n"
        f"Memory = {2048 + number}\nDisk = {10**7 + number}\n"
        for number in range(count)
    )


class Side(ABC):
    """A running pool. Its tools are on PATH, and the current directory is free for files."""

    is_peer: bool

    def run(self, *argv: str, stdin: str | None = None, check: bool = True) -> str:
        done = subprocess.run(argv, input=stdin, text=True, capture_output=True, timeout=TIMEOUT)
        if check and done.returncode:
            raise RuntimeError(f"{argv[0]}: {done.stderr.strip()}")
        return done.stdout

    def pids(self, *daemons: str) -> list[int]:
        """The processes of these daemons, and not of their jobs."""
        names = [f"condor{joint}{name}".encode() for name in daemons for joint in ("_", "pool.")]
        found = []
        for pid in descendants(os.getpid()):
            with contextlib.suppress(OSError):
                program = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0--")[0]
                found += [pid] * any(name in program for name in names)
        return found

    def cpu(self, daemon: str) -> float:
        return sum(map(cpu_seconds, self.pids(daemon)))

    def memory(self, *daemons: str) -> int:
        """Bytes, with shared pages split among those who share them."""
        rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in self.pids(*daemons))
        return sum(1024 * int(rollup.partition("Pss:")[2].split()[0]) for rollup in rollups)

    def settle(self, daemon: str) -> None:
        settle(*self.pids(daemon), idle=0.03, timeout=TIMEOUT)

    def pause(self, daemon: str, stop: bool = True) -> None:
        for pid in self.pids(daemon):
            os.kill(pid, signal.SIGSTOP if stop else signal.SIGCONT)

    @abstractmethod
    def submitter(self) -> Callable[[dict[str, str]], object]:
        """Queues one job through the Python API, on a handle that is already open."""

    @abstractmethod
    def restart_schedd(self) -> float:
        """Kill it, start another, and return when, on the monotonic clock, that was started."""

    def cost(self, daemon: str, work: Callable[[], object]) -> float:
        """The daemon's CPU seconds, until it has nothing left to do."""
        before = self.cpu(daemon)
        work()
        self.settle(daemon)
        return self.cpu(daemon) - before

    @abstractmethod
    def streamer(self, count: int) -> Callable[[], object]:
        """Each call updates so many slots, a message for each, over one connection."""

    @abstractmethod
    def add_slots(self, count: int) -> None:
        """From workers with a connection each, if there can be such."""

    @abstractmethod
    def update_slots(self, count: int) -> float:
        """The collector's CPU seconds for one update from a worker that it knows."""

    @abstractmethod
    def match(self, slots: int, jobs: str, count: int) -> float:
        """The negotiator's CPU seconds for matching these jobs to so many fake slots."""


class Theirs(Side):
    is_peer = True
    KNOBS = (*TUNED, "MAX_NEGOTIATOR_LOG = 1000000000", "MAX_SCHEDD_LOG = 1000000000")

    def __init__(self, peer: Peer) -> None:
        self._peer = peer

    @classmethod
    def host(cls, work: Callable[[Side], T], cpus: int, prefix: Path) -> T:
        os.environ.update(CONDOR_CONFIG=os.devnull, CONDORPOOL_BINDINGS="0")
        import htcondor2  # noqa: F401  (its files may be out of the pool's user's reach)

        return with_peer(partial(cls._call, work), prefix, cpus, cls.KNOBS)

    @classmethod
    def _call(cls, work: Callable[[Side], T], peer: Peer) -> T:
        os.mkdir("work")
        os.chdir("work")
        return work(cls(peer))

    def submitter(self) -> Callable[[dict[str, str]], object]:
        import htcondor2

        htcondor2.reload_config()
        schedd = htcondor2.Schedd()
        return lambda commands: schedd.submit(htcondor2.Submit(commands))

    def restart_schedd(self) -> float:
        (old,) = self.pids("schedd")
        os.kill(old, signal.SIGKILL)
        time_until(lambda: set(self.pids("schedd")) - {old}, step=0.005)
        return time.monotonic()

    def streamer(self, count: int) -> Callable[[], object]:
        return partial(self.add_slots, count)

    def add_slots(self, count: int) -> None:
        flags = "-tcp", "-multiple", "-fake-private-ad"
        self.run("condor_advertise", *flags, "UPDATE_STARTD_AD", stdin=slot_ads(count))
        self.settle("collector")

    def update_slots(self, count: int) -> float:
        return self.cost("collector", self.streamer(count)) / count

    def match(self, slots: int, jobs: str, count: int) -> float:
        log = self._peer.dir / "log" / "NegotiatorLog"
        self.settle("negotiator")
        self.pause("negotiator")
        self.add_slots(slots)
        self.run("condor_submit", stdin=jobs)
        before = self.cpu("negotiator")
        self.pause("negotiator", stop=False)
        time_until(lambda: log.read_text().count("Successfully matched") >= count, TIMEOUT, 0.25)
        return self.cpu("negotiator") - before


class Ours(Side):
    is_peer = False

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    @classmethod
    def host(cls, work: Callable[[Side], T], cpus: int) -> T:
        group = workers(cpu=cpus, memory=f"{2 * cpus}Gi")
        with (
            running_pool(workers={"default": group}, isolation="Required") as pool,
            patch.dict(os.environ, pool.env),
            contextlib.chdir(pool.work),
        ):
            return work(cls(pool))

    def submitter(self) -> Callable[[dict[str, str]], object]:
        return condorpool.connect().submit

    def restart_schedd(self) -> float:
        self._pool.kill("schedd-0")
        self._pool.start("schedd-0", wait=False)
        return time.monotonic()

    def streamer(self, count: int) -> Callable[[], object]:
        return Streamer(self._pool, read_ads(slot_ads(count))).send

    def add_slots(self, count: int) -> None:
        shape = f"--workers={count // SLOTS_EACH}", f"--slots={SLOTS_EACH}", "--static", "--unlike"
        behaviour = f"--ad={MODEL_AD}", "--update-rate=0", "--job-seconds=100000"
        start_loadgen(self._pool, *shape, *behaviour)
        time_until(lambda: self._shard_figure("Ads") >= count, TIMEOUT, 0.25)
        self.settle("collector")

    def update_slots(self, count: int) -> float:
        """Each of these updates is a message and a TLS record of its own."""
        known = self._shard_figure("UpdatesTotal")
        busy = f"--workers={BUSY_WORKERS}", "--update-rate=30", "--prefix=busy"
        start_loadgen(self._pool, *busy, name="busy")
        samples = []
        for updates in (known + WARM_UP_UPDATES, known + WARM_UP_UPDATES + count):
            time_until(lambda goal=updates: self._shard_figure("UpdatesTotal") > goal, TIMEOUT, 0.5)
            samples.append((self._shard_figure("UpdatesTotal"), self.cpu("collector")))
        self._pool.kill("busy")
        return (samples[1][1] - samples[0][1]) / (samples[1][0] - samples[0][0])

    def match(self, slots: int, jobs: str, count: int) -> float:
        self.add_slots(slots)
        self.settle("negotiator")
        before = self.cpu("negotiator")
        self.run("condor_submit", stdin=jobs)
        with self._pool.connect("schedd-0") as schedd:
            time_until(lambda: schedd.call(CountJobs()).get(Status.RUNNING) == count, TIMEOUT)
        return self.cpu("negotiator") - before

    @contextlib.contextmanager
    def worker_far_away(self) -> Iterator[None]:
        pool, name = self._pool, "worker-default-0"
        pool.kill(name, signal.SIGTERM)
        with far_from(pool) as far:
            pool.commands[name] = [*far, *pool.commands[name]]
            pool.start(name)
            yield
            pool.kill(name, signal.SIGTERM)

    def _shard_figure(self, name: str) -> int:
        return self._shard.call(GetStats())[name]

    @cached_property
    def _shard(self) -> BlockingConnection:
        return self._pool.connect("shard-0", COLLECTOR)
