"""`condor_submit_dag`: run the nodes of a DAG file, each after its parents."""

import os
import sys
import time
from itertools import islice

from msgspec.structs import replace

from condorpool.classad.quoting import read_environment
from condorpool.cli.options import Arguments, Command, Option, UsageError
from condorpool.client import submission
from condorpool.client.agent_state.state_dir import StateDir, state_dirs
from condorpool.client.lookup import JobsForgotten
from condorpool.client.poller import RevivingPoller
from condorpool.client.pool import Pool, connect
from condorpool.dag import launch
from condorpool.dag.graph import Dag, DagError
from condorpool.dag.journal import Journal
from condorpool.dag.nodes import NodeJobs
from condorpool.dag.plan import Options, Paths, Plan
from condorpool.dag.submit_file import write_submit_file
from condorpool.errors import Error
from condorpool.job import Status
from condorpool.submit import Cluster, Context, Expansion
from condorpool.submit.description import UNREAD
from condorpool.util import locks
from condorpool.util.environment import users_environment
from condorpool.util.text import printable

COMMAND = Command(
    "condor_submit_dag [OPTION...] FILE...",
    "Run a DAG. It goes on in the background on this machine, and reports in FILE.dagman.out.\n"
    "If it failed before, only the nodes that did not succeed are run.",
    (
        Option("f|orce", "", "Run every node again, even if the DAG has run before"),
        Option("w|ait", "", "Wait for the DAG, also if it is running already; exit as it does"),
        Option("det|ach", "", "Copy this directory to your access point, and run from there"),
        Option("detached-from", "DIR", "What -detach passes to the tool on the access point"),
        Option("no_s|ubmit", "", "Only check the DAG file, and write FILE.condor.sub"),
        Option("maxj|obs", "N", "At most N nodes in the queue at once"),
        Option("maxi|dle", "N", "Submit no more while N jobs are idle"),
        Option("maxpr|e", "N", "At most N PRE scripts at once"),
        Option("maxpo|st", "N", "At most N POST scripts at once"),
        Option("maxh|old", "N", "At most N HOLD scripts at once"),
        Option("b|atch-name batch_name", "NAME", "Name the DAG in condor_q"),
        Option("pr|iority", "N", "Add N to the priority of every node"),
        Option("a|ppend", "COMMAND", "A submit command for the DAG's job, as accounting_group=G"),
        Option("use|dagdir", "", "Run each DAG file in its own directory"),
        Option("con|fig", "FILE", "Read DAGMAN_* knobs from FILE"),
        Option("ou|tfile_dir", "DIR", "Write FILE.dagman.out there"),
        Option("au|torescue", "0|1", "Whether to start from the latest rescue file (1)"),
        Option("dores|cuefrom", "N", "Start from rescue file number N"),
        Option("res|cuefile", "FILE", "Start from this rescue file"),
        Option("alw|aysrunpost", "", "Run a POST script even after a failed PRE script"),
        Option("donta|lwaysrunpost", "", "Do not (the default)"),
        Option(
            "insert_e|nv", "NAME=VALUE[;NAME=VALUE]", "Add to the environment of scripts and getenv"
        ),
        Option("not|ification", "WHEN", "Without effect: the pool sends no mail"),
        Option("r|emote name", "SCHEDD", "Submit to this schedd, and not to your home one"),
        Option(
            "v|erbose up|date_submit imp|ort_env dorec|overy do_r|ecurse no_r|ecurse "
            "sup|press_notification dont_s|uppress_notification all|owversionmismatch",
            "",
            "Accepted and not needed, as are -update_submit, -import_env, -DoRecovery...",
        ),
        Option("inc|lude_env de|bug submitm|ethod", "VALUE", "Likewise, with -debug"),
    ),
    (
        "condor_submit_dag analysis.dag",
        "condor_submit_dag -wait -maxjobs 50 analysis.dag",
        "condor_submit_dag --detach analysis.dag",
        "condor_submit_dag -force analysis.dag",
    ),
)
_NOT_DETACHED = "This DAG waits whenever this machine sleeps. With --detach it runs in the cluster."
MAX_PREVIEWED = 20
RUNNER_TIMEOUT = 10.0
"""How long `-wait` gives a runner to appear, for a DAG whose job has gone without one."""


def main(argv: list[str]) -> int:
    arguments = parse(argv)
    options = options_of(arguments)
    if arguments.has("no_submit"):
        dag = check(options, arguments)
        write_submit_file(options, os.getcwd(), _inserted(arguments))
        print(f"The DAG has {len(dag.nodes)} node(s) and no errors. It was not submitted.")
        return 0
    with connect(schedd=arguments.value("remote")) as pool:
        if arguments.has("detached-from"):
            from condorpool.cli.submitting import detached

            with detached.submitting(arguments) as marked:
                return _run(pool, options_of(marked), marked)
        if arguments.has("detach") and not pool.profile.options.access_point:
            return detach(pool, "submit_dag", options, arguments)
        return _run(pool, options, arguments)


def _run(pool: Pool, options: Options, arguments: Arguments) -> int:
    paths = Paths.of(options, os.getcwd())
    if arguments.has("wait") and (cluster := _running_already(pool, options, may_run=True)):
        print(f"{options.files[0]} is running already; waiting for job {cluster}.", flush=True)
    else:
        plan = submit(pool, options, arguments)
        cluster = plan.cluster
        if plan.rescued_from:
            print(f"Running rescue DAG {os.path.basename(plan.rescued_from)}")
        print(f"Progress of the DAG : {os.path.relpath(paths.out)}")
        print(f"Log of its own job  : {os.path.relpath(paths.own_log)}")
        print(f"Submitting job(s).\n1 job(s) submitted to cluster {cluster}.", flush=True)
        if pool.settings(cached=True).access_points and not pool.profile.options.access_point:
            print(_NOT_DETACHED, file=sys.stderr)
    return wait(pool, cluster, paths) if arguments.has("wait") else 0


def detach(
    pool: Pool, command: str, options: Options, arguments: Arguments, stdin: str = ""
) -> int:
    """Have `command` submit the DAG on the access point, unless it runs from somewhere else."""
    from condorpool.cli.submitting import detaching

    _running_already(pool, options, may_run=False)
    _catch_up_with_copies(pool, options, but=os.getcwd() if arguments.has("wait") else "")
    launch.read_dag(options, submission.context_without_pool())  # fails before anything is copied
    launch.rescue_unfinished_run(Paths.of(options, os.getcwd()))
    return detaching.detach(pool, command, arguments, stdin)


def _catch_up_with_copies(pool: Pool, options: Options, but: str = "") -> None:
    """Raise `DagError` if the DAG runs in the copy of a directory that holds it, other than `but`.

    Otherwise fetch what is still to come from there, which says which nodes are done.
    """
    if not any(os.path.isdir(each.path("detached")) for each in state_dirs(pool.profile)):
        return  # without the imports
    from condorpool.cli.submitting import detaching
    from condorpool.client.detached.copy import Copy

    for copy, path in Copy.holding(pool, options.files[0]):
        if copy.record.directory == but:
            continue
        if cluster := _running(pool, Paths.of(replace(options, files=[path]), copy.record.root)):
            raise DagError(
                f"{options.files[0]} is running already, as job {cluster}, on your access point"
            )
        if copy.is_awaited() and not options.force and detaching.fetch(copy).problems:
            raise DagError("the results of its detached run must come home first; or add -force")


def parse(argv: list[str]) -> Arguments:
    return COMMAND.parse(list(map(_with_lower_case_flag, argv)))


def check(options: Options, arguments: Arguments) -> Dag:
    """Read the DAG, which needs no pool, and print the warnings about it."""
    context = submission.context_without_pool()
    context = context._replace(environ={**context.environ, **_inserted(arguments)})
    dag, warnings = launch.read_dag(options, context)
    _warn(warnings)
    return dag


def submit(pool: Pool, options: Options, arguments: Arguments, *, from_file: bool = False) -> Plan:
    """Start the DAG. `from_file` says that the arguments are those in its `FILE.condor.sub`."""
    _catch_up_with_copies(pool, options)
    state_dir = StateDir(pool.profile, pool.schedd)
    state_dir.mailbox()  # makes the directory
    with locks.exclusive(state_dir.path("submit-dag.lock")):
        _running_already(pool, options, may_run=False)
        return _launch(pool, options, arguments, from_file)


def _launch(pool: Pool, options: Options, arguments: Arguments, from_file: bool) -> Plan:
    context = submission.context_of(pool, {**users_environment(), **_inserted(arguments)})
    plan = launch.launch(
        options,
        context,
        lambda: submission.reserve(pool),
        may_repeat=options.force or arguments.has("autorescue") or from_file,
        keep_submit_file=from_file,
        inserted=_inserted(arguments),
        may_renice=True,
    )
    if origin := arguments.value("detached-from"):
        from condorpool.cli.submitting import detached

        detached.check_dag(plan, context, origin)
    _warn(plan.warnings + _preview(plan, context))
    _warn(submission.send(pool, [launch.job_of(plan, context)]))
    return plan


def _running_already(pool: Pool, options: Options, *, may_run: bool) -> int:
    """As `_running`, but raises `DagError` if that job is in the way."""
    paths = Paths.of(options, os.getcwd())
    cluster = _running(pool, paths)
    if cluster and not os.path.exists(paths.journal) and _running(pool, paths):
        raise DagError(
            f"{options.files[0]} is in the queue as job {cluster}, but has no journal, as "
            f"after a restore from backup; end it with `condor_rm {cluster}`"
        )
    if cluster and not may_run:
        raise DagError(f"{options.files[0]} is running already, as job {cluster}")
    return cluster


def _running(pool: Pool, paths: Paths) -> int:
    """The cluster of the DAG's job in the queue, or 0."""
    ads = pool.jobs(constraint=launch.is_run_of(paths), attributes="ClusterId")
    return max((ad.integer("ClusterId") for ad in ads), default=0)


def _with_lower_case_flag(word: str) -> str:
    name, equals, value = word.partition("=")
    return name.lower() + equals + value if word.startswith("-") else word


def options_of(arguments: Arguments) -> Options:
    if not arguments.words:
        raise UsageError("give a DAG file; -help says more")
    if arguments.value("notification", "never").lower() != "never":
        _warn(["-notification has no effect: the pool sends no mail"])
    choices = arguments.all("alwaysrunpost", "dontalwaysrunpost")
    rescue_file, auto_rescue = arguments.value("rescuefile"), arguments.value("autorescue").lower()
    if number := arguments.integer("dorescuefrom"):
        rescue_file = Paths.of(Options(files=arguments.words), "").rescue(number)
    if rescue_file and arguments.has("force"):
        raise UsageError("-force runs every node, so it cannot go with a rescue file")
    return Options(
        files=arguments.words,
        force=arguments.has("force"),
        use_dag_dir=arguments.has("usedagdir"),
        batch_name=arguments.value("batch-name"),
        priority=arguments.integer("priority") or 0,
        append=arguments.values("append"),
        config_file=arguments.value("config"),
        out_directory=arguments.value("outfile_dir"),
        auto_rescue=auto_rescue not in ("0", "false") if auto_rescue else None,
        rescue_file=rescue_file,
        max_jobs=arguments.integer("maxjobs"),
        max_idle=arguments.integer("maxidle"),
        max_pre=arguments.integer("maxpre"),
        max_post=arguments.integer("maxpost"),
        max_hold=arguments.integer("maxhold"),
        always_run_post=choices[-1].name == "alwaysrunpost" if choices else None,
    )


def _inserted(arguments: Arguments) -> dict[str, str]:
    each = map(read_environment, arguments.values("insert_env"))
    return {name: value for variables in each for name, value in variables.items()}


def _preview(plan: Plan, context: Context) -> list[str]:
    """What would make nodes fail, or lose jobs, as things stand. Earlier nodes may put it right."""
    jobs = NodeJobs(plan)
    nodes = (n for n in plan.dag.nodes.values() if n.kind != "subdag" and not (n.noop or n.done))
    one_of_each = {(node.directory, node.source): node for node in nodes}
    macros = dict.fromkeys(("RETRY", "DAG_STATUS", "FAILED_COUNT"), "0")
    found: list[str] = []
    for node in islice(one_of_each.values(), MAX_PREVIEWED):
        try:
            expansion = jobs.expand(node, macros, context._replace(check_files=False), 1)
            expansion.require_runnable()
            found += (warning for warning in expansion.warnings if warning.endswith(UNREAD))
        except Error as error:
            found.append(f"node {node.name} cannot be submitted as it is now: {error}")
    return found


def wait(pool: Pool, cluster: int, paths: Paths) -> int:
    job = Cluster(cluster, {}, [{}])
    try:
        submission.Submission(pool, Expansion([job], [], [])).wait()
    except JobsForgotten as error:
        _wait_for_runner(pool, cluster, paths)
        raise DagError(f"{error}. Submit the DAG again to run what is left") from error
    _wait_for_runner(pool, cluster, paths)
    constraint, wanted = launch.is_run_of(paths), ("JobStatus", "ExitCode")
    for ad in pool.history(cluster, constraint=constraint, attributes=wanted):
        if ad.integer("JobStatus") == Status.COMPLETED and not ad.integer("ExitCode"):
            print("The DAG has succeeded.")
            return 0
        from condorpool.views.outcomes import failed_node_lines

        for line in failed_node_lines(pool, cluster):
            print(printable(line), file=sys.stderr)
        print(f"The DAG has failed; see {os.path.relpath(paths.out)}", file=sys.stderr)
        return ad.integer("ExitCode") or 1
    raise DagError(f"job {cluster} has left no record; see {paths.out}")


def _wait_for_runner(pool: Pool, cluster: int, paths: Paths) -> None:
    """After a removal, it has yet to run the FINAL node and to write the rescue file."""
    poller, last_seen = RevivingPoller(pool.profile, longest=0.5), time.monotonic()
    while (plan := Journal.plan_in(paths.journal)) and plan.cluster == cluster:
        if locks.is_held(paths.journal):
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > RUNNER_TIMEOUT:
            return
        poller.pause()


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"WARNING: {warning}", file=sys.stderr)
