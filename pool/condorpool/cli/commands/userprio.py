"""`condor_userprio`: shows submitters' usage and priorities, and lets an admin change them."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from condorpool.classad import ClassAd, Expr
from condorpool.cli.display import custom
from condorpool.cli.display.table import Heading, table
from condorpool.cli.options import Arguments, Command, Given, Option, UsageError
from condorpool.cli.selection_flags import CONSTRAINT, constraint_of
from condorpool.client.accountant import Accountant, Shares
from condorpool.client.pool import connect
from condorpool.config import Config

COMMAND = Command(
    "condor_userprio [options] [USER]...",
    "Show who holds how much of the pool, and their priorities. Lower is better.",
    (
        *custom.OPTIONS,
        CONSTRAINT,
        Option("all", "", "Every column"),
        Option("allu|sers", "", "Also those who have not used the pool in the last day"),
        Option("p|riority", "", "The columns about priority"),
        Option("u|sage", "", "The columns about usage"),
        Option("m|ost", "", "The usual columns"),
        Option("q|uotas", "", "Accounting groups and their quotas"),
        Option("grouprollup grouporder hi|erarchical", "", "Groups, and then their members"),
        Option("fl|at", "", "Submitters alone, which is the default"),
        Option("lim|its", "", "The concurrency limits that are in use"),
        Option("setf|actor", "USER FACTOR", "Set a priority factor, of at least 1"),
        Option("setp|rio", "USER PRIORITY", "Set a real priority"),
        Option("setfl|oor", "USER CORES", "Put a submitter first until they hold this much"),
        Option("setc|eiling", "USER CORES", "Give a submitter no more than this; -1 lifts it"),
        Option("seta|ccum", "USER SECONDS", "Set the total usage"),
        Option("resetu|sage", "USER", "Start the total usage anew"),
        Option("reseta|ll", "", "The same, for everyone"),
        Option("del|ete", "USER", "Forget a submitter's account"),
    ),
    ("condor_userprio -allusers", "condor_userprio -setfactor bob 2000", "condor_userprio -quotas"),
)

DAY = 86400

_EDITS: dict[str, tuple[Callable[..., None], str]] = {
    "setfactor": (Accountant.set_factor, "The priority factor of {user} was set to {value:f}"),
    "setprio": (Accountant.set_priority, "The priority of {user} was set to {value:f}"),
    "setfloor": (Accountant.set_floor, "The floor of {user} was set to {value:g}"),
    "setceiling": (Accountant.set_ceiling, "The ceiling of {user} was set to {value:g}"),
    "setaccum": (Accountant.set_usage, "The accumulated usage of {user} was set to {value:f}"),
    "resetusage": (Accountant.reset_usage, "The accumulated usage of {user} was reset"),
    "resetall": (Accountant.reset_all_usage, "The accumulated usage was reset for all users"),
    "delete": (Accountant.delete, "The accountant record named {user} was deleted"),
}


class Column(NamedTuple):
    """A column whose heading has two lines."""

    above: str
    heading: Heading
    show: Callable[[ClassAd], str]


def _number(above: str, title: str, width: int, name: str, form: str = ".2f") -> Column:
    def show(ad: ClassAd) -> str:
        return format(value, form) if (value := ad.number(name, -1)) >= 0 else ""

    return Column(above, Heading(title, width), show)


def _text(above: str, title: str, width: int, name: str) -> Column:
    return Column(above, Heading(title, width), lambda ad: ad.text(name))


def _date(above: str, title: str, name: str) -> Column:
    def show(ad: ClassAd) -> str:
        return time.strftime("%m/%d/%Y %H:%M", time.localtime(ad.integer(name)))

    return Column(above, Heading(title, 16), show)


def _hours(ad: ClassAd) -> str:
    return f"{ad.number('WeightedAccumulatedUsage') / 3600:.2f}"


def _floor(ad: ClassAd) -> str:
    return f"{floor:g}" if (floor := ad.number("Floor")) else ""


def _since_last_use(ad: ClassAd) -> str:
    if ad.number("WeightedResourcesUsed"):
        return "<now>"
    hours, minutes = divmod(max(0, int(time.time()) - ad.integer("LastUsageTime")) // 60, 60)
    return f"{hours // 24}+{hours % 24:02}:{minutes:02}"


_USER = _text("", "User Name", -18, "Name")
_EFFECTIVE = _number("Effective", "Priority", 12, "Priority")
_REAL = _number("Real", "Priority", 8, "RealPriority")
_FACTOR = _number("Priority", "Factor", 9, "PriorityFactor")
_IN_USE = _number("Wghted", "In Use", 6, "WeightedResourcesUsed", ".10g")
_TOTAL = Column("Total Usage", Heading("(wghted-hrs)", 12), _hours)
_SPAN = (
    _date("Usage", "Start Time", "BeginUsageTime"),
    _date("Last", "Usage Time", "LastUsageTime"),
)
_SINCE = Column("Time Since", Heading("Last Usage", 10), _since_last_use)
_BOUNDS = (
    Column("Submitter", Heading("Floor", 9), _floor),
    _number("Submitter", "Ceiling", 9, "Ceiling", ".10g"),
)
_LAYOUTS = {
    "most": (_USER, _EFFECTIVE, _FACTOR, _IN_USE, _TOTAL, _SINCE, *_BOUNDS),
    "all": (_USER, _EFFECTIVE, _REAL, _FACTOR, _IN_USE, _TOTAL, *_SPAN, _SINCE, *_BOUNDS),
    "priority": (_USER, _EFFECTIVE, _REAL, _FACTOR),
    "usage": (_USER, _IN_USE, _TOTAL, *_SPAN),
}
_GROUPS = (
    _text("", "Group Name", -18, "Name"),
    _number("Effective", "Quota", 9, "EffectiveQuota"),
    _number("Config", "Quota", 9, "ConfigQuota"),
    _text("Use", "Surplus", 7, "SurplusPolicy"),
    _IN_USE,
    _number("Idle", "Jobs", 6, "IdleJobs", ".0f"),
)
_LIMITS = (
    _text("", "Limit Name", -18, "Name"),
    _number("", "In Use", 9, "InUse", ".10g"),
    _number("", "Limit", 9, "Limit", ".10g"),
)


def main(argv: list[str]) -> int:
    arguments = COMMAND.parse(argv)
    with connect() as pool:
        if edits := arguments.all(*_EDITS):
            for flag in edits:
                _edit(pool.accountant, flag)
        else:
            shares = pool.accountant.shares()
            domain = Config(pool.settings(cached=True).layers(), "SCHEDD").text("UID_DOMAIN")
            for ad in shares.submitters:
                ad["Name"] = f"{ad.text('Name')}@{domain}"
            _show(shares, arguments)
            if unheard := ", ".join(shares.unheard):
                sys.stdout.flush()
                doubt = "so its idle jobs and what it has in use may be wrong here"
                print(
                    f"WARNING: the negotiator has no word from {unheard}, {doubt}", file=sys.stderr
                )
    return 0


def _edit(accountant: Accountant, flag: Given) -> None:
    change, done = _EDITS[flag.name]
    user = _without_domain(flag.values[0]) if flag.values else ""
    if flag.values and not user:
        raise UsageError(f"-{flag.name} needs the name of a user")
    try:
        value = float(flag.values[1]) if len(flag.values) > 1 else 0.0
    except ValueError:
        raise UsageError(f"-{flag.name} needs a number, not {flag.values[1]!r}") from None
    change(accountant, *(user, value)[: len(flag.values)])
    print(done.format(user=user, value=value))


def _without_domain(user: str) -> str:
    return user.partition("@")[0]


def _show(shares: Shares, arguments: Arguments) -> None:
    columns: Sequence[Column]
    if arguments.has("limits"):
        kind, columns, found = "limits", _LIMITS, shares.limits
    elif arguments.has("quotas"):
        kind, columns, found = "groups", _GROUPS, shares.groups
    else:
        views = [flag.name for flag in arguments.all(*_LAYOUTS)]
        kind, columns, found = "users", _LAYOUTS[views[-1] if views else "most"], shares.submitters
    ads = _chosen(found, arguments)
    if printer := custom.chosen_printer(arguments):
        printer.print(ads)
        return
    print(f"Last Priority Update: {time.strftime('%m/%d %H:%M')}")
    if arguments.has("grouprollup") and kind == "users":
        _print_table(_GROUPS, shares.groups)
    _print_table(columns, ads)
    print(f"Number of {kind}: {len(ads)}")


def _chosen(ads: list[ClassAd], arguments: Arguments) -> list[ClassAd]:
    if names := {_without_domain(word) for word in arguments.words}:
        ads = [ad for ad in ads if _without_domain(ad.text("Name")) in names]
    elif not arguments.has("allusers"):
        now = time.time()
        ads = [
            ad for ad in ads if ad.holds("IdleJobs") or ad.number("LastUsageTime", now) > now - DAY
        ]
    condition = Expr(constraint_of(arguments) or "true")
    return sorted(filter(condition.holds, ads), key=lambda ad: ad.number("Priority"))


def _print_table(columns: Sequence[Column], ads: list[ClassAd]) -> None:
    """HTCondor's two lines of headings, and its rules above and below."""
    rows = [[column.show(ad) for column in columns] for ad in ads]
    rule = [
        "-" * max(abs(column.heading.width), *(len(row[index]) for row in rows), 0)
        for index, column in enumerate(columns)
    ]
    headings = [Heading(column.above, column.heading.width) for column in columns]
    titles = [column.heading.title for column in columns]
    sys.stdout.writelines(table(headings, [titles, rule, *rows, rule]))
