"""The steps of `condor_submit`, from reading the description to reporting the jobs."""

import os
import sys
from contextlib import suppress
from itertools import count

from condorpool.cli.options import Arguments, UsageError
from condorpool.client import submission
from condorpool.client.pool import Pool, connect
from condorpool.client.profile import NoPool
from condorpool.config import Config
from condorpool.errors import Error
from condorpool.job import SPOOL_OUTPUT
from condorpool.submit import Cluster, Context, Description, Expansion, dry_run_text
from condorpool.views.transfer_bar import TransferBar

MAX_DOTS = 60
MAX_STDIN = 256 << 20
_STDIN = "standard input"


def submit(pool: Pool, arguments: Arguments) -> int:
    description = _description(arguments)
    context = _with_flags(submission.context_of(pool), arguments)
    if description.is_dags:
        return _submit_dag(pool, description, context, arguments)
    expansion = submission.expand(pool, description, context)
    _review(expansion, arguments)
    if origin := arguments.value("detached-from"):
        from condorpool.cli.submitting import detached

        detached.check_jobs(expansion.clusters, context, origin)
    warnings = submission.check_matches(pool, expansion.clusters)
    # Before the jobs are queued, it notes where their logs end.
    jobs = submission.Submission(pool, expansion) if arguments.has("wait", "interactive") else None
    with TransferBar("Uploading") as bar:
        of_schedd = submission.send(pool, expansion.clusters, bar.show)
    _report(expansion.clusters, arguments)
    _warn(of_schedd)
    with suppress(Error):  # the jobs are queued, with or without a negotiator
        _warn(warnings())
    if not jobs:
        return 0
    from condorpool.cli.submitting import waiting

    if arguments.has("interactive"):
        return waiting.interact(pool, jobs)
    return waiting.watch(pool, jobs, sys.stderr if arguments.has("terse") else sys.stdout)


def detach(pool: Pool, arguments: Arguments) -> int:
    from condorpool.cli.commands import submit_dag
    from condorpool.cli.submitting import dag_job, detaching

    if flags := arguments.all("interactive", "spool", "remote"):
        raise UsageError(f"--detach cannot go with -{flags[0].name}")
    description = _description(arguments)
    stdin = description.text if description.name == _STDIN else ""
    if description.is_dags:
        _, dag_arguments = dag_job.read(description, submission.context_of(pool))
        options = submit_dag.options_of(dag_arguments)
        return submit_dag.detach(pool, "submit", options, arguments, stdin)
    return detaching.detach(pool, "submit", arguments, stdin)


def dry_run(arguments: Arguments) -> int:
    """Print the job ads, and then fail if the submit would.

    This needs no pool, but takes the defaults and the rules of one that is at hand.
    """
    from condorpool.client.dry_run import rehearse

    description = _description(arguments)
    try:
        pool = connect()
        context, layers = submission.context_of(pool), pool.settings(cached=True).layers()
    except NoPool:
        context, layers = submission.context_without_pool(), []
    context = _with_flags(context, arguments)
    if description.is_dags:
        from condorpool.cli.commands import submit_dag
        from condorpool.cli.submitting import dag_job

        expansion, dag_arguments = dag_job.read(description, context)
        submit_dag.check(submit_dag.options_of(dag_arguments), dag_arguments)
    else:
        expansion = description.expand(context, count(1).__next__)
    _review(expansion, arguments)
    _print_ads(expansion.clusters, arguments)
    expansion.require_runnable()
    schedd = arguments.value("remote") or arguments.value("name") or "schedd-0"
    _warn(rehearse(expansion.clusters, context, Config(layers, "SCHEDD"), schedd))
    _summarize(expansion.clusters, "dry-run", arguments.has("terse"))
    return 0


def _print_ads(clusters: list[Cluster], arguments: Arguments) -> None:
    flag = arguments.all("dry-run", "dump")[-1]
    full = flag.name == "dump" or "full" in flag.qualifier.split(",")
    text = dry_run_text(clusters, full=full)
    if not arguments.has("terse"):
        print("Dry-Run job(s)")
    if flag.values == ["-"]:
        sys.stdout.writelines(text)
    else:
        with open(flag.values[0], "w", encoding="utf-8", errors="surrogateescape") as file:
            file.writelines(text)
    sys.stdout.flush()


def _submit_dag(
    pool: Pool, description: Description, context: Context, arguments: Arguments
) -> int:
    from condorpool.cli.commands import submit_dag
    from condorpool.cli.submitting import dag_job

    _, dag_arguments = dag_job.read(description, context)
    dag_arguments.flags.extend(arguments.all("detached-from"))
    options = submit_dag.options_of(dag_arguments)
    plan = submit_dag.submit(pool, options, dag_arguments, from_file=True)
    _report([Cluster(plan.cluster, {}, [{}])], arguments)
    return submit_dag.wait(pool, plan.cluster, plan.paths) if arguments.has("wait") else 0


def _description(arguments: Arguments) -> Description:
    definitions = [word for word in arguments.words if "=" in word and not os.path.isfile(word)]
    files = arguments.values("file") + [word for word in arguments.words if word not in definitions]
    if len(files) > 1:
        raise UsageError(f"give one submit file, not {' and '.join(files[:2])}")
    if files not in ([], ["-"]):
        description = Description.read(files[0])
    elif files or not arguments.has("queue", "interactive"):
        description = _from_stdin()
    else:
        description = Description.parse("", "the command line")
    description = description.defining(definitions).appending(arguments.values("append"))
    if arguments.has("queue"):
        description = description.queueing(" ".join(arguments.values("queue")))
    if arguments.has("batch-name"):
        description = description.setting({"batch_name": arguments.value("batch-name")})
    if arguments.has("spool", "remote"):
        description = description.setting(
            {"should_transfer_files": "YES", f"+{SPOOL_OUTPUT}": "true"}
        )
    return description.interactive() if arguments.has("interactive") else description


def _from_stdin() -> Description:
    if sys.stdin.isatty():
        print("Type the submit commands, and end with Ctrl-D.", file=sys.stderr)
    try:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as file:
            text = file.read(MAX_STDIN + 1)
    except UnicodeDecodeError as error:
        raise Error(f"standard input is not UTF-8 text: {error}") from error
    if len(text) > MAX_STDIN:
        raise Error(f"standard input is longer than {MAX_STDIN >> 20} MiB")
    return Description.parse(text, _STDIN)


def _with_flags(context: Context, arguments: Arguments) -> Context:
    return context._replace(
        allow_crlf_script=arguments.has("allow-crlf-script"),
        check_files=not arguments.has("disable"),
        max_jobs=max(0, arguments.integer("maxjobs") or 0) or None,
    )


def _review(expansion: Expansion, arguments: Arguments) -> None:
    if arguments.has("single-cluster") and len(expansion.clusters) > 1:
        raise Error(f"these jobs make {len(expansion.clusters)} clusters, against -single-cluster")
    if not arguments.has("unused"):
        _warn(expansion.warnings)


def _report(clusters: list[Cluster], arguments: Arguments) -> None:
    if not arguments.has("terse"):
        print("Submitting job(s)" + "." * min(MAX_DOTS, sum(len(c.procs) for c in clusters)))
    if arguments.has("verbose"):
        for cluster in clusters:
            for proc, text in enumerate(dry_run_text([cluster], full=True)):
                print(f"\n** Proc {cluster.id}.{proc}:\n{text}", end="")
    _summarize(clusters, "submitted", arguments.has("terse"))


def _summarize(clusters: list[Cluster], verb: str, terse: bool) -> None:
    """Other programs parse these lines."""
    for cluster in clusters:
        jobs = len(cluster.procs)
        if terse:
            print(f"{cluster.id}.0 - {cluster.id}.{jobs - 1}")
        else:
            print(f"{jobs} job(s) {verb} to cluster {cluster.id}.")
    if not (clusters or terse):
        print(f"0 job(s) {verb}.")
    sys.stdout.flush()


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"WARNING: {warning}", file=sys.stderr)
