"""A worker's decisions: events in, instructions out, and time as an argument.

It guarantees that no process of an attempt is spawned or left running beyond the attempt's lease,
that a result is kept and repeated until its schedd acknowledges it, and that a draining worker
starts nothing new. `now` is in seconds, and must never go back.
"""

from dataclasses import dataclass, field
from signal import SIGKILL

from condorpool.classad import Attrs, ClassAd
from condorpool.config import Config
from condorpool.job.slots import Host
from condorpool.startd import events as do
from condorpool.startd import events as on
from condorpool.startd.attempt import NEVER, Phase, Run, mebibytes
from condorpool.startd.claims import Claim, Declined, Machine
from condorpool.startd.drains import SHUTDOWN, Drains
from condorpool.startd.events import Event, Instruction, Key, Verdict, Wanted
from condorpool.startd.limits import DISK, MEMORY, Limit
from condorpool.wire.incarnation import incarnation
from condorpool.wire.message import Message
from condorpool.wire.messages import worker as wire
from condorpool.wire.messages.collector import Drain, DrainState

MOMENT = 0.05
"""After a job this short, the next on its claim is announced only if it lasts until a tick."""
MAX_RENEW_INTERVAL = 10.0
REVIEW_INTERVAL = 1.0
LAST_VACATE_TIME = 15.0
"""What a job gets after its kill signal when the worker is about to exit."""
LAST_REPORT_TIME = 10.0
HURRIED_REPORT_TIME = 2.0
LAPSED = Verdict("evicted", "The job's lease ran out while its schedd could not be reached")


@dataclass(frozen=True)
class Identity:
    """What a worker says in its hello."""

    token: str
    instance: str = ""
    cleared: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Peer:
    """A schedd, as the worker knows it."""

    welcomed: bool = False
    """Whether there is a link, and it has answered the hello."""
    asked: float = -NEVER
    """When the last hello or renewal was sent."""
    confirmed: float = -NEVER
    """When the last one that was answered was sent. Leases count from here."""
    edition: int = 0
    """Of the machine's ad, as this link has it."""

    def deadline(self, run: Run) -> float:
        return self.confirmed + run.lease


class WorkerState:
    def __init__(
        self, identity: Identity, config: Config, host: Host, now: float, memory_room: int = 1 << 62
    ) -> None:
        """`memory_room` is the KiB that jobs may use together, if less than is advertised."""
        self.machine = Machine(config, host, now)
        self.runs: dict[Key, Run] = {}
        self._identity = identity
        self._host = host
        self._memory_room = min(memory_room, 1024 * self.machine.ad.integer("TotalMemory"))
        self._peers: dict[str, Peer] = {}
        self._drains = Drains()
        self._disk_full = False
        self._exit_by = NEVER
        self._review_at = now
        self._now = now
        self._out: list[Instruction] = []
        self._configure(config)

    def handle(self, event: Event, now: float) -> list[Instruction]:
        self._now = now
        match event:
            case on.Heard(schedd, message):
                self._hear(schedd, message)
            case on.Staged() | on.Spawned() | on.Exited() | on.Collected() | on.Failed():
                if run := self.runs.get(event.key):
                    self._advance(run, event)
            case on.Tick():
                self._tick()
            case on.Measured(usage):
                self._measured(usage)
            case on.Linked(schedd):
                self._linked(schedd)
            case on.Unlinked(schedd):
                self._unlinked(schedd)
            case on.Surveyed(figures, disk_full):
                self._disk_full = disk_full
                self._show_condition(figures)
            case on.Reconfigured(config):
                self.machine.configure(config)
                self._configure(config)
            case Drain():
                self._drain(event)
            case on.Shutdown(at_once):
                self._shut_down(at_once)
        if self._drains and not (self.runs or self.machine.claims):
            self._drained()
        instructions, self._out = self._out, []
        return instructions

    def needs_link(self, schedd: str) -> bool:
        """Whether to dial this schedd unasked: for its attempts, or with a predecessor's news."""
        owed = self._identity.cleared and self._peers.get(schedd, Peer()).confirmed == -NEVER
        return bool(owed) or any(key.schedd == schedd for key in self.runs)

    def drain_state(self) -> DrainState:
        empty = not (self.runs or self.machine.claims)
        known_as = incarnation(self._identity.token)
        return DrainState(bool(self._drains), self._drains.by, empty, known_as)

    # The worker as a whole

    def _configure(self, config: Config) -> None:
        self._worklife = NEVER if (life := config.integer("CLAIM_WORKLIFE")) < 0 else life
        self._drain_timeout = config.number("DRAIN_TIMEOUT")
        self._usage_interval = config.number("STARTER_UPDATE_INTERVAL")
        self._preempt = config.expr("PREEMPT")
        self._needs_isolation = config.boolean("REQUIRE_JOB_ISOLATION")
        self._memory = Limit(MEMORY, config, self._memory_room)
        self._disk = Limit(DISK, config, self.machine.ad.integer("TotalDisk"))
        self._show_condition(changed=True)

    def _problem(self) -> str:
        isolation = self._host.facts.get("JobIsolation")
        if self._needs_isolation and isolation != "full":
            return f"REQUIRE_JOB_ISOLATION is set, but this kernel's isolation is {isolation!r}"
        return "the worker's disk is full" if self._disk_full else ""

    def _objection(self) -> str:
        """Why the worker starts nothing now, if so."""
        return "the worker is draining" if self._drains else self._problem()

    def _show_condition(self, figures: Attrs | None = None, changed: bool = False) -> None:
        condition = self._drains.attrs() | {
            "Requirements": False if self._objection() else None,
            "WorkerProblem": self._problem() or None,
            "NumClaims": len(self.machine.claims),
            "NumJobs": len(self.runs),
        }
        if self.machine.report(condition | (figures or {}), self._now) or changed:
            self._out += self.machine.ads()

    def _drain(self, request: Drain) -> None:
        self._drains.ask(request, self._now)
        if self._drains:
            for claim in list(self.machine.claims.values()):
                self._close(claim, self._objection())
        self._review()

    def _shut_down(self, at_once: bool) -> None:
        self._drain(Drain(self._host.name, SHUTDOWN, reason="the worker is stopping"))
        last = self._drains.vacate_at(self._drain_timeout, SHUTDOWN) + LAST_VACATE_TIME
        self._exit_by = min(self._exit_by, last + LAST_REPORT_TIME)
        if at_once:
            self._exit_by = min(self._exit_by, self._now + HURRIED_REPORT_TIME)
            for run in self._live():
                self._kill(run, Verdict("evicted", "The worker was stopped"))

    def _drained(self) -> None:
        self._drains.complete()
        self._show_condition()
        if self._exit_by < NEVER:
            self._exit()

    def _exit(self) -> None:
        self._exit_by = NEVER
        for schedd in self._peers:
            self._tell(schedd, wire.Goodbye())
        self._out.append(do.Exit())

    def _tick(self) -> None:
        for run in self._live():
            peer = self._peers[run.key.schedd]
            if self._now >= peer.deadline(run) - min(1.0, run.lease / 10):
                self._kill(run, LAPSED)
            elif self._now >= run.kill_at:
                self._kill(run, run.verdict)
            self._announce(run)
        for run in self.runs.values():
            if self._now >= self._peers[run.key.schedd].asked + min(
                run.lease / 5, MAX_RENEW_INTERVAL
            ):
                self._renew(run.key.schedd)
        if self._now >= self._review_at:
            self._review()
        if self._now >= self._exit_by and not self._live():
            self._exit()

    def _review(self) -> None:
        """Apply the policies that depend on time, and bring the ads up to date."""
        self._review_at = self._now + REVIEW_INTERVAL
        out_of_patience = self._now >= self._drains.vacate_at(self._drain_timeout)
        for run in self._live():
            if verdict := run.overdue(self._now):
                self._stop(run, verdict, "hold")
            elif out_of_patience:
                self._stop(run, Verdict("evicted", "The worker was drained"), "vacate")
            elif self._preempt and self._preempt.holds(run.claim.ad, run.job):
                self._close(run.claim, "PREEMPT is true")
                self._stop(run, Verdict("evicted", "The worker's PREEMPT became true"), "vacate")
            run.kill_at = min(run.kill_at, self._exit_by - LAST_REPORT_TIME)
        for claim in self.machine.claims.values():
            self._show_claim(claim)
        self._show_condition()

    def _measured(self, usage: dict[Key, on.Usage]) -> None:
        runs = [run for run in self._live() if run.key in usage]
        for run in runs:
            run.usage = usage[run.key]
            if run.announced and self._now >= run.usage_due:
                # Reports come often while a job is young, when its figures change the most.
                run.usage_due = self._now + min(self._usage_interval, self._now - run.accepted)
                report = wire.JobUsage(run.key.attempt, run.usage_attrs(self._now))
                self._tell(run.key.schedd, report)
        runs = [run for run in runs if run.wanted is not Wanted.NOTHING or run.kill_at < NEVER]
        offenders = *self._memory.offenders(runs), *self._disk.offenders(runs, self._disk_full)
        for run, verdict in offenders:
            self._kill(run, verdict)

    # Schedds

    def _linked(self, schedd: str) -> None:
        self._unlinked(schedd)
        self._peers[schedd].asked = self._now
        me = self._identity
        held = [key.attempt for key, run in self.runs.items() if key.schedd == schedd]
        hello = wire.WorkerHello(self._host.name, me.token, me.instance, held, me.cleared)
        self._out.append(do.Send(schedd, hello))

    def _unlinked(self, schedd: str) -> None:
        peer = self._peers.setdefault(schedd, Peer())
        peer.welcomed, peer.edition = False, 0
        for claim in list(self.machine.claims.values()):
            if claim.schedd == schedd and claim.running is None:
                self._close(claim, "its link was lost")

    def _tell(self, schedd: str, message: Message) -> None:
        if self._peers[schedd].welcomed:
            self._out.append(do.Send(schedd, message))

    def _hear(self, schedd: str, message: Message) -> None:
        match message:
            case wire.StartJob():
                self._start(schedd, message)
            case wire.ResultStored(attempt):
                if run := self.runs.get(Key(schedd, attempt)):
                    self._discard(run)
            case wire.RequestClaim():
                self._grant(schedd, message)
            case wire.ReleaseClaim(id):
                if (claim := self.machine.claims.get(id)) and claim.schedd == schedd:
                    claim.open = False
                    self._close(claim, "")
            case wire.StopJob(attempt, why, fast):
                if run := self.runs.get(Key(schedd, attempt)):
                    verdict = Verdict("evicted", f"The schedd asked to {why} the job")
                    self._kill(run, verdict) if fast else self._stop(run, verdict, why)
            case wire.Renewed(sent):
                self._confirm(schedd, sent)
            case wire.Welcome(discard):
                self._welcomed(schedd, {Key(schedd, attempt) for attempt in discard})

    def _welcomed(self, schedd: str, stale: set[Key]) -> None:
        for key in sorted(stale & self.runs.keys()):
            self._close(self.runs[key].claim, "its job is stale")
            self._discard(self.runs[key])
        peer = self._peers[schedd]
        peer.welcomed = True
        for run in self.runs.values():
            if run.key.schedd == schedd and not run.stale:
                if not run.claim.open:
                    self._tell(schedd, wire.ClaimEnded(run.claim.id, "it ended while unlinked"))
                run.announced = False
                self._announce(run)
                if run.result:
                    self._out.append(do.Report(run.key, run.result))
        self._confirm(schedd, peer.asked)

    def _renew(self, schedd: str) -> None:
        peer = self._peers[schedd]
        if peer.welcomed and peer.asked < self._now:
            peer.asked = self._now
            self._tell(schedd, wire.Renew(self._now))

    def _confirm(self, schedd: str, sent: float) -> None:
        peer = self._peers[schedd]
        peer.confirmed = max(peer.confirmed, min(sent, peer.asked))
        for run in self._live():
            if run.key.schedd == schedd and run.verdict is not LAPSED and not run.stale:
                if run.phase is Phase.RUNNING:
                    self._out.append(do.Extend(run.key, peer.deadline(run)))
                elif run.phase is Phase.READY:
                    self._spawn(run)

    # Claims

    def _grant(self, schedd: str, request: wire.RequestClaim) -> None:
        try:
            if objection := self._objection():
                raise Declined(objection)
            claim = self.machine.grant(schedd, request, self._now)
        except Declined as why:
            self._tell(schedd, wire.ClaimEnded(request.claim, str(why)))
            return
        peer = self._peers[schedd]
        shared = None if peer.edition == self.machine.edition else self.machine.ad.own()
        peer.edition = self.machine.edition
        self._tell(schedd, wire.ClaimGranted(claim.id, claim.ad.own(), shared))
        self._out += self.machine.slot_ad(claim.slot), self.machine.claim_ad(claim)

    def _close(self, claim: Claim, reason: str) -> None:
        """Start nothing more on the claim, and give back its share as soon as nothing runs."""
        if claim.open:
            claim.open = False
            self._tell(claim.schedd, wire.ClaimEnded(claim.id, reason))
        if claim.running is None and self.machine.claims.get(claim.id) is claim:
            self._out += *self.machine.release(claim, self._now), do.Release(claim.id)

    def _show_claim(self, claim: Claim) -> None:
        shown: Attrs = {"Activity": "Idle", "JobId": None, "JobStart": None, "MemoryUsage": None}
        if claim.running:
            run = self.runs[claim.running]
            shown = {
                "Activity": "Vacating" if run.verdict else "Busy" if claim.open else "Retiring",
                "JobId": f"{run.key.attempt.cluster}.{run.key.attempt.proc}",
                "JobStart": int(run.accepted),
                "MemoryUsage": mebibytes(run.usage.peak_memory),
            }
        if any(claim.ad.get(name) != value for name, value in shown.items()):
            if claim.ad["Activity"] != shown["Activity"]:
                shown["EnteredCurrentActivity"] = int(self._now)
            claim.ad.update(shown)
            self._out.append(self.machine.claim_ad(claim))

    # Attempts

    def _live(self) -> list[Run]:
        """The attempts that have, or may yet have, processes."""
        return [run for run in self.runs.values() if run.phase < Phase.COLLECTING]

    def _start(self, schedd: str, start: wire.StartJob) -> None:
        key, claim = Key(schedd, start.attempt), self.machine.claims.get(start.claim)
        if key in self.runs:
            return
        if claim is None or claim.schedd != schedd or claim.running or not claim.open:
            self._tell(schedd, wire.ClaimEnded(start.claim, "the claim has ended"))
            self._tell(
                schedd, wire.JobEnded(start.attempt, "evicted", reason="Its claim had ended")
            )
            return
        first = claim.cluster is None
        if start.shared:
            claim.cluster, claim.inputs = ClassAd(start.shared.ad), start.shared.inputs
        job = ClassAd(start.ad, claim.cluster)
        if why := self._objection() or ("" if claim.ad.holds("Start", job) else "START is false"):
            self._close(claim, why)
            self._tell(schedd, wire.JobEnded(start.attempt, "evicted", reason=f"Refused: {why}"))
            return
        self.runs[key] = Run(key, claim, job, start.lease, self._now)
        claim.running = key
        inputs = claim.inputs + start.inputs
        self._out.append(do.Stage(key, claim.id, job, claim.ad, inputs, start.checkpoint))
        if first:
            self._show_claim(claim)

    def _advance(
        self, run: Run, event: on.Staged | on.Spawned | on.Exited | on.Collected | on.Failed
    ) -> None:
        match event:
            case on.Staged() if run.phase is Phase.STAGING:
                run.phase = Phase.READY
                self._spawn(run)
            case on.Spawned():
                run.spawned = self._now
                run.started = self._now if run.started is None else run.started
                if not run.claim.brief:
                    self._announce(run)
            case on.Exited() if run.phase < Phase.COLLECTING:
                self._exited(run, event)
            case on.Collected() if run.phase is Phase.COLLECTING:
                self._collected(run, event)
            case on.Failed(_, verdict) if run.phase < Phase.COLLECTING:
                run.verdict = run.verdict or verdict
                self._collect(run, Wanted.NOTHING if run.started is None else Wanted.STREAMS)

    def _spawn(self, run: Run) -> None:
        if run.verdict:
            return
        peer = self._peers[run.key.schedd]
        if peer.deadline(run) - self._now > run.lease / 2:
            run.phase = Phase.RUNNING
            self._out.append(do.Spawn(run.key, peer.deadline(run)))
        else:
            self._renew(run.key.schedd)

    def _announce(self, run: Run) -> None:
        if not (run.announced or run.stale or run.result) and run.started is not None:
            run.announced = True
            self._tell(run.key.schedd, wire.JobStarted(run.key.attempt, run.started))

    def _stop(self, run: Run, verdict: Verdict, why: str) -> None:
        """Ask the job to end, and kill it if it has not after its vacate time."""
        if run.verdict is None and run.phase < Phase.COLLECTING:
            run.verdict, run.wanted = verdict, run.wanted_when_stopped(why)
            run.kill_at = min(run.kill_at, self._now + run.vacate_time())
            self._out.append(do.Signal(run.key, run.kill_signal(why)))

    def _kill(self, run: Run, verdict: Verdict | None) -> None:
        if run.phase < Phase.COLLECTING:
            run.verdict = run.verdict or verdict or Verdict("evicted", "The worker was stopped")
            held = run.verdict.outcome == "held" or run.wanted is Wanted.STREAMS
            run.wanted = Wanted.STREAMS if held else Wanted.NOTHING
            run.kill_at = NEVER
            self._out.append(do.Signal(run.key, SIGKILL))

    def _exited(self, run: Run, exited: on.Exited) -> None:
        run.exit_code, run.signal, run.usage = exited.code, exited.signal, exited.usage or run.usage
        if exited.lapsed:
            run.verdict, run.wanted = run.verdict or LAPSED, Wanted.NOTHING
        elif exited.signal == SIGKILL and not run.verdict:
            # The kernel's out-of-memory killer may have been quicker than our measuring.
            for _, verdict in self._memory.offenders([run]):
                run.verdict, run.wanted = verdict, Wanted.STREAMS
        if run.verdict:
            saved = run.wanted is Wanted.NOTHING and run.has_checkpointed() and not run.stale
            self._collect(run, Wanted.CHECKPOINT if saved else run.wanted)
        elif run.has_checkpointed():
            run.phase, run.spawned = Phase.STAGING, NEVER
            self._out.append(do.Checkpoint(run.key))
        else:
            self._collect(run, run.wanted_at_exit())

    def _collect(self, run: Run, wanted: Wanted) -> None:
        run.phase = Phase.COLLECTING
        self._out.append(do.Collect(run.key, wanted))

    def _collected(self, run: Run, collected: on.Collected) -> None:
        claim, linked = run.claim, self._peers[run.key.schedd].welcomed
        run.phase, run.result = Phase.ENDED, run.conclude(collected, self._now)
        claim.running, claim.brief = None, self._now - run.accepted < MOMENT
        if self._now - claim.since >= self._worklife:
            self._close(claim, "CLAIM_WORKLIFE is over")
        elif not (claim.open and linked) or self._objection():
            self._close(claim, self._objection())
        if run.stale:
            self._discard(run)
        elif linked:
            self._out.append(do.Report(run.key, run.result))

    def _discard(self, run: Run) -> None:
        run.stale = True
        if run.phase is Phase.ENDED:
            del self.runs[run.key]
            self._out.append(do.Forget(run.key))
        else:
            self._kill(run, Verdict("evicted", "The attempt is stale"))
