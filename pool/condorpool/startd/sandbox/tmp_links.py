"""A /tmp and a /var/tmp for each job in a pod that cannot mount.

In our image each of the two is a symlink into `LINKS`, from where another leads to the pod's own
directory under `POD`. A worker's pod has a volume on `LINKS`, so the worker makes that second link.
It leads to a descriptor of whoever follows it: each job is given a directory of its own under that
number, which seccomp keeps open in all its processes.
"""

import logging
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import TypeVar

from condorpool.startd.linux import seccomp
from condorpool.startd.linux.isolation import Confinement

LINKS, POD = "/var/lib/condorpool-links", "/pod"
DESCRIPTORS = {"/tmp": 1009, "/var/tmp": 1010}
"""Below the usual limit of 1,024, and no number that a script or a shell would pick."""

log = logging.getLogger(__name__)
T = TypeVar("T")


def make_links(wanted: Collection[str]) -> dict[str, int]:
    """Make the links, before any thread starts. Returns the descriptors of those that lead to one.

    That is for the `wanted` paths, if the kernel allows. The others lead to the pod's directories.
    """
    if not os.path.ismount(LINKS):
        return {}
    links = {path: os.readlink(path) for path in DESCRIPTORS if os.path.islink(path)}
    links = {path: link for path, link in links.items() if os.path.dirname(link) == LINKS}
    private = {path: DESCRIPTORS[path] for path in links if path in wanted}
    try:
        if private:
            _keep_open(private)
    except OSError as error:
        log.warning("jobs share /tmp, as this kernel cannot keep it apart: %s", error.strerror)
        private = {}
    for path, link in links.items():
        with suppress(FileNotFoundError):
            os.unlink(link)
        os.symlink(f"/proc/thread-self/fd/{private[path]}" if path in private else POD + path, link)
    return private


def _keep_open(descriptors: Mapping[str, int]) -> None:
    """The worker itself, and its cron jobs, have the pod's directories."""
    for path, number in descriptors.items():
        directory = os.open(POD + path, os.O_RDONLY | os.O_DIRECTORY)
        os.dup2(directory, number)
        os.close(directory)
    seccomp.keep_open(range(min(descriptors.values()), max(descriptors.values()) + 1))


class Linked(Confinement):
    """A confinement in which the worker opens a path below /tmp as the job would.

    `inherited` has the job's own directories, and `sources` their real paths.
    """

    def __init__(
        self, confinement: Confinement, sources: Mapping[str, str], inherited: Mapping[int, int]
    ) -> None:
        self._confinement, self._sources = confinement, sources
        self.inherited = tuple((os.POSIX_SPAWN_DUP2, own, n) for n, own in inherited.items())

    def run(self, work: Callable[[], T]) -> T:
        return self._confinement.run(work)

    def open(self, path: str, flags: int) -> int:
        for linked, source in self._sources.items():
            if f"{path}/".startswith(f"{linked}/"):
                return self._confinement.open(source + path.removeprefix(linked), flags)
        return self._confinement.open(path, flags)
