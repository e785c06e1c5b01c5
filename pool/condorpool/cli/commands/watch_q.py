"""`condor_watch_q`: live progress bars, until the jobs have ended."""

import os
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from condorpool.cli.options import Arguments, Command, Option, UsageError
from condorpool.client.agent_state.state_dir import revive_agents
from condorpool.client.locating import profile_at_hand
from condorpool.client.pool import Pool, connect, pools_of
from condorpool.client.selection import parse_job_id, select
from condorpool.client.waiting import noticing_silence
from condorpool.errors import Error
from condorpool.views.batches import Batch
from condorpool.views.outages import Outages
from condorpool.views.progress import Bars, Tally
from condorpool.views.watching import LogWatch, QueueWatch
from condorpool.wire.errors import Unreachable

COMMAND = Command(
    "condor_watch_q [options] [CLUSTER]...",
    "Show a bar for each batch of your jobs, with rate and time left, until all have ended.",
    (
        Option("c|lusters", "CLUSTER...", "These clusters or DAGs, whoever's they are"),
        Option("u|sers", "OWNER...", "These users' jobs"),
        Option("b|atches", "NAME...", "Batches of these names"),
        Option("l|arger-than", "CLUSTER", "This cluster and all later ones; wait for more"),
        Option("f|iles", "LOG...", "The jobs in these user logs, and not those in the queue"),
        Option("s|chedd n|ame", "SCHEDD", "Ask this schedd, and not your own"),
        Option("g|roupby", "batch|cluster", "What gets a bar"),
        Option(
            "e|xit",
            "WHICH,STATE[,STATUS]",
            "Exit once all, any or none of the jobs are active, idle, running, held or done",
        ),
        Option("i|nterval", "SECONDS", "How often to look; by default, twice a second"),
    ),
    ("condor_watch_q", "condor_watch_q -clusters 12 -exit all,done,0 -exit any,held,1"),
)

MAX_BARS = 20
_Look = Callable[[], list[Tally]]


class _Exit(NamedTuple):
    which: str
    state: str
    status: int

    def is_due(self, total: Tally) -> bool:
        counts = {"idle": total.idle, "running": total.running, "held": total.held}
        counts |= {"active": sum(counts.values()), "done": total.ended}
        count, everything = counts[self.state], counts["active"] + total.ended
        return {"all": count == everything, "any": count > 0, "none": count == 0}[self.which]


def main(argv: list[str]) -> int:
    arguments = COMMAND.parse(argv)
    exits = [_exit(text) for text in arguments.values("exit")]
    if not arguments.has("larger-than"):
        exits.append(_Exit("none", "active", 0))
    interval = arguments.number("interval") if arguments.has("interval") else 0.5
    if not (interval and 0 < interval <= 3600):
        raise UsageError("-interval must be above 0, and at most 3600")
    with ExitStack() as stack:
        if logs := arguments.values("files"):
            return _watch(_log_look(logs), exits, interval)
        pool = stack.enter_context(connect(schedd=arguments.value("schedd") or None))
        watch = _queue_watch(pool, arguments)

        def look() -> list[Tally]:
            # Jobs stay queued until their outputs are delivered.
            revive_agents(pool.profile, waiting=True)
            return watch.look()

        return _watch(look, exits, interval, watch)


def _watch(
    look: _Look, exits: list[_Exit], interval: float, queue: QueueWatch | None = None
) -> int:
    with Bars() as bars, noticing_silence((outages := Outages(bars.say, queue)).silent):
        tallies = look()
        if queue and queue.schedd:
            bars.say(f"-- Schedd: {queue.schedd}; -name watches another")
        if not tallies:
            bars.say("No jobs found.")
        while True:
            outages.answered(has_running_jobs=any(tally.running for tally in tallies))
            bars.show(_fitted(tallies))
            total = _sum("Total", tallies)
            if due := [each for each in exits if each.is_due(total)]:
                return due[0].status
            time.sleep(interval)
            tallies = _look_with_retries(look, outages, interval)


def _look_with_retries(look: _Look, outages: Outages, interval: float) -> list[Tally]:
    """Outlast a schedd's restart. A pool that is gone raises another error."""
    while True:
        try:
            return look()
        except Unreachable as error:
            outages.silent("the schedd", str(error))
            time.sleep(interval)


def _exit(text: str) -> _Exit:
    pattern = r"(all|any|none),(active|idle|running|held|done)(?:,(\d{1,3}))?"
    if not (found := re.fullmatch(pattern, text.lower().replace(" ", ""))):
        raise UsageError(f"-exit needs something like all,done or any,held,1, not {text!r}")
    return _Exit(found[1], found[2], int(found[3] or 0))


def _log_look(logs: list[str]) -> _Look:
    if missing := [path for path in logs if not os.path.exists(path)]:
        raise Error(f"there is no log {missing[0]}")
    pools = pools_of(profile_at_hand())
    watches = [LogWatch(path, pools) for path in dict.fromkeys(logs)]
    return lambda: [tally for watch in watches for tally in watch.look()]


def _queue_watch(pool: Pool, arguments: Arguments) -> QueueWatch:
    ids = {parse_job_id(text)[0] for text in arguments.words + arguments.values("clusters")}
    users, names = arguments.values("users"), arguments.values("batches")
    least, grouping = arguments.integer("larger-than"), arguments.value("groupby", "batch")
    if grouping not in ("batch", "cluster"):
        raise UsageError(f"-groupby takes batch or cluster, not {grouping!r}")
    if not (ids or users or names) and least is None:
        users = [pool.user]

    def wanted(batch: Batch) -> bool:
        return (
            batch.head.text("Owner") in users
            or batch.name in names
            or any(cluster.id in ids for cluster in batch.clusters)
            or (least is not None and batch.clusters[-1].id >= least)
        )

    selection = select([] if ids or names or least is not None else users)
    return QueueWatch(pool, selection, wanted, grouping == "cluster")


def _fitted(tallies: list[Tally]) -> list[Tally]:
    """No more bars than a screen holds, favouring those that still move."""
    bars = tallies
    if len(tallies) > MAX_BARS:
        bars = sorted(tallies, key=lambda tally: (not tally.running, tally.ended == tally.total))
        bars[MAX_BARS:] = [_sum("Others", bars[MAX_BARS:])]
    return [*bars, _sum("Total", tallies)] if len(tallies) > 1 else bars


def _sum(name: str, tallies: list[Tally]) -> Tally:
    sums: list[Any] = [sum(getattr(t, field) for t in tallies) for field in Tally._fields[1:-1]]
    return Tally(name, *sums)
