"""`condor_history`: shows jobs that have left the queue, the latest first."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING

from condorpool.classad import ClassAd, Expr, unparse
from condorpool.cli.display import custom
from condorpool.cli.display.columns import attributes_of, laid_out
from condorpool.cli.display.fields import reads
from condorpool.cli.display.jobs import HISTORY
from condorpool.cli.display.table import WIDE, line_width
from condorpool.cli.options import Arguments, Command, Option
from condorpool.cli.selection_flags import (
    CONSTRAINT,
    NAME,
    chosen_pool,
    constraint_of,
    expression,
    limit_of,
)
from condorpool.client.pool import Pool
from condorpool.client.selection import WHOLE_CLUSTER, parse_job_id

if TYPE_CHECKING:
    from condorpool.cli.ad_files import JobFiles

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
        custom.APPEND,
        Option("file", "FILE", "Read the jobs' ads from this file, and ask no pool"),
        Option("user|log", "FILE", "Read the jobs from this user log, and ask no pool"),
        Option("loc|al sch|edd", "", "Accepted: the history is always the schedd's"),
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
    with _source(arguments) as pool:
        if printer:
            printer.print(_records(pool, arguments, printer.attributes))
        else:
            if isinstance(pool, Pool) and len(pool.profile.schedds()) > 1:
                print(f"-- Schedd: {pool.schedd}; -name asks another", file=sys.stderr)
            layout = HISTORY + custom.appended_columns(arguments)
            ads = _records(pool, arguments, attributes_of(layout))
            sys.stdout.writelines(laid_out(layout, ads, line_width(arguments)))
    return 0


def _source(arguments: Arguments) -> "AbstractContextManager[Pool | JobFiles]":
    if flags := arguments.all("file", "userlog"):
        from condorpool.cli.ad_files import JobFiles

        return nullcontext(JobFiles(flags))
    return chosen_pool(arguments)


def _records(
    pool: "Pool | JobFiles", arguments: Arguments, attributes: list[str] | None
) -> Iterator[ClassAd]:
    ask = partial(pool.history, limit=limit_of(arguments), forwards=arguments.has("forwards"))
    if not (stop := _stop(arguments)):
        return ask(*arguments.words, constraint=constraint_of(arguments), attributes=attributes)
    # The job that ends the listing need not be among those selected, so it is asked for as well.
    wanted = constraint_of(arguments, _named(arguments.words)) or "true"
    ads = ask(
        constraint=f"{stop.text} || {wanted}", attributes=attributes and [*attributes, *reads(stop)]
    )
    return takewhile(lambda ad: not stop.holds(ad), ads)


def _stop(arguments: Arguments) -> Expr | None:
    """What is true of the job before which the listing ends."""
    stops = [
        _named([text]) if text.replace(".", "").isdecimal() else expression(text).text
        for text in arguments.values("since")
    ]
    for text in arguments.values("completedsince"):
        stops.append(f"CompletionDate > 0 && CompletionDate <= ({expression(text).text})")
    return Expr(" || ".join(f"({stop}\n)" for stop in stops)) if stops else None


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
    return " || ".join(clauses)
