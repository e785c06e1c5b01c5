"""Writing jobs' outputs to the submitter's disk, in two steps: `stage` and `place`.

Staging writes each file as a checked and synced draft beside its place, and placing renames it.
Between the two, a courier asks the schedd whether the files are still the job's latest. Any other
writer first deletes the courier's drafts, so a courier that stalled after asking cannot undo a
later delivery.

Only a file that the user named is ever written in place: a device, one that cannot be renamed over,
or a stream that somebody may be following. If it was replaced since staging, it is left alone.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePath
from typing import NamedTuple, Self

from condorpool.client.outputs.content import Contents
from condorpool.client.outputs.disk import SyncBatch, sync_file
from condorpool.client.outputs.places import moved
from condorpool.client.outputs.user_logs import LogsInUse, is_log_of, logs_of
from condorpool.errors import Error
from condorpool.job import STDERR, STDOUT, JobId
from condorpool.job.outputs import Place, place_of
from condorpool.job.urls import is_url
from condorpool.util.durable import Writeback
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.errors import Refused, Unreachable
from condorpool.wire.messages.delivery import Event
from condorpool.wire.messages.files import File

COURIER = "delivering"
"""The label of a courier's drafts."""
_STREAMING = {STDOUT: "StreamOut", STDERR: "StreamErr"}
_STREAM_NAMES = {STDOUT: "stdout", STDERR: "stderr"}
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY


class _Step(NamedTuple):
    """How one staged file gets to its path."""

    file: File
    path: str
    draft: str = ""
    inode: int = 0
    """Of the draft, or else of the file that is to be written in place."""


@dataclass(eq=False)
class Staged:
    """The output files of one event, between `stage` and `place`."""

    event: Event
    problem: str = ""
    """Why some of them are not, or will not be, whole on the disk."""
    is_overtaken: bool = False
    """Whether another writer has been at one of them. It may no longer be owed."""
    steps: dict[str, _Step] = field(default_factory=dict)
    devices: set[int] = field(default_factory=set)
    directories: set[tuple[str, str]] = field(default_factory=set)
    """Those that are ready for the job's files, each after the chosen path that it is below."""

    def streams(self) -> set[str]:
        """The plain files that are a streamed stdout or stderr."""
        return {
            path
            for path, step in self.steps.items()
            if path == step.path and _is_streamed(self.event, step.file)
        }

    def leave_out(self, paths: set[str]) -> None:
        for path in self.steps.keys() & paths:
            _discard(self.steps.pop(path).draft)

    def discard(self) -> None:
        while self.steps:
            _discard(self.steps.popitem()[1].draft)


class OutputWriter:
    """Writes the outputs of one batch. Closing it deletes the drafts that were not placed."""

    def __init__(
        self,
        connection: BlockingConnection,
        label: str = COURIER,
        in_use: LogsInUse | None = None,
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        """`advance` hears the size of each piece that is written."""
        self.real_path = cache(os.path.realpath)
        self.logs: set[str] = set()
        """The real paths of the batch's user logs, which may not have been written yet."""
        self._connection, self._label, self._advance = connection, label, advance
        self._in_use = in_use or LogsInUse()
        self._contents = Contents(connection)
        self._batch = SyncBatch()
        self._staged: list[Staged] = []
        self._placed: dict[str, int] = {}
        """The inode of each draft that this writer has renamed, by its path."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for staged in self._staged:
            staged.discard()
        self._batch.clear()

    def stage(
        self, events: list[Event], elsewhere: Callable[[Event], str] = lambda _: ""
    ) -> list[Staged]:
        """Stage all that can be, so that one bad output does not hide stderr.

        If `elsewhere` gives a directory, all of that job's files go below it.
        """
        batch = [Staged(event) for event in events]
        self._staged += batch
        self.logs.update(self.real_path(log) for event in events for log in logs_of(event.ad))
        for staged in batch:
            directory = elsewhere(staged.event)
            for file in staged.event.files:
                self._attempt(staged, file.name, self._stage, file, directory)
        for staged in self._sync(batch):
            staged.discard()
        return batch

    def adopt(self, staged: Staged) -> None:
        """Take over what another writer has staged."""
        self._staged.append(staged)

    def place(self, batch: list[Staged]) -> None:
        """Afterwards, the files of each one without a `problem` are whole and durable."""
        for staged in batch:
            for key, step in list(staged.steps.items()):
                self._attempt(staged, step.path, self._place, step)
                del staged.steps[key]
        self._sync(batch)

    def place_streams(self, staged: Staged, paths: set[str]) -> None:
        """Place these of its `streams` ahead of the rest."""
        for path in paths:
            self._attempt(staged, path, self._place, staged.steps.pop(path))
        self._sync([staged])

    def _sync(self, batch: list[Staged]) -> list[Staged]:
        """Returns those for which it failed."""
        failures, failed = self._batch.sync(), []
        for staged in batch:
            for device in staged.devices & failures.keys():
                cause = f"the outputs cannot be synced to disk: {failures[device].strerror}"
                staged.problem = staged.problem or cause
                failed.append(staged)
        return failed

    def _attempt(
        self, staged: Staged, name: str, work: Callable[..., None], *arguments: object
    ) -> None:
        try:
            work(staged, *arguments)
        except Unreachable:
            raise
        except Refused as error:
            staged.problem = staged.problem or f"cannot fetch {name}: {error}"
        except Error as error:
            staged.problem = staged.problem or str(error)
        except (OSError, ValueError, OverflowError) as error:
            cause = getattr(error, "strerror", None) or error
            staged.problem = staged.problem or f"cannot write {name}: {cause}"

    def _stage(self, staged: Staged, file: File, elsewhere: str) -> None:
        ad = staged.event.ad
        place = place_of(file.name, ad)
        if (wanted := place.path) == os.devnull or file.kind == "url":
            return
        if is_url(place.chosen):
            raise Error(f"{file.name} was meant for a URL, but its worker is too old to upload it")
        if elsewhere:
            wanted = (place := moved(place, ad, elsewhere)).path
        directory, name = (wanted, "") if file.kind == "folder" else os.path.split(wanted)
        home = "" if elsewhere else str(ad.get("Iwd", ""))
        try:
            if directory != home and (place.chosen, directory) not in staged.directories:
                self._make_way(staged, place, file, directory, home)
            if file.kind != "file":
                return
            # A link that the user named is followed. One in the place of a job's file is replaced.
            if place.rest:
                path = f"{self.real_path(directory).rstrip('/')}/{name}"
            else:
                path = os.path.realpath(wanted)
            self._stage_file(staged, file, place, path)
        except OSError as error:
            raise Error(f"cannot write {place.path}: {error.strerror}") from error

    def _make_way(
        self, staged: Staged, place: Place, file: File, directory: str, home: str
    ) -> None:
        """Make a file's directories, but for `home`, once sure that no link leads elsewhere."""
        root, reached = self.real_path(place.chosen), self.real_path(directory)
        if place.rest and os.path.commonpath([root, reached]) != root:
            raise Error(f"cannot write {place.path}: a link leads out of {place.chosen}")
        if os.path.isdir(directory):
            if place.rest:
                staged.directories.add((place.chosen, directory))
            return
        if home and PurePath(directory).is_relative_to(home):
            os.stat(home)  # a submit directory that was deleted is not made again
        new = [path for path in PurePath(reached).parents if not os.path.exists(path)]
        os.makedirs(directory, exist_ok=True)
        if file.kind == "folder":
            inherited = os.stat(directory).st_mode & stat.S_ISGID
            _set_mode(directory, file.mode & 0o777 | 0o700 | inherited)
        for path in (reached, *new):
            staged.devices.add(self._batch.add_directory(os.path.dirname(path)))

    def _stage_file(self, staged: Staged, file: File, place: Place, path: str) -> None:
        try:
            found = os.lstat(path)
        except FileNotFoundError:
            found = None
        if path in self.logs or (found and self._is_log(staged.event, path, found)):
            self._require_copy_of_log(staged.event, file, path)
            return
        if found and stat.S_ISDIR(found.st_mode):
            raise Error(f"cannot write {place.path}: Is a directory")
        if (other := staged.steps.get(path)) and not _replaces(file, other.file, path):
            return
        _discard(other.draft if other else "")
        if not place.rest and self._is_in_place(staged.event, file, path, found):
            inode = found.st_ino if found else _create(path, file.mode & 0o777 | 0o600)
            key = path if not found or stat.S_ISREG(found.st_mode) else f"{path}\0{file.name}"
            staged.steps[key] = _Step(file, path, inode=inode)
            return
        mode = file.mode
        if file.name in _STREAMING:
            mode = found.st_mode if found and stat.S_ISREG(found.st_mode) else mode | 0o600
        self._write_draft(staged, file, path, mode)

    def _is_log(self, event: Event, path: str, found: os.stat_result) -> bool:
        return is_log_of(event.ad, found) or self._in_use.has(path, found, self._connection)

    def _require_copy_of_log(self, event: Event, file: File, path: str) -> None:
        """A directory that goes out and comes back brings an older state of any log in it."""
        with open(path, "rb") if os.path.exists(path) else open(os.devnull, "rb") as log:
            if not all(log.read(len(piece)) == piece for piece in self._content(event, file)):
                raise Error(f"the output {file.name} would overwrite the user log {path}")

    def _is_in_place(
        self, event: Event, file: File, path: str, found: os.stat_result | None
    ) -> bool:
        if _is_streamed(event, file) and self._label == COURIER:
            return True
        return found is not None and not (
            stat.S_ISREG(found.st_mode)
            and found.st_nlink == 1
            and os.access(os.path.dirname(path), os.W_OK)
        )

    def _write_draft(self, staged: Staged, file: File, path: str, mode: int) -> None:
        draft, flags = _draft(path, self._label, staged.event.job), _WRITING | os.O_EXCL
        try:
            descriptor = os.open(draft, flags, 0o600)
        except FileExistsError:
            os.unlink(draft)  # left by a writer that was killed
            descriptor = os.open(draft, flags, 0o600)
        try:
            try:
                _set_mode(descriptor, mode & 0o777)
                inode = self._fill(staged, file, descriptor).st_ino
            finally:
                os.close(descriptor)
        except BaseException:
            _discard(draft)
            raise
        staged.steps[path] = _Step(file, path, draft, inode)

    def _place(self, staged: Staged, step: _Step) -> None:
        if self._label != COURIER:
            _discard(_draft(step.path, COURIER, staged.event.job))
        try:
            if step.draft:
                os.replace(step.draft, step.path)
                self._placed[step.path] = step.inode
            else:
                self._write_in_place(staged, step)
        except FileNotFoundError as error:
            staged.is_overtaken = True
            raise Error(f"{step.path} changed while it was being written") from error
        except OSError:
            _discard(step.draft)
            raise
        staged.devices.add(self._batch.add_directory(step.path.rpartition("/")[0] or "/"))

    def _write_in_place(self, staged: Staged, step: _Step) -> None:
        with open(os.open(step.path, _WRITING & ~os.O_CREAT), "wb", buffering=0) as target:
            before = os.fstat(descriptor := target.fileno())
            if before.st_ino != self._placed.get(step.path, step.inode):
                raise FileNotFoundError
            os.set_blocking(descriptor, True)
            if step.file.offset:
                target.seek(step.file.offset)
            self._fill(staged, step.file, descriptor)
            if before.st_size and before.st_size > target.tell():
                target.truncate()
            if stat.S_ISREG(before.st_mode) and step.file.name not in _STREAMING:
                _set_mode(descriptor, step.file.mode & 0o777 | 0o600)

    def _fill(self, staged: Staged, file: File, descriptor: int) -> os.stat_result:
        """Returns its status from before it was written."""
        status = self._batch.add(descriptor)
        staged.devices.add(status.st_dev)
        with Writeback(descriptor, sync_file) as writeback:
            for piece in self._content(staged.event, file):
                writeback.write(piece)
        self._batch.written(descriptor, status.st_dev)
        return status

    def _content(self, event: Event, file: File) -> Iterable[bytes]:
        for piece in self._contents.of(file, str(event.ad.get("Owner", ""))):
            self._advance(len(piece))
            yield piece


def _is_streamed(event: Event, file: File) -> bool:
    return bool(file.offset or event.ad.get(_STREAMING.get(file.name, "")))


def _replaces(file: File, other: File, path: str) -> bool:
    """Whether the later of two files for one path is written. Raises if either would be lost."""
    if (file.data, file.digest) == (other.data, other.digest):
        return False
    for first, is_later in ((file, False), (other, True)):
        if first.name in _STREAMING and not first.size:
            return is_later
    names = (_STREAM_NAMES.get(each.name, each.name) for each in (other, file))
    raise Error("{} and {} would both be written to ".format(*names) + path)


def _draft(path: str, label: str, job: JobId) -> str:
    directory, _, name = path.rpartition("/")
    tag = hashlib.sha256(os.fsencode(name)).hexdigest()[:12]
    return f"{directory}/.{label}-{job[0]}.{job[1]}-{tag}"


def _create(path: str, mode: int) -> int:
    descriptor = os.open(path, _WRITING, mode)
    try:
        _set_mode(descriptor, mode)
        return os.fstat(descriptor).st_ino
    finally:
        os.close(descriptor)


def _set_mode(target: int | str, mode: int) -> None:
    """Whatever the umask. Some file systems have no modes."""
    with suppress(PermissionError, NotImplementedError):
        os.chmod(target, mode)


def _discard(draft: str) -> None:
    if draft:
        with suppress(OSError):
            os.unlink(draft)
