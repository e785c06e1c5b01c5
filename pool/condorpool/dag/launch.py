"""Prepares a DAG's run: its plan, its journal, and the job that stands for it in the queue."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from condorpool.classad import ClassAd, unparse
from condorpool.dag import PROGRAM, reports
from condorpool.dag.graph import Dag, DagError
from condorpool.dag.journal import Journal
from condorpool.dag.knobs import Knobs
from condorpool.dag.parser import Parser
from condorpool.dag.plan import Options, Paths, Plan
from condorpool.dag.replay import replay
from condorpool.dag.reporter import Reporter, remove_lock
from condorpool.dag.submit_file import remove_force, write_submit_file
from condorpool.job.deferral import has_deferral
from condorpool.job.detached import DETACHED
from condorpool.macros import read_file
from condorpool.submit import Cluster, Context, Description
from condorpool.submit.commands import UNIVERSES
from condorpool.userlog.reader import LogReader
from condorpool.util.priority import renice_if_long

MAX_RESCUE_FILES = 999
"""The ceiling of `DAGMAN_MAX_RESCUE_NUM`. The last file is written over, again and again."""


def read_dag(options: Options, context: Context) -> tuple[Dag, list[str]]:
    """The DAG, and warnings about it. Nodes of several files get `0.`, `1.`... before them."""
    parser, knobs = _read(options, context)
    knobs.limits()
    return parser.dag, parser.warnings


def launch(
    options: Options,
    context: Context,
    new_cluster: Callable[[], int],
    *,
    may_repeat: bool,
    parent: int = 0,
    keep_submit_file: bool = False,
    inserted: Mapping[str, str] = {},
    may_renice: bool = False,
) -> Plan:
    """Prepare a run, which begins when its `job_of` is submitted.

    The caller makes sure that the DAG is not in the queue. A run of it that was cut off, as when
    its pool went away, first becomes a rescue file. `inserted` is the part of the environment
    that `FILE.condor.sub` is to name. With `may_renice`, a huge DAG is read at a lower priority.
    """
    paths = Paths.of(options, context.cwd)
    if not _is_utf8(context.cwd + paths.out + paths.base):
        raise DagError(f"the name {paths.base!r} is not UTF-8")
    read = partial(_read, options, context)
    parser, knobs = renice_if_long(read) if may_renice else read()
    dag, limits = parser.dag, knobs.limits()
    auto_rescue = knobs.boolean("DAGMAN_AUTO_RESCUE", options.auto_rescue)
    most = min(knobs.count("DAGMAN_MAX_RESCUE_NUM"), MAX_RESCUE_FILES)
    rescue_unfinished_run(paths)
    if options.force:
        _forget_earlier_runs(paths)
    numbers = [n for n in range(1, most + 1) if os.path.exists(paths.rescue(n))]
    latest = paths.rescue(numbers[-1]) if numbers and auto_rescue else ""
    if rescue := options.rescue_file or latest:
        parser.parse_rescue(rescue)
    elif not may_repeat and auto_rescue and most and _has_ended_before(paths):
        raise DagError(f"{options.files[0]} has run before; to run it all again, add -force")
    plan = Plan(
        cluster=new_cluster(),
        options=replace(options, auto_rescue=auto_rescue),
        cwd=context.cwd,
        environ={n: v for n, v in context.environ.items() if _is_utf8(n + v)} | dag.environment,
        dag=dag,
        limits=limits,
        rescued_from=rescue,
        rescue_file=paths.rescue(min(max(numbers, default=0) + 1, most)) if most else "",
        own_log_start=os.path.getsize(paths.own_log) if os.path.exists(paths.own_log) else 0,
        warnings=parser.warnings,
        umask=_umask(),
        started=context.now,
        parent=parent,
        prohibit_multi_jobs=knobs.boolean("DAGMAN_PROHIBIT_MULTI_JOBS"),
        suppress_job_logs=knobs.boolean("DAGMAN_SUPPRESS_JOB_LOGS"),
    )
    open(paths.out, "a").close()  # A report that cannot be written is best found out now.
    for stale in (paths.nodes_log, paths.metrics):
        with suppress(FileNotFoundError):
            os.unlink(stale)
    open(paths.nodes_log, "a").close()  # A courier would make it under its own umask.
    if not keep_submit_file:
        # It comes home from a detached run, and must not mark a later one as detached.
        own = [line for line in options.append if not line.startswith(f"+{DETACHED} ")]
        write_submit_file(replace(options, force=False, append=own), context.cwd, inserted)
    elif options.force:
        remove_force(paths.submit_file)
    Journal.create(paths.journal, plan)
    return plan


def job_of(plan: Plan, context: Context) -> Cluster:
    """No worker runs this job. While it is in the queue, the agent keeps a runner alive."""
    commands = {
        **{f"+{name}": value for name, value in plan.dag.job_attributes.items()},
        "executable": PROGRAM,
        "transfer_executable": "false",
    }
    description = Description.parse("", "the DAG's own job").setting(commands)
    expansion = description.appending(plan.options.append).expand(context, lambda: plan.cluster)
    expansion.require_runnable()
    cluster, now = expansion.clusters[0], int(context.now)
    if has_deferral(ClassAd(cluster.ad)):
        raise DagError("a DAG cannot start at a set time; give that to its first nodes")
    cluster.ad.update(
        JobUniverse=UNIVERSES["scheduler"],
        Args=" ".join(f"-Dag {file}" for file in plan.options.files),
        JobBatchName=plan.batch_name,
        JobPrio=plan.options.priority,
        UserLog=plan.paths.own_log,
        DAGManJournal=plan.paths.journal,
        JobSubmitFile=plan.options.files[0] + ".condor.sub",
        **dict.fromkeys(("JobRunCount", "NumJobStarts"), 1),
        **dict.fromkeys(("JobStartDate", "JobCurrentStartDate", "DAG_AdUpdateTime"), now),
        **reports.progress(replay(plan, [])),
    )
    for name, limit in reports.throttles(plan.limits).items():
        cluster.ad.setdefault(name, limit)
    return cluster


def is_run_of(paths: Paths) -> str:
    """A constraint that finds the DAG's own job."""
    return f"JobUniverse == {UNIVERSES['scheduler']} && DAGManJournal =?= {unparse(paths.journal)}"


def _read(options: Options, context: Context) -> tuple[Parser, Knobs]:
    """The DAG names its config file, which may in turn say how the DAG is to be read."""
    parser = _parser(options, context.cwd, append_vars=False)
    knobs = Knobs(options, parser.dag, context)
    if knobs.boolean("DAGMAN_DEFAULT_APPEND_VARS"):
        parser = _parser(options, context.cwd, append_vars=True)
    parser.finish()
    parser.warnings += knobs.warnings()
    return parser, knobs


def _parser(options: Options, cwd: str, *, append_vars: bool) -> Parser:
    parser = Parser(lambda path: read_file(os.path.join(cwd, path)), append_vars=append_vars)
    for index, file in enumerate(options.files):
        directory, name = os.path.split(file) if options.use_dag_dir else ("", file)
        parser.parse(name, f"{index}." if len(options.files) > 1 else "", directory)
    if not parser.dag.nodes:
        parser.warnings.append(f"{options.files[0]}: this DAG has no nodes")
    return parser


def rescue_unfinished_run(paths: Paths) -> None:
    with suppress(FileNotFoundError), Journal(paths.journal) as journal:
        scheduler = replay(journal.plan, journal.facts)
        if journal.facts and scheduler.exit_code != 0:
            Reporter(journal.plan, scheduler).rescue()
        journal.delete()
    remove_lock(paths)


def _has_ended_before(paths: Paths) -> bool:
    return any(event.is_last for event in LogReader(paths.own_log).read())


def _forget_earlier_runs(paths: Paths) -> None:
    with suppress(FileNotFoundError):
        os.unlink(paths.own_log)
    for rescue in map(paths.rescue, range(1, MAX_RESCUE_FILES + 1)):
        with suppress(FileNotFoundError):
            os.replace(rescue, rescue + ".old")


def _umask() -> int:
    os.umask(umask := os.umask(0o077))
    return umask


def _is_utf8(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text
