"""Lists of shared volumes: those that a machine mounts, and those that a job needs.

A volume is known by its mount path. A list is written `/data, /reference:ro`.
"""

import os
from collections.abc import Mapping

from condorpool.classad import ClassAd, unparse

Volumes = Mapping[str, bool]
"""By mount path, whether it is writable."""

KNOB = "SHARED_VOLUMES"
MOUNTED = "SharedVolumes"
"""The attribute of a slot."""
REQUIRED = "RequiredVolumes"
"""The attribute of a job."""
_READ_ONLY = ":ro"


def parse_volumes(text: str) -> dict[str, bool]:
    """Of two entries for one path the later counts. One that is no absolute path is left out."""
    return {
        os.path.normpath(entry.removesuffix(_READ_ONLY)): not entry.endswith(_READ_ONLY)
        for entry in map(str.strip, text.split(","))
        if entry.startswith("/")
    }


def format_volumes(volumes: Volumes) -> str:
    return ",".join(path + ("" if volumes[path] else _READ_ONLY) for path in sorted(volumes))


def volume_of(path: str, volumes: Volumes) -> str:
    """The innermost volume that holds this normalised path, or an empty string."""
    return max((each for each in volumes if f"{path}/".startswith(f"{each}/")), key=len, default="")


def volume_clauses(required: str) -> list[str]:
    """What the `Requirements` of a job that needs these volumes say."""
    clauses = []
    for path, is_written in parse_volumes(required).items():
        entries = [path] if is_written else [path, path + _READ_ONLY]
        tests = (f'stringListMember({unparse(each)}, TARGET.{MOUNTED}, ",")' for each in entries)
        clauses.append(f"({' || '.join(tests)})")
    return clauses


def lacking_volumes(job: ClassAd, slot: ClassAd) -> str:
    """Those that the job needs, and that the slot does not have or cannot write to."""
    needed, mounted = parse_volumes(job.text(REQUIRED)), parse_volumes(slot.text(MOUNTED))
    return ", ".join(p for p in needed if p not in mounted or (needed[p] and not mounted[p]))
