"""`python -m condorpool.schedd`"""

import asyncio
import gc
import logging
from contextlib import suppress

from condorpool.classad.budget import Budget
from condorpool.daemon.process import Daemon, run
from condorpool.errors import Error
from condorpool.schedd import backup, chores
from condorpool.schedd.committer import CannotStore
from condorpool.schedd.context import Schedd
from condorpool.schedd.services.commands import Commands
from condorpool.schedd.services.mailroom import Mailroom
from condorpool.schedd.services.negotiation import Negotiation
from condorpool.schedd.services.queries import Queries
from condorpool.schedd.services.submissions import Submissions
from condorpool.schedd.services.transfers import Transfers
from condorpool.schedd.services.workers import Workers
from condorpool.wire.address import Address
from condorpool.wire.connection import Routes
from condorpool.wire.identity import Role
from condorpool.wire.messages.queue import Backup

STOP_TIMEOUT = 5.0
EVALUATION_STEPS = 100_000
"""A tenth of what others allow, as one step in a job's life evaluates dozens of its attributes."""

log = logging.getLogger(__name__)


async def main(daemon: Daemon) -> None:
    if daemon.name not in daemon.network.schedds:
        raise Error(f"the pool's settings have no schedd named {daemon.name}")
    Budget.steps = EVALUATION_STEPS
    backup.restore_if_asked(daemon.dir)
    gc.disable()
    schedd, routes = Schedd(daemon), Routes()
    gc.freeze()
    gc.enable()
    for service in (Submissions, Queries, Mailroom):
        service(schedd, routes)
    Workers(schedd, routes, Transfers(schedd, routes))
    commands, negotiation = Commands(schedd, routes), Negotiation(schedd, routes)
    routes.on(Backup, lambda *_: backup.archive(schedd))
    daemon.listen(Address.parse(daemon.network.schedds[daemon.name]).port, routes)
    for work in (
        schedd.committer.run(),
        schedd.uplink.run(),
        commands.pass_on(),
        negotiation.connect(),
        negotiation.report(),
        negotiation.tick(),
        chores.watch_leases(schedd),
        chores.apply_policy(schedd),
        chores.tidy(schedd),
        chores.expire_letters(schedd),
        chores.advertise(schedd),
    ):
        daemon.spawn(work)
    log.info("serving %d jobs", schedd.queue.totals().total())
    daemon.set_ready(True)
    await daemon.stopping.wait()
    with suppress(CannotStore, TimeoutError):
        await asyncio.wait_for(schedd.committer.flushed(), STOP_TIMEOUT)


if __name__ == "__main__":
    run(Role.SCHEDD, main)
