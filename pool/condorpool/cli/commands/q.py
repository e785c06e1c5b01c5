"""`condor_q`: shows the queue.

The batch view and the totals come from the schedd's counts, and fetch no job's ad. Other views
fetch only the attributes that they show, and print them as they arrive.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from condorpool.classad import ClassAd, Expr, unparse
from condorpool.cli.display import custom, jobs
from condorpool.cli.display.batches import batch_table
from condorpool.cli.display.columns import Layout, attributes_of, laid_out
from condorpool.cli.display.table import WIDE, line_width
from condorpool.cli.options import Arguments, Command, Option, UsageError
from condorpool.cli.selection_flags import (
    CONSTRAINT,
    NAME,
    chosen_pool,
    constraint_of,
    expression,
    limit_of,
)
from condorpool.client import ahead
from condorpool.client.job_queue import ClusterSummary
from condorpool.client.pool import Pool
from condorpool.client.selection import WHOLE_CLUSTER, Selection, select
from condorpool.client.stories import known_lost_workers, lost_workers_of, selected_among
from condorpool.errors import Error
from condorpool.job import JobId, Status, counted_as
from condorpool.job.universe import runs_on_submitter
from condorpool.util.knob_variables import is_turned_off
from condorpool.util.text import printable
from condorpool.views.batches import batches_of, count_away, count_jobs, is_dag, nodes_of
from condorpool.wire.errors import Unreachable

if TYPE_CHECKING:
    from condorpool.cli.ad_files import JobFiles

COMMAND = Command(
    "condor_q [options] [CLUSTER | CLUSTER.PROCESS | OWNER]...",
    "Show jobs in the queue: your own (for an admin, all), with a line for each batch.",
    (
        Option("al|lusers all-|users", "", "Everyone's jobs"),
        Option("s|ubmitter", "OWNER", "This user's jobs, in every schedd"),
        Option("g|lobal", "", "Ask every schedd"),
        NAME,
        CONSTRAINT,
        Option("lim|it", "COUNT", "At most this many jobs of each schedd"),
        Option("ba|tch", "", "A line for each batch, even with -hold, -run or -idle"),
        Option("nob|atch", "", "A line for each job"),
        Option("ho|ld he|ld", "", "Held jobs, and why"),
        Option("hold-|codes", "", "A line for each owner and hold code, with its oldest job"),
        Option("r|unning", "", "Running jobs, and where"),
        Option("id|le", "", "Idle jobs, and what they ask for"),
        Option("da|g", "", "A line for each job, with nodes under their DAG"),
        Option("t|otals", "", "Only the totals"),
        Option("cp|utime", "", "CPU time in place of run time"),
        Option("cu|rrentrun", "", "The run time of the current attempt alone"),
        Option("be|tter-analyze an|alyze", "", "Say why jobs do not run"),
        Option("st|ream-results", "", "Accepted: results are always streamed"),
        WIDE,
        *custom.OPTIONS,
        custom.APPEND,
        Option("job|ads", "FILE", "Read the jobs' ads from this file, and ask no pool"),
        Option("user|log", "FILE", "Read the jobs from this user log, and ask no pool"),
        Option("m|achine", "NAME", "With -better-analyze: against this worker or slot"),
        Option("mc|onstraint", "EXPRESSION", "With -better-analyze: against these slots"),
        Option("slot|ads", "FILE", "With -better-analyze: against the slots in this file"),
        Option("rev|erse", "", "With -better-analyze: against every slot, with its conditions"),
    ),
    (
        "condor_q",
        "condor_q -hold",
        "condor_q 12 -af:j RequestMemory MemoryUsage",
        "condor_q -allusers -nobatch -constraint 'RequestGPUs > 0'",
        "condor_q -better-analyze 12.3",
    ),
)

_VIEWS = {
    "hold": (Status.HELD, jobs.HELD),
    "hold-codes": (Status.HELD, jobs.HOLD_CODES),
    "running": (Status.RUNNING, jobs.RUNNING),
    "idle": (Status.IDLE, jobs.IDLE),
}
_OF_SLOTS = ("machine", "mconstraint", "slotads", "reverse")
MAX_ANALYZED = 20


def main(argv: list[str]) -> int:
    arguments = COMMAND.parse(argv)
    if (flags := arguments.all(*_OF_SLOTS)) and not arguments.has("better-analyze"):
        raise UsageError(f"-{flags[0].name} goes with -better-analyze")
    selection, printer = _selection(arguments), custom.chosen_printer(arguments)
    if flags := arguments.all("jobads", "userlog"):
        from condorpool.cli.ad_files import JobFiles

        _show_files(JobFiles(flags), selection, printer, arguments)
        return 0
    with chosen_pool(arguments) as pool:
        ahead.use_agent(pool)
        schedds = _Schedds(pool, arguments.has("global", "submitter"), arguments.has("dag"))
        if arguments.has("better-analyze") and arguments.has(*_OF_SLOTS):
            _analyze(pool, schedds.widened(pool, selection), arguments)
        elif arguments.has("better-analyze"):
            from condorpool.cli.commands import why

            schedds.show(why.report, selection)
        elif printer:
            printer.print(schedds.jobs(selection, printer.attributes, limit_of(arguments)))
        else:
            schedds.show(partial(_show_queue, arguments=arguments), selection)
    return 1 if schedds.silent else 0


def _selection(arguments: Arguments) -> Selection:
    owners = [name.partition("@")[0] for name in arguments.values("submitter")]
    shown = {_VIEWS[flag.name][0] for flag in arguments.all(*_VIEWS)}
    states = [f"JobStatus == {status}" for status in Status if counted_as(status) in shown]
    named = [*arguments.words, *owners]
    constraint = constraint_of(arguments, " || ".join(states))
    everyone = named or arguments.has("allusers") or is_turned_off("CONDOR_Q_ONLY_MY_JOBS")
    return select(named, constraint, mine=not everyone)


def _show_files(
    files: "JobFiles", selection: Selection, printer: custom.Printer | None, arguments: Arguments
) -> None:
    if arguments.has("dag"):
        selection = _with_nodes(files, selection)
    if arguments.has("better-analyze"):
        _analyze(files, selection, arguments)
    elif printer:
        printer.print(files.jobs(selection, limit=limit_of(arguments)))
    elif _show_table(files, files.title, selection, arguments):
        print()


def _analyze(source: "Pool | JobFiles", selection: Selection, arguments: Arguments) -> None:
    from condorpool.cli.slot_analysis import analyze

    slots, limit = _slots(arguments), limit_of(arguments) or MAX_ANALYZED
    if not (found := list(source.jobs(selection, limit=limit + 1))):
        raise Error("there is no such job to analyze")
    print("\n\n".join("\n".join(map(printable, analyze(job, slots))) for job in found[:limit]))
    if len(found) > limit:
        print(f"\nThese are the first {limit} jobs; -limit shows more.")


def _slots(arguments: Arguments) -> list[ClassAd]:
    from condorpool.cli.ad_files import ads_in

    names = map(unparse, arguments.values("machine"))
    clauses = [" || ".join(f"Name == {name} || Machine == {name}" for name in names)]
    clauses += [expression(text).text for text in arguments.values("mconstraint")]
    wanted = Expr(" && ".join(f"({clause}\n)" for clause in clauses if clause) or "true")
    if paths := arguments.values("slotads"):
        slots = list(filter(wanted.holds, ads_in(paths)))
    else:
        with chosen_pool(arguments) as pool:
            slots = list(pool.ads("Machine", constraint=wanted.text))
    if not slots:
        raise Error("there is no such slot; condor_status lists them")
    return sorted(slots, key=lambda slot: slot.text("Name"))


class _Schedds:
    """The schedds to query. One that does not answer does not hide the others' jobs."""

    def __init__(self, pool: Pool, every: bool, with_nodes: bool) -> None:
        self._pools = [pool.at(name) for name in pool.schedds] if every else [pool.at(pool.schedd)]
        self._with_nodes = with_nodes
        self.silent = False

    def widened(self, pool: Pool, selection: Selection) -> Selection:
        """Each schedd numbers its own jobs, so each has other nodes under an id."""
        return _with_nodes(pool, selection) if self._with_nodes else selection

    def jobs(
        self, selection: Selection, attributes: list[str] | None, limit: int | None
    ) -> Iterator[ClassAd]:
        for pool in self._pools:
            try:
                wanted = self.widened(pool, selection)
                for job in pool.jobs(wanted, attributes=attributes, limit=limit):
                    job["ServerTime"] = int(time.time())
                    yield job
            except Unreachable as error:
                self._report(pool, error)

    def show(self, view: Callable[[Pool, Selection], None], selection: Selection) -> None:
        for pool in self._pools:
            try:
                view(pool, self.widened(pool, selection))
            except Unreachable as error:
                self._report(pool, error)

    def _report(self, pool: Pool, error: Unreachable) -> None:
        self.silent = True
        print(f"ERROR: {pool.schedd} does not answer: {error}", file=sys.stderr)


def _show_queue(pool: Pool, selection: Selection, arguments: Arguments) -> None:
    ahead.prepare_listing(pool, _to_summarize(pool, selection, arguments))
    everyone = pool.totals()
    title = f"Schedd: {pool.schedd} : <{pool.profile.pool_name()}>"
    workers = known_lost_workers(pool)
    lost = {each.job for worker in workers for each in worker.jobs if each.reruns}
    if _show_table(pool, title, selection, arguments, lost):
        if selection.mine:
            print(_total_line(pool.user, pool, Selection(owners=[pool.user]), lost))
        print(jobs.total_line("all users", everyone, disconnected=len(lost)), end="\n\n")
    if workers:
        _warn_of_lost_workers(pool, _with_nodes(pool, selection))


def _to_summarize(pool: Pool, selection: Selection, arguments: Arguments) -> Iterator[Selection]:
    """The summaries that `_show_queue` takes, unless a DAG is named or a worker is lost."""
    if arguments.has("totals"):
        yield selection
    elif _is_by_batch(arguments):
        yield from [Selection(selection.jobs), selection] if selection.jobs else [selection]
    if selection.mine:
        yield Selection(owners=[pool.user])


def _is_by_batch(arguments: Arguments) -> bool:
    by_job = arguments.has("nobatch", "dag", "limit", "aaf", *_VIEWS)
    return arguments.has("batch") or not (by_job or is_turned_off("CONDOR_Q_DASH_BATCH_IS_DEFAULT"))


def _total_line(whose: str, pool: "Pool | JobFiles", selection: Selection, lost: Set[JobId]) -> str:
    return _total_of(whose, pool.summaries(selection), _selected(lost, pool, selection))


def _total_of(whose: str, clusters: list[ClusterSummary], lost: Set[JobId]) -> str:
    return jobs.total_line(whose, count_jobs(clusters), count_away(clusters), len(lost))


def _selected(ids: Set[JobId], pool: "Pool | JobFiles", selection: Selection) -> set[JobId]:
    if not (ids and isinstance(pool, Pool)):
        return set()
    return selected_among(pool, ids, selection)


def _warn_of_lost_workers(pool: Pool, selection: Selection) -> None:
    from condorpool.views.stories import lost_worker_lines

    sys.stdout.flush()
    for line in lost_worker_lines(lost_workers_of(pool, selection)):
        print(f"WARNING: {printable(line)}", file=sys.stderr)


def _show_table(
    pool: "Pool | JobFiles",
    title: str,
    selection: Selection,
    arguments: Arguments,
    lost: Set[JobId] = frozenset(),
) -> bool:
    """With the query's totals. Returns whether the view has any."""
    print(f"\n\n-- {title} @ {time.strftime('%m/%d/%y %H:%M:%S')}")
    if arguments.has("totals"):
        print(_total_line("query", pool, selection, lost))
        return True
    if not _is_by_batch(arguments):
        totals = _show_jobs(pool, selection, arguments, lost)
        if arguments.has("running", "idle"):
            return False
    else:
        totals = _show_batches(pool, selection, line_width(arguments), lost)
    print(f"\n{totals}")
    return True


def _show_batches(
    pool: "Pool | JobFiles", selection: Selection, cut: int | None, lost: Set[JobId]
) -> str:
    """Returns the line with their totals."""
    clusters = pool.summaries(widened := _with_nodes(pool, selection))
    whole = not selection.constraint and all(proc == WHOLE_CLUSTER for _, proc in selection.jobs)
    sys.stdout.writelines(batch_table(batches_of(clusters), whole, cut))
    _note_absences(clusters)
    return _total_of("query", clusters, _selected(lost, pool, widened))


def _note_absences(clusters: list[ClusterSummary]) -> None:
    """After an empty line, at which programs that read the table stop."""
    if any(cluster.away_since for cluster in clusters):
        from condorpool.client.absence import absence_notes

        for note in absence_notes(clusters):
            print(f"\n{printable(note)}")


def _show_jobs(
    pool: "Pool | JobFiles", selection: Selection, arguments: Arguments, lost: Set[JobId]
) -> str:
    """Returns the line with their totals."""
    layout, tally = _layout(arguments), _Tally(pool, selection, lost)
    attributes = [*attributes_of(layout), "JobStatus", "JobUniverse", "ClusterId", "ProcId"]
    ads = tally.counted(pool.jobs(selection, attributes=attributes, limit=limit_of(arguments)))
    if arguments.has("hold-codes"):
        ads = jobs.by_hold_code(ads)
    elif arguments.has("dag"):
        ads = jobs.under_their_dags(ads)
    sys.stdout.writelines(laid_out(layout, ads, line_width(arguments)))
    _note_absences(list(tally.absent.values()))
    return jobs.total_line("query", tally.counts, tally.away, tally.disconnected)


def _layout(arguments: Arguments) -> Layout:
    views = {flag.name for flag in arguments.all(*_VIEWS)}
    views = {"hold-codes"} & views or views
    layout = _VIEWS[views.pop()][1] if len(views) == 1 else jobs.QUEUED
    swaps = {
        "dag": (jobs.OWNER, jobs.NODE),
        "cputime": (jobs.RUN_TIME, jobs.CPU_TIME),
        "currentrun": (jobs.RUN_TIME, jobs.CURRENT_RUN),
    }
    instead = dict(swaps[flag.name] for flag in arguments.all(*swaps))
    return (*(instead.get(each, each) for each in layout), *custom.appended_columns(arguments))


class _Tally:
    """Counts jobs on their way to a table, and marks those that may not be running after all."""

    def __init__(self, pool: "Pool | JobFiles", selection: Selection, lost: Set[JobId]) -> None:
        self.counts, self.away, self.disconnected = Counter[int](), 0, 0
        self._lost = lost
        self.absent: dict[int, ClusterSummary] = {}
        """The clusters among them whose submitters are away."""
        self._pool, self._selection = pool, replace(selection, constraint="")

    def counted(self, ads: Iterable[ClassAd]) -> Iterator[ClassAd]:
        for ad in ads:
            status = counted_as(ad.integer("JobStatus"))
            self.counts[status] += 1
            if runs_on_submitter(ad) and (cluster := self._all_absent.get(ad.integer("ClusterId"))):
                self.absent[cluster.id] = cluster
                if status == Status.RUNNING:
                    ad[jobs.DOUBT] = "away"
                    self.away += 1
            elif self._lost and (ad.integer("ClusterId"), ad.integer("ProcId")) in self._lost:
                ad[jobs.DOUBT] = "disconnected"
                self.disconnected += 1
            yield ad

    @cached_property
    def _all_absent(self) -> dict[int, ClusterSummary]:
        return {each.id: each for each in self._pool.summaries(self._selection) if each.away_since}


def _with_nodes(pool: "Pool | JobFiles", selection: Selection) -> Selection:
    """Whoever names a DAG means its nodes too."""
    named = pool.summaries(Selection(selection.jobs)) if selection.jobs else []
    if not (dags := [cluster.id for cluster in named if is_dag(cluster)]):
        return selection
    nodes = [(cluster, WHOLE_CLUSTER) for cluster in nodes_of(dags, pool.summaries())]
    return replace(selection, jobs=selection.jobs + nodes)
