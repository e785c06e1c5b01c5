"""`python -m condorpool.schedd`"""

import asyncio
import gc
import logging
import time
from contextlib import suppress
from functools import partial

from condorpool.classad.budget import DAEMON_STEPS, METER, Budget
from condorpool.daemon.arguments import parse_arguments
from condorpool.daemon.process import Daemon, run
from condorpool.daemon.uplink import Uplink
from condorpool.errors import Error
from condorpool.schedd import periodic
from condorpool.schedd.context import Schedd
from condorpool.schedd.halting import halt
from condorpool.schedd.services import Services, backup
from condorpool.schedd.services.negotiation import Negotiation
from condorpool.schedd.services.policy import PeriodicPolicy
from condorpool.schedd.state.clock import Clock
from condorpool.schedd.storage.committer import CannotStore
from condorpool.schedd.storage.fencing import VolumeLock
from condorpool.schedd.storage.queue_file import DamagedQueue, require_queue
from condorpool.schedd.storage.volume import Volume
from condorpool.wire.address import Address
from condorpool.wire.connection import Routes
from condorpool.wire.errors import WireError
from condorpool.wire.identity import Role
from condorpool.wire.messages.negotiator import Proposal
from condorpool.wire.messages.queue import Backup

STOP_TIMEOUT = 5.0

log = logging.getLogger(__name__)


async def main(lock: VolumeLock, daemon: Daemon) -> None:
    if daemon.name not in daemon.network.schedds:
        raise Error(f"the pool's settings have no schedd named {daemon.name}")
    Budget.steps, METER.clock = DAEMON_STEPS, time.monotonic
    port = Address.parse(daemon.network.schedds[daemon.name]).port
    daemon.on_settings(lambda: lock.check(daemon.settings))
    while not daemon.stopping.is_set():
        try:
            await _serve(daemon, port, lock)
        except DamagedQueue as error:
            await halt(daemon, port, str(error))


async def _serve(daemon: Daemon, port: int, lock: VolumeLock) -> None:
    volume = Volume(daemon.dir)

    async def reverse_connect(proposal: Proposal) -> None:
        try:
            await uplink.reverse_connect(proposal.machine, proposal.shard)
        except WireError:
            schedd.state.unreachable(proposal.incarnation)

    backup.restore_if_asked(daemon.dir)
    if daemon.name in daemon.settings.used_schedds:
        require_queue(daemon.dir)
    clock = Clock(time.time, time.monotonic)
    gc.disable()
    try:
        schedd = Schedd(daemon, clock, volume, lambda each: daemon.spawn(reverse_connect(each)))
        gc.freeze()
    finally:
        gc.enable()
    schedd.state.take_over(lock.is_held, lock.overlap)
    uplink, routes = Uplink(daemon), Routes()
    services, negotiation = Services(schedd, routes), Negotiation(schedd, routes)
    routes.on(Backup, lambda *_: backup.archive(schedd))
    daemon.listen(port, routes)
    for work in (
        schedd.committer.run(),
        uplink.run(),
        services.commands.pass_on(),
        services.dag_graphs.expire(),
        services.direct.expire_credentials(),
        negotiation.connect(),
        negotiation.report(),
        negotiation.tick(),
        PeriodicPolicy(schedd).run(),
        periodic.watch_leases(schedd),
        periodic.free_space(schedd, services.transfers),
        periodic.tidy(schedd),
        periodic.expire_events(schedd),
        periodic.advertise(schedd, uplink),
        periodic.stay_ready(schedd),
    ):
        daemon.spawn(work)
    log.info("serving %d jobs", schedd.queue.totals().total())
    await daemon.stopping.wait()
    with suppress(CannotStore, TimeoutError):
        async with asyncio.timeout(STOP_TIMEOUT):
            await schedd.committer.flushed()
            await schedd.committer.between_commits(schedd.file.checkpoint)


if __name__ == "__main__":
    arguments = parse_arguments()
    volume_lock = VolumeLock(arguments)
    run(Role.SCHEDD, partial(main, volume_lock), arguments, volume_lock.acquire)
