"""Starting a job's processes, and making sure that none is left.

The worker adopts all orphans. So whatever remains of a job hangs below one of the worker's own
children, and one look at those shows that a job has left nothing: no scan of /proc is needed.
"""

import asyncio
import errno
import hashlib
import logging
import os
import random
import resource
import select
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from condorpool.errors import Error
from condorpool.startd.linux import libc, procfs, watchdog
from condorpool.startd.linux.spawn import FileAction, spawn
from condorpool.startd.linux.watchdog import (
    ATTEMPT_BITS,
    DIRECTORY_BITS,
    INCARNATION_BITS,
    TAG_LIMIT,
)

CLEARING_TIME = 30.0
_REAPED_AT_ONCE = 32
_PEAK_SLACK = 4096

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class ProcFamily:
    """All processes of one attempt. Its usage is that of those that have ended."""

    index: int
    spawned: set[int] = field(default_factory=set)
    user_cpu: float = 0.0
    system_cpu: float = 0.0
    peak_memory: int = 0
    written: int = 0
    """Bytes, to disks."""


class Processes:
    """Spawns, tracks, reaps and kills process families, as HTCondor's procd does."""

    def __init__(self, directory: Path) -> None:
        """Kills what earlier workers in `directory` have left running."""
        self._limit = resource.getrlimit(TAG_LIMIT)
        if self._limit[1] != resource.RLIM_INFINITY:
            raise Error("a worker needs the hard limit on file locks (ulimit -Hx) to be unlimited")
        self._loop = asyncio.get_running_loop()
        self._families: dict[int, ProcFamily] = {}
        self._spawned: dict[int, ProcFamily | None] = {}
        self._watched: dict[int, tuple[int, Callable[[int], object]]] = {}
        self._exits = select.epoll()
        """Of their pidfds. A reader on the event loop for each would cost several times as much."""
        self._loop.add_reader(self._exits.fileno(), self._reap)
        self._free_indexes: deque[int] = deque()
        self._next_index = 0
        self._own_peak = 0
        """KiB, as last read."""
        directory_tag = _directory_tag(directory)
        _clear_leftovers(directory_tag)
        self._incarnation = directory_tag << INCARNATION_BITS | random.getrandbits(INCARNATION_BITS)
        self._shared = libc.memfd_create("deadlines")
        self._deadlines = watchdog.Deadlines(self._shared)
        self._lifeline = os.pipe()
        libc.adopt_orphans()
        self._start_watchdog()

    def new_family(self) -> ProcFamily:
        # An index rests before it is used again, in case the watchdog is still acting on it.
        if len(self._free_indexes) > 256:
            index = self._free_indexes.popleft()
        else:
            index, self._next_index = self._next_index, self._next_index + 1
        self._deadlines.clear(index)
        family = self._families[self._tag(index)] = ProcFamily(index)
        return family

    def set_deadline(self, family: ProcFamily, uptime: float) -> None:
        self._deadlines.set(family.index, uptime)

    def clear_deadline(self, family: ProcFamily) -> bool:
        """Says whether the watchdog has killed the family."""
        return self._deadlines.clear(family.index)

    def retire(self, family: ProcFamily) -> None:
        self.clear_deadline(family)
        del self._families[self._tag(family.index)]
        self._free_indexes.append(family.index)

    def spawn(
        self,
        family: ProcFamily,
        argv: list[str],
        environment: dict[str, str],
        actions: Sequence[FileAction],
    ) -> int:
        """Start a process in its own session, from the calling thread. `watch` must follow."""
        resource.setrlimit(TAG_LIMIT, (self._tag(family.index), self._limit[1]))
        try:
            return _spawn(argv, environment, actions)
        finally:
            resource.setrlimit(TAG_LIMIT, self._limit)

    def watch(self, family: ProcFamily | None, pid: int, ended: Callable[[int], object]) -> None:
        """Call `ended` with the exit code, or the negated signal, once the process is reaped."""
        handle = libc.pidfd_open(pid)
        self._spawned[pid] = family
        if family:
            family.spawned.add(pid)
        self._watched[handle] = pid, ended
        self._exits.register(handle, select.EPOLLIN)

    def orphans(self) -> dict[ProcFamily, list[int]]:
        """By family. Those that have ended are reaped, and those of no family are killed."""
        found: dict[ProcFamily, list[int]] = {}
        for pid in procfs.own_children():
            if pid not in self._spawned:
                family = self._families.get(watchdog.tag_of(pid))
                reaped, _, usage = os.wait4(pid, os.WNOHANG)
                if family:
                    # Even a reaped one is listed, as empty: its children may have only just come.
                    alive = found.setdefault(family, [])
                    if reaped:
                        self._charge(family, usage)
                    else:
                        alive.append(pid)
                elif not reaped:
                    watchdog.kill(pid, os.getpgrp())
        return found

    def sweep(self, family: ProcFamily) -> bool:
        """Kill what is within reach. Repeat this until it says that nothing was left."""
        orphans = self.orphans()
        for pid in (*family.spawned, *orphans.get(family, ())):
            watchdog.kill(pid, os.getpgrp())
        return not family.spawned and family not in orphans

    def _reap(self) -> None:
        for handle, _ in self._exits.poll(0, _REAPED_AT_ONCE):
            self._exits.unregister(handle)
            os.close(handle)
            pid, ended = self._watched.pop(handle)
            _, status, usage = os.wait4(pid, 0)
            if family := self._spawned.pop(pid):
                family.spawned.remove(pid)
                self._charge(family, usage)
            ended(os.waitstatus_to_exitcode(status))

    def _charge(self, family: ProcFamily, usage: resource.struct_rusage) -> None:
        family.user_cpu += usage.ru_utime
        family.system_cpu += usage.ru_stime
        family.written += 512 * usage.ru_oublock
        # A spawned child's peak starts out as the worker's own, so only a higher one is the job's.
        if usage.ru_maxrss > self._own_peak + _PEAK_SLACK:
            self._own_peak = procfs.own_peak_memory()
        if usage.ru_maxrss > self._own_peak + _PEAK_SLACK:
            family.peak_memory = max(family.peak_memory, usage.ru_maxrss)

    def _tag(self, index: int) -> int:
        return self._incarnation << ATTEMPT_BITS | index

    def _start_watchdog(self) -> None:
        numbers = map(str, (self._incarnation, os.getpid(), os.getpgrp()))
        argv = [sys.executable, "-I", "-S", watchdog.__file__, *numbers]
        pipe, memory = self._lifeline[0], self._shared
        pid = _spawn(
            argv,
            dict(os.environ),
            [(os.POSIX_SPAWN_DUP2, pipe, 0), (os.POSIX_SPAWN_DUP2, memory, 1)],
        )
        self.watch(None, pid, self._replace_watchdog)

    def _replace_watchdog(self, status: int) -> None:
        log.warning("the watchdog ended with status %d; starting another", status)
        self._loop.call_later(0.1, self._start_watchdog)


def _spawn(argv: list[str], environment: dict[str, str], actions: Sequence[FileAction]) -> int:
    give_up = time.monotonic() + 0.2
    while True:
        try:
            return spawn(argv, environment, actions)
        except OSError as error:
            # The last child may hold, for an instant, a descriptor that wrote this program.
            if error.errno != errno.ETXTBSY or time.monotonic() > give_up:
                raise
            time.sleep(0.001)


def _directory_tag(directory: Path) -> int:
    """The high bits of a tag. The top one is set, so no ordinary limit looks like a tag."""
    status = directory.stat()
    digest = hashlib.sha256(f"{status.st_dev} {status.st_ino} {directory}".encode()).digest()
    return 1 << DIRECTORY_BITS | int.from_bytes(digest[: DIRECTORY_BITS // 8])


def _clear_leftovers(directory_tag: int) -> None:
    give_up = time.monotonic() + CLEARING_TIME
    low_bits = INCARNATION_BITS + ATTEMPT_BITS
    while watchdog.kill_tagged({directory_tag}, low_bits, os.getpid(), os.getpgrp()):
        if time.monotonic() > give_up:
            raise Error("processes of the previous worker's jobs are still there, and do not die")
        time.sleep(0.01)
