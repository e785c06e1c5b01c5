"""The parts of a running schedd, put together from what is on its disk."""

import asyncio
import time

from condorpool.daemon.process import Daemon
from condorpool.daemon.uplink import Uplink
from condorpool.errors import Error
from condorpool.schedd.committer import Committer
from condorpool.schedd.schema import open_queue
from condorpool.schedd.spool import Spool
from condorpool.schedd.state.clock import Clock
from condorpool.schedd.state.dispatcher import Dispatcher
from condorpool.schedd.state.policy import Policy
from condorpool.schedd.state.presence import Presence
from condorpool.schedd.state.queue import Queue
from condorpool.schedd.store import Store
from condorpool.wire.errors import TRY_LATER, WireError
from condorpool.wire.messages.negotiator import Proposal

QUEUE_FILE, SPOOL_FOLDER = "queue.db", "spool"


class Schedd:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.uplink = Uplink(daemon)
        db = open_queue(daemon.dir / QUEUE_FILE)
        self.store = Store(daemon.dir / QUEUE_FILE)
        self.spool = Spool(daemon.dir / SPOOL_FOLDER, self.store.is_held)
        self.committer = Committer(db, self.store, self.spool)
        self.queue = Queue(self.committer.journal, Clock(time.time, time.monotonic))
        self.dispatcher = Dispatcher(
            daemon.name,
            self.queue,
            Policy(daemon.config),
            self.store.parcel,
            lambda proposal: daemon.spawn(self._summon(proposal)),
        )
        self.lifecycle = self.dispatcher.lifecycle
        self.dispatcher.recover(self.store.clusters())
        self.presence = Presence(self.dispatcher)
        self.admissions: set[asyncio.Task[None]] = set()
        """Submissions that have arrived whole, and are not yet queued or refused."""
        self.spool.collect(self.spool.names())
        daemon.on_settings(self._reconfigure)

    def require_room(self, size: int = 0) -> None:
        """Refuse new data early, so that the queue keeps the room that it needs to drain."""
        self.committer.check()
        free, reserved = self.spool.free(), self.daemon.config.integer("SCHEDD_RESERVED_DISK") << 20
        if free - size < reserved:
            hope = TRY_LATER if size + reserved < self.spool.capacity() else ""
            raise Error(
                f"the schedd's disk is full: {free >> 20} MiB are free, {reserved >> 20} are "
                f"reserved for the queue, and {-(-size >> 20)} more are needed{hope}"
            )

    def release_uploads(self, holder: object) -> None:
        if unpin := self.spool.unpinner(holder):
            self.committer.when_flushed(unpin)

    def _reconfigure(self) -> None:
        self.lifecycle.policy = Policy(self.daemon.config)

    async def _summon(self, proposal: Proposal) -> None:
        try:
            await self.uplink.summon(proposal.machine, proposal.shard)
        except WireError:
            self.dispatcher.unreachable(proposal.incarnation)
