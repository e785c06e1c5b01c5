"""Whether, and through which shared volumes, a worker reaches a path of this machine."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from condorpool.job.volumes import Volumes, volume_of

_OF_THE_SYSTEM = ("/bin/", "/sbin/", "/lib/", "/usr/", "/opt/", "/etc/")
"""A program here is taken to be on the workers too."""
_MAX_LINKS = 40
_MANY = 64
"""From so many names in one directory on, listing it costs less than looking at each."""


class Reach(NamedTuple):
    """How a worker gets to a file or directory."""

    real: str
    """Its path without links."""
    volume: str
    """The volume that holds it, if any does."""
    passed: frozenset[str]
    """The volumes that hold the links on the way."""
    is_shared: bool
    """Whether workers have `real`."""
    is_as_written: bool
    """Whether they also have those links, so that the path needs no other spelling."""


class Paths:
    """Follows paths through their links. It remembers directories, so it serves one submit."""

    def __init__(self, volumes: Volumes) -> None:
        self._volumes = volumes
        self._directories: dict[str, tuple[str, tuple[str, ...]]] = {"/": ("/", ())}
        self._asked: Counter[str] = Counter()
        self._links: dict[str, set[str]] = {}

    def reach(self, path: str, is_program: bool = False) -> Reach:
        """`path` is absolute, and need not exist."""
        real, way = self._follow(path, _MAX_LINKS)
        volume, *passed = volumes = [volume_of(each, self._volumes) for each in (real, *way)]
        shared = [
            bool(volume) or (is_program and f"{each}/".startswith(_OF_THE_SYSTEM))
            for volume, each in zip(volumes, (real, *way), strict=True)
        ]
        return Reach(real, volume, frozenset(filter(None, passed)), shared[0], all(shared))

    def has_links(self, directory: str, names: Iterable[str]) -> bool:
        """Whether any of these entries of a directory is a link."""
        real, _ = self._follow(directory, _MAX_LINKS)
        return any(self._may_be_link(real, n) and os.path.islink(f"{real}/{n}") for n in names)

    def _follow(self, path: str, links_left: int) -> tuple[str, tuple[str, ...]]:
        """The real path, and what else must exist: each link, and each directory left by `..`."""
        directory, _, name = path.rpartition("/")
        if (directory := directory or "/") not in self._directories:
            self._directories[directory] = self._follow(directory, links_left)
        parent, way = self._directories[directory]
        if name in ("", "."):
            return parent, way
        if name == "..":
            return os.path.dirname(parent), (*way, parent)
        real = f"{parent.rstrip('/')}/{name}"
        if links_left and self._may_be_link(parent, name):
            with suppress(OSError):
                target = os.path.join(parent, os.readlink(real))
                end, further = self._follow(target, links_left - 1)
                return end, (*way, real, *further)
        return real, way

    def _may_be_link(self, directory: str, name: str) -> bool:
        self._asked[directory] += 1
        if self._asked[directory] == _MANY:
            with suppress(OSError), os.scandir(directory) as entries:
                self._links[directory] = {entry.name for entry in entries if entry.is_symlink()}
        return directory not in self._links or name in self._links[directory]
