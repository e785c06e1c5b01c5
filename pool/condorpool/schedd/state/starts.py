"""Chooses the jobs for a claim, and makes the messages that start them.

A job that is sent ahead stays idle until its worker says that it has had its turn. Only first
attempts are, and only behind short jobs of their own cluster.
"""

from condorpool.classad import Attrs, ClassAd, matches
from condorpool.errors import Error
from condorpool.job import HoldCode, Status
from condorpool.job.deferral import has_deferral
from condorpool.job.images import slot_accepts
from condorpool.job.match import expand_match, match_record
from condorpool.schedd.state.autoclusters import Autocluster
from condorpool.schedd.state.claims import Activation, Claim, Worker
from condorpool.schedd.state.deferrals import delay_of
from condorpool.schedd.state.demand import DemandReport
from condorpool.schedd.state.jobs import SECRET, Job, Run
from condorpool.schedd.state.journal import PendingStart
from condorpool.schedd.state.lifecycle import Lifecycle
from condorpool.schedd.state.policy import Policy, Verdict
from condorpool.schedd.state.queue import Queue
from condorpool.schedd.state.suspects import limit_of, may_join
from condorpool.wire.messages.files import Attempt
from condorpool.wire.messages.worker import (
    SharedJob,
    StartJob,
)

MIN_LEASE, MAX_LEASE = 5.0, 14 * 86400.0
_MAX_VERDICTS = 64


class Starts:
    """Sends idle jobs on the claims that workers have granted."""

    def __init__(
        self, queue: Queue, policy: Policy, lifecycle: Lifecycle, demand: DemandReport
    ) -> None:
        self._queue, self._policy, self._lifecycle, self._demand = queue, policy, lifecycle, demand
        self._now = queue.clock.steady

    def fill(self, claim: Claim) -> None:
        """Start a job if the claim has none, and send as many ahead as its window has room for."""
        if (slot := claim.slot) is None:
            return
        if not claim.activations and (job := self._next_job(claim, slot)):
            try:
                filled_in = _fill_in(job, slot) if job.mentions_slot else {}
            except Error as error:
                hold = Verdict("hold", str(error), HoldCode.JOB_POLICY_UNDEFINED)
                self._lifecycle.hold_or_remove(job, hold)
            else:
                self._start(claim, slot, job, filled_in)
        if claim.is_busy and not claim.worker.suspects:
            self._fill_window(claim, slot)

    def _fill_window(self, claim: Claim, slot: ClassAd) -> None:
        if (link := claim.worker.link) is None or link.congested:
            return
        while len(claim.activations) <= claim.window and (job := self._next_job(claim, slot)):
            if not (claim.shares_with(job) and _may_go_ahead(job)) or self._is_scarce(job):
                return
            run = self._new_run(claim, job)
            as_running = self._lifecycle.send_ahead(job, run, slot)
            attempt = self.attach(claim, job, run)
            start = StartJob(claim.id, attempt, run.lease, job.own() | as_running, is_ahead=True)
            self._send(claim, PendingStart(start, *job.input_manifests, "", ()))

    def _is_scarce(self, job: Job) -> bool:
        """Half of the idle jobs that `max_idle` lets in stay in line, or other claims would end."""
        if not (job.cluster.deferred and job.idle_list):
            return False
        others = self._queue.autoclusters.by_id[job.idle_list.autocluster].idle - 1
        return 2 * others < job.cluster.counts[Status.IDLE]

    def _next_job(self, claim: Claim, slot: ClassAd) -> Job | None:
        if len(claim.suits) > _MAX_VERDICTS:
            claim.suits.clear()
        autoclusters = self._queue.autoclusters
        candidates, suspects = autoclusters.candidates(claim.claim_key), claim.worker.suspects
        is_for_a_suspect = suspects.pop(claim, None) is not None
        if own := autoclusters.by_id.get(claim.want):
            candidates.insert(0 if is_for_a_suspect else len(candidates), own)
        for autocluster in candidates:
            if suspects and not may_join(autocluster.limit, suspects.values()):
                continue
            needs_check = claim.worker.owner or not autocluster.is_ordinary
            if needs_check and not _may_start(claim.worker, slot, autocluster):
                continue
            if autocluster.id not in claim.suits:
                claim.suits[autocluster.id] = matches(autocluster.ad, slot)
            if claim.suits[autocluster.id]:
                return autocluster.first
        return None

    def _start(self, claim: Claim, slot: ClassAd, job: Job, filled_in: Attrs) -> None:
        """`filled_in` has the attributes in which `$$()` was expanded."""
        run, ad = self._new_run(claim, job), job.unpacked()
        delay = delay_of(ad, self._queue.clock.wall())
        self._lifecycle.dispatch(job, run, slot)
        attempt, claim.since = self.attach(claim, job, run), self._now()
        start = StartJob(claim.id, attempt, run.lease, job.own() | filled_in, delay=delay)
        if not claim.shares_with(job):
            start.shared = SharedJob(job.cluster.ad.own())
            claim.shared, claim.shared_inputs, claim.window = job.cluster, job.input_manifests[0], 0
        checkpoint = job.checkpoint if attempt.number > 1 and ad.integer("NumCkpts") else ""
        superseded = set(job.resent.superseded) if job.resent else ()
        self._send(claim, PendingStart(start, *job.input_manifests, checkpoint, superseded))

    def _new_run(self, claim: Claim, job: Job) -> Run:
        worker, ad = claim.worker, job.unpacked()
        lease = ad.number("JobLeaseDuration") or self._policy.default_lease
        return Run(
            ad.integer("NumShadowStarts") + 1,
            claim.id,
            claim.weight,
            min(max(MIN_LEASE, lease), MAX_LEASE),
            worker.name,
            worker.incarnation,
            worker.instance,
        )

    def attach(self, claim: Claim, job: Job, run: Run) -> Attempt:
        """Note that a job's attempt is on a claim."""
        worker, attempt = claim.worker, Attempt(*job.id, run.number)
        worker.attempts[attempt] = activation = Activation(
            claim, job, attempt, run.lease, self._now()
        )
        claim.activations.append(activation)
        self._demand.longest_lease = max(self._demand.longest_lease, run.lease)
        worker.shortest_lease = min(worker.shortest_lease, run.lease)
        if run.number > 1 and (limit := limit_of(job.ad)) is not None:
            worker.suspects[claim] = limit
        return attempt

    def _send(self, claim: Claim, start: PendingStart) -> None:
        if link := claim.worker.link:
            self._queue.journal.send(link, start)


def _may_go_ahead(job: Job) -> bool:
    """Whether its start would be the same a moment later."""
    if job.mentions_slot:
        return False
    ad = job.unpacked()
    return not (ad.integer("NumShadowStarts") or has_deferral(ad))


def _fill_in(job: Job, slot: ClassAd) -> Attrs:
    """Expand `$$()`, and note in the job's ad what it stood for."""
    attrs = ClassAd(job.cluster.ad.own() | job.own()).own()
    filled_in = expand_match(attrs, slot)
    public = {name: value for name, value in filled_in.items() if name.lower() not in SECRET}
    job.set(match_record(attrs, public, slot))
    return filled_in


def _may_start(worker: Worker, slot: ClassAd, autocluster: Autocluster) -> bool:
    """An on-demand worker's ad is not asked for each job: a claim serves only one image."""
    if not worker.may_have(autocluster.first):
        return False
    return bool(worker.owner) or slot_accepts(autocluster.ad, slot)
