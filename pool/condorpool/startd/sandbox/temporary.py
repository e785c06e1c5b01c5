"""A pod's /dev/shm, /tmp and memory volumes: what jobs keep there, and removing what they leave."""

import asyncio
import logging
import os
import stat
import sys
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from condorpool.startd.linux import procfs
from condorpool.startd.linux.mounts import Mounts
from condorpool.startd.sandbox.execute_directory import SHORTCUT
from condorpool.startd.state.ownership import Activity, Entry, Job, Ownership

SPARED_DIRECTORIES = 1000
"""So many leftover directories may stay while other jobs run."""
MAX_FILES = 50_000
"""More are not listed at once, since each takes some of the worker's memory."""
_SYSTEM = ("/dev/", "/proc/", "/sys/", "/run/", "/var/run/")

log = logging.getLogger(__name__)
T = TypeVar("T")


class TemporaryDirectory:
    """One of the pod's own volumes that every job can write to."""

    def __init__(self, path: str, mounts: Mounts, is_cleared: bool, first_start: float) -> None:
        self.path = path
        self.in_memory = mounts.is_in_memory(path)
        self.owned: dict[Job, dict[int, int]] = {}
        """For each job, the KiB of each of its files, by inode."""
        self.taken = self.files = 0
        """KiB and inodes, whoever's they are."""
        self.any_ended = False
        """Whether a job has ended since the last review."""
        self._ended_wrote = 0
        self._mounts = mounts
        self._is_cleared = is_cleared
        self._ownership = Ownership(self._list(), first_start)
        self._counts: dict[Job, procfs.Writes] = {}
        self._seen_writing: dict[Job, set[int]] = {}
        self._suspects: set[Job] = set()
        self._reviewed: tuple[int, ...] = ()
        """The `_stamp` with which the last review began."""
        self._lock = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "temporary")

    def may_hold_files_of(self, job: Job) -> bool:
        """Asked as each job ends, so it must be quick to say no."""
        if job in self._suspects:
            return True
        if not self.files:
            if self.in_memory and (status := os.statvfs(self.path)).f_files - status.f_ffree == 1:
                return False  # its root is its only inode
            with suppress(OSError), os.scandir(self.path) as entries:
                return next(entries, None) is not None
        return self._stamp() != self._reviewed

    def note_writing(self, job: Job, inode: int) -> None:
        self._seen_writing.setdefault(job, set()).add(inode)

    def note_ended(self, written: int) -> None:
        """`written` is what the job wrote to disks. What it wrote to memory is not known."""
        self.any_ended = True
        self._ended_wrote += sys.maxsize if self.in_memory else written

    async def review(self, processes: Callable[[], Mapping[Job, list[int]]]) -> None:
        """Find out whose each file is, and remove leftovers. `processes` are running jobs'."""
        async with self._lock:
            stamp = self._stamp()
            ended, self.any_ended = self.any_ended, False
            wrote, self._ended_wrote = self._ended_wrote, 0
            before = await self._in_thread(_count_writes, processes())
            entries = await self._in_thread(self._list)
            running = processes() if entries else {}
            seen, self._seen_writing = self._seen_writing, {}
            of_ended = Activity(wrote + self._ended_wrote) if ended or self.any_ended else None
            await self._in_thread(self._update, entries, running, seen, of_ended)
            self.taken, self.files = sum(each.taken for each in entries.values()), len(entries)
            self._counts = before
            if self._is_cleared and self._ownership.leftovers():
                await self._in_thread(self._clear, processes())
            self.owned, self._reviewed = self._ownership.owned(), stamp
            self._suspects = self._ownership.suspects()

    def _stamp(self) -> tuple[int, ...]:
        """What changes when a file is made here, at any depth."""
        status = os.statvfs(self.path)
        return os.stat(self.path).st_mtime_ns, status.f_bfree, status.f_ffree

    async def _in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.wrap_future(self._thread.submit(work, *arguments))

    def _list(self) -> dict[int, Entry]:
        """What the worker's user has here. It follows no symlink, and enters no other mount."""
        entries: dict[int, Entry] = {}
        uid = os.geteuid()
        directories = [(self.path, os.stat(self.path).st_ino)]
        for directory, parent in directories:
            with suppress(OSError), os.scandir(directory) as listing:
                for each in listing:
                    if len(entries) >= MAX_FILES:
                        return entries
                    if each.path in self._mounts or each.path.startswith(SHORTCUT):
                        continue
                    with suppress(OSError):
                        status = each.stat(follow_symlinks=False)
                        if stat.S_ISDIR(status.st_mode):
                            directories.append((each.path, status.st_ino))
                        if status.st_uid == uid:
                            entries[status.st_ino] = _entry(each.path, parent, status)
        return entries

    def _update(
        self,
        entries: dict[int, Entry],
        running: Mapping[Job, list[int]],
        seen: Mapping[Job, set[int]],
        ended: Activity | None,
    ) -> None:
        activity = dict.fromkeys(running, Activity())
        if self.files >= MAX_FILES:
            # What the last listing left out may be of any age, and so of any job.
            ended = Activity(faulted=sys.maxsize)
            activity = dict.fromkeys(running, ended)
        elif self._ownership.has_changed(entries):
            for job, pids in running.items():
                # Children first: one that is reaped meanwhile is then counted twice, and not lost.
                now = procfs.count_writes(pids[::-1])
                before = self._counts.get(job, procfs.Writes())
                held = procfs.held_files(pids, self.path)
                writing = {*seen.get(job, ()), *(inode for inode in held if held[inode])}
                faulted = now.faulted - before.faulted if now.is_complete else sys.maxsize
                activity[job] = Activity(now.written - before.written, faulted, writing)
        of_ended = {inode for job in seen.keys() - running.keys() for inode in seen[job]}
        self._ownership.update(entries, activity, ended and ended._replace(writing=of_ended))

    def _clear(self, running: Mapping[Job, list[int]]) -> None:
        for job, pids in running.items():
            self._ownership.keep(procfs.held_files(pids, self.path), job)
        leftovers = self._ownership.leftovers()
        # A running job may have found a directory there, and count on it. They take little room.
        spares_directories = running and len(leftovers) <= SPARED_DIRECTORIES
        freed = 0
        for entry in reversed(leftovers.values()):
            if not (entry.is_directory and spares_directories):
                with suppress(OSError):
                    _remove(entry)
                    freed += entry.taken
        self.taken -= freed
        if freed >> 10:
            log.info("removed %d MB that ended jobs had left in %s", freed >> 10, self.path)


def temporary_directories(
    mounts: Mounts, pod: str, cleared: Collection[str], state: Path
) -> list[TemporaryDirectory]:
    """There are none outside a pod, where others' files lie beside those of jobs."""
    if not mounts.are_of_pod(pod):
        return []
    marker = state / "first-start"
    with suppress(OSError):
        marker.touch(exist_ok=False)
    first_start = marker.stat().st_mtime if marker.exists() else float("inf")
    return [
        TemporaryDirectory(path, mounts, path in cleared, first_start)
        for path, mount in mounts.items()
        if mount.writable and os.path.isdir(path) and path != mounts.point_of(str(state))
        if (mount.in_memory and (path in cleared or not f"{path}/".startswith(_SYSTEM)))
        or (path in cleared and mounts.is_on_node_disk(path, pod))
    ]


def _count_writes(running: Mapping[Job, list[int]]) -> dict[Job, procfs.Writes]:
    return {job: procfs.count_writes(pids) for job, pids in running.items()}


def _entry(path: str, parent: int, status: os.stat_result) -> Entry:
    taken = status.st_blocks // 2
    if stat.S_ISDIR(status.st_mode):  # the worker's own listing counts as reading it
        return Entry(path, parent, True, 0, taken, status.st_mtime, status.st_ctime)
    size = min(status.st_size, 1024 * taken)
    used = max(status.st_ctime, status.st_atime)
    return Entry(path, parent, False, size, taken, status.st_mtime, used)


def _remove(entry: Entry) -> None:
    """Remove it unless it has been touched since, or its path now leads elsewhere."""
    directory, name = os.path.split(entry.path)
    parent = os.open(directory, os.O_PATH | os.O_DIRECTORY)
    try:
        place = f"/proc/self/fd/{parent}"
        if os.readlink(place) != directory or (status := os.fstat(parent)).st_ino != entry.parent:
            raise FileNotFoundError
        if ~status.st_mode & stat.S_IRWXU:
            os.chmod(place, status.st_mode | stat.S_IRWXU)
        if entry.is_directory:
            os.rmdir(name, dir_fd=parent)
        elif _entry(entry.path, entry.parent, os.lstat(name, dir_fd=parent)) == entry:
            os.unlink(name, dir_fd=parent)
        else:
            raise FileExistsError
    finally:
        os.close(parent)
