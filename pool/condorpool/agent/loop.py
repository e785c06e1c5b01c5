"""The agent's loop: deliver events, supervise DAGs and local jobs, and exit when idle."""

import os
import sys
import time
from contextlib import suppress

from condorpool.agent.courier.background import Background
from condorpool.agent.courier.delivery import Delivery
from condorpool.agent.local.jobs import LocalJobs
from condorpool.agent.relay import Relay
from condorpool.agent.supervisor import CHECK_INTERVAL, DagSupervisor, RetrieverSupervisor
from condorpool.client.agent_state.state_dir import StateDir
from condorpool.client.credentials import Renewal, stop_renewing
from condorpool.errors import Error
from condorpool.job.events import EventKind
from condorpool.util import locks
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.errors import Refused
from condorpool.wire.identity import Role
from condorpool.wire.messages.delivery import EventBatch, FetchEvents

LINGER = 3.0
"""How long it stays with nothing outstanding, in case more is submitted."""
LONGEST_WAIT = 10.0
RENEWAL_INTERVAL = 2.0
"""Credential files are read again at most once in so many seconds."""
ANSWER_TIMEOUT = 20.0
"""Beyond the wait that it asked for. After a laptop's sleep, the connection is found dead so."""
GATHER, LONGEST_GATHER = 0.0025, 0.1
"""A batch's syncs cost the same whatever its size. So the busier one was, the longer the next is
left to gather: `GATHER` seconds for each event beyond the two of a single job's start and end."""
STAGING_POLL = 0.025
"""How often it looks whether a large delivery is ready to be placed."""
GIVE_WAY, GIVE_WAY_AT_FIRST = 60.0, 5.0
"""After so long without reaching the schedd, or without ever having reached it, it lets a new tool
replace it. The tool's environment may hold a newer login than this process inherited."""
FAILOVER, SHORT_PAUSE = 600.0, 2.0
"""For so long a lost schedd may be coming back on another node, and the agent pauses only so."""
GIVE_UP = 86400.0
"""After so long without reaching the schedd it exits, and the next tool starts it again."""


def note(text: str) -> None:
    with suppress(OSError):
        print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=sys.stderr, flush=True)


class Agent:
    """Serves one state directory, for as long as it holds `lock`, that of `courier.lock`."""

    def __init__(self, state_dir: StateDir, lock: int) -> None:
        self._state_dir = state_dir
        self._lock = lock
        self._mailbox = state_dir.mailbox()
        self._background = Background(self._dial)
        self._delivery = Delivery(
            self._mailbox, state_dir.schedd, state_dir.path("journal"), note, self._background
        )
        self._last_submit = self._last_work = time.monotonic()
        self._retrievers = RetrieverSupervisor(state_dir)
        self._dags = DagSupervisor(state_dir)
        self._local = LocalJobs(state_dir)
        self._last_error = ""
        self._idle = False
        """Whether nothing was outstanding when the schedd was last heard."""

    def run(self) -> None:
        """Until nothing is outstanding, or the pool or our state directory is gone."""
        self._run()
        if self._state_dir.profile.gone:
            self._local.stop_all()

    def _run(self) -> None:
        has_reached = False
        while not self._state_dir.profile.gone and os.path.isdir(self._state_dir.directory):
            try:
                with self._dial() as connection, Relay(self._state_dir, note) as relay:
                    has_reached = True
                    self._serve(connection, relay)
                    return
            except (Error, OSError) as error:
                if str(error) != self._last_error:
                    note(f"will try again: {error}")
                self._last_error = str(error)
            finally:
                self._background.abandon_all()
            away = time.monotonic() - self._last_work
            if away > (LINGER if self._idle else GIVE_UP) and self._retire(None):
                return
            if away < (GIVE_WAY if has_reached else GIVE_WAY_AT_FIRST):
                time.sleep(0.05 + away / 50)
            elif self._give_way(SHORT_PAUSE if has_reached and away < FAILOVER else LONGEST_WAIT):
                return

    def _dial(self) -> BlockingConnection:
        return self._state_dir.profile.dial(Role.SCHEDD, self._state_dir.schedd)

    def _give_way(self, pause: float) -> bool:
        """Release the lock for a while, and tell whether another agent has taken it."""
        with suppress(FileNotFoundError), locks.share(self._state_dir.path("paused.lock")):
            locks.release(self._lock)
            time.sleep(pause)
            return not locks.reclaim(self._lock)
        return True

    def _serve(self, connection: BlockingConnection, relay: Relay) -> None:
        self._delivery.resume(connection)
        wait, renewed = 0.0, -RENEWAL_INTERVAL
        renewal = Renewal(self._state_dir, connection.call)
        while True:
            batch = self._deliver_next(connection, wait)
            relay.start()
            if time.monotonic() - renewed >= RENEWAL_INTERVAL:
                renewed = time.monotonic()
                with suppress(Refused):  # deliveries go on, and may free the room that it lacks
                    renewal.renew()
            dags = self._dags.supervise() + self._retrievers.supervise()
            self._local.supervise(connection, batch.local)
            has_work = dags or self._local.is_busy or self._background
            self._idle = not (batch.events or batch.outstanding or has_work)
            if not self._idle:
                self._last_work = time.monotonic()
            elif time.monotonic() - self._last_work > LINGER and self._retire(connection):
                return
            wait = LONGEST_WAIT if batch.outstanding and not dags else CHECK_INTERVAL
            wait = min(wait, self._local.pause())
            if len(batch.events) >= max(1, batch.outstanding):
                wait = 0.0  # these may have been the last

    def _deliver_next(self, connection: BlockingConnection, wait: float) -> EventBatch:
        # A submitter leaves its mark just after its events, so look often just after those.
        unlogged = self._state_dir.entries("unlogged")
        wait = 0.0 if unlogged else min(wait, GATHER + time.monotonic() - self._last_submit)
        skip = self._background.to_skip()
        wait = min(wait, STAGING_POLL) if self._background else wait
        batch = connection.call(FetchEvents(self._mailbox, wait, skip), wait + ANSWER_TIMEOUT)
        arrived = time.monotonic()
        self._dags.add_dags(batch)
        if any(event.kind == EventKind.SUBMIT for event in batch.events):
            self._last_submit = arrived
        if not self._background.review(batch):
            batch.more = True
        elif not batch.events:
            self._delivery.caught_up()
        elif not self._delivery.deliver(batch, connection):
            batch.more = True
        if not batch.more:
            for mark in unlogged:
                os.unlink(mark)
            gather = min(LONGEST_GATHER, GATHER * (len(batch.events) - 2))
            time.sleep(max(0.0, arrived + gather - time.monotonic()))
        return batch

    def _retire(self, connection: BlockingConnection | None) -> bool:
        """Release the lock for good, unless a submit is under way or has just ended.

        Without the schedd's last word, `busy` stays, and the next tool starts an agent to ask.
        """
        with suppress(FileNotFoundError), locks.claim(self._state_dir.path("submit.lock")) as quiet:
            if quiet is None:
                return False
            if self._idle and self._state_dir.entries("unlogged"):
                self._idle = False
                return False
            if connection:
                batch = connection.call(FetchEvents(self._mailbox), ANSWER_TIMEOUT)
                if batch.events or batch.outstanding:
                    return False
                stop_renewing(self._state_dir)
                with suppress(FileNotFoundError):
                    os.unlink(self._state_dir.path("busy"))
            with suppress(FileNotFoundError):
                os.unlink(self._state_dir.path("courier.pid"))
            locks.release(self._lock)
        return True
