"""The table of knobs: the one source of their defaults, their validation and their reference."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Final

from condorpool.config.knob import Knob
from condorpool.config.knobs import collector, common, memory, negotiator, schedd, startd, submit

SECTIONS: Final[dict[str, tuple[Knob, ...]]] = {
    "All daemons": common.KNOBS,
    "Collector": collector.KNOBS,
    "Negotiator": negotiator.KNOBS,
    "Schedd": (*schedd.KNOBS, *memory.KNOBS),
    "Workers": startd.KNOBS,
    "Submitting": submit.KNOBS,
}
KNOBS: Final = tuple(knob for knobs in SECTIONS.values() for knob in knobs)

_DAEMONS: Final = ("COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD")
_READERS_OF_SECTION: Final = {
    "Negotiator": ("NEGOTIATOR",),
    "Schedd": ("SCHEDD",),
    "Workers": ("STARTD",),
    "Submitting": ("SUBMIT",),
}
_READERS_OF_KNOB: Final = {
    "UID_DOMAIN": ("SCHEDD", "STARTD"),
    "FILESYSTEM_DOMAIN": ("STARTD", "SUBMIT"),
    "COLLECTOR_HOST": (*_DAEMONS, "TOOL"),
    "MAX_JOBS_PER_SUBMISSION": ("SCHEDD", "SUBMIT"),
    "NICE_USER_ACCOUNTING_GROUP_NAME": ("NEGOTIATOR", "SCHEDD", "SUBMIT"),
    **dict.fromkeys(("WANT_UDP_COMMAND_SOCKET", "CLASSAD_LIFETIME"), ("COLLECTOR",)),
    **dict.fromkeys(
        ("ACCOUNTING_PORTALS", "GROUP_NAMES", "GROUP_USERS_*", "JOB_DEFAULT_LEASE_DURATION"),
        ("NEGOTIATOR", "SCHEDD"),
    ),
}
READERS: Final[dict[str, tuple[str, ...]]] = {
    knob.name: _READERS_OF_KNOB.get(knob.name) or _READERS_OF_SECTION.get(section, _DAEMONS)
    for section, knobs in SECTIONS.items()
    for knob in knobs
}
"""The subsystems that read each knob, by its name in the table."""

_BY_NAME: Final = {knob.name.upper(): knob for knob in KNOBS}
_LONGEST_PATTERN_FIRST: Final = sorted((n for n in _BY_NAME if "*" in n), key=len, reverse=True)


@lru_cache(1024)
def find_knob(name: str) -> Knob | None:
    key = name.upper()
    if key in _BY_NAME:
        return _BY_NAME[key]
    if (rest := split_slot_prefix(key)[1]) not in (key, "PARTITIONABLE"):
        return _BY_NAME[rest]._replace(lenient=True) if rest in startd.FOR_EACH_SLOT else None
    fitting = (pattern for pattern in _LONGEST_PATTERN_FIRST if fits(key, pattern))
    return _BY_NAME.get(next(fitting, ""))


def split_slot_prefix(key: str) -> tuple[str, str]:
    """An upper-case name's `SLOT1` or `SLOT_TYPE_1`, if it has one, and the rest."""
    found = key.startswith("SLOT") and re.fullmatch(r"(SLOT(?:_TYPE_)?\d+)_(.+)", key)
    return (found[1], found[2]) if found else ("", key)


def fits(name: str, pattern: str) -> bool:
    """Compiling every pattern would slow the start of each command, so most are ruled out first."""
    head, tail = pattern.partition("*")[0], pattern.rpartition("*")[2]
    return name.startswith(head) and name.endswith(tail) and fnmatchcase(name, pattern)
