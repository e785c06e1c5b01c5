"""One simulated worker, as its shard sees it."""

import random
import secrets
import time
from itertools import cycle

from condorpool.classad import ClassAd
from condorpool.daemon.uplink import Uplink
from condorpool.loadgen.alias import Alias
from condorpool.loadgen.machine import Claim, Machine
from condorpool.loadgen.schedd_session import ScheddSession
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.incarnation import incarnation
from condorpool.wire.messages.collector import ConnectBack, Drain, DrainState


class SimulatedWorker:
    """One simulated worker: its uplink, and a session with each schedd that calls it."""

    def __init__(
        self, daemon: Alias, machine: Machine, job_seconds: float, heartbeat: float
    ) -> None:
        self.machine, self.job_seconds, self.heartbeat = machine, job_seconds, heartbeat
        self.token = secrets.token_hex(16)
        self._daemon = daemon
        self._sessions: dict[str, ScheddSession] = {}
        self._slot_cycle = cycle(machine.slots)
        routes = Routes()
        routes.on(ConnectBack, self._on_connect_back)
        routes.on(Drain, self._on_drain)
        self.uplink = Uplink(daemon, routes, self.token)
        daemon.on_settings(self._publish_all)
        self._publish_all()

    async def stop(self) -> None:
        for session in self._sessions.values():
            session.leave()
        await self.uplink.close()

    def update(self) -> None:
        """Report new numbers for one slot, as a worker does now and then."""
        slot = next(self._slot_cycle)
        self.machine.slots[slot] |= {
            "LoadAvg": round(random.random(), 4),
            "MyCurrentTime": int(time.time()),
            "RecentDaemonCoreDutyCycle": self._daemon.duty.recent,
        }
        self._publish(slot)

    def grant(self, id: str, schedd: str, job: ClassAd, slot: str) -> Claim | None:
        if claim := self.machine.grant(id, schedd, job, slot):
            self._publish(claim.slot)
            if self.machine.partitionable:
                self.uplink.publish(claim.ad, claim.slot)
        return claim

    def release(self, id: str) -> None:
        if claim := self.machine.release(id):
            self._publish(claim.slot)
            if self.machine.partitionable:
                self.uplink.withdraw("Machine", str(claim.ad["Name"]))

    def _publish(self, slot: str) -> None:
        self.uplink.publish(self.machine.ad(slot))

    def _publish_all(self) -> None:
        self.machine.model["ConfigGeneration"] = self._daemon.settings.generation
        for slot in self.machine.slots:
            self._publish(slot)

    def _on_connect_back(self, _: Connection, request: ConnectBack) -> None:
        if request.schedd not in self._sessions:
            self._sessions[request.schedd] = ScheddSession(self._daemon, self, request.schedd)
        self._sessions[request.schedd].connect(request.address)

    def _on_drain(self, _: Connection, drain: Drain) -> DrainState:
        machine, sessions = self.machine, self._sessions.values()
        machine.draining = not drain.cancel
        if machine.draining:
            for session in sessions:
                session.end_idle_claims()
        self._publish_all()
        empty = not machine.claims and not any(session.runs for session in sessions)
        return DrainState(machine.draining, drain.by, empty, incarnation(self.token))
