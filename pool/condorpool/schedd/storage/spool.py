"""Large files, stored once for each owner under their SHA-256.

A blob is whole, checked and synced before it gets its name. It stays while a manifest lists it or
an upload pins it. No path is ever made from a peer's text: only from digests.
"""

import hashlib
import os
import re
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from condorpool.errors import Error
from condorpool.util.durable import Writeback, sync_directory
from condorpool.wire.errors import Refusal
from condorpool.wire.messages.files import LARGE_BLOB, File

SPOOL_DIRECTORY = "spool"
_TRASH = ".trash"
_DIGEST = re.compile("[0-9a-f]{64}")


def blob_name(owner: str, digest: str) -> str:
    if not _DIGEST.fullmatch(digest):
        raise Error("a file's digest must be a SHA-256 in hex")
    return f"{hashlib.sha256(owner.encode()).hexdigest()[:16]}-{digest}"


def owner_of(name: str) -> str:
    """The part of a blob's name that stands for its owner."""
    return name.partition("-")[0]


class Upload:
    """One blob on its way in. Its methods block: call them from one thread, in order."""

    def __init__(self, spool: "Spool", name: str, size: int) -> None:
        self._spool, self.name, self._size = spool, name, size
        self._hash = hashlib.sha256()
        descriptor, self._draft = tempfile.mkstemp(dir=spool.drafts)
        self._file = os.fdopen(descriptor, "wb", buffering=0)
        self._writeback = Writeback(descriptor, os.fsync)

    def write(self, offset: int, data: bytes) -> None:
        if self._file.closed or offset != self._file.tell() or offset + len(data) > self._size:
            raise Refusal("a file's chunks must come in order")
        try:
            self._writeback.write(data)
            self._hash.update(data)
            if offset + len(data) == self._size:
                self._seal()
        except BaseException:
            self.discard()  # a second sync could succeed for pages that the first one lost
            raise

    def _seal(self) -> None:
        if not self.name.endswith(self._hash.hexdigest()):
            raise Error("a file changed while it was being sent")
        self._writeback.wait()
        os.fsync(self._file.fileno())
        self._file.close()
        self._spool.adopt(self._draft, self.name)

    def discard(self) -> None:
        with suppress(OSError):
            os.unlink(self._draft)
        with suppress(OSError):  # what could not be synced is not wanted
            self._writeback.wait()
        with suppress(OSError):
            self._file.close()


class Spool:
    """The directory of blobs. `is_held` says whether a stored manifest names one."""

    def __init__(self, directory: Path, is_held: Callable[[str], bool]) -> None:
        self.directory = directory
        self.drafts = directory / "drafts"
        shutil.rmtree(self.drafts, ignore_errors=True)
        self.drafts.mkdir(parents=True)
        self.backups = 0
        """While any backup is being read, nothing is deleted."""
        self.has_trash = False
        """Whether `empty_trash` has something to do."""
        self._is_held = is_held
        self._pins: Counter[str] = Counter()
        self._maybe_unused: set[str] = set()
        self._naming = threading.Lock()
        self._unsynced = ""
        """The blob whose name is not yet known to be on disk."""

    def has(self, name: str, size: int | None = None) -> bool:
        """Whether a blob is here, and has this size if one is given."""
        try:
            found = os.stat(os.path.join(self.directory, name)).st_size
        except OSError:
            return False
        return name != self._unsynced and (found > 0 if size is None else found == size)

    def lacks(self, owner: str, file: File) -> bool:
        """Whether the content of a listed file is missing or damaged."""
        if file.digest:
            digest, size = file.blob
            return not self.has(blob_name(owner, digest), size)
        return file.is_damaged

    def names(self) -> Iterator[str]:
        return (entry.name for entry in os.scandir(self.directory) if entry.is_file())

    def adopt(self, draft: str, name: str) -> None:
        """Give a synced file its name, durably or not at all. This blocks."""
        path = self.directory / name
        with self._naming:
            self._unsynced = "" if path.exists() else name
            try:
                os.replace(draft, path)
                sync_directory(self.directory)
            except OSError:
                if self._unsynced:
                    path.unlink(missing_ok=True)
                raise
            finally:
                self._unsynced = ""

    def verify(self, name: str) -> bool:
        """Whether a blob has its digest. If not it is emptied, to count as missing. This blocks."""
        with suppress(FileNotFoundError), open(self.directory / name, "r+b") as file:
            with suppress(OSError):
                if name.endswith(hashlib.file_digest(file, "sha256").hexdigest()):
                    return True
            file.truncate(0)
        return False

    def read(self, name: str, offset: int, size: int) -> bytes:
        try:
            with open(self.directory / name, "rb", buffering=0) as file:
                return os.pread(file.fileno(), size, offset)
        except OSError as error:
            raise Error(f"cannot read a file in the spool: {error.strerror}") from error
        except OverflowError:
            raise Error("no file has such an offset") from None

    def pin(self, name: str) -> None:
        self._pins[name] += 1

    def unpin(self, names: Iterable[str]) -> None:
        for name in names:
            self._pins[name] -= 1
            if not self._pins[name]:
                del self._pins[name]
                self._maybe_unused.add(name)

    def collect(self, names: Iterable[str]) -> None:
        """Note that these blobs may have lost their last use."""
        self._maybe_unused.update(names)

    def sweep(self, limit: int) -> bool:
        """Delete some of the blobs that nothing needs. Returns whether there is more to look at.

        Deleting a gigabyte can take half a second, so a large one is left for `empty_trash`.
        """
        if self.backups:
            return False
        for _ in range(min(limit, len(self._maybe_unused))):
            if self._is_unused(name := self._maybe_unused.pop()):
                self._delete_or_set_aside(name)
        return bool(self._maybe_unused)

    def empty_trash(self) -> None:
        """This blocks."""
        self.has_trash = False
        for path in list(self.drafts.glob(f"*{_TRASH}")):
            path.unlink()

    def delete_if_unused(self, name: str) -> None:
        if self._is_unused(name):
            (self.directory / name).unlink(missing_ok=True)

    def _is_unused(self, name: str) -> bool:
        return not (self.backups or name in self._pins or self._is_held(name))

    def _delete_or_set_aside(self, name: str) -> None:
        path = self.directory / name
        with suppress(OSError):  # it is gone, or a full volume has no room for the new name
            if path.stat().st_size >= LARGE_BLOB:
                path.replace(self.drafts / f"{name}{_TRASH}")
                self.has_trash = True
                return
        path.unlink(missing_ok=True)
