"""A sandboxed job's own /tmp, /var/tmp and /dev/shm: HTCondor's `MOUNT_UNDER_SCRATCH`.

Submit directories, programs and the worker itself may lie in the host's /tmp. Those of its entries
that lead to one of them are shared: they show in the job's own /tmp too.
"""

import logging
import os
import re
import stat
import sys
from contextlib import ExitStack

import condorpool
from condorpool.config import Config
from condorpool.startd.linux import masks
from condorpool.startd.linux.isolation import Isolation
from condorpool.startd.sandbox.execute_directory import ExecuteDirectory
from condorpool.startd.sandbox.files import backdate
from condorpool.startd.sandbox.launch import Launch

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")

Shared = dict[str, int]
"""The inode of each shared entry, by path."""

log = logging.getLogger(__name__)


class PrivateDirectories:
    """The directories of which each sandboxed job gets its own."""

    def __init__(self, config: Config, execute_directory: str) -> None:
        named = {word.strip('"') for word in config.words("MOUNT_UNDER_SCRATCH")} - {""}
        usable = {path for path in named if path.startswith("/") and os.path.isdir(path)}
        usable = {path for path in usable if os.path.realpath(path) != "/"}
        if ignored := named - usable:
            log.warning("MOUNT_UNDER_SCRATCH: cannot mount on %s", ", ".join(sorted(ignored)))
        real = set(map(os.path.realpath, usable))
        self.in_memory = ""
        if config.boolean("MOUNT_PRIVATE_DEV_SHM") and os.path.isdir("/dev/shm"):
            self.in_memory = os.path.realpath("/dev/shm")
            real.add(self.in_memory)
        self.paths = sorted(
            path for path in real if not path.startswith((*(f"{p}/" for p in real),))
        )
        self._entry = re.compile(f"\0((?:{'|'.join(map(re.escape, self.paths))})/[^/\0]+)")
        own = [execute_directory, sys.executable, sys.base_prefix, condorpool.__file__]
        self._of_worker = set(self._entries([*own, *map(os.path.realpath, own)]))

    def shared_with(self, launch: Launch, submit_directory: str) -> Shared:
        """The host's entries that this job needs."""
        variables = launch.environment
        paths = [submit_directory, launch.directory, launch.argv[0]]
        paths += [launch.stdin, launch.stdout, launch.stderr]
        paths += [variables.get(name, "").replace(":", "\0") for name in _SEARCH_PATHS]
        paths.append(variables["TMPDIR"])
        shared: Shared = {}
        entries = [*self._of_worker, *self._entries(paths)]
        for entry in entries:
            if entry in shared or entry.endswith(("/.", "/..")):
                continue
            try:
                status = os.lstat(entry)
                if stat.S_ISLNK(status.st_mode):
                    target = os.path.join(os.path.dirname(entry), os.readlink(entry))
                    entries += self._entries([os.path.normpath(target)])
            except OSError:
                continue
            shared[entry] = status.st_ino
        return shared

    def _entries(self, paths: list[str]) -> list[str]:
        return self._entry.findall("\0" + "\0".join(paths))


class PrivateTmp:
    """One set of private directories, and the confinement in which they are mounted.

    A mount namespace costs more than a short job does, so a set that a job has left untouched
    serves the claim's next job.
    """

    def __init__(
        self,
        directories: PrivateDirectories,
        shared: Shared,
        workspace: str,
        isolation: Isolation,
        execute_directory: ExecuteDirectory,
    ) -> None:
        self.shared = shared
        self.path = execute_directory.new_name()
        """Holds those that are on disk."""
        self._execute_directory = execute_directory
        self._roots: list[int] = []
        self._shm: int | None = None
        with ExitStack() as undo:
            undo.callback(execute_directory.discard, self.path)
            undo.callback(self._close_roots)
            os.mkdir(self.path, 0o700)
            sources: dict[str, str | None] = {}
            for number, path in enumerate(directories.paths):
                sources[path] = None if path == directories.in_memory else f"{self.path}/{number}"
                if source := sources[path]:
                    os.mkdir(source)
                    os.chmod(source, 0o1777)
            self.confinement = isolation.confinement(workspace, masks.Private(sources, [*shared]))
            undo.callback(self.confinement.close)
            self.confinement.run(lambda: self._open_roots(directories))
            self._as_new = [_marks(backdate(root)) for root in self._roots]
            self.devices = {os.fstat(root).st_dev for root in self._roots}
            undo.pop_all()

    def is_untouched(self) -> bool:
        return [_marks(os.fstat(root)) for root in self._roots] == self._as_new

    def memory(self) -> int:
        """KiB that /dev/shm takes. Even an empty file takes one, of the kernel's."""
        if self._shm is None:
            return 0
        status = os.fstatvfs(self._shm)
        blocks, files = status.f_blocks - status.f_bfree, status.f_files - status.f_ffree
        return blocks * status.f_frsize // 1024 + files

    def discard(self) -> None:
        """Free the memory and the disk, soon."""
        self._close_roots()
        self._execute_directory.close_later(self.confinement.close)
        self._execute_directory.discard(self.path)

    def _open_roots(self, directories: PrivateDirectories) -> None:
        for path in directories.paths:
            self._roots.append(os.open(path, os.O_RDONLY | os.O_DIRECTORY))
            if path == directories.in_memory:
                self._shm = self._roots[-1]

    def _close_roots(self) -> None:
        while self._roots:
            os.close(self._roots.pop())


def _marks(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_mtime_ns, status.st_ctime_ns, status.st_mode
