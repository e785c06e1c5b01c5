"""What the benchmarks share."""

import contextlib
import io
import threading
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from condorpool.wire.identity import Identity, Role
from condorpool.wire.messages.shard import Holds
from tests.collector.support import Rig, cpu_seconds
from tests.harness import Pool

COLLECTOR = Identity(Role.COLLECTOR, "collector")
MODEL_AD = Path(__file__).with_name("slot.ad")
"""A static slot of HTCondor 25, with its 157 attributes."""


@contextlib.contextmanager
def running_pool(*daemons: str, **spec: object) -> Iterator[Pool]:
    """With these daemons, or all."""
    with TemporaryDirectory(prefix="condorpool-bench-", ignore_cleanup_errors=True) as folder:
        pool = Pool(Path(folder), **spec)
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
    """The most work that a shard did before it answered a question that costs it nothing.

    This is its CPU time, so that the load generator's share of the cores does not count.
    """

    def __init__(self, rig: Rig) -> None:
        self._longest = 0.0
        stop = threading.Event()
        thread = threading.Thread(target=self._probe, args=(rig, stop))
        thread.start()
        rig.callback(thread.join)
        rig.callback(stop.set)

    def take(self) -> float:
        """In milliseconds, since the last call."""
        longest, self._longest = self._longest, 0.0
        return 1000 * longest

    def _probe(self, rig: Rig, stop: threading.Event) -> None:
        pid = rig.shard_pid(0)
        with rig.pool.connect("shard-0", COLLECTOR) as shard:
            while not stop.wait(0.02):
                asked = cpu_seconds(pid)
                shard.call(Holds([]))
                self._longest = max(self._longest, cpu_seconds(pid) - asked)


def print_table(header: list[str], rows: list[list[object]]) -> None:
    cells = [header, *([f"{c:,.2f}" if isinstance(c, float) else f"{c}" for c in r] for r in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)))
