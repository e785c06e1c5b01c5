"""The variables that go with a detached submit: those that its descriptions ask for by name.

The rest may be secrets, or true only of this machine, and stay here.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

_OF_THE_MACHINE = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|PWD|TMPDIR|HOSTNAME|_?CONDORPOOL_.*"
    r"|(?i:_CONDOR_(FILESYSTEM_DOMAIN|SHARED_VOLUMES|CREDS|SCRATCH_DIR|JOB_AD|JOB_IWD))"
)
_NAMING = re.compile(r"\$ENV\((\w+)|^[ \t]*(?:get_?env[ \t]*=|ENV[ \t]+GET\b)(.*)", re.I | re.M)
_PATTERN = re.compile(r"(?<![!\w*])\**\w[\w*]*")
"""A name, perhaps with wildcards. Neither `*` alone nor what follows `!` asks for any by name."""
_REFERRING = re.compile(
    r"^[ \t]*(?:(?:JOB|NODE|FINAL|SERVICE|PROVISIONER|SPLICE|SUBDAG[ \t]+EXTERNAL)[ \t]+\S+[ \t]+"
    r"|INCLUDE\b(?:.*?:)?[ \t]*)(\S+)",
    re.I | re.M,
)
_SUFFIXES = (".sub", ".submit", ".dag", ".condor")


def named_variables(arguments: list[str], files: Iterable[str]) -> list[str]:
    """`NAME=VALUE` words. `files` are the paths of all that was copied."""
    found = (match for text in _texts(arguments, files) for match in _NAMING.findall(text))
    patterns = {
        "_condor_*",
        *(p for each in found for p in _PATTERN.findall(" ".join(each).lower())),
    }
    return [
        f"{name}={value}"
        for name, value in os.environ.items()
        if any(fnmatchcase(name.lower(), pattern) for pattern in patterns)
        if not _OF_THE_MACHINE.fullmatch(name)
    ]


def _texts(arguments: list[str], files: Iterable[str]) -> Iterator[str]:
    """The arguments, the files that have a usual suffix, and those that any of these names."""
    unread: dict[str, list[str]] = {}
    for path in files:
        unread.setdefault(os.path.basename(path), []).append(path)
    names = [*arguments, *(name for name in unread if name.endswith(_SUFFIXES))]
    for text in arguments:
        names += _REFERRING.findall(text)
        yield text
    while names:
        for text in map(_read, unread.pop(os.path.basename(names.pop()), ())):
            names += _REFERRING.findall(text)
            yield text


def _read(path: str) -> str:
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read()
    return ""
