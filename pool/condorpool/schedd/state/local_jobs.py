"""The attempts of local jobs: those of the local and scheduler universes, other than DAGs.

Only a job's own agent can run it, so nothing is requeued for an agent's silence, however long.
"""

from collections import Counter
from collections.abc import Iterator

from condorpool.classad import ClassAd, Expr, unparse
from condorpool.classad.allowance import Allowances
from condorpool.classad.budget import METER
from condorpool.config import Config
from condorpool.job import Status
from condorpool.job.universe import LOCAL_UNIVERSE, SCHEDULER_UNIVERSE
from condorpool.schedd.state.claims import StopReason
from condorpool.schedd.state.jobs import Job, Mailbox, Run
from condorpool.schedd.state.lifecycle import Lifecycle
from condorpool.schedd.state.policy import Policy, with_current_run
from condorpool.schedd.state.queue import Queue
from condorpool.wire.messages.files import Attempt
from condorpool.wire.messages.local import LocalOrders, LocalStart, ReportLocalJobs
from condorpool.wire.messages.worker import JobEnded, StopJob

MAX_STARTS = 6
"""In one answer, so that their ads fit a frame."""
MAX_REFUSALS = 200
"""So many waiting jobs are found unable to start, before the search ends."""
_KNOBS = {LOCAL_UNIVERSE: "START_LOCAL_UNIVERSE", SCHEDULER_UNIVERSE: "START_SCHEDULER_UNIVERSE"}
_NEVER_ARRIVED = "The machine that submitted the job has no record of this attempt"


class LocalJobs:
    """Answers agents' reports with the jobs to start and to stop."""

    def __init__(self, queue: Queue, policy: Policy, lifecycle: Lifecycle) -> None:
        self._queue, self._policy, self._lifecycle = queue, policy, lifecycle
        self._running: dict[Mailbox, dict[Attempt, Job]] = {}
        self._stops: dict[Job, tuple[StopReason, bool]] = {}
        self._to_judge: set[Job] = set()
        self._start: dict[int, Expr | None] = {}
        self._allowances = Allowances(queue.clock.steady)

    def configure(self, config: Config) -> None:
        self._start = {universe: config.expr(knob) for universe, knob in _KNOBS.items()}

    def resume(self, job: Job) -> None:
        """Take up a job that has a run."""
        assert job.attempt is not None
        self._running.setdefault(job.cluster.mailbox, {})[job.attempt] = job

    def has_work(self, mailbox: Mailbox) -> bool:
        return mailbox in self._running or bool(self._queue.autoclusters.local.of(mailbox))

    def stop(self, job: Job, why: StopReason, *, fast: bool) -> None:
        if job.run:
            self._stops[job] = why, fast

    def judge_later(self, job: Job) -> None:
        """A periodic expression is true of it, but it may have ended long ago."""
        self._to_judge.add(job)

    def forget(self, job: Job) -> None:
        """Its run is about to end."""
        if job.attempt:
            del (running := self._running[job.cluster.mailbox])[job.attempt]
            if not running:
                del self._running[job.cluster.mailbox]
        self._stops.pop(job, None)
        self._to_judge.discard(job)

    def answer(self, mailbox: Mailbox, report: ReportLocalJobs) -> LocalOrders:
        """No job starts while its owner has a pause for costly evaluations."""
        steps, began = METER.steps, METER.clock()
        ours, running = dict(self._running.get(mailbox, {})), dict(report.running)
        results = {result.attempt: result for result in report.ended}
        for attempt, job in ours.items():
            if attempt in running:
                self._runs(job, running[attempt])
            else:
                self.forget(job)
                result = results.get(attempt) or JobEnded(attempt, "evicted", reason=_NEVER_ARRIVED)
                result.outputs = []
                self._lifecycle.ended(job, result)
        stops = (self._stop_for(attempt, ours.get(attempt)) for attempt in running)
        orders = LocalOrders([], list(filter(None, stops)))
        # An attempt that this queue does not know, as after a restore, has to end first.
        busy = {attempt[:2] for attempt in running}
        if not self._allowances.pause(mailbox.owner):
            for job in self._choose(mailbox, report.host, busy):
                orders.start.append(self._dispatch(job, report.host))
        if METER.steps != steps:
            self._allowances.charge(mailbox.owner, METER.cost_since(steps, began))
        orders.gone = [id for id in report.clusters if id not in self._queue.clusters]
        return orders

    def obstacle(self, job: Job) -> str:
        """What keeps an idle job from starting once its agent asks, if anything does."""
        machine = self._machine(job.cluster.state.host, self._counts(job.cluster.mailbox))
        return self._obstacle(job, machine)

    def _runs(self, job: Job, started: float | None) -> None:
        if started is not None:
            self._lifecycle.started(job, started)
        if job in self._to_judge and job.status == Status.RUNNING:
            verdict = self._policy.periodic(with_current_run(job.ad, self._queue.now), job.status)
            if verdict and verdict.verb == "vacate":
                self.stop(job, "vacate", fast=False)
            elif verdict:
                self._lifecycle.hold_or_remove(job, verdict)
        self._to_judge.discard(job)

    def _stop_for(self, attempt: Attempt, job: Job | None) -> StopJob | None:
        if job is None:
            return StopJob(attempt, "remove", fast=True)
        if job in self._stops:
            return StopJob(attempt, *self._stops[job])
        if job.status == Status.RUNNING:
            return None
        return StopJob(attempt, "remove" if job.status == Status.REMOVED else "hold")

    def _choose(self, mailbox: Mailbox, host: str, busy: set[tuple[int, int]]) -> list[Job]:
        counts, chosen, refusals, steps = self._counts(mailbox), list[Job](), 0, METER.steps
        for job in self._candidates(mailbox, host, counts):
            if job.id in busy or self._obstacle(job, self._machine(host, counts)):
                refusals += 1
            else:
                chosen.append(job)
                counts[_universe(job)] += 1
            if len(chosen) == MAX_STARTS or refusals == MAX_REFUSALS or METER.steps != steps:
                break
        return chosen

    def _candidates(self, mailbox: Mailbox, host: str, counts: Counter[int]) -> Iterator[Job]:
        """Clusters by priority and age, each for as long as its jobs may differ or are taken."""
        lines, full = self._queue.autoclusters.local.of(mailbox), set[int]()
        for cluster in sorted(lines, key=lambda each: (-_priority(lines[each]), each.id)):
            for job in lines[cluster]:
                universe, taken = _universe(job), counts.total()
                if universe in full or self._is_full(universe, self._machine(host, counts)):
                    full.add(universe)
                    break
                yield job
                is_like_the_rest = not (job.changed or "requirements" in cluster.state.varying)
                if counts.total() == taken and is_like_the_rest:
                    break

    def _is_full(self, universe: int, machine: ClassAd) -> bool:
        """Whether the knob is false whatever the job."""
        start = self._start[universe]
        return start is not None and start.evaluate(machine, ClassAd()) is False

    def _obstacle(self, job: Job, machine: ClassAd) -> str:
        ad, start = job.ad, self._start[_universe(job)]
        if start is not None and start.evaluate(machine, ad) not in (True, 1):
            return f"The pool's {_KNOBS[_universe(job)]}, {unparse(start)}, is not true"
        # Requirements that were written for a worker are undefined here, and mean nothing.
        if ad.evaluate("Requirements", machine) is False:
            return f"Its requirements, {unparse(ad['Requirements'])}, are false"
        return ""

    def _counts(self, mailbox: Mailbox) -> Counter[int]:
        return Counter(map(_universe, self._running.get(mailbox, {}).values()))

    def _machine(self, host: str, counts: Counter[int]) -> ClassAd:
        """What stands for HTCondor's schedd ad."""
        return ClassAd(
            {
                "Machine": host,
                "TotalLocalJobsRunning": counts[LOCAL_UNIVERSE],
                "TotalSchedulerJobsRunning": counts[SCHEDULER_UNIVERSE],
            }
        )

    def _dispatch(self, job: Job, host: str) -> LocalStart:
        number = job.unpacked().integer("NumShadowStarts") + 1
        run = Run(
            number, claim="", weight=0.0, lease=0.0, machine=host, incarnation="", instance=""
        )
        self._lifecycle.dispatch(job, run, ClassAd({"Name": host}))
        self.resume(job)
        return LocalStart(Attempt(*job.id, number), job.cluster.ad.own() | job.own())


def _universe(job: Job) -> int:
    return job.cluster.ad.integer("JobUniverse")


def _priority(line: dict[Job, None]) -> int:
    return next(iter(line)).ad.integer("JobPrio")
