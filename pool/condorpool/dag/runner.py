"""Carries out one DAG: notes what has happened, asks the scheduler, and does what it says.

No node is submitted twice, wherever the runner is killed. A node's cluster id is on disk before its
jobs are sent; a new runner sends again what it has not seen arrive, under the same id; and a schedd
takes each id only once. Only a restore from backup makes a node run again: see `audit`.
"""

import time
from functools import partial

from condorpool.classad import Attrs, ClassAd
from condorpool.classad.quoting import environment_of
from condorpool.client import dags, submission
from condorpool.client.agent_state.state_dir import StateDir, dag_events_path
from condorpool.client.images import require_runnable_images
from condorpool.client.pool import Pool
from condorpool.client.profile import NoPool
from condorpool.client.submission import context_of
from condorpool.dag import launch, reports
from condorpool.dag.audit import Auditor, DagForgotten
from condorpool.dag.events import EventReader
from condorpool.dag.facts import (
    EventsRead,
    Fact,
    Forgotten,
    JobChanged,
    Placed,
    Requeued,
    Unplaceable,
)
from condorpool.dag.graph import DagError
from condorpool.dag.journal import Journal
from condorpool.dag.nodes import NodeJobs
from condorpool.dag.plan import Options, Paths
from condorpool.dag.publisher import Publisher
from condorpool.dag.replay import replay
from condorpool.dag.reporter import Reporter
from condorpool.dag.scheduler import DagStatus, NodeRun, Phase
from condorpool.dag.scripts import Scripts, macros_for
from condorpool.dag.submit_file import runs_dagman
from condorpool.errors import Error
from condorpool.submit import Cluster, Context
from condorpool.util.poller import Poller
from condorpool.wire.errors import Refused, Unreachable
from condorpool.wire.messages.queue import MAX_RESERVED

BATCH = 200
"""Nodes in one submission, and so for one commit."""
REPORT_INTERVAL = 1.0
RETRY_PAUSE, LONGEST_RETRY_PAUSE = 0.5, 30.0
"""Nodes that are refused for now wait ever longer, since each try reads all their inputs."""
TIMEOUT = 60.0
"""Without the schedd for so long, it makes way for a successor, which may have a newer login."""
MAX_WARNINGS = 100


class _TakenBack(Exception):
    """Facts that the scheduler has acted on no longer hold."""


class Runner:
    """The I/O of one running DAG, around its `Scheduler`. `state_dir` is that of its agent."""

    def __init__(self, pool: Pool, journal: Journal, state_dir: StateDir) -> None:
        self._state_dir = state_dir
        self._pool = pool
        self._journal = journal
        self._plan = plan = journal.plan
        self._scheduler = replay(plan, journal.facts)
        self._reporter = Reporter(plan, self._scheduler)
        self._scripts = Scripts(plan, self._reporter.say)
        offset = next((f.offset for f in reversed(journal.facts) if isinstance(f, EventsRead)), 0)
        path = dag_events_path(state_dir.directory, plan.cluster)
        self._events = EventReader(path, plan.cluster, offset)
        self._auditor = Auditor(
            pool, plan, self._scheduler, self._events, state_dir.mailbox(), bool(journal.facts)
        )
        update = partial(dags.update, pool, plan.cluster, plan.paths.journal)
        self._publisher = Publisher(plan, self._scheduler, update, self._warn)
        self._node_jobs = NodeJobs(plan)
        self._poller = Poller()

        # Work that the scheduler has handed out stays here until the schedd has answered.
        self._unsent = self._scheduler.unconfirmed()
        self._unremoved: list[int] = []
        self._unrecorded: list[Fact] = []
        self._refused: set[str] = set()
        self._last_id = max((f.cluster for f in journal.facts if isinstance(f, Placed)), default=0)
        self._warned: set[str] = set()
        self._reported: Attrs = {}
        self._report_due = self._submit_due = 0.0
        self._submit_pause = RETRY_PAUSE

    def run(self) -> bool:
        """True when the DAG has ended; false if a new runner is to go on from the journal.

        `NoPool` is raised if the pool goes away first.
        """
        self._greet()
        try:
            self._run_nodes()
            while not self._finish():
                self._run_nodes()
        except _TakenBack:
            return False
        except DagForgotten:
            self._finish_forgotten()
        finally:
            self._scripts.close()
        self._journal.delete()
        return True

    def _run_nodes(self) -> None:
        last_step = time.monotonic()
        while self._scheduler.exit_code is None:
            if self._pool.profile.gone:
                raise NoPool("the pool is gone")
            try:
                self._step()
                last_step = time.monotonic()
            except Refused as error:
                self._rest_after(error)
            except Unreachable as error:
                if time.monotonic() - last_step > TIMEOUT and not self._scripts.running():
                    raise
                self._rest_after(error)

    def _rest_after(self, error: Error) -> None:
        self._warn(f"will try again: {error}")
        time.sleep(RETRY_PAUSE)

    def _step(self) -> None:
        self._take_news()
        if self._auditor.is_due:
            self._audit()
        self._remove_jobs()
        self._start_scripts()
        has_submitted = self._submit_if_due()
        self._report()
        self._publisher.publish_if_due()
        if not has_submitted and self._scheduler.exit_code is None:
            self._poller.pause()

    def _take_news(self) -> None:
        if news := self._events.read():
            read = EventsRead(own_log=self._plan.own_log_start, offset=self._events.offset)
            self._unrecorded += [*news, read]
        self._record(list(self._scripts.ended()))
        changes = [fact for fact in self._unrecorded if isinstance(fact, JobChanged)]
        # A removal of the whole DAG must be known before the failures that it causes.
        if self._events.has_own_news or any(change.state == "removed" for change in changes):
            self._check_own_job()
        self._auditor.notice(changes)
        news, self._unrecorded = self._unrecorded, []
        self._record(news)

    def _check_own_job(self) -> None:
        was_held = self._scheduler.is_held
        self._record(self._auditor.own_job())
        if was_held and not self._scheduler.is_held:
            self._submit_due, self._submit_pause = 0.0, RETRY_PAUSE

    def _audit(self) -> None:
        self._check_own_job()
        unsent = {run.attempt.cluster for run in self._unsent if _is_unsent(run)}
        facts, strays = self._auditor.nodes(unsent)
        self._unremoved += strays
        self._unsent = [r for r in self._unsent if r.attempt.cluster not in self._auditor.found]
        self._record(facts)
        if any(isinstance(fact, Requeued) for fact in facts):
            self._reporter.say("The queue was restored, and runs nodes again that had ended.")
            raise _TakenBack

    def _greet(self) -> None:
        plan, say = self._plan, self._reporter.say
        self._reporter.start()
        if self._journal.facts:
            self._scheduler.news.clear()
            say(f"Resuming the DAG of job {plan.cluster}.0 from its journal.")
            return
        say(f"Starting {' '.join(plan.options.files)} as job {plan.cluster}.0.")
        say(*(f"Warning: {warning}" for warning in plan.warnings))
        if plan.rescued_from:
            say(f"Running in rescue mode, from {plan.rescued_from}.")
        self._reporter.graph()

    def _record(self, facts: list[Fact]) -> None:
        if facts:
            self._journal.append(facts)
            self._poller.hurry()
            # A job that has ended may have made room.
            self._submit_due = min(self._submit_due, time.monotonic() + RETRY_PAUSE)
        before = self._scheduler.status
        for fact in facts:
            self._scheduler.apply(fact)
        self._reporter.say(*self._scheduler.news)
        self._scheduler.news.clear()
        if before < DagStatus.ABORTED <= self._scheduler.status:
            self._scripts.kill(self._scheduler.is_abandoned)

    def _start_scripts(self) -> None:
        for run, when in self._scheduler.take_scripts(time.time(), self._scripts.running()):
            macros = macros_for(run, when, self._scheduler, self._plan.cluster)
            self._scripts.start(run, when, macros)

    def _remove_jobs(self) -> None:
        self._unremoved += self._scheduler.take_removals()
        if self._unremoved:
            ours, reason = self._auditor.is_node, f"Removed by DAG {self._plan.cluster}"
            self._pool.remove(*self._unremoved, constraint=ours, reason=reason)
            self._unremoved = []

    def _submit_if_due(self) -> bool:
        if time.monotonic() < self._submit_due:
            return False
        try:
            has_submitted = self._submit_nodes()
        except Refused as error:
            self._check_own_job()
            if self._scheduler.is_held:
                return False
            self._warn(f"will try again: {error}")
            self._submit_due = time.monotonic() + self._submit_pause
            self._submit_pause = min(2 * self._submit_pause, LONGEST_RETRY_PAUSE)
            return False
        self._submit_pause = RETRY_PAUSE
        return has_submitted

    def _submit_nodes(self) -> bool:
        runs = [run for run in self._unsent if _is_unsent(run)]
        self._unsent = runs = runs or self._scheduler.take_nodes(BATCH)
        if not runs or self._scheduler.is_held:
            return False
        new = [run for run in runs if run.phase is Phase.READY]
        first = self._reserve(len(new)) if new else 0
        ids = {run: first + index for index, run in enumerate(new)}
        context = context_of(self._pool, self._plan.environ)
        facts: list[Fact] = []
        clusters: dict[str, Cluster] = {}
        for run in runs:
            name = run.node.name
            try:
                cluster = self._jobs_of(run, ids.get(run, run.attempt.cluster), context)
            except (Unreachable, NoPool):
                raise
            except (Error, OSError) as error:
                facts.append(Unplaceable(name, str(error)))
                continue
            if run in ids:
                facts.append(Placed(name, cluster.id, len(cluster.procs)))
            if cluster.procs:
                clusters[name] = cluster
        self._record(facts)
        self._journal.sync()
        self._send(clusters)
        self._unsent = []
        return True

    def _reserve(self, count: int) -> int:
        """The first of some ids that no node has had, though a restored queue may offer those."""
        reserve = partial(submission.reserve, self._pool)
        while (first := reserve(count)) <= self._last_id:
            if (used := self._last_id - (first + count - 1)) > 0:
                reserve(min(used, MAX_RESERVED))
        self._last_id = first + count - 1
        return first

    def _jobs_of(self, run: NodeRun, cluster_id: int, context: Context) -> Cluster:
        if run.node.kind == "subdag":
            options = self._node_jobs.options_of_subdag(run.node)
            cluster = self._subdag_job(run, cluster_id, context, options)
        else:
            macros = {
                "RETRY": str(run.attempt.retry),
                "DAG_STATUS": str(self._scheduler.status.value),
                "FAILED_COUNT": str(self._scheduler.phases[Phase.FAILED]),
            }
            expansion = self._node_jobs.expand(run.node, macros, context, cluster_id)
            expansion.require_runnable()
            if run.phase is not Phase.QUEUED:  # or its jobs may be in the queue already
                require_runnable_images(self._pool, expansion.clusters)
            for warning in expansion.warnings:
                self._warn(warning)
            [cluster] = expansion.clusters or [Cluster(cluster_id, {}, [])]
            if runs_dagman(job := ClassAd(cluster.ad)):
                context = context._replace(environ={**context.environ, **environment_of(job)})
                cluster = self._subdag_job(
                    run, cluster_id, context, self._node_jobs.options_in(job)
                )
        cluster.ad.setdefault("JobBatchName", self._plan.batch_name)
        cluster.ad.update(self._node_jobs.marks(run.node))
        cluster.ad["DAGManNodeRetry"] = run.attempt.retry
        return cluster

    def _subdag_job(
        self, run: NodeRun, cluster_id: int, context: Context, options: Options
    ) -> Cluster:
        context = self._node_jobs.context_for(run.node, context)._replace(environ=context.environ)
        paths = Paths.of(options, context.cwd)
        if run.phase is Phase.QUEUED:
            # Its journal was made before its id was noted. If that is gone, it has run already.
            plan = Journal.plan_in(paths.journal)
            if plan and plan.cluster == cluster_id:
                return launch.job_of(plan, context)
            return Cluster(cluster_id, {}, [])
        if any(self._pool.jobs(constraint=launch.is_run_of(paths), attributes="ClusterId")):
            raise DagError(f"{run.node.source} is running already")
        plan = launch.launch(
            options,
            context,
            lambda: cluster_id,
            may_repeat=True,
            parent=self._plan.cluster,
            keep_submit_file=run.node.kind != "subdag",
        )
        return launch.job_of(plan, context)

    def _send(self, clusters: dict[str, Cluster]) -> None:
        """All at once; or, if that is refused, singly, so that only the culprit fails."""
        try:
            warnings = submission.send(
                self._pool, list(clusters.values()), None, self._state_dir, self._plan.environ
            )
            for warning in warnings:
                self._warn(warning)
            self._refused.difference_update(clusters)
        except (Unreachable, NoPool):
            raise
        except Error as error:
            if len(clusters) == 1:
                if isinstance(error, Refused) and error.may_pass:
                    raise
                self._record([self._failure(*each, error) for each in clusters.items()])
                return
            for name, cluster in clusters.items():
                self._send({name: cluster})

    def _failure(self, name: str, cluster: Cluster, error: Error) -> Fact:
        """A node gets a second id, since a restored queue refuses one that it has forgotten."""
        if isinstance(error, Refused) and name not in self._refused:
            self._refused.add(name)
            return Forgotten(cluster.id)
        return Unplaceable(name, str(error))

    def _report(self) -> None:
        if time.monotonic() < self._report_due:
            return
        progress = reports.progress(self._scheduler, self._scripts.running()["HOLD"])
        if progress == self._reported:
            self._reporter.no_progress()
            return
        self._report_due = time.monotonic() + REPORT_INTERVAL
        self._reporter.progress()
        self._advertise(progress)
        self._reported = progress

    def _advertise(self, progress: Attrs) -> None:
        attrs = progress | {"DAG_AdUpdateTime": int(time.time())}
        self._pool.edit(attrs, self._plan.cluster, constraint=self._auditor.is_own_job)

    def _finish(self) -> bool:
        """End the DAG's job, unless it turns out to have been removed meanwhile.

        All files are written first, since the job's end is what people wait for. The schedd
        decides between that end and a removal, and so the report may have to be put right.
        """
        scheduler, cluster, own = self._scheduler, self._plan.cluster, self._auditor.is_own_job
        self._audit()
        if (exit_code := scheduler.exit_code) is None:
            return False
        self._remove_jobs()
        self._scripts.close()
        self._reporter.say(*reports.outcome_lines(scheduler))
        self._reporter.progress()
        is_removed = scheduler.status is DagStatus.REMOVED
        if needs_rescue := bool(exit_code or scheduler.status is DagStatus.NODE_FAILED):
            self._reporter.rescue()
        self._publisher.publish_end(exit_code, self._plan.rescue_file if needs_rescue else "")
        if is_removed:
            self._pool.remove(cluster, constraint=own, reason="it was removed before a restore")
            self._reporter.exit(exit_code)
            return True
        self._advertise(reports.progress(scheduler))
        self._reporter.exit(exit_code)
        try:
            end_job(self._pool, cluster, own, exit_code)
            removal = self._auditor.removal()
        except BaseException:
            self._reporter.retract_exit()
            raise
        if removal:
            self._reporter.retract_exit()
            self._record(removal)
        return not removal

    def _finish_forgotten(self) -> None:
        """No FINAL node is run: its jobs would name a DAG that does not exist."""
        why = f"The schedd has no record of job {self._plan.cluster}.0, as after a restore."
        self._scripts.close()
        self._pool.remove(constraint=self._auditor.is_node, reason=why)
        self._reporter.say(why)
        self._reporter.progress()
        self._reporter.rescue()
        self._reporter.exit(1)
        self._reporter.abort(why)

    def _warn(self, warning: str) -> None:
        if warning not in self._warned and len(self._warned) < MAX_WARNINGS:
            self._warned.add(warning)
            self._reporter.say(f"Warning: {warning}")


def end_job(pool: Pool, cluster: int, constraint: str, exit_code: int) -> None:
    """End a DAG's own job, if it is in the queue and meets the constraint."""

    def is_queued() -> bool:
        return any(list(pool.jobs(cluster, constraint=constraint, attributes="ClusterId")))

    try:
        if is_queued():
            submission.finish_dag(pool, (cluster, 0), exit_code)
    except Refused:
        if is_queued():
            raise


def _is_unsent(run: NodeRun) -> bool:
    return run.phase is Phase.READY or (run.phase is Phase.QUEUED and not run.attempt.is_confirmed)
