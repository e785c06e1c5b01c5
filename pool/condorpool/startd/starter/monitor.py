"""Measures running jobs: seldom while all is calm, and at once when what they use grows fast."""

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from condorpool.startd.events import Event, Key, Measured, Shortage, StatusUpdated, Usage
from condorpool.startd.linux import procfs
from condorpool.startd.linux.mounts import Mounts
from condorpool.startd.sandbox.files import tree_usage
from condorpool.startd.sandbox.temporary import TemporaryDirectory
from condorpool.startd.starter.execution import Execution
from condorpool.startd.starter.node_disk import NodeDisk
from condorpool.startd.starter.starter import Starter
from condorpool.startd.state.limits import memory_margin
from condorpool.util.memory import Cgroup, MemoryInUse

POLL_INTERVAL = 0.025
INTERVAL = 1.0
SUDDEN = 16 << 10
"""KiB of growth, in memory or on disk, that call for measuring now."""
PER_THREAD = 128
"""KiB of growth that a new process or thread counts as, in deciding when to measure."""
NOTICEABLE = 1 << 10
"""KiB of change in shared memory that call for a look at what files jobs have open."""
CALM_DUTY, HURRIED_DUTY = 0.02, 0.2
"""The share of the time that measuring may take."""
FULL, ROOMY = 1 << 20, 4 << 20
"""Free bytes below which the disk is full, and above which it no longer is."""


class _Schedule:
    """When to measure next, given a cheap number that rises when there is something to see."""

    def __init__(self) -> None:
        self._level = 0
        self._ended = self._cost = 0.0

    def is_due(self, level: int, is_urgent: bool = False) -> bool:
        self._level = min(self._level, level)
        waited = time.monotonic() - self._ended
        if (is_urgent or level - self._level > SUDDEN) and waited > self._cost / HURRIED_DUTY:
            return True
        return waited > max(INTERVAL, self._cost / CALM_DUTY)

    def done(self, level: int, cost: float) -> None:
        self._level, self._cost, self._ended = level, min(cost, 0.2), time.monotonic()


class Monitor:
    """Measures the memory, CPU and disk of running jobs, and feeds that to the state."""

    def __init__(
        self,
        starter: Starter,
        feed: Callable[[Event], None],
        mounts: Mounts,
        cgroup: Cgroup | None,
        node_disk: NodeDisk | None,
    ) -> None:
        self.disk_full = False
        self._starter = starter
        self._feed = feed
        self._mounts = mounts
        self._cgroup = cgroup
        self._node_disk = node_disk
        self._sandboxes_in_memory = bool(cgroup) and mounts.is_in_memory(
            starter.execute_directory.path
        )
        self._shared_seen = 0
        self._alone: Key | None = None
        self._used_by_others = 0
        """KiB of the cgroup that were not `_alone`'s, when that became the only job."""
        # Not the shared threads, which large outputs can keep busy for minutes.
        self._disk_thread = ThreadPoolExecutor(1, "disk")

    async def watch_memory(self) -> None:
        schedule = _Schedule()
        while True:
            await asyncio.sleep(POLL_INTERVAL if self._starter.executions else 10 * POLL_INTERVAL)
            memory = self._in_use().total
            self._note_solitude(memory)
            level = memory + PER_THREAD * procfs.host_threads()
            if schedule.is_due(level, self._memory_shortage(memory) > 0):
                began = time.thread_time()
                await self._measure()
                schedule.done(level, time.thread_time() - began)

    async def watch_disk(self, total: int) -> None:
        """`total` is the KiB that the worker advertises."""
        schedule, starter = _Schedule(), self._starter
        while True:
            await asyncio.sleep(4 * POLL_INTERVAL if starter.executions else INTERVAL)
            free = starter.execute_directory.free_bytes()
            full = free < (ROOMY if self.disk_full else FULL)
            if schedule.is_due(-free // 1024) or full != self.disk_full:
                began = time.monotonic()
                grown = await self._measure_sandboxes()
                schedule.done(-free // 1024, time.monotonic() - began)
                used, files = self._disk_in_use()
                spare = 1024 * self._node_disk.room(used) - 1024 * used if self._node_disk else free
                starter.cache.afford(spare, 0 if full else 1024 * (total - used))
                shortage = self._node_disk.shortage(total, used, files) if self._node_disk else None
                if grown or (shortage and any(shortage)):
                    await self._measure(shortage)
                if full != self.disk_full:
                    self.disk_full = full
                    self._feed(StatusUpdated(disk_full=full))

    async def watch_directory(self, directory: TemporaryDirectory) -> None:
        schedule, interval = _Schedule(), POLL_INTERVAL * (1 if directory.in_memory else 4)
        while True:
            is_busy = self._starter.executions or directory.any_ended
            await asyncio.sleep(interval if is_busy else 10 * POLL_INTERVAL)
            status = os.statvfs(directory.path)
            if schedule.is_due(level := -status.f_bavail * status.f_frsize // 1024):
                began, before = time.monotonic(), directory.owned
                await directory.review(self._starter.running_processes)
                # Most of a quick review's time is spent waiting for the event loop.
                work = 20 + directory.files + len(self._starter.executions)
                schedule.done(level, min(time.monotonic() - began, work / 10_000))
                if directory.owned != before:
                    await self._measure()

    def _in_use(self) -> MemoryInUse:
        return self._cgroup.in_use() if self._cgroup else MemoryInUse(*procfs.host_memory_in_use())

    def _memory_shortage(self, level: int) -> int:
        cgroup = self._cgroup
        return max(level + memory_margin(cgroup.limit) - cgroup.limit, 0) if cgroup else 0

    def _note_solitude(self, level: int) -> None:
        executions = self._starter.executions
        key = next(iter(executions)) if len(executions) == 1 else None
        if key and key != self._alone:
            self._used_by_others = level - executions[key].measured.memory
        self._alone = key

    def _disk_in_use(self) -> tuple[int, int]:
        """KiB and inodes."""
        executions = self._starter.executions.values()
        shared = [each for each in self._starter.temporary if not each.in_memory]
        return (
            sum(each.sandbox_disk for each in executions) + sum(each.taken for each in shared),
            sum(each.sandbox_files for each in executions) + sum(each.files for each in shared),
        )

    async def _measure(self, of_disk: Shortage | None = None) -> None:
        sample_of = self._starter.sampler()
        in_use = self._in_use()
        if shared_has_changed := abs(in_use.shared - self._shared_seen) > NOTICEABLE:
            self._shared_seen = in_use.shared
        usage: dict[Key, Usage] = {}
        for number, (key, execution) in enumerate(list(self._starter.executions.items()), 1):
            sample = sample_of(execution)
            execution.measured.threads = sample.threads
            if shared_has_changed or execution.memory_files:
                self._find_memory_files(execution, sample.pids)
            execution.measured.memory = _memory(execution, sample, self._count_files(execution))
            if key == self._alone and self._memory_shortage(in_use.total):
                # Some memory shows in no process and no file. If it grew now, it is this job's.
                growth = in_use.total - self._used_by_others
                execution.measured.memory = max(execution.measured.memory, growth)
            usage[key] = execution.usage(sample.user_cpu, sample.system_cpu)
            if number % 64 == 0:
                await asyncio.sleep(0)
        memory = self._memory_shortage(in_use.total) and self._memory_shortage(self._in_use().total)
        self._feed(Measured(usage, (of_disk or Shortage())._replace(memory=memory)))

    def _find_memory_files(self, execution: Execution, pids: list[int]) -> None:
        """Those that it writes. One that it only reads is in memory at someone else's wish."""
        sandboxes, mounts = self._starter.execute_directory.path, self._mounts

        def is_in_memory(path: str) -> bool:
            in_tmpfs = mounts.is_in_memory(path) and not path.startswith(sandboxes)
            return in_tmpfs or path.startswith("/memfd:")

        execution.memory_files = {}
        for path, status, is_writing in procfs.open_files(pids, is_in_memory):
            if execution.tmp and status.st_dev in execution.tmp.devices:
                continue  # its own directories are counted whole
            if not status.st_nlink or (is_writing and status.st_ctime >= execution.since):
                point = mounts.point_of(path)
                execution.memory_files[point, status.st_ino] = status.st_blocks // 2
                for directory in self._starter.temporary:
                    if directory.path == point:
                        directory.note_writing(execution.stage.key, status.st_ino)

    def _count_files(self, execution: Execution) -> int:
        """Bring its use of disk up to date, and return the KiB of its files that are in memory."""
        measured = execution.measured
        in_memory: dict[tuple[str, int], int] = {}
        measured.disk, measured.files = execution.sandbox_disk, execution.sandbox_files
        for directory in self._starter.temporary:
            owned = directory.owned.get(execution.stage.key, {})
            if directory.in_memory:
                in_memory |= {(directory.path, inode): size for inode, size in owned.items()}
            else:
                measured.disk += sum(owned.values())
                measured.files += len(owned)
        sandbox = execution.sandbox_disk if self._sandboxes_in_memory else 0
        shm = execution.tmp.memory() if execution.tmp else 0
        return sandbox + shm + sum((in_memory | execution.memory_files).values())

    async def _measure_sandboxes(self) -> bool:
        """Returns whether any has grown much."""
        executions = self._starter.executions.values()
        paths = {each: each.directories() for each in executions if each.sandbox}
        grown = False
        if paths:
            sizes = await asyncio.wrap_future(
                self._disk_thread.submit(lambda: [tree_usage(*each) for each in paths.values()])
            )
            for execution, (size, files) in zip(paths, sizes, strict=True):
                grown |= size > execution.sandbox_disk + SUDDEN
                execution.sandbox_disk, execution.sandbox_files = size, files
        return grown


def _memory(execution: Execution, sample: procfs.Sample, in_files: int) -> int:
    """Resident sizes count shared pages and mapped files: near the limit, they are too rough."""
    if sample.resident + in_files > execution.measured.peak_memory + SUDDEN:
        for pid in sample.pids:
            procfs.offer_to_oom_killer(pid)
    limit = 1024 * execution.stage.slot.integer("Memory")
    if sample.resident + in_files <= 0.75 * limit and in_files < NOTICEABLE:
        return sample.resident + in_files
    used = procfs.private_memory(sample.pids, in_files)
    # A process that ends during a reading leaves its share of common pages to be counted again.
    return min(used, procfs.private_memory(sample.pids, in_files)) if used > limit else used
