"""Packs: blobs that hold many small files, one after another.

A pack is sent, synced and cached as one file. Each file in it keeps a digest of its own, by which
a peer that knows no packs can ask for it.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from condorpool.wire.messages.files import File, InPack

PACKS_VERSION = 2
"""The first version of the protocol that has packs."""
MAX_PACKED = 64 << 10
"""A larger file is a blob of its own."""
MIN_PACKED = 16
"""Fewer files are not packed, so that each is stored once whichever others go with it."""
PACK_SIZE = 1 << 20
"""A pack ends with the file that takes it past this."""
MAX_PACK = PACK_SIZE + MAX_PACKED


class Part(NamedTuple):
    """A file whose content is a blob, or the next part of a pack."""

    path: str
    size: int
    data: bytes | None = None
    """Its content, if that was kept when it was hashed."""


class Packed(NamedTuple):
    """The hashes of a file in a pack."""

    digest: str
    size: int
    pack: InPack | None


class Packer:
    """Hashes small files into packs. It keeps none of their content."""

    def __init__(self) -> None:
        from hashlib import sha256

        self._sha256 = sha256
        self.files: list[Packed] = []
        """In the order in which they were added, once their pack has ended."""
        self._open: list[tuple[str, int, int]] = []
        self._hash, self._size = sha256(), 0

    def add(self, data: bytes) -> str:
        """Returns the file's own digest."""
        digest = self._sha256(data).hexdigest()
        self._open.append((digest, len(data), self._size))
        self._hash.update(data)
        self._size += len(data)
        if self._size >= PACK_SIZE:
            self.end_pack()
        return digest

    def end_pack(self) -> None:
        pack, is_alone = self._hash.digest(), len(self._open) == 1
        for digest, size, start in self._open:
            place = None if is_alone else InPack(pack, self._size, start)
            self.files.append(Packed(digest, size, place))
        self._open, self._hash, self._size = [], self._sha256(), 0


def parts_of_blobs(files: Iterable[tuple[Part, File]]) -> dict[str, list[Part]]:
    """What each blob is made of, given every file of a `Packer` with its part, in order."""
    blobs: dict[str, list[Part]] = {}
    for part, file in files:
        if not (file.pack and file.pack.start):
            parts = blobs[file.blob.digest] = []
        parts.append(part)
    return blobs


def unpacked(files: Iterable[File]) -> Iterator[File]:
    """The same files, each as a blob of its own."""
    return (replace(file, pack=None) if file.pack else file for file in files)


def cut_out(file: File, pack: bytes) -> bytes | None:
    """A file's content, or None if its pack does not have that."""
    import hashlib

    assert file.pack
    data = pack[file.pack.start : file.pack.start + file.size]
    return data if hashlib.sha256(data).hexdigest() == file.digest else None
