"""Carries out one DAG: notes what has happened, asks the scheduler, and does what it says.

No node is submitted twice, wherever the runner is killed. A node's cluster id is on disk before its
jobs are sent; a new runner sends again what it has not seen arrive, under the same id; and a schedd
takes each id only once.
"""

import time

from condorpool.classad import Attrs
from condorpool.client import sending
from condorpool.client.pool import Pool
from condorpool.client.profile import NoPool
from condorpool.client.submission import context_of
from condorpool.client.vigil import Vigil
from condorpool.dag import launch, reports, watch
from condorpool.dag.facts import Fact, Placed, Unplaceable
from condorpool.dag.graph import DagError
from condorpool.dag.journal import Journal
from condorpool.dag.nodes import NodeJobs
from condorpool.dag.plan import Paths
from condorpool.dag.reporter import Reporter
from condorpool.dag.scheduler import DagStatus, NodeRun, Phase, Scheduler
from condorpool.dag.scripts import Scripts, macros_for
from condorpool.errors import Error
from condorpool.submit import Cluster, Context
from condorpool.wire.errors import Refused, Unreachable
from condorpool.wire.messages.queue import FinishDag

BATCH = 200
"""Nodes in one submission, and so for one commit."""
REPORT_INTERVAL = 1.0
AUDIT_INTERVAL = 30.0
"""After so much quiet, the queue's history is asked whether the logs have missed something."""
AUDIT_SIZE = 2000
RETRY_PAUSE, LONGEST_RETRY_PAUSE = 0.5, 30.0
"""Nodes that are refused for now wait ever longer, since each try reads all their inputs."""
PATIENCE = 60.0
"""Without the schedd for so long, it makes way for a successor, which may have a newer login."""
MAX_WARNINGS = 100


class Runner:
    def __init__(self, pool: Pool, journal: Journal) -> None:
        self._pool = pool
        self._journal = journal
        self._plan = plan = journal.plan
        self._scheduler = Scheduler(plan.dag, plan.limits)
        for fact in journal.facts:
            self._scheduler.apply(fact)
        self._reporter = Reporter(plan, self._scheduler)
        self._scripts = Scripts(plan, self._reporter.say)
        self._logs = watch.Logs(plan, journal.facts)
        self._node_jobs = NodeJobs(plan)
        self._pace = Vigil(pool.links.profile)

        # Work that the scheduler has handed out stays here until the schedd has answered.
        self._unsent = self._scheduler.unconfirmed()
        self._unremoved: list[int] = []
        self._warned: set[str] = set()
        self._reported: Attrs = {}
        self._report_due = self._submit_due = 0.0
        self._submit_pause = RETRY_PAUSE
        self._audit_due = time.monotonic() + AUDIT_INTERVAL

    def run(self) -> None:
        """Until the DAG has ended. `NoPool` is raised if the pool goes away first."""
        self._greet()
        last_step = time.monotonic()
        while self._scheduler.exit_code is None:
            if self._pool.links.profile.gone:
                raise NoPool("the pool is gone")
            try:
                self._step()
                last_step = time.monotonic()
            except Refused as error:
                self._rest_after(error)
                self._pace.pause()  # room may come only if the courier runs
            except Unreachable as error:
                if time.monotonic() - last_step > PATIENCE and not self._scripts.running():
                    raise
                self._rest_after(error)
        self._finish(self._scheduler.exit_code)

    def _rest_after(self, error: Error) -> None:
        self._warn(f"will try again: {error}")
        time.sleep(RETRY_PAUSE)

    def _step(self) -> None:
        if news := [*self._logs.news(), *self._scripts.ended()]:
            # A job that has ended may have made room.
            self._submit_due = min(self._submit_due, time.monotonic() + RETRY_PAUSE)
        self._record(news)
        self._remove_jobs()
        self._start_scripts()
        has_submitted = self._submit_if_due()
        self._report()
        self._audit()
        if not has_submitted:
            self._pace.pause()

    def _greet(self) -> None:
        plan, say = self._plan, self._reporter.say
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
            self._pace.hurry()
            self._audit_due = time.monotonic() + AUDIT_INTERVAL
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
            self._pool.remove(*self._unremoved, reason=f"Removed by DAG {self._plan.cluster}")
            self._unremoved = []

    def _submit_if_due(self) -> bool:
        if time.monotonic() < self._submit_due:
            return False
        try:
            has_submitted = self._submit_nodes()
        except Refused as error:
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
        first = sending.reserve(self._pool.links, self._pool.schedd, len(new)) if new else 0
        ids = {run: first + index for index, run in enumerate(new)}
        context = context_of(self._pool)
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

    def _jobs_of(self, run: NodeRun, cluster_id: int, context: Context) -> Cluster:
        if run.node.kind == "subdag":
            cluster = self._subdag_job(run, cluster_id, context)
        else:
            macros = {
                "RETRY": str(run.attempt.retry),
                "DAG_STATUS": str(self._scheduler.status.value),
                "FAILED_COUNT": str(self._scheduler.phases[Phase.FAILED]),
            }
            expansion = self._node_jobs.expand(run.node, macros, context, cluster_id)
            expansion.require_runnable()
            for warning in expansion.warnings:
                self._warn(warning)
            [cluster] = expansion.clusters or [Cluster(cluster_id, {}, [])]
        cluster.ad.setdefault("JobBatchName", self._plan.batch_name)
        cluster.ad.update(self._node_jobs.marks(run.node))
        cluster.ad["DAGManNodeRetry"] = run.attempt.retry
        return cluster

    def _subdag_job(self, run: NodeRun, cluster_id: int, context: Context) -> Cluster:
        context = self._node_jobs.context_for(run.node, context)
        options = self._node_jobs.options_of_subdag(run.node)
        paths = Paths.of(options, context.cwd)
        if run.phase is Phase.QUEUED:
            # Its journal was made before its id was noted. If that is gone, it has run already.
            plan = Journal.plan_in(paths.journal)
            if plan and plan.cluster == cluster_id:
                return launch.job_of(plan, context)
            return Cluster(cluster_id, {}, [])
        if any(self._pool.jobs(constraint=launch.is_run_of(paths), attributes="ClusterId")):
            raise DagError(f"{run.node.source} is running already")
        plan = launch.launch(options, context, lambda: cluster_id, may_repeat=True)
        return launch.job_of(plan, context)

    def _send(self, clusters: dict[str, Cluster]) -> None:
        """All at once; or, if that is refused, singly, so that only the culprit fails."""
        try:
            sending.send(self._pool.links, self._pool.schedd, list(clusters.values()))
        except (Unreachable, NoPool):
            raise
        except Error as error:
            if len(clusters) == 1:
                if isinstance(error, Refused) and error.may_pass:
                    raise
                self._record([Unplaceable(name, str(error)) for name in clusters])
                return
            for name, cluster in clusters.items():
                self._send({name: cluster})

    def _report(self) -> None:
        if time.monotonic() < self._report_due:
            return
        if (progress := reports.progress(self._scheduler)) != self._reported:
            self._report_due = time.monotonic() + REPORT_INTERVAL
            self._reporter.progress()
            self._pool.edit(progress, self._plan.cluster)
            self._reported = progress

    def _audit(self) -> None:
        if time.monotonic() < self._audit_due:
            return
        clusters = self._scheduler.clusters()[:AUDIT_SIZE]
        if self._scheduler.status is not DagStatus.REMOVED:
            clusters.append(self._plan.cluster)
        ads = self._pool.history(*clusters, attributes=watch.OUTCOME) if clusters else ()
        facts = [watch.fact_of_history(ad, self._plan.cluster) for ad in ads]
        self._audit_due = time.monotonic() + AUDIT_INTERVAL
        self._record(list(filter(self._scheduler.is_news, facts)))

    def _finish(self, exit_code: int) -> None:
        """All files are written before the DAG's job ends, since that is what people wait for."""
        self._remove_jobs()
        self._scripts.close()
        self._reporter.progress()
        is_removed = self._scheduler.status is DagStatus.REMOVED
        if exit_code or is_removed or self._scheduler.status is DagStatus.NODE_FAILED:
            self._reporter.rescue()
        self._reporter.say(f"**** condor_dagman EXITING WITH STATUS {exit_code}")
        if not is_removed:
            self._pool.edit(reports.progress(self._scheduler), self._plan.cluster)
            end_job(self._pool, self._plan.cluster, exit_code)
        self._journal.delete()

    def _warn(self, warning: str) -> None:
        if warning not in self._warned and len(self._warned) < MAX_WARNINGS:
            self._warned.add(warning)
            self._reporter.say(f"Warning: {warning}")


def end_job(pool: Pool, cluster: int, exit_code: int) -> None:
    if any(pool.jobs(cluster, attributes="ClusterId")):
        pool.links.call(pool.schedd, FinishDag((cluster, 0), exit_code))


def _is_unsent(run: NodeRun) -> bool:
    return run.phase is Phase.READY or (run.phase is Phase.QUEUED and not run.attempt.is_confirmed)
