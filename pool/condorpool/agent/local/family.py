"""Finds and kills all processes of a local job, on Linux and macOS, without privileges."""

import os
from collections.abc import Iterable
from contextlib import suppress

import psutil

from condorpool.util.environment import LOCAL_JOB


class Family:
    """The processes with an attempt's `LOCAL_JOB` variable or in its session, and all below them.

    One that has changed its user is out of reach.
    """

    def __init__(self, mark: str, session: int = 0) -> None:
        self._mark, self._session = mark, session
        self._known: set[psutil.Process] = set()

    def find(self) -> None:
        """Note them. They stay known when their parents end."""
        children: dict[int, list[psutil.Process]] = {}
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.uids().real == os.getuid() and _is_alive(process):
                    children.setdefault(process.ppid(), []).append(process)
                    if self._is_member(process):
                        found.append(process)
        for process in found:
            found += children.pop(process.pid, ())
        self._known = set(found)

    def kill(self) -> bool:
        """Kill them, and tell whether there were any. Repeat this until there are none."""
        self.find()
        return bool(list(_killed(self._known)))

    def _is_member(self, process: psutil.Process) -> bool:
        if process in self._known or (self._session and os.getsid(process.pid) == self._session):
            return True
        return bool(process.environ().get(LOCAL_JOB) == self._mark)


def _is_alive(process: psutil.Process) -> bool:
    return bool(process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)


def _killed(processes: Iterable[psutil.Process]) -> Iterable[psutil.Process]:
    for process in processes:
        try:
            process.kill()
        except psutil.AccessDenied:
            continue
        except psutil.NoSuchProcess:
            pass  # it may have forked first
        yield process
