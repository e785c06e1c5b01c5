"""A sandboxed job's own /tmp, /var/tmp and /dev/shm: HTCondor's `MOUNT_UNDER_SCRATCH`.

They are mounted or, in a pod, reached through `tmp_links`.

Submit directories, programs and the worker itself may lie in the host's /tmp. Those of its entries
that lead to one of them are shared: they show in a mounted /tmp too.
"""

import logging
import os
import re
import stat
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack

import condorpool
from condorpool.config import Config
from condorpool.startd.linux import masks
from condorpool.startd.linux.isolation import Confinement, Isolation
from condorpool.startd.sandbox.execute_directory import ExecuteDirectory
from condorpool.startd.sandbox.files import backdate
from condorpool.startd.sandbox.launch import Launch
from condorpool.startd.sandbox.tmp_links import Linked

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")

Shared = dict[str, int]
"""The inode of each shared entry, by path."""

log = logging.getLogger(__name__)


def under_scratch(config: Config) -> set[str]:
    named = (word.strip('"') for word in config.words("MOUNT_UNDER_SCRATCH"))
    return {os.path.normpath(path) for path in named if path}


class PrivateDirectories:
    """The directories on which each sandboxed job has its own mounted."""

    def __init__(self, config: Config, execute_directory: str) -> None:
        named = under_scratch(config)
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
        self._searched: list[str | None] = []
        """The last job's search paths, which the next most likely has too."""
        self._of_searched: set[str] = set()

    def shared_with(self, launch: Launch, submit_directory: str) -> Shared:
        """The host's entries that this job needs."""
        variables = launch.environment
        paths = [submit_directory, launch.directory, launch.argv[0]]
        paths += [launch.stdin, launch.stdout, launch.stderr]
        paths.append(variables["TMPDIR"])
        if (searched := [*map(variables.get, _SEARCH_PATHS)]) != self._searched:
            directories = ":".join(filter(None, searched)).split(":")
            self._searched, self._of_searched = searched, set(self._entries(directories))
        shared: Shared = {}
        entries = [*self._of_worker, *self._of_searched, *self._entries(paths)]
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


class PrivateTmp(ABC):
    """One set of private directories, and the confinement in which a job finds them.

    Making them costs more than a short job does, so a set that a job has left untouched serves the
    claim's next job.
    """

    confinement: Confinement

    def __init__(
        self, path: str, shared: Shared, execute_directory: ExecuteDirectory, owner: str
    ) -> None:
        self.shared = shared
        self.path = path
        """Holds those that are on disk."""
        self._execute_directory, self._owner = execute_directory, owner
        self._roots: list[int] = []
        self._shm: int | None = None
        with ExitStack() as undo:
            undo.callback(execute_directory.discard, path, owner)
            undo.callback(self._close_roots)
            os.mkdir(path, 0o700)
            self._build(undo)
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
        self._execute_directory.discard(self.path, self._owner)

    @abstractmethod
    def _build(self, undo: ExitStack) -> None:
        """Make the directories and the confinement."""

    def _make_directory(self, number: int) -> str:
        os.mkdir(path := f"{self.path}/{number}")
        os.chmod(path, 0o1777)
        return path

    def _open_root(self, path: str) -> int:
        self._roots.append(os.open(path, os.O_RDONLY | os.O_DIRECTORY))
        return self._roots[-1]

    def _close_roots(self) -> None:
        while self._roots:
            os.close(self._roots.pop())


class MountedTmp(PrivateTmp):
    """Private directories in a mount namespace."""

    def __init__(
        self,
        path: str,
        directories: PrivateDirectories,
        shared: Shared,
        workspace: str,
        isolation: Isolation,
        execute_directory: ExecuteDirectory,
        owner: str,
    ) -> None:
        self._directories, self._workspace, self._isolation = directories, workspace, isolation
        super().__init__(path, shared, execute_directory, owner)

    def discard(self) -> None:
        super().discard()
        self._execute_directory.close_later(self.confinement.close)

    def _build(self, undo: ExitStack) -> None:
        sources = {
            path: None if path == self._directories.in_memory else self._make_directory(number)
            for number, path in enumerate(self._directories.paths)
        }
        private = masks.Private(sources, [*self.shared])
        self.confinement = self._isolation.confinement(self._workspace, private)
        undo.callback(self.confinement.close)
        self.confinement.run(self._open_roots)

    def _open_roots(self) -> None:
        for path in self._directories.paths:
            root = self._open_root(path)
            if path == self._directories.in_memory:
                self._shm = root


class LinkedTmp(PrivateTmp):
    """Private directories in a workspace, which its jobs inherit under these `descriptors`."""

    def __init__(
        self,
        descriptors: Mapping[str, int],
        workspace: str,
        confinement: Confinement,
        execute_directory: ExecuteDirectory,
        owner: str,
    ) -> None:
        self._descriptors, self._of_workspace = descriptors, confinement
        super().__init__(f"{workspace}/tmp{os.urandom(3).hex()}", {}, execute_directory, owner)

    def _build(self, undo: ExitStack) -> None:
        sources = {path: self._make_directory(n) for n, path in enumerate(self._descriptors)}
        roots = {n: self._open_root(sources[path]) for path, n in self._descriptors.items()}
        self.confinement = Linked(self._of_workspace, sources, roots)


def _marks(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_mtime_ns, status.st_ctime_ns, status.st_mode
