"""The inputs that a job's ad names, and what each is called in the sandbox."""

import os
from typing import NamedTuple

from condorpool.classad import Attrs, ClassAd
from condorpool.job.in_place import IN_PLACE_ATTRIBUTES, runs_in_place
from condorpool.job.urls import is_url, last_name

INPUT_ATTRIBUTES = (
    *IN_PLACE_ATTRIBUTES,
    *("Iwd", "Cmd", "TransferExecutable", "In", "TransferIn"),
    *("TransferInput", "PreserveRelativePaths"),
)
"""All that `sources_of` reads."""
MISSING = "missing:"
"""The URL scheme of an input that did not exist at submit. No worker can fetch it."""


class Source(NamedTuple):
    path: str
    """A file, a directory or a URL."""
    name: str
    """Empty for a directory whose contents go to the top of the sandbox."""
    executable: bool = False


def sources_of(job: ClassAd) -> list[Source]:
    """What must be transferred for the job to run."""
    if runs_in_place(job):
        return []
    iwd, preserve = job.text("Iwd"), job.holds("PreserveRelativePaths")
    entries = filter(None, map(str.strip, job.text("TransferInput").split(",")))
    sources = [_listed(entry, iwd, preserve) for entry in entries]
    stdin = job.text("In", os.devnull)
    if stdin not in ("", os.devnull) and job.evaluate("TransferIn") is not False:
        sources.append(_listed(stdin, iwd, preserve=False))
    if job.evaluate("TransferExecutable") is not False:
        sources.append(_listed(job.text("Cmd"), iwd, preserve=False)._replace(executable=True))
    return sources


def input_values(job: ClassAd) -> Attrs:
    """An ad of plain values that names the same inputs."""
    values = zip(INPUT_ATTRIBUTES, map(job.evaluate, INPUT_ATTRIBUTES), strict=True)
    return {name: value for name, value in values if isinstance(value, (str, int, float))}


def _listed(entry: str, iwd: str, preserve: bool) -> Source:
    if is_url(entry):
        return Source(entry, last_name(entry))
    path, relative = os.path.join(iwd, entry), os.path.normpath(entry)
    if preserve and not os.path.isabs(relative) and relative.partition("/")[0] != "..":
        return Source(path, "" if relative == "." else relative)
    name = os.path.basename(entry)
    return Source(path, "" if name in (".", "..") else name)
