"""A simulated worker's session with one schedd: the link to it, and the jobs that seem to run."""

import asyncio
import time
from contextlib import suppress
from typing import Protocol

from condorpool.classad import ClassAd
from condorpool.loadgen.alias import Alias
from condorpool.loadgen.machine import Claim, Machine
from condorpool.util.backoff import Backoff
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.errors import WireError
from condorpool.wire.identity import Role
from condorpool.wire.message import Message
from condorpool.wire.messages import worker as messages
from condorpool.wire.messages.files import Attempt


class SimWorker(Protocol):
    """What a session needs of its simulated worker."""

    machine: Machine
    token: str
    job_seconds: float
    heartbeat: float

    def grant(self, id: str, schedd: str, job: ClassAd, slot: str) -> Claim | None: ...

    def release(self, id: str) -> None: ...


class Run:
    def __init__(self, claim: str, timer: asyncio.TimerHandle) -> None:
        self.claim, self.timer = claim, timer
        self.started = time.time()
        self.result: messages.JobEnded | None = None


class ScheddSession:
    """The worker's side of the protocol with one schedd."""

    def __init__(self, daemon: Alias, worker: SimWorker, schedd: str) -> None:
        self.runs: dict[Attempt, Run] = {}
        self._daemon, self._worker, self._schedd = daemon, worker, schedd
        self._link: Connection | None = None
        self._link_task: asyncio.Task[object] | None = None
        self._renewal: asyncio.TimerHandle | None = None
        self._routes = routes = Routes()
        routes.on(messages.Welcome, self._on_welcome)
        routes.on(messages.RequestClaim, self._on_claim)
        routes.on(messages.ReleaseClaim, lambda _, release: worker.release(release.claim))
        routes.on(messages.StartJob, self._on_start)
        routes.on(messages.StopJob, lambda _, stop: self._end(stop.attempt, stopped=True))
        routes.on(messages.ResultStored, lambda _, stored: self.runs.pop(stored.attempt, None))

    def connect(self, address: str) -> None:
        """Make a new link, unless one is being made."""
        if self._link:
            self._link.close("the schedd asked for a new link")
        elif self._link_task and not self._link_task.done():
            return
        self._link_task = self._daemon.spawn(self._keep_link(address, after=self._link_task))

    def leave(self) -> None:
        if self._link_task:
            self._link_task.cancel()
        if self._link:
            self._link.send(messages.Goodbye())
            self._link.close()

    def end_idle_claims(self) -> None:
        busy = {run.claim for run in self.runs.values() if run.result is None}
        for id, claim in list(self._worker.machine.claims.items()):
            if claim.schedd == self._schedd and id not in busy:
                self._send(messages.ClaimEnded(id, "the worker is draining"))
                self._worker.release(id)

    async def _keep_link(self, address: str, after: asyncio.Task[object] | None) -> None:
        if after:
            after.cancel()
            await asyncio.wait([after])
        backoff = Backoff()
        while True:
            with suppress(WireError):
                await self._use(await self._daemon.dial(address, Role.SCHEDD, self._routes))
            if not self.runs:
                return
            await asyncio.sleep(backoff.next())

    async def _use(self, link: Connection) -> None:
        self._link, worker = link, self._worker
        link.keep_alive(worker.heartbeat)
        link.send(messages.WorkerHello(worker.machine.name, worker.token, attempts=list(self.runs)))
        try:
            await link.wait_closed()
        finally:
            self._link = None
            self.end_idle_claims()

    def _send(self, message: Message) -> None:
        if self._link:
            self._link.send(message)

    def _on_welcome(self, _: Connection, welcome: messages.Welcome) -> None:
        for attempt in welcome.discard:
            if run := self.runs.pop(attempt, None):
                run.timer.cancel()
                self._worker.release(run.claim)
        for attempt, run in self.runs.items():
            self._send(run.result or messages.JobStarted(attempt, run.started))

    def _on_claim(self, _: Connection, request: messages.RequestClaim) -> None:
        worker = self._worker
        claim = worker.grant(request.claim, self._schedd, ClassAd(request.job), request.slot)
        if claim is None:
            self._send(messages.ClaimEnded(request.claim, "the job does not fit"))
            return
        shared = worker.machine.model
        weight = ClassAd(shared | claim.ad).number("SlotWeight", 1.0)
        self._send(messages.ClaimGranted(request.claim, claim.ad | {"SlotWeight": weight}, shared))

    def _on_start(self, _: Connection, start: messages.StartJob) -> None:
        loop = asyncio.get_running_loop()
        timer = loop.call_later(self._worker.job_seconds, self._end, start.attempt)
        run = self.runs[start.attempt] = Run(start.claim, timer)
        if start.claim not in self._worker.machine.claims:
            self._end(start.attempt, stopped=True)
            return
        self._send(messages.JobStarted(start.attempt, run.started))
        if self._renewal is None:
            self._renew(start.lease / 4)

    def _renew(self, interval: float) -> None:
        self._renewal = None
        if self.runs:
            self._send(messages.Renew(time.monotonic()))
            self._renewal = asyncio.get_running_loop().call_later(interval, self._renew, interval)

    def _end(self, attempt: Attempt, stopped: bool = False) -> None:
        run = self.runs.get(attempt)
        if run is None or run.result:
            return
        run.timer.cancel()
        if stopped:
            run.result = messages.JobEnded(attempt, "evicted", run.started)
        else:
            run.result = messages.JobEnded(attempt, "exited", run.started, exit_code=0)
        if self._worker.machine.draining or not self._link:
            self.end_idle_claims()
        self._send(run.result)
