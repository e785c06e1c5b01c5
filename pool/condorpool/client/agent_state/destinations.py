"""The directories to which a submit's results will go."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from condorpool.errors import Error
from condorpool.util.patterns import lazy_pattern

if TYPE_CHECKING:
    from condorpool.submit import Cluster

_ABSOLUTE_TARGET = lazy_pattern(r"=\s*(/[^;]*)")


def destinations(clusters: list[Cluster]) -> list[str]:
    """All submit directories, and those that each cluster's first job names for its files."""
    found: dict[str, None] = {}
    for cluster in clusters:
        common = cluster.ad.get("Iwd", "/")
        found |= dict.fromkeys(str(proc.get("Iwd", common)) for proc in cluster.procs)
        for ad in (cluster.ad | proc for proc in cluster.procs[:1]):
            files = [str(ad.get(name, "")) for name in ("Out", "Err", "UserLog")]
            files += _ABSOLUTE_TARGET.findall(str(ad.get("TransferOutputRemaps", "")))
            named = [os.path.dirname(file) for file in files if file != os.devnull]
            named.append(str(ad.get("OutputDirectory", "")))
            found |= dict.fromkeys(os.path.join(str(ad.get("Iwd", "/")), n) for n in named if n)
    if sys.getfilesystemencoding() != "utf-8":
        for path in found:
            if not path.isascii():  # the courier would spell it otherwise, and miss it
                raise Error(f"the locale is not UTF-8, and {path} is not ASCII: set PYTHONUTF8=1")
    return list(found)
