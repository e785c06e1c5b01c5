"""The files in a job's sandbox. No name, and no symlink in it, leads the worker outside."""

import errno
import fcntl
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from condorpool.errors import Error
from condorpool.job import STDERR, STDOUT
from condorpool.startd.events import Verdict
from condorpool.wire.messages.files import File

QUICK_FILES, QUICK_BYTES = 24, 1 << 20
"""So little is handled on the event loop, where it costs less than a hand-over to a thread."""
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
_FS_IOC_GETFLAGS = 0x80086601

Listing = dict[str, os.stat_result]


class Attributes(NamedTuple):
    """What a job can set on a file, besides its mode, that outlasts writing over it."""

    user: int
    group: int
    flags: bytes
    """Those of `chattr`."""
    extended: dict[str, bytes]
    """ACLs are among these."""


class JobFault(Error):
    """Something that holds the job, with HTCondor's code for it."""

    def __init__(self, reason: str, code: int, subcode: int | None = 0) -> None:
        super().__init__(reason)
        self.verdict = Verdict("held", reason, code, subcode or 0)


class OutsideSandbox(OSError):
    """A name that leads out of the sandbox."""

    def __init__(self) -> None:
        super().__init__(errno.EACCES, "It leads outside the job's sandbox")


class Sandbox:
    """A job's scratch directory, with safe ways to create and read files in it."""

    def __init__(self, path: str) -> None:
        os.mkdir(path, 0o700)
        self.path = path
        self._inputs: dict[str, tuple[int, int]] = {}
        """The size and time that each top-level input had when it arrived."""
        self._streams: dict[str, int] = {}
        """Descriptors of the job's stdout and stderr, which outlast their names."""
        self._spares: set[str] = set()
        """An earlier job's inputs. Writing over a file is much cheaper than making one."""

    @contextmanager
    def receive(self, file: File, is_input: bool = True) -> Iterator[int]:
        """Create a file, for the caller to fill. No process of the job may be running."""
        path = self._place(file.name)
        is_spare = file.name in self._spares
        flags = _WRITING | (0 if is_spare else os.O_TRUNC)
        try:
            descriptor = os.open(path, flags, 0o600)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            descriptor = os.open(path, flags, 0o600)
        try:
            yield descriptor
            if is_spare:
                os.ftruncate(descriptor, file.size)
            os.fchmod(descriptor, file.mode & 0o777 | stat.S_IRUSR)
            if is_input and "/" not in file.name:
                self._inputs[file.name] = signature(backdate(descriptor))
        finally:
            os.close(descriptor)

    def place(self, file: File, is_input: bool = True) -> None:
        """Create a directory, or a file that carries its content."""
        if file.kind == "folder":
            os.makedirs(path := self._place(file.name), exist_ok=True)
            os.chmod(path, file.mode & 0o777 | stat.S_IRWXU)
        elif file.is_damaged:
            raise OSError(errno.EIO, "What arrived is not what was sent")
        else:
            with self.receive(file, is_input) as descriptor:
                write_all(descriptor, file.data)

    def make_way(self, name: str) -> None:
        """Make the directories for a file that a plugin is to fetch."""
        os.makedirs(os.path.dirname(self._place(name)), exist_ok=True)

    def adopt(self, file: File, is_input: bool) -> None:
        """Treat what a plugin has fetched as `receive` would.

        For an input it may have made a directory, a link to a shared volume, or other files.
        """
        with suppress(OSError), open(self.open(file.name), "rb") as content:
            if not is_input:
                os.fchmod(content.fileno(), file.mode & 0o777 | stat.S_IRUSR)
            elif "/" not in file.name:
                self._inputs[file.name] = signature(backdate(content.fileno()))

    def overwrite(self, name: str, content: bytes) -> None:
        """Write a file in place: truncating first would make ext4 write it to disk."""
        descriptor = os.open(f"{self.path}/{name}", _WRITING, 0o644)
        try:
            write_all(descriptor, content)
            os.ftruncate(descriptor, len(content))
        finally:
            os.close(descriptor)

    def empty(self, listing: Listing, plain: Attributes) -> None:
        """Remove these files, but for inputs that can be written over. `renew` must follow.

        `plain` is what a new file has.
        """
        self._spares = {
            name
            for name in listing.keys() & self._inputs
            if can_overwrite(listing[name]) and self.attributes(name, listing[name]) == plain
        }
        for name in listing.keys() - self._spares:
            self._remove(name)

    def attributes(self, name: str, status: os.stat_result) -> Attributes:
        """Of a plain file, or of the sandbox itself as `.`."""
        descriptor = os.open(f"{self.path}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            flags = fcntl.ioctl(descriptor, _FS_IOC_GETFLAGS, bytes(8))
        except OSError:  # the file system has none
            flags = b""
        try:
            keys = os.listxattr(descriptor)
            extended = {key: os.getxattr(descriptor, key) for key in keys} if keys else {}
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            extended = {}
        finally:
            os.close(descriptor)
        return Attributes(status.st_uid, status.st_gid, flags, extended)

    def renew(self, path: str, inputs: Iterable[File]) -> None:
        """Move an emptied sandbox, for a job that is to be given these files."""
        self.move(path)
        if self._spares:
            unwanted = self._spares - {file.name for file in inputs if file.kind == "file"}
            self._spares -= unwanted
            for name in unwanted:
                self._remove(name)

    def keep_stream(self, path: str, descriptor: int) -> None:
        """Hold on to a stream that was opened in the sandbox, in case the job removes it."""
        directory, name = os.path.split(path)
        if directory == self.path and name in (STDOUT, STDERR):
            if name in self._streams:
                os.close(self._streams.pop(name))
            self._streams[name] = os.dup(descriptor)

    def has_streams(self, listing: Listing) -> bool:
        return self._streams.keys() <= listing.keys()

    def restore_stream(self, name: str) -> bool:
        """Put back a stream that the job removed or moved. Returns whether it had one."""
        self.locate(".")  # the job may have removed the sandbox, or put a link in its place
        if name not in self._streams:
            return False
        path = f"{self.path}/{name}"
        with suppress(FileNotFoundError):
            os.unlink(path)  # a link that leads nowhere, or outside
        shutil.copyfile(f"/proc/self/fd/{self._streams[name]}", path)
        return True

    def close_streams(self) -> None:
        while self._streams:
            os.close(self._streams.popitem()[1])

    def is_unchanged(self, name: str, status: os.stat_result) -> bool:
        return self._inputs.get(name) == signature(status)

    def locate(self, name: str) -> tuple[str, os.stat_result]:
        """Where a name really leads, relative to the sandbox, and what is there."""
        with self._find(name) as (place, real):
            return real, os.fstat(place)

    def open(self, name: str) -> int:
        """Open a plain file to read. This is safe while the job runs and moves things about."""
        with self._find(name) as (place, _):
            if not stat.S_ISREG(os.fstat(place).st_mode):
                raise OSError(errno.EINVAL, "It is not a plain file")
            return os.open(f"/proc/self/fd/{place}", os.O_RDONLY)

    def open_directory(self, name: str) -> int:
        """A descriptor to open files relative to."""
        with self._find(name) as (place, _):
            return os.dup(place)

    def move(self, path: str) -> None:
        os.rename(self.path, path)
        self.path = path

    def _remove(self, name: str) -> None:
        os.unlink(f"{self.path}/{name}")
        self._inputs.pop(name, None)

    @contextmanager
    def _find(self, name: str) -> Iterator[tuple[int, str]]:
        if "\0" in name:
            raise OSError(errno.EINVAL, "No file can have that name")
        path = os.path.join(self.path, name)
        try:
            place = os.open(path, os.O_PATH)
        except PermissionError:
            if not f"{os.path.realpath(path)}/".startswith(self.path + "/"):
                raise OutsideSandbox from None
            raise
        try:
            real = os.readlink(f"/proc/self/fd/{place}") + "/"
            if not real.startswith(self.path + "/"):
                raise OutsideSandbox
            yield place, real[len(self.path) :].strip("/")
        finally:
            os.close(place)

    def _place(self, name: str) -> str:
        parts = name.split("/")
        if "\0" in name or not {"", ".", ".."}.isdisjoint(parts):
            raise OSError(errno.EINVAL, "That is no place in a sandbox")
        return f"{self.path}/{name}"


def can_overwrite(status: os.stat_result) -> bool:
    """Whether a plain file may be written, and that would show under no other name."""
    return status.st_nlink == 1 and bool(status.st_mode & stat.S_IWUSR)


def write_all(descriptor: int, data: bytes) -> None:
    written = 0
    while written < len(data):
        written += os.write(descriptor, data[written:])


def small_listing(directory: str) -> Listing | None:
    """What a directory holds, if that is only a few small plain files."""
    if os.path.islink(directory):
        return None
    listing: Listing = {}
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                if len(listing) == QUICK_FILES or not entry.is_file(follow_symlinks=False):
                    return None
                listing[entry.name] = entry.stat()
    except OSError:
        return None
    return listing if sum(status.st_size for status in listing.values()) <= QUICK_BYTES else None


def tree_usage(*trees: str) -> tuple[int, int]:
    """The KiB and the inodes that these take. A file with several names counts once."""
    blocks, inodes, seen, directories = 0, 0, set(), [*trees]
    while directories:
        with suppress(OSError), os.scandir(directories.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        directories.append(entry.path)
                    elif status.st_nlink > 1:
                        if status.st_ino in seen:
                            continue
                        seen.add(status.st_ino)
                    blocks, inodes = blocks + status.st_blocks, inodes + 1
    return blocks // 2, inodes


def backdate(descriptor: int) -> os.stat_result:
    """Date a file back, so that even a write within this tick of the clock changes its time."""
    moment = time.time_ns() - 1_000_000_000
    os.utime(descriptor, ns=(moment, moment))
    return os.fstat(descriptor)


def signature(status: os.stat_result) -> tuple[int, int]:
    """What changes when a file is written."""
    return status.st_size, status.st_mtime_ns
