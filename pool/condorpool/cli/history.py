"""`condor_history`: shows jobs that have left the queue, the latest first."""

import sys
from collections.abc import Iterator
from itertools import islice, takewhile

from condorpool.classad import ClassAd, Expr, unparse
from condorpool.cli.choosing import (
    CONSTRAINT,
    NAME,
    chosen_pool,
    constraint_of,
    expression,
    limit_of,
)
from condorpool.cli.display import custom
from condorpool.cli.display.columns import attributes_of, laid_out
from condorpool.cli.display.jobs import HISTORY
from condorpool.cli.display.table import WIDE, line_width
from condorpool.cli.options import Arguments, Command, Option
from condorpool.client.pool import Pool
from condorpool.client.selection import parse_job_id, select
from condorpool.wire.messages.queue import WHOLE_CLUSTER

COMMAND = Command(
    "condor_history [options] [CLUSTER | CLUSTER.PROCESS | OWNER]...",
    "Show jobs that have left the queue, the latest first.",
    (
        NAME,
        CONSTRAINT,
        Option("lim|it m|atch", "COUNT", "At most this many jobs"),
        Option("forw|ards", "", "The earliest first"),
        Option("b|ackwards", "", "The latest first, which is the default"),
        Option("si|nce", "JOB|EXPRESSION", "Stop at this job, or where this becomes true"),
        Option("comp|letedsince", "TIME", "Stop at a job that completed by this Unix time"),
        Option("st|ream-results", "", "Accepted: results are always streamed"),
        WIDE,
        *custom.OPTIONS,
    ),
    (
        "condor_history -limit 10",
        "condor_history 12 -af:jh ExitCode RemoteWallClockTime MemoryUsage",
        "condor_history -constraint 'ExitCode != 0' -completedsince $(date -d yesterday +%s)",
    ),
)


def main(argv: list[str]) -> int:
    arguments = COMMAND.parse(argv)
    printer = custom.chosen_printer(arguments)
    with chosen_pool(arguments) as pool:
        if printer:
            printer.print(_records(pool, arguments, printer.attributes))
        else:
            ads = _records(pool, arguments, attributes_of(HISTORY))
            sys.stdout.writelines(laid_out(HISTORY, ads, line_width(arguments)))
    return 0


def _records(pool: Pool, arguments: Arguments, attributes: list[str] | None) -> Iterator[ClassAd]:
    selection = select(arguments.words, constraint_of(arguments))
    limit, forwards = limit_of(arguments), arguments.has("forwards")
    if last := _first_left_out(pool, arguments):
        # The job that ends the listing need not be selected, so it has to be asked for as well.
        wanted = " && ".join(filter(None, (_named(arguments.words), selection.constraint)))
        selection = select([], f"({last.text}) || ({wanted or 'true'})")
        attributes = attributes and [*attributes, "ClusterId", "ProcId"]
    ads = pool.history(selection, attributes=attributes, limit=limit, forwards=forwards)
    return takewhile(lambda ad: not last.holds(ad), ads) if last else ads


def _first_left_out(pool: Pool, arguments: Arguments) -> Expr | None:
    """What is true of the job at which the listing is to stop, if there is one."""
    stops = [_stop(text) for text in arguments.values("since")]
    for text in arguments.values("completedsince"):
        stops.append(f"CompletionDate > 0 && CompletionDate <= ({expression(text).text})")
    ids, forwards = ("ClusterId", "ProcId"), arguments.has("forwards")
    constraint = " || ".join(f"({stop})" for stop in stops)
    found = pool.history(constraint=constraint, attributes=ids, limit=1, forwards=forwards)
    for job in islice(found, 1 if stops else 0):
        return Expr(" && ".join(f"{name} == {job.integer(name)}" for name in ids))
    return None


def _stop(text: str) -> str:
    return _named([text]) if text.replace(".", "").isdecimal() else expression(text).text


def _named(words: list[str]) -> str:
    """Job ids and owners as a constraint."""
    clauses = []
    for word in words:
        if word[:1].isdigit():
            cluster, proc = parse_job_id(word)
            single = "" if proc == WHOLE_CLUSTER else f" && ProcId == {proc}"
            clauses.append(f"ClusterId == {cluster}{single}")
        else:
            clauses.append(f"Owner == {unparse(word)}")
    return f"({' || '.join(clauses)})" if clauses else ""
