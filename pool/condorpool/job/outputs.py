"""What a job's outputs are called, and where each belongs on the submitter's side.

Only the job's ad is read, and no disk. An output's name comes from a worker, and is not trusted.
The paths in the ad are the user's.
"""

import os
import re
from functools import lru_cache
from typing import NamedTuple

from condorpool.classad import Attrs, ClassAd
from condorpool.errors import Error
from condorpool.job import STDERR, STDOUT
from condorpool.job.urls import is_url, joined, split_query
from condorpool.util.patterns import lazy_pattern

STREAMS = {STDOUT: "Out", STDERR: "Err"}
"""The attribute that names each stream's file."""

PLACE_ATTRIBUTES = (
    "Iwd",
    "Out",
    "Err",
    "OutputDirectory",
    "OutputDestination",
    "TransferOutputRemaps",
)
"""All that `place_of` reads."""

_REMAP = lazy_pattern(r"((?:\\.|[^\\;=])*)=((?:\\.|[^\\;])*)")


class Place(NamedTuple):
    chosen: str
    """The part of the path or URL that the user chose."""
    rest: str = ""
    """The part that the job chose. It must stay below the other."""

    @property
    def path(self) -> str:
        return _below(self.chosen, self.rest) if self.rest else self.chosen


def output_name(entry: str, keep_paths: bool) -> str:
    """`a/b` comes back as `b`, and `a/b/` as `.`, for what is in it, unless paths are kept."""
    path = os.path.normpath(entry)
    if keep_paths and not os.path.isabs(path) and ".." not in path.split("/"):
        return path
    return "." if entry.endswith("/") else os.path.basename(path)


def place_attrs(job: ClassAd) -> Attrs:
    return {name: job.text(name) for name in PLACE_ATTRIBUTES}


def place_of(name: str, ad: Attrs) -> Place:
    top = str(ad.get("Iwd", ""))
    if directory := ad.get("OutputDirectory"):
        top = os.path.join(top, str(directory))
    if is_url(url := str(ad.get("OutputDestination", ""))):
        top = url
    remaps = parse_remaps(str(ad.get("TransferOutputRemaps", "")))
    if name in STREAMS:
        stream = str(ad.get(STREAMS[name]) or os.devnull)
        if url and stream.startswith("/") and stream != os.devnull and stream not in remaps:
            stream = os.path.basename(stream)
        return Place(_named(top, remaps.get(stream, stream)))
    parts = name.split("/")
    if "\0" in name or not {"", ".", ".."}.isdisjoint(parts):
        raise Error(
            f"the worker sent a file named {name!r}, which is not within the job's directory"
        )
    for length in range(len(parts) if remaps else 0, 0, -1):
        if target := remaps.get("/".join(parts[:length])):
            into = (split_query(target)[0] if is_url(target) else target).endswith("/")
            return Place(_named(top, target), "/".join(parts[length - into :]))
    return Place(top, name)


def _named(top: str, target: str) -> str:
    """What a user's path or URL means. No relative path leads out of a URL."""
    if "://" not in top and "://" not in target:
        return os.path.join(top, target)
    if is_url(target) or target.startswith("/"):
        return target
    return _below(top, output_name(target.rstrip("/"), True) if is_url(top) else target)


def _below(top: str, path: str) -> str:
    if not is_url(top):
        return os.path.join(top, path)
    return top if path == "." else joined(top, path)


def destination(name: str, ad: Attrs) -> str:
    """An output's path in one spelling, to compare with another's. Empty if it is thrown away."""
    place = place_of(name, ad)
    if is_url(place.chosen):
        return place.path
    return "" if place.chosen == os.devnull else os.path.normpath(place.path).replace("//", "/")


def is_one_stream(job: ClassAd) -> bool:
    """Whether `output` and `error` name one file, however each spells it."""
    out, err = job.text("Out"), job.text("Err")
    if out == err:
        return True
    if os.path.basename(out) != os.path.basename(err) and not job.text("TransferOutputRemaps"):
        return False
    ad = place_attrs(job)
    return destination(STDOUT, ad) == destination(STDERR, ad) != ""


@lru_cache(maxsize=16)
def parse_remaps(text: str) -> dict[str, str]:
    """`name = target; name = target`, in which a backslash protects `;` and `=`."""
    return {
        os.path.normpath(_unescape(name)): _unescape(target)
        for name, target in _REMAP.findall(text)
    }


def _unescape(text: str) -> str:
    return re.sub(r"\\([;=\\])", r"\1", text.strip())
