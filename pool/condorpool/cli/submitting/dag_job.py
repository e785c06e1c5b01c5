"""`condor_submit FILE.condor.sub`, which starts a DAG as `condor_submit_dag` would."""

from condorpool.classad import ClassAd
from condorpool.classad.quoting import argv_of, environment_of, quote_environment
from condorpool.cli.commands import submit_dag
from condorpool.cli.options import Arguments
from condorpool.dag.submit_file import submit_dag_arguments
from condorpool.submit import Context, Description, Expansion

_DAGMANS_OWN = """universe executable transfer_executable arguments environment getenv output error
    log remove_kill_sig on_exit_remove copy_to_spool notification"""
"""Commands that only say how DAGMan is run. All others are passed on to the DAG's own job."""


def read(description: Description, context: Context) -> tuple[Expansion, Arguments]:
    """The job as it is written, and the arguments of `condor_submit_dag` that mean the same."""
    unchecked = description.setting({"transfer_executable": "false"})
    # Its `log` is not used, and may be on the other side of a `--detach`.
    clusters = unchecked.expand(context._replace(check_files=False), lambda: 1).clusters
    ad = ClassAd(clusters[0].ad if clusters else {})
    argv = ["-insert_env", quote_environment(environment_of(ad))]
    for line in (*description.first_lines, *description.text.splitlines(), *description.last_lines):
        name, equals, _ = (part.strip() for part in line.lower().partition("="))
        if equals and not name.startswith("#") and name not in _DAGMANS_OWN.split():
            argv += ["-append", line.strip()]
    if name := ad.text("JobBatchName"):
        argv += ["-batch-name", name]
    return Expansion(clusters, [], []), submit_dag.parse(argv + submit_dag_arguments(argv_of(ad)))
