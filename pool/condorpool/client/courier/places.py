"""Where each of a job's outputs belongs on the submitter's side.

An output's name comes from a worker, and is not trusted. The paths in the job's ad are the user's.
"""

import os
import re
from functools import lru_cache
from typing import NamedTuple

from condorpool.classad import Attrs
from condorpool.errors import Error
from condorpool.job import STDERR, STDOUT

_STREAMS = {STDOUT: "Out", STDERR: "Err"}
_REMAP = re.compile(r"((?:\\.|[^\\;=])*)=((?:\\.|[^\\;])*)")


class Place(NamedTuple):
    chosen: str
    """The part of the path that the user chose."""
    rest: str = ""
    """The part that the job chose. It must stay below the other."""

    @property
    def path(self) -> str:
        return os.path.join(self.chosen, self.rest) if self.rest else self.chosen


def place_of(name: str, ad: Attrs) -> Place:
    folder = str(ad.get("Iwd", ""))
    if directory := ad.get("OutputDirectory"):
        folder = os.path.join(folder, str(directory))
    remaps = _remaps(str(ad.get("TransferOutputRemaps", "")))
    if name in _STREAMS:
        stream = str(ad.get(_STREAMS[name]) or os.devnull)
        return Place(os.path.join(folder, remaps.get(stream, stream)))
    parts = name.split("/")
    if "\0" in name or not {"", ".", ".."}.isdisjoint(parts):
        raise Error(f"the worker sent a file named {name!r}, which is not within the job's folder")
    for length in range(len(parts), 0, -1):
        if target := remaps.get("/".join(parts[:length])):
            into = target.endswith("/")
            return Place(os.path.join(folder, target), "/".join(parts[length - into :]))
    return Place(folder, name)


def moved(place: Place, ad: Attrs, folder: str) -> Place:
    """The same place with `folder` for the submit folder, and in no case outside it."""
    relative = os.path.relpath(place.path, str(ad.get("Iwd", "/")))
    outside = relative.partition("/")[0] in (".", "..")
    name = os.path.basename(os.path.normpath(place.path)) if outside else relative
    if name in ("", ".", ".."):
        raise Error(f"{place.path} has no name that a file could take in {folder}")
    return Place(folder, name)


@lru_cache(maxsize=16)
def _remaps(text: str) -> dict[str, str]:
    """`name = target; name = target`, in which a backslash protects `;` and `=`."""
    return {
        os.path.normpath(_unescape(name)): _unescape(target)
        for name, target in _REMAP.findall(text)
    }


def _unescape(text: str) -> str:
    return re.sub(r"\\([;=\\])", r"\1", text.strip())
