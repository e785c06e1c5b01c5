"""The attempts that a worker holds, from their start until their results are acknowledged.

No process of an attempt is spawned or left running beyond its lease, and a result is repeated on
each new link until its schedd has stored it.
"""

from signal import SIGKILL

from msgspec.structs import replace

from condorpool.classad import Attrs, ClassAd
from condorpool.config import Config
from condorpool.job import VacateCode
from condorpool.job.defaults import DEFAULTS
from condorpool.job.images import slot_accepts
from condorpool.job.stopping import kill_signal
from condorpool.startd import events
from condorpool.startd.events import Key, Progress, Shortage, Usage, Verdict, Wanted
from condorpool.startd.state.eviction import Eviction
from condorpool.startd.state.limits import DISK, MEMORY, Limit, inode_offender, process_offenders
from condorpool.startd.state.machine import MAX_QUEUED, Claim, Machine, Queued
from condorpool.startd.state.outbox import NEVER, Outbox
from condorpool.startd.state.pressure import Pressure
from condorpool.startd.state.run import Phase, Run
from condorpool.wire.messages import worker as wire

MOMENT = 0.05
"""After a job this short, the next on its claim is announced only if it lasts until a tick."""
MAX_QUEUE_TIME = 0.5
"""Jobs that were sent ahead go back if they wait longer, since other slots may be free."""
WELL_SUPPLIED = 2
"""While a claim has so many jobs queued, its news can wait to be sent in bulk."""
MAX_RENEW_INTERVAL = 10.0
FREEING_TIME = 10.0
"""The longest that a shortage is put down to a job that is on its way out."""
DISCARD_TIME = 2.0
"""A sandbox is removed only after its job has ended."""
LAPSED = Verdict(
    "evicted",
    "The job's lease ran out while its schedd could not be reached",
    VacateCode.RECONNECT_FAILED,
)
STALE = Verdict("evicted", "The schedd has given up on this attempt")


class Attempts:
    """The `Run` of each attempt, and its way through the phases."""

    def __init__(self, out: Outbox, machine: Machine, config: Config, memory_room: int) -> None:
        self.runs: dict[Key, Run] = {}
        self._memory_pressure, self._disk_pressure = Pressure("Memory"), Pressure("Disk")
        self._killed_at = self._discarded_at = -NEVER
        self._out = out
        self._machine = machine
        self._memory_room = min(memory_room, 1024 * machine.ad.integer("TotalMemory"))
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._worklife = NEVER if (life := config.integer("CLAIM_WORKLIFE")) < 0 else life
        self._usage_interval = config.number("STARTER_UPDATE_INTERVAL")
        self._evictions = {slot: Eviction(config, slot.whole) for slot in self._machine.slots}
        self._memory = Limit(MEMORY, config, self._memory_room)
        self._disk = Limit(DISK, config, self._machine.ad.integer("TotalDisk"))
        self._processes_per_core = config.integer("MAX_JOB_PROCESSES_PER_CPU")

    def live(self) -> list[Run]:
        """The runs that have, or may yet have, processes."""
        return [run for run in self.runs.values() if run.phase < Phase.COLLECTING]

    def of(self, schedd: str) -> list[Run]:
        return [run for run in self.runs.values() if run.key.schedd == schedd]

    def reject_reason(self, job: Attrs) -> str:
        """Why there is no room for this job now, if there lately was none for one like it."""
        memory, disk, now = self._memory_pressure, self._disk_pressure, self._out.now
        return memory.reject_reason(job, now) or disk.reject_reason(job, now)

    def start(self, schedd: str, start: wire.StartJob) -> None:
        key, claim = Key(schedd, start.attempt), self._machine.claims.get(start.claim)
        if key in self.runs:
            return
        is_open = claim is not None and claim.schedd == schedd and claim.open
        if not (claim and is_open) or (claim.running and not start.is_ahead):
            self._out.tell(schedd, wire.ClaimEnded(start.claim, "the claim has ended"))
            self._refuse(schedd, start, "its claim had ended")
        elif not claim.running:
            self._begin(claim, start)
        elif len(claim.queue) < MAX_QUEUED:
            claim.queue.append(Queued(start, self._out.now))
        else:
            self._refuse(schedd, start, "its claim's queue is full")

    def return_queued(self, key: Key) -> None:
        """Give a job back, if it waits on a claim."""
        for claim in self._machine.claims.values():
            for queued in claim.queue if claim.schedd == key.schedd else ():
                if queued.start.attempt == key.attempt:
                    claim.queue.remove(queued)
                    self._out.tell(key.schedd, wire.JobsReturned([key.attempt]))
                    return

    def _begin(self, claim: Claim, start: wire.StartJob) -> None:
        key, is_first = Key(claim.schedd, start.attempt), claim.cluster is None
        if start.shared:
            claim.cluster, claim.inputs = ClassAd(start.shared.ad, DEFAULTS), start.shared.inputs
        job = ClassAd(start.ad, claim.cluster)
        if why := _objection(claim, job):
            self._machine.close(claim, why)
            self._refuse(claim.schedd, start, why)
            return
        if start.is_ahead:
            self._out.tell(claim.schedd, wire.JobDequeued(start.attempt), _is_urgent(claim))
        run = self.runs[key] = Run(key, claim, job, start.lease, self._out.now)
        run.not_before = start.delay and self._out.now + start.delay
        claim.running = key
        inputs = claim.inputs + start.inputs
        self._out.put(events.Stage(key, claim.id, job, claim.ad, inputs, start.checkpoint))
        if is_first:
            self._machine.show(claim, run.shown(), job)

    def advance(self, run: Run, event: Progress) -> None:
        match event:
            case events.Staged() if run.phase is Phase.STAGING:
                run.phase = Phase.READY
                self._spawn(run)
            case events.Spawned():
                run.spawned = self._out.now
                run.started = self._out.now if run.started is None else run.started
                if not run.claim.brief:
                    self._announce(run)
            case events.Exited() if run.phase < Phase.COLLECTING:
                self._exited(run, event)
            case events.Collected() if run.phase is Phase.COLLECTING:
                self._collected(run, event)
            case events.Failed(_, verdict) if run.phase < Phase.COLLECTING:
                run.verdict = run.verdict or verdict
                if verdict == events.DISK_PRESSURE:
                    self._disk_pressure.note(run.job, self._out.now)
                self._collect(run, Wanted.NOTHING if run.started is None else Wanted.STREAMS)

    def stop(self, run: Run, verdict: Verdict, why: str) -> None:
        """Ask the job to end, and kill it if it has not after its vacate time."""
        if run.verdict is None and run.phase < Phase.COLLECTING:
            run.verdict, run.wanted = verdict, run.wanted_when_stopped(why)
            run.may_checkpoint = why == "vacate"
            run.kill_at = self._out.now + run.vacate_time()
            self._out.put(events.Signal(run.key, kill_signal(run.job, why)))

    def kill(self, run: Run, verdict: Verdict) -> None:
        if run.phase < Phase.COLLECTING and not run.killed:
            run.condemn(verdict)
            self._killed_at = self._out.now
            self._out.put(events.Signal(run.key, SIGKILL))

    def abandon_checkpoints(self) -> None:
        for run in self.runs.values():
            if run.phase is Phase.COLLECTING and run.verdict:
                self._out.put(events.Abandon(run.key))

    def drop_outputs(self, run: Run) -> None:
        """Its job was removed, so the schedd may no longer take outputs that are on their way."""
        run.removed = True
        if run.result and run.result.outputs:
            run.result = replace(run.result, outputs=[])
            self._out.put(events.Report(run.key, run.result))

    def resend(self, run: Run) -> None:
        if run.result and not run.stale:
            self._out.put(events.Report(run.key, run.result))

    def discard(self, run: Run) -> None:
        """Kill and forget an attempt that its schedd wants to hear no more of."""
        run.stale = True
        if run.phase is Phase.ENDED:
            del self.runs[run.key]
            if run.killed:
                self._discarded_at = self._out.now
            self._out.put(events.Forget(run.key))
        else:
            self.kill(run, STALE)

    def repeat(self, schedd: str) -> None:
        """Tell a new link all that an earlier one may have lost."""
        for run in self.of(schedd):
            if not run.stale:
                if not run.claim.open:
                    self._out.tell(schedd, wire.ClaimEnded(run.claim.id, "the claim has ended"))
                run.announced = False
                self._announce(run)
                self.resend(run)

    def confirm(self, schedd: str, sent: float) -> None:
        """The schedd has answered what was sent at this time."""
        peer = self._out.peers[schedd]
        peer.confirmed = max(peer.confirmed, min(sent, peer.asked))
        for run in self.of(schedd):
            if run.phase is Phase.RUNNING and not run.killed:
                self._out.put(events.Extend(run.key, self._deadline(run)))
            elif run.phase is Phase.READY:
                self._spawn(run)

    def tick(self) -> None:
        now = self._out.now
        for run in self.live():
            if now >= self._give_up_at(run) - min(1.0, run.lease / 10):
                self.kill(run, LAPSED)
            elif run.verdict and now >= run.kill_at:
                self.kill(run, run.verdict)
            elif run.not_before and now >= run.not_before:
                run.not_before = 0.0
                if run.phase is Phase.READY:
                    self._spawn(run)
        for run in self.runs.values():
            self._announce(run)
            if run.claim.queue and now >= run.claim.queue[0].since + MAX_QUEUE_TIME:
                self._machine.return_queue(run.claim)
            schedd = run.key.schedd
            if now >= self._out.peers[schedd].asked + min(run.lease / 5, MAX_RENEW_INTERVAL):
                self._out.renew(schedd)

    def review(self) -> None:
        """Apply the policies that depend on time, and bring the claimed slots' ads up to date."""
        for run in self.live():
            if verdict := run.overdue(self._out.now):
                self.stop(run, verdict, "hold")
            elif (eviction := self._evictions[run.claim.slot]).is_set:
                self._apply(eviction, run)
        for claim in self._machine.claims.values():
            if claim.running:
                run = self.runs[claim.running]
                self._machine.show(claim, run.shown(), run.job)
            else:
                self._machine.show(claim, {}, ClassAd())

    def loads(self) -> dict[str, float]:
        """The cores in use on each claim that has a job."""
        return {run.claim.id: run.load for run in self.live()}

    def _apply(self, eviction: Eviction, run: Run) -> None:
        policy = eviction.judge(run, self._out.now)
        if run.verdict:
            if run.claim.ad["Activity"] == "Vacating" and policy.holds("KILL"):
                self.kill(run, run.verdict)
        elif run.retiring or policy.holds("PREEMPT"):
            run.retiring = True
            self._machine.close(run.claim, "PREEMPT is true")
            if policy.is_retired():
                verdict = policy.verdict()
                if policy.wants_vacate():
                    self.stop(run, verdict, "hold" if verdict.outcome == "held" else "vacate")
                else:
                    self.kill(run, verdict)

    def measured(self, usage: dict[Key, Usage], shortage: Shortage, disk_full: bool) -> None:
        now, runs = self._out.now, [run for run in self.live() if run.key in usage]
        for run in runs:
            run.measured(usage[run.key], now)
            if run.announced and now >= run.usage_due:
                # Reports come often while a job is young, when its numbers change the most.
                run.usage_due = now + min(self._usage_interval, now - run.accepted)
                self._out.tell(run.key.schedd, wire.JobUsage(run.key.attempt, run.usage_attrs(now)))
        for run, verdict in process_offenders(runs, self._processes_per_core):
            if not run.killed:
                self.kill(run, verdict)
        shortage = self._lasting(shortage)
        runs = [run for run in runs if not run.killed]
        for run, verdict in self._memory.offenders(runs, shortage.memory):
            self._make_room(run, verdict, self._memory_pressure)
        for run, verdict in self._disk.offenders(runs, shortage.disk, disk_full):
            self._make_room(run, verdict, self._disk_pressure)
        if shortage.inodes and runs:
            self._make_room(*inode_offender(runs), self._disk_pressure)

    def _lasting(self, shortage: Shortage) -> Shortage:
        """What a job that has been killed is about to free must cost no other its life."""
        now = self._out.now
        recent = self.runs.values() if now < self._killed_at + FREEING_TIME else ()
        killed = [run for run in recent if run.killed]
        if any(run.phase < Phase.ENDED for run in killed):
            return Shortage()
        if killed or now < self._discarded_at + DISCARD_TIME:
            return Shortage(shortage.memory)
        return shortage

    def _make_room(self, run: Run, verdict: Verdict, pressure: Pressure) -> None:
        if verdict.outcome == "evicted":
            pressure.note(run.job, self._out.now)
            self._machine.close(run.claim, "the worker has run short")
        self.kill(run, verdict)

    def _deadline(self, run: Run) -> float:
        return self._out.peers[run.key.schedd].confirmed + run.lease

    def _give_up_at(self, run: Run) -> float:
        """An idle worker renews nothing, so a new attempt is given time to get its first lease."""
        waits = run.phase < Phase.RUNNING
        return max(self._deadline(run), run.accepted + run.lease if waits else -NEVER)

    def _refuse(self, schedd: str, start: wire.StartJob, why: str) -> None:
        if start.is_ahead:
            self._out.tell(schedd, wire.JobsReturned([start.attempt]))
        else:
            reason = f"The worker did not start the job: {why}"
            self._out.tell(schedd, wire.JobEnded(start.attempt, "evicted", reason=reason))

    def _spawn(self, run: Run) -> None:
        if run.verdict or run.not_before:
            return
        if self._deadline(run) - self._out.now > run.lease / 2:
            run.phase = Phase.RUNNING
            self._out.put(events.Spawn(run.key, self._deadline(run)))
        else:
            self._out.renew(run.key.schedd)

    def _announce(self, run: Run) -> None:
        if not (run.announced or run.stale or run.result) and run.started is not None:
            run.announced = True
            self._out.tell(run.key.schedd, wire.JobStarted(run.key.attempt, run.started))

    def _exited(self, run: Run, exited: events.Exited) -> None:
        run.exit_code, run.signal, run.usage = exited.code, exited.signal, exited.usage or run.usage
        run.stderr = exited.stderr
        if exited.lapsed:
            run.condemn(LAPSED)
        elif exited.signal == SIGKILL and not run.verdict:
            # The kernel's out-of-memory killer may have been quicker than our measuring.
            for _, verdict in self._memory.offenders([run]):
                run.condemn(verdict)
        if not (run.may_checkpoint and run.has_checkpointed()):
            self._collect(run, run.wanted if run.verdict else run.wanted_at_exit())
        elif run.verdict:
            self._collect(run, Wanted.CHECKPOINT)
        else:
            run.phase, run.spawned = Phase.STAGING, NEVER
            self._out.put(events.Checkpoint(run.key))

    def _collect(self, run: Run, wanted: Wanted) -> None:
        run.phase, run.ended = Phase.COLLECTING, self._out.now
        self._out.put(events.Collect(run.key, wanted))

    def _collected(self, run: Run, collected: events.Collected) -> None:
        claim, now = run.claim, self._out.now
        linked = self._out.peers[run.key.schedd].welcomed
        run.phase, run.result = Phase.ENDED, run.conclude(collected, now)
        claim.running, claim.brief = None, now - (run.started or run.accepted) < MOMENT
        if not (claim.open and linked) or now - claim.since >= self._worklife:
            self._machine.close(claim, "CLAIM_WORKLIFE is over")
        if run.stale:
            self.discard(run)
        elif linked:
            self._out.put(events.Report(run.key, run.result, _is_urgent(claim)))
        if claim.queue and run.result.outcome == "exited":
            self._begin(claim, claim.queue.pop(0).start)
        else:
            self._machine.return_queue(claim)


def _objection(claim: Claim, job: ClassAd) -> str:
    """Why the claim's slot does not take the job, if so."""
    if not claim.ad.holds("Start", job):
        return "START is false"
    return "" if slot_accepts(job, claim.ad) else "the job is for another image or owner"


def _is_urgent(claim: Claim) -> bool:
    return len(claim.queue) < WELL_SUPPLIED
