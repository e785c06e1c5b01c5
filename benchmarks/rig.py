"""What the benchmarks share."""

import contextlib
import io
import threading
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from condorpool.wire.identity import Identity, Role
from condorpool.wire.messages.collector import GetSettings
from condorpool.wire.messages.negotiator import QueryShares
from condorpool.wire.messages.queue import CountJobs
from condorpool.wire.messages.shard import HasAds
from tests.collector.support import Rig, cpu_seconds
from tests.harness import Pool, wait_for

COLLECTOR = Identity(Role.COLLECTOR, "collector")
MODEL_AD = Path(__file__).with_name("slot.ad")
"""A static slot of HTCondor 25, with its 157 attributes."""
_QUESTIONS = {
    "collector": (None, GetSettings()),
    "shard": (COLLECTOR, HasAds([])),
    "negotiator": (None, QueryShares()),
    "schedd": (None, CountJobs()),
}


@contextlib.contextmanager
def running_pool(*daemons: str, **spec: object) -> Iterator[Pool]:
    """With these daemons, or all."""
    with TemporaryDirectory(prefix="condorpool-bench-", ignore_cleanup_errors=True) as directory:
        pool = Pool(Path(directory), **spec)
        try:
            yield pool.start(*daemons)
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                pool.close()


@contextlib.asynccontextmanager
async def collector(shards: int = 1, **config: object) -> AsyncIterator[Rig]:
    with running_pool("collector", collector={"shards": shards}, config=config) as pool:
        async with Rig(pool) as rig:
            yield rig


class StallWatch:
    """The most work that a daemon did before it answered a question that costs it nothing.

    This is its CPU time, so that the load generator's share of the cores does not count.
    """

    def __init__(self, pool: Pool, daemon: str) -> None:
        identity, self._question = _QUESTIONS[daemon.partition("-")[0]]
        self._pid, self._connection = pid_of(pool, daemon), pool.connect(daemon, identity)
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._probe)
        self._longest = 0.0

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._connection.close()

    def take(self) -> float:
        """In milliseconds, since the last call."""
        longest, self._longest = self._longest, 0.0
        return 1000 * longest

    def _probe(self) -> None:
        while not self._stop.wait(0.02):
            asked = cpu_seconds(self._pid)
            self._connection.call(self._question)
            self._longest = max(self._longest, cpu_seconds(self._pid) - asked)


def pid_of(pool: Pool, daemon: str) -> int:
    if daemon.startswith("shard-"):
        (file,) = pool.state("collector").parent.glob(f"collector*/{daemon}.pid")
        return int(file.read_text())
    return pool.pid(daemon)


def settle(*pids: int, idle: float = 0.05, timeout: float = 1200) -> None:
    """Wait until these processes use under `idle` CPU seconds in 0.3 s."""

    def is_idle() -> bool:
        before = sum(map(cpu_seconds, pids))
        time.sleep(0.3)
        return sum(map(cpu_seconds, pids)) - before < idle

    wait_for(is_idle, timeout)


def print_table(header: list[str], rows: list[list[object]]) -> None:
    cells = [header, *([f"{c:,.2f}" if isinstance(c, float) else f"{c}" for c in r] for r in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)))
