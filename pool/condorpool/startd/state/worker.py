"""The worker's state machine: its links, its drains, its condition and its exit.

While it is draining or unfit it grants no claim, and its claims take no further job.
"""

from dataclasses import dataclass, field

from condorpool.classad import Attrs
from condorpool.config import Config
from condorpool.job import VacateCode
from condorpool.job.runtime import IMAGE_DIGEST, IMAGE_OUTDATED
from condorpool.job.slots import NO_LANDLOCK, Host
from condorpool.startd import events
from condorpool.startd.events import Event, Instruction, Key, Verdict
from condorpool.startd.state.attempts import Attempts
from condorpool.startd.state.drains import HURRIED_REPORT_TIME, SHUTDOWN, Drains
from condorpool.startd.state.machine import Machine
from condorpool.startd.state.outbox import NEVER, Outbox
from condorpool.wire.incarnation import incarnation
from condorpool.wire.message import Message
from condorpool.wire.messages import worker as wire
from condorpool.wire.messages.collector import Drain, DrainState
from condorpool.wire.messages.files import Attempt

REVIEW_INTERVAL = 1.0
AFTER_DRAIN = 25.0
"""What a shutdown takes after `DRAIN_TIMEOUT`: for jobs to vacate, and results to be stored."""
DRAINED = Verdict("evicted", "The worker was drained", VacateCode.STARTD_DRAINING)
STOPPED = Verdict("evicted", "The worker was stopped", VacateCode.STARTD_SHUTDOWN)


@dataclass(frozen=True)
class Identity:
    """What a worker says in its hello."""

    token: str
    instance: str = ""
    cleared: list[str] = field(default_factory=list)


class WorkerState:
    """The whole state of a worker. Only `handle` changes it."""

    def __init__(
        self, identity: Identity, config: Config, host: Host, now: float, memory_room: int = 1 << 62
    ) -> None:
        """`memory_room` is the KiB that jobs may use together, if less than is advertised."""
        self._out = Outbox(now)
        self.machine = Machine(self._out, config, host)
        self._attempts = Attempts(self._out, self.machine, config, memory_room)
        self.runs = self._attempts.runs
        self._identity = identity
        self._host = host
        self._config = config
        self._drains = Drains()
        self._disk_full = False
        self._review_at = now
        self._kill_by = self._exit_by = NEVER
        self._show_condition()

    def handle(self, event: Event, now: float) -> list[Instruction]:
        """`now` is in seconds, and never goes back."""
        self._out.now = now
        match event:
            case events.Heard(schedd, message):
                self._hear(schedd, message)
            case events.Progress(key):
                if run := self.runs.get(key):
                    self._attempts.advance(run, event)
            case events.Tick():
                self._tick()
            case events.Measured(usage, shortage):
                self._attempts.measured(usage, shortage, self._disk_full)
            case events.Linked(schedd):
                self._linked(schedd)
            case events.Unlinked(schedd):
                self._unlinked(schedd)
            case events.StatusUpdated() | events.ImageStatus():
                self._status_updated(event)
            case events.CronOutput():
                self.machine.merge(event)
            case events.Reconfigured(config, facts):
                self.machine.add_facts(facts)
                self._reconfigure(config)
            case Drain():
                self._drains.ask(event, now)
                self._review()
            case events.Shutdown():
                self._shut_down(event)
        if self._is_empty() and self._drains:
            self._drained()
        return self._out.take()

    def needs_link(self, schedd: str) -> bool:
        """Whether to dial this schedd unasked: for its attempts, or with a predecessor's news."""
        owed = self._identity.cleared and self._out.peers[schedd].confirmed == -NEVER
        return bool(owed or self._attempts.of(schedd))

    def executing(self, schedd: str) -> list[Attempt]:
        return [run.key.attempt for run in self._attempts.live() if run.key.schedd == schedd]

    def drain_state(self) -> DrainState:
        known_as = incarnation(self._identity.token)
        return DrainState(bool(self._drains), self._drains.by, self._is_empty(), known_as)

    def _is_empty(self) -> bool:
        return not (self.runs or self.machine.claims)

    def _hear(self, schedd: str, message: Message) -> None:
        match message:
            case wire.StartJob():
                self._attempts.start(schedd, message)
            case wire.ResultStored(attempt):
                if run := self.runs.get(Key(schedd, attempt)):
                    self._attempts.discard(run)
            case wire.SendResult(attempt):
                if run := self.runs.get(Key(schedd, attempt)):
                    self._attempts.resend(run)
            case wire.RequestClaim(_, job):
                reject_reason = self._reject_reason() or self._attempts.reject_reason(job)
                self.machine.grant(schedd, message, reject_reason)
            case wire.ReleaseClaim(id):
                if (claim := self.machine.claims.get(id)) and claim.schedd == schedd:
                    claim.open = False
                    self.machine.close(claim, "")
            case wire.StopJob():
                self._stop(schedd, message)
            case wire.Renewed(sent):
                self._attempts.confirm(schedd, sent)
            case wire.Welcome():
                self._welcomed(schedd, message)

    def _stop(self, schedd: str, stop: wire.StopJob) -> None:
        if run := self.runs.get(Key(schedd, stop.attempt)):
            if stop.why == "remove":
                self._attempts.drop_outputs(run)
            verdict = Verdict(
                "evicted", f"The schedd asked to {stop.why} the job", VacateCode.SCHEDD_VACATE
            )
            if stop.fast:
                self._attempts.kill(run, verdict)
            else:
                self._attempts.stop(run, verdict, stop.why)
        else:
            self._attempts.return_queued(Key(schedd, stop.attempt))

    def _linked(self, schedd: str) -> None:
        self._unlinked(schedd)
        self._out.peers[schedd].asked = self._out.now
        me, held = self._identity, [run.key.attempt for run in self._attempts.of(schedd)]
        hello = wire.WorkerHello(self._host.name, me.token, me.instance, held, me.cleared)
        self._out.put(events.Send(schedd, hello))

    def _welcomed(self, schedd: str, welcome: wire.Welcome) -> None:
        for attempt in welcome.discard:
            if run := self.runs.get(Key(schedd, attempt)):
                self.machine.close(run.claim, "its job is stale")
                self._attempts.discard(run)
        peer = self._out.peers[schedd]
        peer.welcomed = True
        self._attempts.repeat(schedd)
        self._attempts.confirm(schedd, peer.asked)

    def _unlinked(self, schedd: str) -> None:
        peer = self._out.peers[schedd]
        peer.welcomed, peer.ad_version = False, 0
        for claim in list(self.machine.claims.values()):
            if claim.schedd == schedd and claim.running is None:
                self.machine.close(claim, "its link was lost")
            elif claim.schedd == schedd:
                claim.queue.clear()

    def _status_updated(self, status: events.StatusUpdated | events.ImageStatus) -> None:
        if isinstance(status, events.ImageStatus):
            outdated = status.outdated or None
            self.machine.report({IMAGE_DIGEST: status.digest, IMAGE_OUTDATED: outdated})
            self._show_condition()
            return
        self._disk_full, stats = status.disk_full, status.stats
        if stats is not None:
            loads = self._attempts.loads()
            own = sum(loads.values(), 0.0)
            self.machine.show_loads(loads, max(0.0, status.host_load - own))
            stats = stats | {"TotalCondorLoadAvg": round(own, 1)}
        self._show_condition(stats)

    def _reconfigure(self, config: Config) -> None:
        self._config = config
        self.machine.configure(config)
        self._attempts.configure(config)
        self._show_condition()

    def _tick(self) -> None:
        self._attempts.tick()
        if self._out.now >= min(self._review_at, self._drains.kill_at):
            self._review()
        if self._out.now >= self._drains.abandon_at:
            self._attempts.abandon_checkpoints()
        if self._out.now >= self._exit_by and not self._attempts.live():
            self._exit()

    def _review(self) -> None:
        now = self._out.now
        self._review_at = now + REVIEW_INTERVAL
        self._show_condition()
        is_overdue = now >= self._drains.vacate_at(self._config.number("DRAIN_TIMEOUT"))
        for run in self._attempts.live():
            if now >= min(self._kill_by, self._drains.kill_at):
                self._attempts.kill(run, STOPPED)
            elif is_overdue and self._drains.fast:
                self._attempts.kill(run, DRAINED)
            elif is_overdue:
                self._attempts.stop(run, DRAINED, "vacate")
        self._attempts.review()

    def _problem(self) -> str:
        isolation = self._host.facts.get("JobIsolation")
        if isolation != "full" and self._config.boolean("REQUIRE_JOB_ISOLATION"):
            return f"REQUIRE_JOB_ISOLATION is set, but the worker's isolation is {isolation!r}"
        if isolation == "none" and self._needs_landlock():
            return NO_LANDLOCK
        return "the worker's disk is full" if self._disk_full else ""

    def _needs_landlock(self) -> bool:
        config = self._config
        is_asked_for = config.boolean("REQUIRE_LANDLOCK") and config.boolean("ISOLATE_JOBS")
        return is_asked_for and not config.text("WORKER_OWNER")

    def _reject_reason(self) -> str:
        """Why the worker starts nothing now, if so."""
        if self.machine.ad.get(IMAGE_OUTDATED):
            return "the tag of the worker's image has moved"
        return "the worker is draining" if self._drains else self._problem()

    def _show_condition(self, stats: Attrs | None = None) -> None:
        if reject_reason := self._reject_reason():
            for claim in list(self.machine.claims.values()):
                self.machine.close(claim, reject_reason)
        condition = self._drains.attrs() | {
            "Requirements": False if reject_reason else None,
            "WorkerProblem": self._problem() or self._host.problem or None,
            "NumClaims": len(self.machine.claims),
            "TotalSlots": self.machine.slot_count(),
            "NumJobs": len(self.runs),
        }
        self.machine.report(condition | (stats or {}))

    def _shut_down(self, shutdown: events.Shutdown) -> None:
        """If there is no time for the whole drain, jobs get all that there is to vacate."""
        now, whole = self._out.now, self._config.number("DRAIN_TIMEOUT") + AFTER_DRAIN
        left = whole if shutdown.to_restart else self._config.number("SHUTDOWN_GRACEFUL_TIMEOUT")
        if shutdown.at_once:
            self._kill_by, left = now, HURRIED_REPORT_TIME
        self._exit_by = min(self._exit_by, now + left)
        drain = Drain(
            self._host.name,
            SHUTDOWN,
            vacate_after=0 if left < whole else None,
            reason="the worker is stopping",
            ends_in=left,
        )
        self._drains.ask(drain, now)
        self._review()

    def _drained(self) -> None:
        self._drains.complete()
        self._show_condition()
        if self._exit_by < NEVER:
            self._exit()

    def _exit(self) -> None:
        self._exit_by = NEVER
        for schedd in self._out.peers:
            self._out.tell(schedd, wire.Goodbye())
        self._out.put(events.Exit())
