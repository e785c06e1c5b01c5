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
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from condorpool.errors import Error
from condorpool.startd.linux import libc, procfs, watchdog
from condorpool.startd.linux.watchdog import ATTEMPT_BITS, FOLDER_BITS, INCARNATION_BITS, MARK_LIMIT

CLEARING_TIME = 30.0
_ALL_SIGNALS = tuple(signal.valid_signals())

log = logging.getLogger(__name__)
FileAction = tuple[int, int, int] | tuple[int, int, str, int, int]


@dataclass(slots=True, eq=False)
class Family:
    """All processes of one attempt. The figures are of those that have ended."""

    seat: int
    spawned: set[int] = field(default_factory=set)
    user_cpu: float = 0.0
    system_cpu: float = 0.0
    peak_memory: int = 0


class Processes:
    def __init__(self, folder: Path) -> None:
        """Kills what earlier workers in `folder` have left running."""
        self._limit = resource.getrlimit(MARK_LIMIT)
        if self._limit[1] != resource.RLIM_INFINITY:
            raise Error("a worker needs the hard limit on file locks (ulimit -Hx) to be unlimited")
        self._loop = asyncio.get_running_loop()
        self._families: dict[int, Family] = {}
        self._spawned: dict[int, Family | None] = {}
        self._free_seats: deque[int] = deque()
        self._seats = 0
        folder_mark = _folder_mark(folder)
        _clear_leftovers(folder_mark)
        self._incarnation = folder_mark << INCARNATION_BITS | random.getrandbits(INCARNATION_BITS)
        self._shared = os.memfd_create("deadlines")
        self._deadlines = watchdog.Deadlines(self._shared)
        self._lifeline = os.pipe()
        libc.adopt_orphans()
        self._start_watchdog()

    def new_family(self) -> Family:
        # A seat rests before it is used again, in case the watchdog is still acting on it.
        if len(self._free_seats) > 256:
            seat = self._free_seats.popleft()
        else:
            seat, self._seats = self._seats, self._seats + 1
        self._deadlines.clear(seat)
        family = self._families[self._mark(seat)] = Family(seat)
        return family

    def set_deadline(self, family: Family, uptime: float) -> None:
        self._deadlines.set(family.seat, uptime)

    def clear_deadline(self, family: Family) -> bool:
        """Says whether the watchdog has killed the family."""
        return self._deadlines.clear(family.seat)

    def retire(self, family: Family) -> None:
        self.clear_deadline(family)
        del self._families[self._mark(family.seat)]
        self._free_seats.append(family.seat)

    def spawn(
        self,
        family: Family,
        argv: list[str],
        environment: dict[str, str],
        actions: Sequence[FileAction],
    ) -> int:
        """Start a process in its own session, from this thread and its folder. Then `watch` it."""
        resource.setrlimit(MARK_LIMIT, (self._mark(family.seat), self._limit[1]))
        try:
            return _spawn(argv, environment, actions)
        finally:
            resource.setrlimit(MARK_LIMIT, self._limit)

    def watch(self, family: Family | None, pid: int, ended: Callable[[int], object]) -> None:
        """Call `ended` with the exit code, or the negated signal, once the process is reaped."""
        handle = os.pidfd_open(pid)
        self._spawned[pid] = family
        if family:
            family.spawned.add(pid)

        def reap() -> None:
            self._loop.remove_reader(handle)
            os.close(handle)
            del self._spawned[pid]
            _, status, usage = os.wait4(pid, 0)
            if family:
                family.spawned.remove(pid)
                _charge(family, usage)
            ended(os.waitstatus_to_exitcode(status))

        self._loop.add_reader(handle, reap)

    def orphans(self) -> dict[Family, list[int]]:
        """By family. Those that have ended are reaped, and those of no family are killed."""
        found: dict[Family, list[int]] = {}
        for pid in procfs.own_children():
            if pid not in self._spawned:
                family = self._families.get(watchdog.mark_of(pid))
                reaped, _, usage = os.wait4(pid, os.WNOHANG)
                if family:
                    # Even a reaped one is listed, as empty: its children may have only just come.
                    found.setdefault(family, []).extend(() if reaped else (pid,))
                    if reaped:
                        _charge(family, usage)
                elif not reaped:
                    watchdog.kill(pid, os.getpgrp())
        return found

    def sweep(self, family: Family) -> bool:
        """Kill what is within reach. Repeat this until it says that nothing was left."""
        orphans = self.orphans()
        for pid in (*family.spawned, *orphans.get(family, ())):
            watchdog.kill(pid, os.getpgrp())
        return not family.spawned and family not in orphans

    def _mark(self, seat: int) -> int:
        return self._incarnation << ATTEMPT_BITS | seat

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
            return os.posix_spawn(
                argv[0],
                argv,
                environment,
                file_actions=actions,
                setsid=True,
                setsigdef=_ALL_SIGNALS,
            )
        except OSError as error:
            # The last child may hold, for an instant, a descriptor that wrote this program.
            if error.errno != errno.ETXTBSY or time.monotonic() > give_up:
                raise
            time.sleep(0.001)


def _charge(family: Family, usage: resource.struct_rusage) -> None:
    family.user_cpu += usage.ru_utime
    family.system_cpu += usage.ru_stime
    # A spawned child's peak starts out as the worker's own, so only a higher one is the job's.
    if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_THREAD).ru_maxrss + 4096:
        family.peak_memory = max(family.peak_memory, usage.ru_maxrss)


def _folder_mark(folder: Path) -> int:
    """Its top bit is set, so that no ordinary limit looks like a mark."""
    status = folder.stat()
    digest = hashlib.sha256(f"{status.st_dev} {status.st_ino} {folder}".encode()).digest()
    return 1 << FOLDER_BITS | int.from_bytes(digest[: FOLDER_BITS // 8])


def _clear_leftovers(folder_mark: int) -> None:
    give_up = time.monotonic() + CLEARING_TIME
    low_bits = INCARNATION_BITS + ATTEMPT_BITS
    while watchdog.kill_marked({folder_mark}, low_bits, os.getpid(), os.getpgrp()):
        if time.monotonic() > give_up:
            raise Error("processes of the previous worker's jobs are still there, and do not die")
        time.sleep(0.01)
