"""`condor_status`: shows the collector's ads, which by default are the slots.

If a shard is silent, what the others have is shown, and then an error says that it is partial.
"""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

from condorpool.classad import ClassAd, Expr, Value, unparse
from condorpool.cli.display import custom, slots
from condorpool.cli.display.columns import Layout, attributes_of, laid_out
from condorpool.cli.display.fields import reads
from condorpool.cli.display.table import WIDE, line_width
from condorpool.cli.options import Arguments, Command, Option
from condorpool.cli.selection_flags import CONSTRAINT, constraint_of, expression, limit_of
from condorpool.client.collector import AdGroup, PartialAnswer
from condorpool.client.pool import Pool, connect
from condorpool.client.pool_names import stale_variable
from condorpool.errors import Error
from condorpool.util.text import printable

COMMAND = Command(
    "condor_status [options] [NAME]...",
    "Show the pool's slots, or its daemons. NAME is that of a slot, a worker or a daemon.",
    (
        CONSTRAINT,
        Option("av|ailable", "", "Slots that can take a job"),
        Option("cl|aimed r|un", "", "Claimed slots, and whose they are"),
        Option("gpu|s", "", "Slots with GPUs"),
        Option("com|pact", "", "A line for each worker"),
        Option("se|rver", "", "Slots' resources"),
        Option("stat|e", "", "Slots' states, and for how long"),
        Option("star|td sl|ots", "", "Slots, which is the default"),
        Option("sc|hedd", "", "Schedds"),
        Option("sub|mitters", "", "Users with jobs in a queue"),
        Option("col|lector", "", "The collector and its shards, with their duty cycles"),
        Option("n|egotiator", "", "The negotiator"),
        Option("an|y", "", "Ads of every type"),
        Option("subs|ystem", "TYPE", "Ads of this MyType, such as WorkerGroup or Operator"),
        Option("t|otals", "", "Only the totals"),
        Option("so|rt", "EXPRESSION", "Order by this, and then by name"),
        Option("lim|it", "COUNT", "At most this many ads"),
        WIDE,
        *custom.OPTIONS,
        custom.APPEND,
        Option("ads", "FILE", "Read the ads from this file, and ask no pool"),
        Option("dir|ect", "NAME", "The same as NAME, since the collector's ads are current"),
    ),
    (
        "condor_status -compact",
        "condor_status -avail -constraint 'Memory > 8000' -af:h Name Cpus Memory",
        "condor_status -collector",
    ),
)


class _View(NamedTuple):
    types: list[str]
    layout: Layout
    constraint: str = ""


_SLOTS = ["Machine"]
_VIEWS = {
    "startd": _View(_SLOTS, slots.SLOTS),
    "available": _View(_SLOTS, slots.SLOTS, 'State == "Unclaimed" && Cpus > 0 && Memory > 0'),
    "claimed": _View(_SLOTS, slots.CLAIMED, 'State == "Claimed"'),
    "gpus": _View(_SLOTS, slots.GPUS, "GPUs > 0 || (PartitionableSlot && TotalGPUs > 0)"),
    "server": _View(_SLOTS, slots.SERVERS),
    "state": _View(_SLOTS, slots.STATES),
    "compact": _View(_SLOTS, slots.COMPACT),
    "schedd": _View(["Scheduler"], slots.SCHEDDS),
    "submitters": _View(["Submitter"], slots.SUBMITTERS),
    "collector": _View(["Collector"], slots.COLLECTORS),
    "negotiator": _View(["Negotiator"], slots.NEGOTIATORS),
    "any": _View([], slots.ANY),
}
_PROBLEMS = {
    "UnreachableWorkers": "Unreachable workers, which get no jobs for now",
    "SilentSchedds": "Silent schedds, which get no slots for now",
    "LostWorkers": "Lost workers, whose jobs are disconnected",
}
REPORTING_TIME = 15
"""Seconds after a collector's start in which running daemons may not yet have reported to it."""


def main(argv: list[str]) -> int:
    arguments = COMMAND.parse(argv)
    arguments.words.extend(arguments.values("direct"))
    view, printer = _view(arguments), custom.chosen_printer(arguments)
    with nullcontext() if arguments.has("ads") else connect() as pool:
        if pool and (stale := stale_variable(pool.profile)):
            print(f"WARNING: {stale}", file=sys.stderr)
        if printer:
            _print_custom(pool, view, printer, arguments)
        elif pool and arguments.has("totals") and view.types == _SLOTS:
            _print_slot_totals(pool, view)
        else:
            _print_table(pool, view, arguments)
        if pool and view.types in (["Scheduler"], ["Submitter"]) and not arguments.words:
            _warn_of_absent_schedds(pool)
    return 0


def _view(arguments: Arguments) -> _View:
    """The view that the flags ask for. Of several, the last in `_VIEWS` gives the layout."""
    views = [view for name, view in _VIEWS.items() if arguments.has(name)] or [_VIEWS["startd"]]
    if types := arguments.values("subsystem"):
        views.append(_View(types, slots.ANY))
    names = " || ".join(f"Name == {n} || Machine == {n}" for n in map(unparse, arguments.words))
    constraint = constraint_of(arguments, names, *(view.constraint for view in views))
    return views[-1]._replace(constraint=constraint)


def _print_custom(
    pool: Pool | None, view: _View, printer: custom.Printer, arguments: Arguments
) -> None:
    if view.layout is slots.COMPACT:
        view = view._replace(constraint=f"DynamicSlot =!= true && {view.constraint or 'true'}")
    ads, failure = _fetch(pool, view, printer.attributes, arguments)
    printer.print(ads)
    if failure:
        raise failure
    if pool and not (ads or view.constraint):
        _warn_of_a_new_collector(pool)


def _print_slot_totals(pool: Pool, view: _View) -> None:
    groups: list[AdGroup] = []
    failure = None
    try:
        groups += pool.count_ads(
            *view.types, constraint=view.constraint, group_by=slots.STATE_TOTALS
        )
    except PartialAnswer as error:
        failure = error
    sys.stdout.writelines(slots.state_totals((group.ad, group.size) for group in groups))
    if failure:
        raise failure
    if os.isatty(2) or not (groups or view.constraint):
        _warn_of_a_new_collector(pool)


def _print_table(pool: Pool | None, view: _View, arguments: Arguments) -> None:
    layout = view.layout + custom.appended_columns(arguments)
    attributes = [*attributes_of(layout), *slots.STATE_TOTALS]
    ads, failure = _fetch(pool, view, attributes, arguments)
    totals = _totals(view, ads)
    if ads and not (totals and arguments.has("totals")):
        rows = slots.machines(ads) if view.layout is slots.COMPACT else ads
        lines = laid_out(layout, rows, line_width(arguments))
        print(next(lines))
        sys.stdout.writelines(lines)
    sys.stdout.writelines(totals)
    if failure:
        raise failure
    if pool:
        sys.stdout.writelines(_problems(pool))
        if os.isatty(2) or not (ads or view.constraint):
            _warn_of_a_new_collector(pool)


def _warn_of_absent_schedds(pool: Pool) -> None:
    heard = {ad.text("Name") for ad in pool.ads("Scheduler", attributes=["Name"])}
    for name in sorted(set(pool.profile.schedds()) - heard):
        sys.stdout.flush()
        print(f"WARNING: the collector has no ad of {name}: its jobs are unknown", file=sys.stderr)


def _warn_of_a_new_collector(pool: Pool) -> None:
    """It keeps no ads over a restart. A script hears this only if the pool seems to be empty."""
    ads = pool.ads("Collector", attributes=["DaemonStartTime"])
    started = max((ad.integer("DaemonStartTime") for ad in ads), default=time.time())
    if time.time() - started < REPORTING_TIME:
        sys.stdout.flush()
        print("WARNING: the collector has just started, so ads may be missing", file=sys.stderr)


def _totals(view: _View, ads: list[ClassAd]) -> list[str]:
    if view.types == _SLOTS:
        return list(slots.state_totals((ad, 1) for ad in ads))
    prefixes = {slots.SCHEDDS: "Total", slots.SUBMITTERS: ""}
    return list(slots.job_totals(ads, prefixes[view.layout])) if view.layout in prefixes else []


def _problems(pool: Pool) -> Iterator[str]:
    daemons = list(pool.ads("Negotiator", "Scheduler", attributes=_PROBLEMS))
    for attribute, meaning in _PROBLEMS.items():
        if names := {name for ad in daemons for name in ad.text(attribute).split(",") if name}:
            yield f"\n{meaning}: {printable(', '.join(sorted(names)))}\n"


def _fetch(
    pool: Pool | None, view: _View, attributes: list[str] | None, arguments: Arguments
) -> tuple[list[ClassAd], Error | None]:
    """The ads in order, and what is to be said once they have been shown."""
    keys = list(map(expression, [*arguments.values("sort"), "MyType", "Machine", "Name"]))
    if attributes is not None:
        attributes = [*attributes, *(name for key in keys for name in reads(key))]
    ads: list[ClassAd] = []
    failure: Error | None = None
    try:
        limit = None if arguments.has("sort") else limit_of(arguments)
        ads += (
            pool.ads(*view.types, constraint=view.constraint, attributes=attributes, limit=limit)
            if pool
            else _read(view, arguments)
        )
    except PartialAnswer as error:
        failure = error
    if arguments.words and not (ads or failure or arguments.has(CONSTRAINT.name)):
        source = "collector" if pool else "file"
        failure = Error(f"the {source} has no such ad of {', '.join(arguments.words)}")
    ads.sort(key=lambda ad: [_rank(key.evaluate(ad)) for key in keys])
    return ads[: limit_of(arguments)], failure


def _read(view: _View, arguments: Arguments) -> Iterator[ClassAd]:
    """Unless a flag names a type, a file's ads may have any: a job reads its own ad so."""
    from condorpool.cli.ad_files import ads_in

    types = {name.lower() for name in view.types} if arguments.has("subsystem", *_VIEWS) else set()
    constraint = Expr(view.constraint or "true")
    for ad in ads_in(arguments.values("ads")):
        if (not types or ad.text("MyType").lower() in {"", *types}) and constraint.holds(ad):
            yield ad


def _rank(value: Value) -> tuple[int, float, str]:
    """Numbers, then text, then the rest. In text, slot1@ precedes slot1_2@, and that slot1_10@."""
    if isinstance(value, (int, float)):
        return 0, value, ""
    if isinstance(value, str):
        return 1, 0, re.sub(r"\d+", lambda digits: digits[0].zfill(20), value.lower())
    return 2, 0, ""
