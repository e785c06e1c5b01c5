"""A large pool of simulated workers. `python -m benchmarks.scale workers|schedds`

`workers`: they join shards on several pods of the collector, and then every core gets a job over a
reverse connection. All pods of the collector are killed and started again. The pool is whole when
the collector lists every worker, and the negotiator knows them all. Last, a few jobs are replaced,
which takes a new match and a new reverse connection.

`schedds`: the same users, jobs and workers with one schedd and with four. A first round, which
makes most of the connections, does not count.
"""

import argparse
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from benchmarks.rig import StallWatch, pid_of, print_table, running_pool
from condorpool.daemon.uplink.placement import pod_name
from condorpool.job import Status
from condorpool.wire.address import Address
from condorpool.wire.errors import WireError
from condorpool.wire.messages.negotiator import FindUnknown
from condorpool.wire.messages.queue import Act, CountJobs, Selection
from condorpool.wire.settings import CLUSTER
from tests.collector.support import cpu_seconds, resident_bytes, start_loadgen
from tests.harness import Pool, wait_for

JOB = "executable = /bin/true\ntransfer_executable = false\nrequest_memory = 1\n"
CORES, TIMEOUT = 4, 600
PODS, SHARDS, SCHEDDS = 3, 6, 4
"""Each schedd has a load generator's workers to itself, so no process needs 20,000 descriptors."""
DIALS = 100
"""Of each load generator at once. Its one core cannot serve thousands of handshakes in time."""
HEARTBEAT = 15
CONFIG = {"UPDATE_INTERVAL": 160, "CCB_HEARTBEAT_INTERVAL": HEARTBEAT}
"""At their default rates, both ends of 40,000 idle connections would take more than two cores."""
QUIET_SECONDS = 10
USERS = ("ann", "bob", "cy", "di")


@dataclass
class Phase:
    """One step of a run, with its figures by process."""

    seconds: float
    cpu: dict[str, float]
    mebibytes: dict[str, int]
    stalls: dict[str, float]

    def show(self, title: str) -> None:
        print(f"\n{title}: {self.seconds:.1f} s")
        rows = [[n, cpu, self.mebibytes[n], self.stalls.get(n, "")] for n, cpu in self.cpu.items()]
        print_table(["process", "CPU s", "MiB", "stall ms"], rows)


@contextmanager
def phase(pool: Pool, restarted: tuple[str, ...] = ()) -> Iterator[Phase]:
    """Measure every process. The `restarted` pods are started first, and that counts too."""
    began, figures = time.monotonic(), Phase(0.0, {}, {}, {})
    before = {name: cpu_seconds(pool.pid(name)) for name in pool.processes.children}
    shards = [f"shard-{i}" for i in range(len(pool.layout.settings.networks[CLUSTER].shards))]
    if restarted:
        start_pods(pool, restarted)
    else:
        before |= {name: cpu_seconds(pid_of(pool, name)) for name in shards}
    with ExitStack() as watching:
        daemons = [name for name in (*shards, *pool.processes.children) if "sim" not in name]
        watches = {name: watching.enter_context(StallWatch(pool, name)) for name in daemons}
        yield figures
        figures.seconds = time.monotonic() - began
        for name in sorted((*shards, *pool.processes.children)):
            figures.cpu[name] = cpu_seconds(pid := pid_of(pool, name)) - before.get(name, 0.0)
            figures.mebibytes[name] = resident_bytes(pid) >> 20
    figures.stalls = {name: watch.take() for name, watch in watches.items()}


def spread_shards(pool: Pool) -> tuple[str, ...]:
    """Give each pod of the collector a loopback address and some shards. Return their names."""

    def on(pod: int, address: str) -> str:
        return str(Address.parse(address)._replace(host=f"127.0.0.{pod + 1}"))

    settings, pods = pool.layout.settings, [shard % PODS for shard in range(SHARDS)]
    network = settings.networks[CLUSTER]
    collectors = [on(pod, network.collector) for pod in range(PODS)]
    network = replace(network, shards=list(map(on, pods, network.shards)), collectors=collectors)
    settings = replace(settings, networks={CLUSTER: network}, shard_pods=pods)
    pool.layout.publish(replace(settings, generation=settings.generation + 1))
    return tuple(map(pod_name, range(PODS)))


def start_pods(pool: Pool, pods: tuple[str, ...]) -> None:
    for name in pods:
        flags = f"--name={name}", f"--dir={pool.state(name)}", f"--bind={pool.address(name).host}"
        pool.processes.start(name, [*pool.commands["collector"], *flags])
    wait_for(lambda: all((pool.state(name) / "ready").exists() for name in pods), TIMEOUT)


def until_whole(pool: Pool, names: list[str]) -> None:
    def is_whole() -> bool:
        with suppress(WireError):
            if sum(ad.get("Workers", 0) for ad in pool.ads("Collector")) == len(names):
                with pool.connect("negotiator") as negotiator:
                    return not negotiator.call(FindUnknown(names))
        return False

    wait_for(is_whole, TIMEOUT, longest_pause=0.5)


def until_only_running(pool: Pool, schedd: str, jobs: int) -> None:
    with pool.connect(schedd) as connection:

        def is_reached() -> bool:
            counts = connection.call(CountJobs())
            return sum(counts.values()) == counts.get(Status.RUNNING, 0) == jobs

        wait_for(is_reached, TIMEOUT)


def many_workers(workers: int) -> Iterator[tuple[str, Phase]]:
    each, jobs = workers // SCHEDDS, workers * CORES // SCHEDDS
    generators = [f"sim{number}" for number in range(SCHEDDS)]
    names = [f"{prefix}-{index}" for prefix in generators for index in range(each)]
    schedds = [f"schedd-{number}" for number in range(SCHEDDS)]
    spec = {"collector": {"shards": SHARDS}, "schedd": {"replicas": SCHEDDS}}
    with running_pool("negotiator", config=CONFIG, **spec) as pool:
        pods = spread_shards(pool)
        start_pods(pool, pods)
        pool.start(*schedds)

        with phase(pool) as joining:
            shape = f"--workers={each}", f"--slots={CORES}", "--job-seconds=1e5"
            pace = f"--dials={DIALS}", f"--heartbeat={HEARTBEAT}"
            for number, name in enumerate(generators):
                ad = pool.write(f"{name}.ad", f"Rack = {number}")
                start_loadgen(pool, *shape, *pace, f"--prefix={name}", f"--ad={ad}", name=name)
            until_whole(pool, names)
        yield f"{len(names)} workers join", joining

        with phase(pool) as starting:
            for number, schedd in enumerate(schedds):
                pool.submit(f"{JOB}requirements = Rack == {number}\nqueue {jobs}", "-name", schedd)
            for schedd in schedds:
                until_only_running(pool, schedd, jobs)
        yield f"{jobs * SCHEDDS} jobs start", starting

        with phase(pool) as quiet:
            time.sleep(QUIET_SECONDS)
        yield "They run", quiet

        for pod in pods:
            pool.kill(pod)
        with phase(pool, restarted=pods) as returning:
            until_whole(pool, names)
        yield "The collector restarts", returning

        few = max(1, jobs // 100)
        with phase(pool) as replacing:
            with pool.connect(schedds[-1]) as last:
                last.call(Act("remove", Selection(constraint=f"ProcId < {few}")))
            pool.submit(f"{JOB}queue {few}", "-name", schedds[0])
            until_only_running(pool, schedds[0], jobs + few)
            until_only_running(pool, schedds[-1], jobs - few)
        for schedd in schedds:
            assert not pool.jobs("JobStatus != 2 || NumShadowStarts != 1", schedd)
        yield f"{few} jobs are replaced, and no other was interrupted", replacing
        for name in generators:
            pool.kill(name)


def many_schedds(count: int, workers: int, jobs: int) -> Phase:
    schedds = [f"schedd-{number}" for number in range(count)]

    def run(jobs: int) -> None:
        def submit(number: int) -> None:
            text = f"{JOB}queue {jobs // len(USERS)}"
            pool.submit(text, "-name", schedds[number % count], user=USERS[number])

        with ThreadPoolExecutor(len(USERS)) as users:
            list(users.map(submit, range(len(USERS))))
        for schedd in schedds:
            until_only_running(pool, schedd, 0)

    with running_pool("collector", "negotiator", *schedds, schedd={"replicas": count}) as pool:
        start_loadgen(pool, f"--workers={workers}", f"--slots={CORES}", name="sim")
        until_whole(pool, [f"sim-{index}" for index in range(workers)])
        run(jobs // 5)
        with phase(pool) as running:
            run(jobs)
    return running


def compare_schedds(workers: int, jobs: int) -> float:
    """Jobs for each CPU second of the pool's daemons with `SCHEDDS`, over that with one."""
    rates = []
    for count in (1, SCHEDDS):
        running = many_schedds(count, workers, jobs)
        rates.append(jobs / sum(cpu for name, cpu in running.cpu.items() if name != "sim"))
        running.show(f"{count} schedd(s), {rates[-1]:,.0f} jobs for each CPU second of the daemons")
    return rates[1] / rates[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("workers").add_argument("--workers", type=int, default=20_000)
    schedds = parts.add_parser("schedds")
    schedds.add_argument("--workers", type=int, default=200)
    schedds.add_argument("--jobs", type=int, default=40_000)
    options = parser.parse_args()
    if options.part == "workers":
        for title, figures in many_workers(options.workers):
            figures.show(title)
    else:
        ratio = compare_schedds(options.workers, options.jobs)
        print(f"\n{SCHEDDS} schedds over one: {ratio:.2f}; the target is at least 0.8")


if __name__ == "__main__":
    main()
