"""The one door to the schedd's state."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from condorpool.classad import Attrs
from condorpool.config import Config
from condorpool.job import Status
from condorpool.job.submitters import Submitters
from condorpool.schedd.state import actions
from condorpool.schedd.state.claims import StopReason
from condorpool.schedd.state.clock import Clock
from condorpool.schedd.state.dispatcher import Dispatcher
from condorpool.schedd.state.jobs import Cluster, Job, Mailbox
from condorpool.schedd.state.journal import DagAction, Journal, Link
from condorpool.schedd.state.leases import Leases
from condorpool.schedd.state.lifecycle import Lifecycle
from condorpool.schedd.state.local_jobs import LocalJobs
from condorpool.schedd.state.policy import Policy, Verdict
from condorpool.schedd.state.presence import Presence
from condorpool.schedd.state.queue import Queue
from condorpool.schedd.state.space import SpoolAccount
from condorpool.wire.message import Message
from condorpool.wire.messages.files import Attempt, File
from condorpool.wire.messages.negotiator import (
    HoldAutocluster,
    Proposals,
    RetireClaims,
    Significant,
)
from condorpool.wire.messages.queue import Act, Edit, Result
from condorpool.wire.messages.stories import DisconnectedJob, LostWorker
from condorpool.wire.messages.worker import WorkerHello


class ScheddState:
    """The queue, the claims, the leases and the spool's account.

    Services read `queue`, and change it only through these methods. Each change, and each message
    that is to follow it, goes into the `Journal`. What takes long is a generator, which yields
    wherever other work may come between.
    """

    def __init__(self, name: str, config: Config, journal: Journal, clock: Clock) -> None:
        self.queue = Queue(journal, clock)
        self.queue.counters.submitters = Submitters(config)
        self.policy = Policy(config)
        self.space = SpoolAccount(config)
        self._name, self._journal = name, journal
        self._lifecycle = Lifecycle(self.queue, self.policy)
        self._dispatcher = Dispatcher(name, self.queue, self.policy, self._lifecycle)
        self._leases = Leases(self.queue, self._dispatcher, self._lifecycle)
        self.presence = Presence(clock.wall)
        self.local = LocalJobs(self.queue, self.policy, self._lifecycle)
        self.local.configure(config)
        self.statistics = self._lifecycle.statistics
        self.demand = self._dispatcher.demand
        self.claims = self._dispatcher.claims
        self.workers = self._dispatcher.workers

    def recover(self, clusters: Iterable[tuple[Cluster, list[Job]]], outputs: list[str]) -> None:
        """Take up the stored clusters, each with its running jobs, and the manifests of outputs."""
        for cluster, running in clusters:
            self.queue.add(cluster)
            for job in running:
                (self.local if cluster.is_local else self._dispatcher).resume(job)
        for manifest in outputs:
            self.queue.add_output(manifest)

    def take_over(self, holds_volume: Callable[[], bool], overlap: float) -> None:
        """Begin as the volume's holder. An earlier one may renew leases for `overlap` seconds."""
        self._journal.holds_volume = holds_volume
        self._leases.allow_for_predecessor(overlap)

    def configure(self, config: Config) -> None:
        self.policy.configure(config)
        self.space.configure(config)
        self.local.configure(config)
        self.queue.counters.submitters = Submitters(config)

    # The negotiator.

    def negotiated(self, message: Proposals | RetireClaims | Significant | HoldAutocluster) -> None:
        if isinstance(message, Proposals):
            self._dispatcher.propose(message)
        elif isinstance(message, RetireClaims):
            self._dispatcher.retire(message)
        elif isinstance(message, HoldAutocluster):
            self._dispatcher.hold(message)
        else:
            self.queue.autoclusters.require(
                message.names, self.queue.clusters.values(), message.whole
            )

    def unreachable(self, incarnation: str) -> None:
        """The broker could not ask this worker to connect."""
        self._dispatcher.unreachable(incarnation)

    def room(self) -> int:
        """How many more claims it may take."""
        return self._dispatcher.room()

    def kept_from(self, job: Job) -> str:
        """The worker that an idle job was lately refused for the sake of a suspect, if any."""
        return self._dispatcher.kept_from(job)

    def sort_backlog(self) -> Iterator[None]:
        return self._dispatcher.sort_backlog()

    def check_claims(self) -> Iterator[None]:
        return self._dispatcher.tick()

    # Workers.

    def receive(self, link: Link, message: Message) -> None:
        """Handle one of `leases.NOTICES`."""
        self._leases.receive(link, message)

    def greet(self, link: Link, hello: WorkerHello, owner: str) -> None:
        """Take a hello from a link whose certificate has this owner, or none."""
        self._leases.greet(link, hello, owner)

    def link_lost(self, link: Link) -> None:
        self._leases.link_lost(link)

    def workers_died(
        self, instances: list[str], reason: str, overused: bool = False
    ) -> Iterator[None]:
        return self._leases.died(instances, reason, overused)

    def check_leases(self) -> Iterator[None]:
        return self._leases.tick()

    def running(self, link: Link, attempt: Attempt) -> Job | None:
        """The job of this attempt, if the attempt is current and this link's."""
        return self._leases.running(link, attempt)

    def confirm_lease(self, link: Link, attempt: Attempt, has_exited: bool) -> float:
        """As `ConfirmLease` is answered."""
        lease = self._leases.confirm(link, attempt)
        if lease and has_exited and (job := self.running(link, attempt)):
            self._lifecycle.transferring(job, None)
        return lease

    def link_to(self, job: Job) -> Link | None:
        if not job.run or job.cluster.is_local:
            return None
        return self.workers[job.run.incarnation].link

    def disconnected(self, job: Job) -> DisconnectedJob | None:
        if job.cluster.is_local or not (job.run and (attempt := job.attempt)):
            return None
        worker = self.workers[job.run.incarnation]
        return self._leases.disconnected(worker, worker.attempts[attempt])

    def lost_workers(self) -> Iterator[LostWorker | None]:
        for worker in [each for each in self.workers.values() if not each.link]:
            found = (self._leases.disconnected(worker, c) for c in worker.attempts.values())
            jobs = sorted(filter(None, found), key=lambda each: each.job)
            yield LostWorker(worker.name, self._name, jobs[0].since, jobs) if jobs else None

    def start_failed(self, attempt: Attempt, reason: str) -> None:
        """The `StartJob` of this attempt could not be sent."""
        if (job := self.queue.find(attempt[:2])) and job.attempt == attempt:
            self._dispatcher.start_failed(job, reason)

    def streamed(self, job: Job, piece: File) -> None:
        self._lifecycle.streamed(job, piece)

    def chirped(self, job: Job, attrs: Attrs, is_logged: bool) -> None:
        """A running job sets attributes that have passed `chirp.refusal`."""
        self._lifecycle.chirped(job, attrs, is_logged)

    def noted(self, job: Job, text: str) -> None:
        """A running job writes to its log."""
        self._lifecycle.noted(job, text)

    def checkpointed(self, job: Job, files: list[File]) -> None:
        self._lifecycle.checkpointed(job, files)

    def checkpoint_lost(self, job: Job) -> None:
        self.queue.drop_manifest(job.checkpoint)

    def transferring(self, job: Job, duration: float | None, *, must_wait: bool) -> None:
        """The attempt has ended, and its outputs are still on its worker."""
        self._lifecycle.transferring(job, duration)
        if must_wait:
            self._dispatcher.free_slot(job)
            self.pause_owners()

    def pause_owners(self) -> None:
        """Start no jobs of those whose results fill their part of the spool, and all others'."""
        self.demand.pause(self.space.paused_owners())

    # Users and policies.

    def reserve_clusters(self, ids: range, owner: str) -> None:
        self._journal.changes.reserved += ((id, owner) for id in ids)

    def add(self, cluster: Cluster) -> None:
        """Take in a cluster that is on disk already."""
        self.queue.add(cluster)
        self.statistics["JobsSubmitted"] += len(cluster.jobs)

    def act(self, job: Job, request: Act, user: str) -> tuple[Result, DagAction | None]:
        """Hold, release, remove or vacate a job. For a DAG, also return what its nodes are due."""
        if unsuited := actions.unsuited(job, request.action):
            return unsuited, None
        if request.action in ("force-remove", "vacate-fast"):
            is_removal = request.action == "force-remove"
            self._stop(job, "remove" if is_removal else "vacate", fast=True)
            if is_removal:
                if job.cluster.is_local:
                    self.local.forget(job)
                self._lifecycle.force_out(job)
            else:
                reason = actions.reason_for(request, user)
                self._lifecycle.decisions.note(job, "vacating", f"to be killed: {reason}")
        else:
            reason, code = actions.cause(request, user)
            self.enforce(job, Verdict(request.action, reason, code, request.subcode))
        if dag_action := actions.passed_to_nodes(self.queue, job, request, user):
            self._journal.changes.dag_actions.append(dag_action)
        return "done", dag_action

    def dag_action_applied(self) -> None:
        """The oldest has reached all of its nodes."""
        self._journal.changes.dag_actions_applied += 1

    def enforce(self, job: Job, verdict: Verdict) -> None:
        if verdict.verb == "release":
            self._lifecycle.release(job, verdict.reason)
            return
        if verdict.verb != "vacate":
            self._lifecycle.hold_or_remove(job, verdict)
        elif job.run:
            self._lifecycle.decisions.note(job, "vacating", f"asked to stop: {verdict.reason}")
        self._stop(job, verdict.verb, fast=False)

    def _stop(self, job: Job, why: StopReason, *, fast: bool) -> None:
        (self.local if job.cluster.is_local else self._dispatcher).stop(job, why, fast=fast)

    def edit(self, job: Job, request: Edit, has_inputs: bool = False) -> Result:
        """`has_inputs` says that the job has just been given the inputs that the edit names."""
        result = actions.edit(self.queue, job, request, has_inputs)
        if job.is_ahead and job.status == Status.IDLE and job.run and job.run.is_outdated:
            self._stop(job, "vacate", fast=True)
        if result == "done" and job.status == Status.HELD and not job.cluster.is_dag:
            names = ", ".join(request.attrs) or "JobPrio"  # values may be secret
            self._lifecycle.decisions.note(job, "edited", f"edited: {names}")
        return result

    def finish_dag(self, job: Job, exit_code: int) -> None:
        if job.status in (Status.RUNNING, Status.HELD):
            self._lifecycle.finish_dag(job, exit_code)

    def settle(self, job: Job) -> None:
        """Let a finished job leave, if it no longer asks to stay."""
        self.queue.settle(job)

    # Couriers.

    def delivered(self, job: Job) -> None:
        self._lifecycle.delivered(job)

    def undeliverable(self, job: Job, cause: str, are_outputs_whole: bool) -> None:
        self._lifecycle.undeliverable(job, cause, are_outputs_whole)

    def drop_output(self, manifest: str) -> None:
        """Forget an earlier attempt's outputs or a streamed piece, delivered or not."""
        self.queue.drop_output(manifest)

    def acknowledge(self, mailbox: Mailbox, cursor: int, skip: Sequence[int] = ()) -> None:
        self._journal.changes.acknowledged.append((mailbox, cursor, skip))
