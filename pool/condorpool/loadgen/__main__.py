import argparse
import asyncio
import logging
import time
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from condorpool.classad import Attrs
from condorpool.classad.formats import read_ads
from condorpool.daemon.arguments import Arguments
from condorpool.daemon.process import Daemon, run
from condorpool.errors import Error
from condorpool.loadgen.alias import Alias
from condorpool.loadgen.flood import Flood
from condorpool.loadgen.machine import Machine, model_slot
from condorpool.loadgen.worker import SimulatedWorker
from condorpool.wire.identity import Role
from condorpool.wire.messages.worker import HEARTBEAT
from condorpool.wire.settings import CLUSTER

TICK = 0.01
MAX_LAG = 0.25
"""Later updates are skipped, so that an overloaded generator stays responsive."""

log = logging.getLogger("condorpool.loadgen")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m condorpool.loadgen",
        description="Simulate workers until stopped. They take jobs, and only pretend to run them.",
    )
    add = parser.add_argument
    add("--credentials", required=True, type=Path, help="the directory of a worker's credential")
    add("--settings", required=True, type=Path, help="the pool's settings, as JSON")
    add("--network", default=CLUSTER, help="which of the pool's addresses it can reach")
    add("--group", default="", help="the worker group whose configuration applies")
    add("--workers", default=100, type=int)
    add("--slots", default=4, type=int, help="the cores of each worker")
    add("--static", action="store_true", help="a slot for each core, not one partitionable slot")
    add("--unlike", action="store_true", help="give every slot its own memory and disk size")
    add("--ad", type=Path, help="a file with further attributes for every slot")
    add("--update-rate", type=float, help="a second, for each worker; or else by UPDATE_INTERVAL")
    add("--flood", action="store_true", help="take no jobs, and fill the shards with whole ads")
    add("--job-seconds", default=0.0, type=float, help="how long each job seems to run")
    add("--dials", default=10_000, type=int, help="the most connections that it makes at once")
    add("--heartbeat", default=HEARTBEAT, type=float, help="seconds, on each link to a schedd")
    add("--prefix", default="sim", help="workers are named PREFIX-0, PREFIX-1...")
    add("--parent", default=0, type=int, help="stop when this process is no longer the parent")
    options = parser.parse_args()
    if min(options.workers, options.slots, options.dials) < 1:
        parser.error("--workers, --slots and --dials must be at least 1")
    if options.heartbeat < 0.1:
        parser.error("--heartbeat must be at least 0.1")
    return options


def read_extra(path: Path | None) -> Attrs:
    if path is None:
        return {}
    ads = read_ads(path.read_text("utf-8-sig", "replace"), str(path))
    if len(ads) != 1:
        raise Error(f"{path} must hold one ad, and holds {len(ads)}")
    return ads[0]


def machines(daemon: Daemon, options: argparse.Namespace) -> list[Machine]:
    model = model_slot(daemon.settings.layers(options.group), options.slots, options.static)
    model = read_extra(options.ad) | model
    count = options.slots if options.static else 1
    return [
        Machine(
            f"{options.prefix}-{index}", model, count, index * count if options.unlike else None
        )
        for index in range(options.workers)
    ]


async def flood(daemon: Daemon, options: argparse.Namespace) -> None:
    Flood(daemon, machines(daemon, options)).start()
    await daemon.stopping.wait()


async def simulate(daemon: Daemon, options: argparse.Namespace) -> None:
    logging.getLogger("condorpool.daemon.uplink").setLevel(logging.ERROR)
    dials = asyncio.Semaphore(options.dials)
    workers = [
        SimulatedWorker(
            Alias(daemon, machine.name, dials), machine, options.job_seconds, options.heartbeat
        )
        for machine in machines(daemon, options)
    ]
    for worker in workers:
        daemon.spawn(worker.uplink.run())
    daemon.spawn(report_joining(workers))
    daemon.spawn(keep_updating(daemon, workers, options.update_rate))
    await daemon.stopping.wait()
    for worker in workers:
        await worker.stop()


async def report_joining(workers: list[SimulatedWorker]) -> None:
    started = time.monotonic()
    for worker in workers:
        await worker.uplink.joined.wait()
    log.info("%d workers joined in %.1f s", len(workers), time.monotonic() - started)


async def keep_updating(daemon: Daemon, workers: list[SimulatedWorker], rate: float | None) -> None:
    rotation, due, last = cycle(workers), 0.0, time.monotonic()
    while rate != 0:
        await asyncio.sleep(TICK)
        elapsed, last = (now := time.monotonic()) - last, now
        each = rate or 1 / daemon.config.number("UPDATE_INTERVAL")
        due += min(elapsed, MAX_LAG) * each * len(workers)
        for _ in range(int(due)):
            next(rotation).update()
        due %= 1


def main() -> None:
    options = parse_options()
    with TemporaryDirectory(prefix="condorpool-loadgen-") as directory:
        arguments = Arguments(
            options.prefix,
            Path(directory),
            options.credentials,
            options.settings,
            network=options.network,
            group=options.group,
            parent=options.parent,
        )
        work = flood if options.flood else simulate
        run(Role.WORKER, lambda daemon: work(daemon, options), arguments)


main()
