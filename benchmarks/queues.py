"""What a job costs a schedd, as its queue grows.

    python -m benchmarks.queues [queued] [running] [done]

Times are the schedd's CPU, and so is a stall: the most work that it did before it answered a
question that costs it nothing. Running jobs are on simulated workers.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager

from benchmarks.rig import print_table, running_pool
from condorpool.job import Status
from condorpool.wire.messages.queue import CountJobs, QueryJobs, Selection
from tests.collector.support import cpu_seconds, resident_bytes, start_loadgen
from tests.harness import Pool, wait_for

SCHEDD = "schedd-0"
JOBS = "executable = /bin/true\narguments = $(Process)\nrequest_memory = 1\n{}\nqueue {}"
PATIENCE = 1200
CORES = 100
"""Of each simulated worker."""


class Cost:
    """Of what happens in its block."""

    def __init__(self, pool: Pool) -> None:
        self._pid, self._connection = pool.pid(SCHEDD), pool.connect(SCHEDD)
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._probe)
        self.stall = 0.0

    def __enter__(self) -> "Cost":
        self.cpu, self.memory = -cpu_seconds(self._pid), -resident_bytes(self._pid)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        wait_for(self._is_idle, PATIENCE)
        self._stop.set()
        self._thread.join()
        self.cpu += cpu_seconds(self._pid)
        self.memory += resident_bytes(self._pid)

    def _is_idle(self) -> bool:
        before = cpu_seconds(self._pid)
        self._stop.wait(0.3)
        return cpu_seconds(self._pid) - before < 0.05

    def _probe(self) -> None:
        while not self._stop.wait(0.05):
            asked = cpu_seconds(self._pid)
            self._connection.call(CountJobs())
            self.stall = max(self.stall, 1000 * (cpu_seconds(self._pid) - asked))


def schedd(**config: object) -> AbstractContextManager[Pool]:
    return running_pool("collector", "negotiator", SCHEDD, config=config)


def count(pool: Pool) -> dict[int, int]:
    with pool.connect(SCHEDD) as connection:
        return connection.call(CountJobs())


def queued(jobs: int) -> list[object]:
    with schedd() as pool:
        with Cost(pool) as submitting:
            pool.submit(JOBS.format("", jobs))
        with Cost(pool) as listing, pool.connect(SCHEDD) as connection:  # as `condor_q -l` asks
            assert sum(map(len, connection.stream(QueryJobs(Selection())))) == jobs
        pool.kill(SCHEDD)
        pool.start(SCHEDD)
        costs = submitting.cpu, listing.cpu, cpu_seconds(pool.pid(SCHEDD))
        each = (1e6 * cost / jobs for cost in costs)
        return [jobs, submitting.memory // jobs, *each, submitting.stall, listing.stall]


def running(jobs: int) -> list[object]:
    with schedd() as pool:
        shape = f"--workers={jobs // CORES}", f"--slots={CORES}"
        start_loadgen(pool, *shape, "--job-seconds=100000")
        wait_for(lambda: len(pool.ads("Machine")) == jobs // CORES, PATIENCE)
        with Cost(pool) as starting:
            pool.submit(JOBS.format("", jobs))
            wait_for(lambda: count(pool).get(Status.RUNNING) == jobs, PATIENCE)
        return [jobs, starting.memory // jobs, 1e6 * starting.cpu / jobs, starting.stall]


def done(rounds: int = 10, jobs: int = 50_000) -> Iterator[list[object]]:
    with schedd(MAX_HISTORY_JOBS=2 * jobs) as pool:
        start_loadgen(pool, "--workers=2", f"--slots={CORES}", "--job-seconds=0")
        for round_ in range(1, rounds + 1):
            with Cost(pool) as cost:
                pool.submit(JOBS.format("", jobs))
                wait_for(lambda: not count(pool), PATIENCE)
            disk = sum(path.stat().st_size for path in pool.state(SCHEDD).glob("queue.db*"))
            memory = resident_bytes(pool.pid(SCHEDD))
            yield [round_ * jobs, memory >> 20, disk >> 20, 1e6 * cost.cpu / jobs, cost.stall]


def main(parts: list[str]) -> None:
    if "queued" in parts:
        costs = ["submit µs", "condor_q -l µs", "restart µs"]
        header = ["queued", "bytes", *costs, "stall ms: submit", "condor_q -l"]
        print_table(header, [queued(jobs) for jobs in (100_000, 1_000_000)])
    if "running" in parts:
        header = ["running", "bytes", "start µs", "stall ms"]
        print_table(header, [running(jobs) for jobs in (10_000, 100_000)])
    if "done" in parts:
        print_table(["finished", "memory MiB", "disk MiB", "µs", "stall ms"], list(done()))


if __name__ == "__main__":
    main(sys.argv[1:] or ["queued", "running", "done"])
