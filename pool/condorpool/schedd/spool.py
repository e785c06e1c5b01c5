"""Large files, stored once for each owner under their SHA-256.

A blob is whole, checked and synced before it gets its name. It stays while a parcel holds it or an
upload pins it. No path is ever made from a peer's text: only from digests.
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path

from condorpool.durable import sync_folder
from condorpool.errors import Error
from condorpool.wire.messages.files import CHUNK

_DIGEST = re.compile("[0-9a-f]{64}")


def blob_name(owner: str, digest: str) -> str:
    if not _DIGEST.fullmatch(digest):
        raise Error("a file's digest must be a SHA-256 in hex")
    return f"{hashlib.sha256(owner.encode()).hexdigest()[:16]}-{digest}"


class Upload:
    """One blob on its way in. Its methods block: call them from one thread, in order."""

    def __init__(self, spool: "Spool", name: str, size: int) -> None:
        self._destination, self._size = spool.folder / name, size
        self._hash = hashlib.sha256()
        descriptor, self._draft = tempfile.mkstemp(dir=spool.drafts)
        self._file = os.fdopen(descriptor, "wb")

    def write(self, offset: int, data: bytes) -> None:
        if self._file.closed or offset != self._file.tell() or offset + len(data) > self._size:
            raise Error("a file's chunks must come in order")
        self._file.write(data)
        self._hash.update(data)
        if offset + len(data) == self._size:
            self._seal()

    def _seal(self) -> None:
        if not self._destination.name.endswith(self._hash.hexdigest()):
            raise Error("a file changed while it was being sent")
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        os.replace(self._draft, self._destination)
        sync_folder(self._destination.parent)

    def discard(self) -> None:
        Path(self._draft).unlink(missing_ok=True)
        try:
            self._file.close()
        except OSError:
            return  # what could not be flushed is not wanted


class Spool:
    def __init__(self, folder: Path, is_held: Callable[[str], bool]) -> None:
        self.folder = folder
        self.drafts = folder / "drafts"
        shutil.rmtree(self.drafts, ignore_errors=True)
        self.drafts.mkdir(parents=True)
        self.backups = 0
        """While any backup is being read, nothing is deleted."""
        self._is_held = is_held
        self._pins: dict[Hashable, set[str]] = {}
        self._pinned: Counter[str] = Counter()
        self._suspects: set[str] = set()

    def has(self, name: str) -> bool:
        return os.path.exists(os.path.join(self.folder, name))

    def names(self) -> Iterator[str]:
        return (entry.name for entry in os.scandir(self.folder) if entry.is_file())

    def free(self) -> int:
        return shutil.disk_usage(self.folder).free

    def capacity(self) -> int:
        return shutil.disk_usage(self.folder).total

    def read(self, name: str, offset: int) -> bytes:
        try:
            with open(self.folder / name, "rb", buffering=0) as file:
                return os.pread(file.fileno(), CHUNK, offset)
        except OSError as error:
            raise Error(f"cannot read a file in the spool: {error.strerror}") from error
        except OverflowError:
            raise Error("no file has such an offset") from None

    def pin(self, holder: Hashable, name: str) -> None:
        names = self._pins.setdefault(holder, set())
        if name not in names:
            names.add(name)
            self._pinned[name] += 1

    def unpinner(self, holder: Hashable) -> Callable[[], None] | None:
        """What undoes the holder's pins so far, to be called once parcels have taken over."""
        if not (names := self._pins.pop(holder, None)):
            return None

        def unpin() -> None:
            for name in names:
                self._pinned[name] -= 1
                if not self._pinned[name]:
                    del self._pinned[name]
            self.collect(names)

        return unpin

    def collect(self, names: Iterable[str]) -> None:
        """Note that these blobs may have lost their last use."""
        self._suspects.update(names)

    def sweep(self, limit: int) -> bool:
        """Delete some of the blobs that nothing needs. Returns whether there is more to look at."""
        if self.backups:
            return False
        for _ in range(min(limit, len(self._suspects))):
            name = self._suspects.pop()
            if name not in self._pinned and not self._is_held(name):
                (self.folder / name).unlink(missing_ok=True)
        return bool(self._suspects)
