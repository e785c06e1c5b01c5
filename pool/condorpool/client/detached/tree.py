"""A directory that is copied: what is in it, and replacing its files one by one, each whole.

Paths are bytes, relative to the root.
"""

import filecmp
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from io import BufferedWriter
from typing import Literal

import msgspec
from msgspec.structs import replace

from condorpool.client.profile import VARIABLE
from condorpool.errors import Error
from condorpool.util.durable import sync_directory

IGNORE_FILE = ".condorignore"
JOURNAL = b".dagman.journal"
_DRAFT = b".condor-copy-"
_UNFINISHED = re.compile(rb"\.condor-copy-.*|\..+-\d+\.\d+-[0-9a-f]{12}", re.DOTALL)
"""The names of our own drafts, and of a courier's."""


class Entry(msgspec.Struct, frozen=True, array_like=True):
    """What a path is. Two that are equal are taken to have the same content."""

    kind: Literal["file", "directory", "link"]
    size: int = 0
    modified: int = 0
    mode: int = 0
    target: bytes = b""
    changed: int = 0
    """Its ctime, which alone tells apart two files of one size that were made at the same time."""

    @property
    def outline(self) -> "Entry":
        """What a new hard link or extended attribute does not alter, unlike `changed`."""
        return replace(self, changed=0)


DIRECTORY = Entry("directory")


class Tree:
    """The user's own directory `follows` links that lead out of it. The copy follows none."""

    def __init__(self, root: str, name: str, *, follows: bool) -> None:
        """`name` is the copy's. Another copy may be of a directory within this one."""
        self._draft = _DRAFT + os.fsencode(name)
        self.root = os.path.realpath(os.fsencode(root))
        self.journals: list[bytes] = []
        """Those of DAGs that the last scan met. They belong to one machine, and are not listed."""
        self._follows = follows
        self._touched: set[bytes] = set()

    def full(self, path: bytes) -> bytes:
        if b"\0" in path or not {b"", b".", b".."}.isdisjoint(path.split(b"/")):
            raise Error(f"{os.fsdecode(path)!r} is not a path within the directory")
        return os.path.join(self.root, path)

    def entry(self, path: bytes) -> Entry | None:
        """None also for what is never copied, such as a socket."""
        full = self.full(path)
        try:
            status = os.lstat(full)
            if stat.S_ISLNK(status.st_mode):
                if target := self._link_target(full):
                    return Entry("link", target=target)
                status = os.stat(full)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return DIRECTORY if stat.S_ISDIR(status.st_mode) else file_entry(status)

    def scan(self, ignored: Iterable[bytes] = ()) -> Iterator[tuple[bytes, Entry]]:
        """Parents before children. Of a directory that is ignored, only the directory itself."""
        patterns, self.journals = list(ignored), []
        pending: list[tuple[bytes, frozenset[tuple[int, int]]]] = [(b"", frozenset())]
        while pending:
            directory, above = pending.pop()
            try:
                status = os.stat(full := os.path.join(self.root, directory))
                names = set() if (status.st_dev, status.st_ino) in above else {*os.listdir(full)}
            except FileNotFoundError:
                continue
            for name in sorted(names):
                path = os.path.join(directory, name)
                if name.endswith(JOURNAL):
                    self.journals.append(path)
                elif not _is_passing(name, names) and (entry := self.entry(path)):
                    is_ignored = any(_matches(each, path, name) for each in patterns)
                    if entry == DIRECTORY or not is_ignored:
                        yield path, entry
                    if entry == DIRECTORY and not is_ignored:
                        pending.append((path, above | {(status.st_dev, status.st_ino)}))

    def ignored(self) -> list[bytes]:
        """The patterns in its `.condorignore`."""
        try:
            with open(self.full(IGNORE_FILE.encode()), "rb") as file:
                lines = file.read().removeprefix(b"\xef\xbb\xbf").splitlines()
        except FileNotFoundError:
            return []
        return [line.rstrip(b"/") for line in map(bytes.strip, lines) if line[:1] not in b"#"]

    @contextmanager
    def draft(self, path: bytes) -> Iterator[BufferedWriter]:
        """A file beside `path`, which vanishes unless it is `place`d."""
        directory = os.path.dirname(self._real(path))
        os.makedirs(directory, exist_ok=True)
        # One name for each directory, so that what a killed copy left is used again.
        name = os.path.join(directory, self._draft)
        with suppress(FileNotFoundError):
            os.unlink(name)
        try:
            with open(name, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                yield file
        finally:
            with suppress(FileNotFoundError):
                os.unlink(name)

    def finish(self, draft: BufferedWriter, entry: Entry) -> None:
        """Do all that takes time, so that `place` can closely follow a last look at the path."""
        draft.flush()
        os.fchmod(draft.fileno(), entry.mode & 0o777)
        os.utime(draft.fileno(), ns=(entry.modified, entry.modified))
        os.fsync(draft.fileno())

    def has_content(self, path: bytes, draft: BufferedWriter) -> bool:
        """Whether it is a file with the same bytes as a finished draft."""
        if not ((entry := self.entry(path)) and entry.kind == "file"):
            return False
        filecmp.clear_cache()  # all drafts of a directory have one name
        return filecmp.cmp(self.full(path), draft.name, shallow=False)

    def place(self, path: bytes, entry: Entry, draft: BufferedWriter | None = None) -> None:
        if (before := self.entry(path)) and (before.kind != entry.kind or entry.kind == "link"):
            self.remove(path)
        real = self._real(path)
        os.makedirs(real if entry == DIRECTORY else os.path.dirname(real), exist_ok=True)
        if draft:
            os.replace(draft.name, real)
        elif entry.kind == "link":
            os.symlink(entry.target, real)
        self._touched.add(os.path.dirname(real))

    def remove(self, path: bytes) -> None:
        """A directory must be empty."""
        full = self.full(path)
        (os.rmdir if os.path.isdir(full) and not os.path.islink(full) else os.unlink)(full)
        self._touched.add(os.path.dirname(full))

    def sync(self) -> None:
        while self._touched:
            with suppress(FileNotFoundError):
                sync_directory(os.fsdecode(self._touched.pop()))

    def keeps_inside(self, path: bytes, target: bytes) -> bool:
        """Whether a link at `path` would lead to a place in the tree, whatever others are made."""
        parent, parts = os.path.realpath(os.path.dirname(self.full(path))), target.split(b"/")
        ups = next((n for n, part in enumerate(parts) if part != b".."), len(parts))
        top = os.path.normpath(os.path.join(parent, *parts[:ups]))
        return not target.startswith(b"/") and b".." not in parts[ups:] and self._holds(top)

    def _holds(self, real: bytes) -> bool:
        return (real + b"/").startswith(self.root + b"/")

    def _real(self, path: bytes) -> bytes:
        """Where a file is written: through the user's link, if it is listed as a file."""
        full, entry = self.full(path), self.entry(path)
        return os.path.realpath(full) if entry and entry.kind == "file" else full

    def _link_target(self, full: bytes) -> bytes:
        """Empty if what it leads to is copied in its place."""
        if not self._follows:
            return os.readlink(full)
        if self._holds(real := os.path.realpath(full)):
            return os.path.relpath(real, os.path.dirname(full))
        is_above = (self.root + b"/").startswith(real.rstrip(b"/") + b"/")
        return os.readlink(full) if is_above or not os.path.exists(full) else b""


def lock_of(root: str, purpose: str) -> str:
    """A copy's lock file. It is in the access point's profile, since the home may be full."""
    return os.path.join(os.environ[VARIABLE], f"{os.path.basename(root)}.{purpose}")


def file_entry(status: os.stat_result) -> Entry | None:
    if not stat.S_ISREG(status.st_mode):
        return None
    mode = status.st_mode & 0o777
    return Entry("file", status.st_size, status.st_mtime_ns, mode, changed=status.st_ctime_ns)


def _is_passing(name: bytes, beside: set[bytes]) -> bool:
    """Whether it is a draft, or the lock file of a DAG that runs."""
    is_lock = name.endswith(b".lock") and name.removesuffix(b".lock") + JOURNAL in beside
    return is_lock or bool(_UNFINISHED.fullmatch(name))


def _matches(pattern: bytes, path: bytes, name: bytes) -> bool:
    return (
        fnmatchcase(path, pattern.lstrip(b"/")) if b"/" in pattern else fnmatchcase(name, pattern)
    )
