"""A claim's workspace: the directory in which its jobs' sandboxes are made, one after another.

They all belong to one user. Making and removing a directory can cost a file system more than a
short job does, so a sandbox that is easily emptied serves the next job under a new name.
"""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from condorpool.classad import Attrs, ClassAd, Stored
from condorpool.classad.formats import long_line
from condorpool.job.names import JOB_AD, MACHINE_AD
from condorpool.startd.linux.isolation import Confinement, Isolation
from condorpool.startd.sandbox.execute_directory import ExecuteDirectory
from condorpool.startd.sandbox.files import Attributes, Listing, Sandbox, can_overwrite
from condorpool.startd.sandbox.launch import Launch, slot_variables
from condorpool.startd.sandbox.private_tmp import (
    LinkedTmp,
    MountedTmp,
    PrivateDirectories,
    PrivateTmp,
    Shared,
)
from condorpool.wire.messages.files import File

_COARSEST_TICK = 1_100_000_000
"""Nanoseconds within which a second change may leave a file's ctime as it was."""
_Marks = tuple[int, int, Attributes]
"""A file's mode, number of links and other attributes."""


class Workspace:
    """One claim's directory and confinement, and the sandbox and /tmp that are kept for reuse."""

    def __init__(
        self, execute_directory: ExecuteDirectory, isolation: Isolation, slot: ClassAd, owner: str
    ) -> None:
        self.owner = owner
        self.directory = execute_directory.new_workspace()
        os.mkdir(self.directory, 0o700)
        self._execute_directory, self._isolation = execute_directory, isolation
        self._confinement: Confinement | None = None
        self._tmp: PrivateTmp | None = None
        self.variables = slot_variables(slot)
        self._slot = slot
        self._emptied: Sandbox | None = None
        self._as_new: dict[str, _Marks] = {}
        """Of all that a reused sandbox keeps, before any job had run."""
        self._machine_ad_ctime = 0
        """One with which it was found as new, and which any change would have replaced."""
        self._cluster: ClassAd | None = None
        self._differing: list[str] = []
        self._common_text = b""

    def confinement(self) -> Confinement:
        """The confinement of those of its jobs that have the host's /tmp."""
        self._confinement = self._confinement or self._isolation.confinement(self.directory)
        return self._confinement

    def private_tmp(
        self, directories: PrivateDirectories, launch: Launch, submit_directory: str
    ) -> PrivateTmp:
        """Make or reuse a job's own /tmp. `recycle_tmp` must follow."""
        for stream in (launch.stdout, launch.stderr):
            if stream.rpartition("/")[0] in directories.paths:
                self._create_on_host(stream)  # it is not transferred, and must outlast the job
        shared = directories.shared_with(launch, submit_directory)
        if self._tmp and self._tmp.shared != shared:
            self._discard_tmp()
        self._tmp = self._tmp or self.new_mounted_tmp(
            self._execute_directory.new_name(), directories, shared
        )
        return self._tmp

    def linked_tmp(self, descriptors: Mapping[str, int]) -> PrivateTmp:
        """The same, in a pod."""
        self._tmp = self._tmp or self.new_linked_tmp(descriptors)
        return self._tmp

    def new_mounted_tmp(
        self, path: str, directories: PrivateDirectories, shared: Shared
    ) -> PrivateTmp:
        execute = self._execute_directory
        return MountedTmp(
            path, directories, shared, self.directory, self._isolation, execute, self.owner
        )

    def new_linked_tmp(self, descriptors: Mapping[str, int]) -> PrivateTmp:
        return LinkedTmp(
            descriptors, self.directory, self.confinement(), self._execute_directory, self.owner
        )

    def recycle_tmp(self) -> None:
        """Keep it for the next job only if the last has not touched it."""
        if self._tmp and not self._tmp.is_untouched():
            self._discard_tmp()

    def clear(self, unsent: Sandbox | None) -> None:
        """Remove what a job has made beside its sandbox, as in `../results`."""
        kept = [place.path for place in (self._emptied, self._tmp, unsent) if place]
        with suppress(OSError):
            for name in os.listdir(self.directory):
                if (path := f"{self.directory}/{name}") not in kept:
                    self._execute_directory.discard(path, self.owner)

    def discard(self) -> None:
        self._discard_tmp()
        if self._confinement:
            self._execute_directory.close_later(self._confinement.close)
        self._execute_directory.discard(self.directory, self.owner)

    def new_sandbox(self, name: str, job: ClassAd, inputs: list[File]) -> Sandbox:
        """Make or reuse a sandbox. A reused one holds stale `inputs`: place them all."""
        path = f"{self.directory}/{name}"
        sandbox, self._emptied = self._emptied, None
        if sandbox:
            sandbox.renew(path, inputs)
        else:
            sandbox = Sandbox(path)
            sandbox.place(File.inline(MACHINE_AD, _text(self._slot.flat())))
        sandbox.overwrite(JOB_AD, self._job_ad(job))
        if not self._as_new:
            for kept in (".", JOB_AD, MACHINE_AD):
                self._as_new[kept] = _marks(sandbox, kept, os.stat(f"{path}/{kept}"))
        return sandbox

    def recycle(self, sandbox: Sandbox, listing: Listing) -> bool:
        """Empty a sandbox for the next job, unless the last has meddled with it or the two ads."""
        job_ad, machine_ad = listing.get(JOB_AD), listing.get(MACHINE_AD)
        if not (job_ad and machine_ad and sandbox.is_unchanged(MACHINE_AD, machine_ad)):
            return False
        if not can_overwrite(job_ad):
            return False
        try:
            if not self._is_as_new(sandbox, job_ad, machine_ad):
                return False
            others = {name: listing[name] for name in listing.keys() - {JOB_AD, MACHINE_AD}}
            sandbox.empty(others, plain=self._as_new[MACHINE_AD][-1])
        except OSError:
            return False
        self._emptied = sandbox
        return True

    def _is_as_new(
        self, sandbox: Sandbox, job_ad: os.stat_result, machine_ad: os.stat_result
    ) -> bool:
        if machine_ad.st_ctime_ns != self._machine_ad_ctime:
            if _marks(sandbox, MACHINE_AD, machine_ad) != self._as_new[MACHINE_AD]:
                return False
            if time.time_ns() - machine_ad.st_ctime_ns > _COARSEST_TICK:
                self._machine_ad_ctime = machine_ad.st_ctime_ns
        return (
            _marks(sandbox, JOB_AD, job_ad) == self._as_new[JOB_AD]
            and _marks(sandbox, ".", os.stat(sandbox.path)) == self._as_new["."]
        )

    def _discard_tmp(self) -> None:
        if self._tmp:
            self._tmp.discard()
            self._tmp = None

    def _create_on_host(self, path: str) -> None:
        confinement, flags = self.confinement(), os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with suppress(FileExistsError):
            os.close(confinement.run(lambda: confinement.open(path, flags)))

    def _job_ad(self, job: ClassAd) -> bytes:
        own = job.own()
        if job.parent is not self._cluster or list(own) != self._differing:
            self._cluster, self._differing = job.parent, list(own)
            differing = {name.lower() for name in own}
            common = job.parent.own() if job.parent else {}
            self._common_text = _text({n: common[n] for n in common if n.lower() not in differing})
        return self._common_text + _text(own)


def _marks(sandbox: Sandbox, name: str, status: os.stat_result) -> _Marks:
    return status.st_mode, status.st_nlink, sandbox.attributes(name, status)


def _text(attrs: Attrs) -> bytes:
    return b"".join(map(_line, attrs, attrs.values()))


@lru_cache(maxsize=1024, typed=True)
def _line(name: str, value: Stored) -> bytes:
    return b"" if value is None else long_line(name, value).encode(errors="replace")
