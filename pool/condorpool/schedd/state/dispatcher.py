"""Turns proposals into claims, and keeps each claim supplied with jobs.

No job is tied to a claim before the worker has granted it, so a worker that never answers holds
nothing up. Once a start is sent, the job is that worker's until `leases` proves otherwise.
"""

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from condorpool.classad import ClassAd
from condorpool.classad.allowance import TOO_COSTLY, Allowances
from condorpool.classad.budget import METER
from condorpool.job import HoldCode
from condorpool.schedd.state.autoclusters import ACCOUNTING, Autocluster
from condorpool.schedd.state.claims import Activation, Claim, StopReason, Worker
from condorpool.schedd.state.deferrals import check_timers
from condorpool.schedd.state.demand import DemandReport
from condorpool.schedd.state.jobs import Job
from condorpool.schedd.state.lifecycle import Lifecycle
from condorpool.schedd.state.on_demand import checked_grant
from condorpool.schedd.state.policy import Policy, Verdict
from condorpool.schedd.state.queue import Queue
from condorpool.schedd.state.starts import Starts
from condorpool.schedd.state.suspects import may_join
from condorpool.wire.message import Message
from condorpool.wire.messages.files import Attempt
from condorpool.wire.messages.negotiator import (
    EndedClaim,
    HoldAutocluster,
    Proposal,
    Proposals,
    RetireClaims,
)
from condorpool.wire.messages.worker import (
    ClaimEnded,
    ClaimGranted,
    JobEnded,
    ReleaseClaim,
    RequestClaim,
    ResultStored,
    StopJob,
)

SLOW_AFTER = 0.5
GIVE_UP_AFTER = 6.0
REFUSAL_LIFETIME = 15.0
"""The negotiator proposes a refused worker again within this time, if that still has room."""
THROTTLE_AT = 1.0
"""Seconds of pause that an owner may owe before it is taken, which costs them their idle claims."""
_HELD_BACK = "its owner is paused, for a full spool or costly expressions"


class Dispatcher:
    """The schedd's claims, and the workers that they are on."""

    def __init__(self, name: str, queue: Queue, policy: Policy, lifecycle: Lifecycle) -> None:
        self._queue, self._policy, self._lifecycle = queue, policy, lifecycle
        self._decisions = lifecycle.decisions
        self.demand = DemandReport(name, queue.autoclusters, self.room)
        self._starts = Starts(queue, policy, lifecycle, self.demand)
        self.workers: dict[str, Worker] = {}
        self.claims: dict[str, Claim] = {}
        self._unanswered: dict[Claim, None] = {}
        self._preempted: dict[Claim, float] = {}
        self._to_hold: dict[int, Verdict] = {}
        self._now = queue.clock.steady
        self._allowances = Allowances(self._now)

    def worker(self, incarnation: str, name: str) -> Worker:
        if incarnation not in self.workers:
            self.workers[incarnation] = Worker(incarnation, name, self._now(), self._now())
        return self.workers[incarnation]

    def room(self) -> int:
        """How many more claims it may take: below zero just after `MAX_JOBS_RUNNING` was lowered.

        While commits fail, no worker would hear of a claim, and each would be blamed for that.
        """
        room = self._policy.max_running - len(self.claims)
        return min(room, 0) if self._queue.journal.error else room

    def resume(self, job: Job) -> None:
        """Take up an attempt that an earlier run of the schedd had sent."""
        run = job.run
        assert run is not None
        worker = self.worker(run.incarnation, run.machine)
        worker.instance = run.instance
        if (claim := worker.claims.get(run.claim)) is None:
            accounting = job.ad.project(ACCOUNTING)
            claim = Claim(run.claim, worker, "active", self._now(), run.weight, accounting)
            self.claims[claim.id] = worker.claims[claim.id] = claim
        self._starts.attach(claim, job, run)

    def send(self, worker: Worker, message: Message) -> None:
        if worker.link:
            self._queue.journal.send(worker.link, message)

    # From the negotiator.

    def propose(self, message: Proposals) -> None:
        self.demand.saw(message.serial)
        for proposal in message.proposals:
            if proposal.claim in self.claims:
                continue
            autocluster = self._queue.autoclusters.by_id.get(proposal.want)
            useful = proposal.spare or self.demand.wanted(proposal.want)
            worker = self.workers.get(proposal.incarnation)
            if not (autocluster and useful and self.room() > 0):
                self._turn_down(proposal, "released")
            elif worker and not may_join(autocluster.limit, worker.suspects.values()):
                autocluster.kept_from = worker.name, self._now()
                self._decisions.log("declined a slot on %s, to keep suspects apart", worker.name)
                self._turn_down(proposal, "refused")  # so the negotiator tries others, and pauses
            else:
                self._take(proposal, autocluster)

    def _turn_down(self, proposal: Proposal, why: Literal["released", "refused"]) -> None:
        self._queue.autoclusters.changed.add(proposal.want)
        self.demand.claim_ended(EndedClaim(proposal.claim, why))

    def kept_from(self, job: Job) -> str:
        if job.idle_list is None:
            return ""
        worker, when = self._queue.autoclusters.by_id[job.idle_list.autocluster].kept_from
        return worker if self._now() - when < REFUSAL_LIFETIME else ""

    def retire(self, message: RetireClaims) -> None:
        for claim in filter(None, map(self.claims.get, message.claims)):
            if not claim.is_retiring:
                self._decisions.claim(claim, "takes no more jobs", "the negotiator wants its slot")
            claim.is_retiring = True
            if not claim.is_busy:
                self.release(claim, "released")
            elif message.preempt_after is None:
                self._preempted.pop(claim, None)
            else:
                self._preempted[claim] = message.preempt_after

    def hold(self, message: HoldAutocluster) -> None:
        """There may be a great many jobs, so `tick` holds them."""
        code = HoldCode.JOB_POLICY_UNDEFINED
        self._to_hold[message.want] = Verdict("hold", message.reason, code, TOO_COSTLY)

    def _take(self, proposal: Proposal, autocluster: Autocluster) -> None:
        worker = self.worker(proposal.incarnation, proposal.machine)
        claim = Claim(
            proposal.claim,
            worker,
            "pending",
            self._now(),
            proposal.weight,
            autocluster.ad.project(ACCOUNTING),
            autocluster.claim_key,
            autocluster.id,
            proposal.slot,
        )
        requested = any(other.state != "active" for other in worker.claims.values())
        self.claims[claim.id] = worker.claims[claim.id] = claim
        self._unanswered[claim] = None
        if autocluster.limit is not None:
            worker.suspects[claim] = autocluster.limit
        self.demand.cover(claim.want, 1)
        self.demand.claim_changed(claim)
        if worker.link:
            self.request(claim)
        elif not requested:
            self._queue.journal.instruct(proposal)

    def request(self, claim: Claim) -> None:
        if (autocluster := self._queue.autoclusters.by_id.get(claim.want)) is None:
            self.end(claim, "released")
        elif claim.worker.may_have(autocluster.first):
            self.send(claim.worker, RequestClaim(claim.id, autocluster.ad.own(), claim.slot_name))
        else:
            self.end(claim, "refused")

    def unreachable(self, incarnation: str) -> None:
        """The broker could not ask this worker to connect."""
        if (worker := self.workers.get(incarnation)) and not worker.link:
            self.end_unused(worker)

    # From workers.

    def granted(self, worker: Worker, message: ClaimGranted) -> None:
        if worker.owner:
            message = checked_grant(message, worker.name)
        if message.machine is not None:
            worker.machine.clear()  # in place, as the slots of its other claims are laid over it
            worker.machine.assign(message.machine)
        claim = worker.claims.get(message.claim)
        if claim is None:
            self.send(worker, ReleaseClaim(message.claim))
        elif claim.state != "active":
            self._move(claim, "active")
            claim.slot, claim.max_queued = ClassAd(message.slot, worker.machine), message.max_queued
            if not worker.owner:  # or the negotiator's figure stands, which is from the config
                claim.weight = claim.slot.number("SlotWeight", claim.weight)
            claim.suits[claim.want] = True
            self._decisions.claim(claim, "granted", routine=True)
            self._supply(claim)

    def declined(self, worker: Worker, message: ClaimEnded) -> None:
        if claim := worker.claims.get(message.claim):
            verb = "ended" if claim.state == "active" else "refused"
            self._decisions.claim(claim, f"{verb} by its worker", message.reason)
            claim.is_retiring = True
            if not claim.is_busy:
                self.release(claim, "released" if claim.state == "active" else "refused")

    def dequeued(self, worker: Worker, attempt: Attempt) -> None:
        if (activation := worker.attempts.get(attempt)) and activation.job.is_ahead:
            activation.claim.since = self._now()
            self._lifecycle.dequeued(activation.job)

    def returned(self, worker: Worker, attempts: list[Attempt]) -> None:
        """The last is taken back first, so that they keep their order."""
        claims: dict[Claim, None] = {}
        for activation in filter(None, map(worker.attempts.get, reversed(attempts))):
            if not activation.running:
                self.take_back(activation)
                claims[activation.claim] = None
        for claim in claims:
            self._supply(claim)

    def take_back(self, activation: Activation) -> None:
        """Undo the sending of a job that is known not to have had its turn."""
        if activation.job.run:
            self._lifecycle.returned(activation.job)
        activation.claim.window = 0
        self.detach(activation)

    def ended(self, worker: Worker, result: JobEnded) -> None:
        self.send(worker, ResultStored(result.attempt))
        if (activation := worker.attempts.get(result.attempt)) is None:
            return
        claim, job = activation.claim, activation.job
        if job.run:
            steps, began = METER.steps, METER.clock()
            self._lifecycle.dequeued(job)
            self._lifecycle.ended(job, _as_it_counts(job, result))
            self._charge(job.cluster.owner, steps, began)
        if result.outcome == "evicted":
            claim.is_retiring = True  # whatever the cause, it would likely strike the next job too
        claim.adjust_window(result)
        self.detach(activation)
        self._supply(claim)

    def start_failed(self, job: Job, reason: str) -> None:
        activation = self._activation_of(job)
        claim, code = activation.claim, HoldCode.JOB_POLICY_UNDEFINED
        claim.is_retiring = True  # its worker lacks the cluster's ad
        self.ended(
            claim.worker, JobEnded(activation.attempt, "held", reason=reason, hold_code=code)
        )

    def free_slot(self, job: Job) -> None:
        """Give back the slot of an attempt that has ended, whose outputs wait on its worker."""
        activation = self._activation_of(job)
        activation.holds_slot, claim = False, activation.claim
        claim.is_retiring = True
        if claim.id in self.claims and not claim.is_busy:
            self.release(claim, "released")

    def tick(self) -> Iterator[None]:
        """Yields wherever other work may come between."""
        now = self._now()
        self._queue.autoclusters.end_pauses()
        self.demand.throttle(set(filter(self._allowances.pause, self.demand.throttled)))
        for claim in filter(self._unanswered.__contains__, list(self._unanswered)):
            if now - claim.since < SLOW_AFTER:
                break
            if now - claim.since >= GIVE_UP_AFTER:
                self._decisions.claim(claim, "given up", f"no answer in {GIVE_UP_AFTER:g} s")
                self.release(claim, "unreachable")
            elif claim.state == "pending":
                self._move(claim, "slow")
            yield None
        for claim in filter(self._preempted.__contains__, list(self._preempted)):
            if now - claim.since >= self._preempted[claim]:
                self._preempt(claim)
            yield None
        yield from check_timers(self._queue, self._lifecycle)
        while self._to_hold:
            id, verdict = self._to_hold.popitem()
            while autocluster := self._queue.autoclusters.by_id.get(id):
                self._lifecycle.hold_or_remove(autocluster.first, verdict)
                yield None

    def _preempt(self, claim: Claim) -> None:
        del self._preempted[claim]
        for activation in claim.activations:
            if job := activation.running:
                self._decisions.note(job, "vacating", "asked to stop: preempted by the negotiator")
            self.stop(activation.job, "vacate", fast=False)

    def sort_backlog(self) -> Iterator[None]:
        """Put new jobs in line, and end those that ask not to run."""
        autoclusters = self._queue.autoclusters
        while autoclusters.backlog or autoclusters.noops:
            if autoclusters.noops:
                self._lifecycle.skip(autoclusters.noops.popleft())
            else:
                autoclusters.sort(autoclusters.backlog.take())
            yield None

    # The life of a claim.

    def release(self, claim: Claim, why: Literal["released", "refused", "unreachable"]) -> None:
        self.send(claim.worker, ReleaseClaim(claim.id))
        self.end(claim, why)

    def end(self, claim: Claim, why: Literal["released", "refused", "unreachable"]) -> None:
        if self.claims.get(claim.id) is not claim:
            return  # its slot went back before its result came
        self._stop_awaiting(claim)
        del self.claims[claim.id], claim.worker.claims[claim.id]
        claim.worker.suspects.pop(claim, None)
        self._preempted.pop(claim, None)
        self.demand.claim_ended(EndedClaim(claim.id, why))
        if not self.claims:
            self.demand.longest_lease = 0.0

    def end_unused(self, worker: Worker) -> None:
        for claim in list(worker.claims.values()):
            claim.is_retiring = True
            if not claim.is_busy:
                self._decisions.claim(claim, "given up", "there is no link to its worker")
                self.end(claim, "unreachable")

    def _move(self, claim: Claim, state: Literal["slow", "active"]) -> None:
        if state == "active":
            self._stop_awaiting(claim)
        else:
            self.demand.cover(claim.want, -1)
        claim.state = state
        self.demand.claim_changed(claim)

    def _stop_awaiting(self, claim: Claim) -> None:
        self._unanswered.pop(claim, None)
        if claim.state == "pending":
            self.demand.cover(claim.want, -1)

    def _charge(self, owner: str, steps: int, began: float) -> None:
        """For the costly evaluations since these readings of the meter."""
        if METER.steps == steps:
            return
        if self._allowances.charge(owner, METER.cost_since(steps, began)) > THROTTLE_AT:
            self.demand.throttle(self.demand.throttled | {owner})

    def _supply(self, claim: Claim) -> None:
        """Send the claim its next jobs, or give the claim back."""
        owner, steps, began = str(claim.accounting.get("Owner")), METER.steps, METER.clock()
        if (is_over := self.room() < 0) or self.demand.holds_back(owner):
            reason = "the schedd is over MAX_JOBS_RUNNING" if is_over else _HELD_BACK
            self._decisions.claim(claim, "takes no more jobs", reason)
            claim.is_retiring = True
        if not claim.is_retiring:
            self._starts.fill(claim)
        if not claim.is_busy:
            reason = (
                "it was to take no more jobs" if claim.is_retiring else "no idle job can use it"
            )
            self._decisions.claim(claim, "released", reason, routine=True)
            self.release(claim, "released")
        self._charge(owner, steps, began)

    def detach(self, activation: Activation) -> None:
        claim = activation.claim
        del claim.worker.attempts[activation.attempt]
        claim.activations.remove(activation)
        claim.worker.suspects.pop(claim, None)

    def stop(self, job: Job, why: StopReason, *, fast: bool) -> None:
        """Ask a job's worker to end its attempt, if it has one."""
        if job.run:
            activation = self._activation_of(job)
            activation.stop = why, fast
            self.send(activation.claim.worker, StopJob(activation.attempt, why, fast))

    def _activation_of(self, job: Job) -> Activation:
        assert job.run is not None
        return self.workers[job.run.incarnation].attempts[Attempt(*job.id, job.run.number)]


def _as_it_counts(job: Job, result: JobEnded) -> JobEnded:
    """An attempt whose job or files have since changed is an eviction, however it ended."""
    if job.run and job.run.is_outdated:
        reason = "The job or its files were changed after it was sent"
        return replace(result, outcome="evicted", reason=reason, hold_code=0)
    return result
