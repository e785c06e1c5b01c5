"""`condor_why`: says in a few plain lines why a job is not running, and what would help."""

from condorpool.cli.options import Command, Option
from condorpool.cli.selection_flags import CONSTRAINT, NAME, chosen_pool, constraint_of
from condorpool.client.pool import Pool
from condorpool.client.selection import Selection, select
from condorpool.errors import Error
from condorpool.util.text import printable
from condorpool.views.outcomes import named_batch_lines, outcomes

COMMAND = Command(
    "condor_why [options] [CLUSTER | CLUSTER.PROCESS | OWNER]...",
    "Say why jobs are not running. One of a cluster's jobs stands for all with its status.",
    (
        NAME,
        CONSTRAINT,
        Option("b|atch", "NAME", "How your batch of this name has fared, or OWNER's"),
    ),
    ("condor_why 12.3", "condor_why 12", "condor_why"),
)


def main(argv: list[str]) -> int:
    arguments = COMMAND.parse(argv)
    with chosen_pool(arguments) as pool:
        if arguments.has("batch"):
            return _report_batch(pool, arguments.words or [pool.user], arguments.value("batch"))
        constraint = constraint_of(arguments)
        report(pool, select(arguments.words, constraint, mine=not (arguments.words or constraint)))
    return 0


def _report_batch(pool: Pool, owners: list[str], name: str) -> int:
    for owner in owners:
        if not (lines := named_batch_lines(pool, owner, name)):
            raise Error(f"{pool.schedd} has no batch {name!r} of {owner}; for a DAG, give its id")
        print("\n  ".join(map(printable, lines)))
    return 0


def report(pool: Pool, selection: Selection) -> None:
    found = [*pool.explain(selection), *outcomes(pool, selection)]
    answers = ("\n  ".join(map(printable, lines)) for lines in found)
    print("\n\n".join(answers) or "There are no jobs in the queue to explain.")
