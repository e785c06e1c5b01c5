"""Keeps a job from the worker's key and state, from other sandboxes, and from others' processes.

Each claim has a confinement. A short-lived thread enters it and spawns the job, so no helper
program is needed. Landlock always guards processes. Paths are hidden in one of two ways:

- under masks, where the worker may make mount namespaces. There a job can have its own /tmp too.
- otherwise, as in an unprivileged pod, by Landlock rules. These can only allow, so they allow all
  that lies beside the way down to a hidden path. No file can be made in the directories above one.
"""

import _thread
import errno
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from condorpool.startd.linux import landlock, libc, masks
from condorpool.startd.linux.spawn import FileAction

log = logging.getLogger(__name__)
T = TypeVar("T")


class Confinement:
    """The rights with which a claim's jobs run. This base class restricts nothing."""

    inherited: tuple[FileAction, ...] = ()
    """Gives a job's process the descriptors that it needs beside its streams."""

    def run(self, work: Callable[[], T]) -> T:
        """Do `work` with a job's rights, which any process that it starts keeps for good."""
        return work()

    def open(self, path: str, flags: int) -> int:
        """Within `run`: open a path that a user named."""
        return os.open(path, flags, 0o666)

    def close(self) -> None:
        pass


class _Confining(Confinement, ABC):
    """A confinement that a short-lived thread enters."""

    def run(self, work: Callable[[], T]) -> T:
        def confined() -> T:
            self._enter()
            return work()

        return _in_a_thread(confined)

    def open(self, path: str, flags: int) -> int:
        # The thread is still a part of the worker, and /proc would show it all of the worker.
        descriptor = libc.open_without_magic(path, flags)
        if os.fstat(descriptor).st_dev == _PROC:
            os.close(descriptor)
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return descriptor

    @abstractmethod
    def _enter(self) -> None: ...


class _Masked(_Confining):
    """A confinement that hides paths under mounts."""

    def __init__(self, rules: landlock.Ruleset | None, namespace: int) -> None:
        self._rules, self._namespace = rules, namespace

    def _enter(self) -> None:
        masks.enter(self._namespace)
        if self._rules:
            self._rules.restrict_thread()

    def close(self) -> None:
        os.close(self._namespace)


class _Ruled(_Confining):
    """A confinement that hides paths by Landlock rules alone."""

    def __init__(self, version: int, hidden: list[str], directory: str) -> None:
        self._version, self._hidden, self._directory = version, hidden, directory
        self._way = _way_down(hidden)
        self._seen = self._changes()
        self._rules = self._write_rules()

    def _enter(self) -> None:
        if (changes := self._changes()) != self._seen:
            stale, self._rules, self._seen = self._rules, self._write_rules(), changes
            stale.close()
        self._rules.restrict_thread()

    def close(self) -> None:
        self._rules.close()

    def _changes(self) -> list[int]:
        return [os.stat(directory).st_mtime_ns for directory in self._way]

    def _write_rules(self) -> landlock.Ruleset:
        everything = landlock.all_rights(self._version)
        rules = landlock.Ruleset(self._version, everything)
        rules.allow("/", landlock.READ_DIR)
        rules.allow(self._directory, everything)
        for directory in self._way:
            for path in _entries(directory).difference(self._way, self._hidden):
                with suppress(OSError):  # it has just gone, or is closed to the worker too
                    rules.allow(path, everything)
        return rules


class Isolation:
    """The best isolation that this host allows. Make it before any thread starts."""

    def __init__(self, hidden: Iterable[Path], wanted: bool = True, links: str = "") -> None:
        """`links` is a directory of symlinks, which jobs may follow but not change."""
        self._links = links
        paths = {path.resolve() for path in hidden}
        self._hidden = sorted(str(path) for path in paths if paths.isdisjoint(path.parents))
        version = landlock.version() if wanted else 0
        self._version = version if version >= landlock.WITH_RENAMES else 0
        self._beside_masks: landlock.Ruleset | None = None
        self.can_mount = wanted and masks.acquire()
        if self._version and self.can_mount:
            # Handling any right over files is what forbids a job to lift the masks.
            self._beside_masks = landlock.Ruleset(version, landlock.REFER)
            self._beside_masks.allow("/", landlock.REFER)
        elif self._version and (
            lost := [p for p in _way_down(self._hidden) if os.access(p, os.W_OK)]
        ):
            log.warning("to isolate jobs, they cannot create files in %s", " or ".join(lost))
        if self._version:
            # Landlock takes the thread that has just spawned a job for one of the job's own.
            libc.forbid_tracing()

    @property
    def level(self) -> str:
        """`full`; `files`, where a job can still send signals; or `none`."""
        if self._version >= landlock.WITH_SIGNALS:
            return "full"
        return "files" if self._version else "none"

    @property
    def hidden(self) -> list[str]:
        return self._hidden

    def confinement(self, directory: str, private: masks.Private | None = None) -> Confinement:
        """A confinement in which `directory` can be used, though it is hidden.

        `private` needs `can_mount`.
        """
        hidden = [*self._hidden, self._links] if self._links else self._hidden
        if self._beside_masks or private:
            build = partial(masks.build, hidden, directory, private, self._links)
            return _Masked(self._beside_masks, _in_a_thread(build))
        return _Ruled(self._version, hidden, directory) if self._version else Confinement()


_PROC = os.stat("/proc").st_dev


def _way_down(hidden: list[str]) -> list[str]:
    above = {parent for path in hidden for parent in Path(path).parents}
    return sorted(str(directory) for directory in above if directory.is_dir())


def _entries(directory: str) -> set[str]:
    try:
        return {os.path.join(directory, name) for name in os.listdir(directory)}
    except OSError:
        return set()


def _in_a_thread(work: Callable[[], T]) -> T:
    """Wait for `work` in a new thread. `threading` would double the cost, on every job.

    A pipe wakes us on the core that the thread is leaving. A lock would often wake us on the one
    where its job has just begun to run.
    """
    results: list[T] = []
    errors: list[BaseException] = []
    reading, writing = os.pipe()

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        finally:
            os.write(writing, b"\0")

    try:
        _thread.start_new_thread(run, ())
        os.read(reading, 1)
    finally:
        os.close(reading)
        os.close(writing)
    if errors:
        raise errors.pop()
    return results[0]
