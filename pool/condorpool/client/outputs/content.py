"""Reading an output from the schedd, in bounded memory, and checking its size and hash."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from condorpool.errors import Error
from condorpool.util.aside import Aside
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.errors import Refused
from condorpool.wire.messages.files import CHUNK, Blob, File, ReadBlob, VerifyBlob, chunk_size
from condorpool.wire.packs import MAX_PACK, cut_out

STRETCH = 32 * CHUNK
"""This much is fetched before any is written, so that a failed write leaves no answer in flight."""


class Damaged(Error):
    """An output in the spool is not what the job wrote."""

    def __init__(self, file: File) -> None:
        super().__init__(f"{file.name} is damaged: its size or hash is not what the worker sent")


class Contents:
    """Reads outputs over one connection. A pack is fetched once for the files that it holds."""

    def __init__(self, connection: BlockingConnection) -> None:
        self._connection = connection
        self._last: tuple[str, Blob] | None = None
        self._pack = b""
        """The content of that one. It is empty if it was damaged."""

    def of(self, file: File, owner: str) -> Iterator[bytes]:
        """The pieces of a file. They are good only if the iteration ends without `Damaged`."""
        if file.pack:
            yield self._packed(file, owner)
        elif file.digest:
            yield from self._blob(file, owner)
        elif file.is_damaged:
            raise Damaged(file)
        else:
            yield file.data

    def _packed(self, file: File, owner: str) -> bytes:
        if self._last != (key := (owner, file.blob)):
            self._last, self._pack = key, b""
            if file.blob.size <= MAX_PACK:
                self._pack = b"".join(self._blob(file, owner))
        if (data := cut_out(file, self._pack)) is None:
            raise Damaged(file)
        return data

    def _blob(self, file: File, owner: str) -> Iterator[bytes]:
        blob, digest, size = file.blob, hashlib.sha256(), 0
        stretches = self._stretches(blob, owner)
        for pieces in (_hashed_aside if blob.size > STRETCH else _hashed)(stretches, digest.update):
            size += sum(map(len, pieces))
            yield from pieces
        if (digest.hexdigest(), size) != blob:
            with suppress(Refused):
                self._connection.call(VerifyBlob(blob.digest, owner=owner))
            raise Damaged(file)

    def _stretches(self, blob: Blob, owner: str) -> Iterator[list[bytes]]:
        """It ends early if the spool has less than it should."""
        step = chunk_size(blob.size, self._connection.version)
        for start in range(0, blob.size, STRETCH):
            offsets = range(start, min(start + STRETCH, blob.size), step)
            requests = (ReadBlob(blob.digest, offset, owner=owner, size=step) for offset in offsets)
            yield (pieces := list(self._connection.pipeline(requests)))
            if sum(map(len, pieces)) != STRETCH:
                return


def _hashed(
    stretches: Iterator[list[bytes]], update: Callable[[bytes], None]
) -> Iterator[list[bytes]]:
    for pieces in stretches:
        for piece in pieces:
            update(piece)
        yield pieces


def _hashed_aside(
    stretches: Iterator[list[bytes]], update: Callable[[bytes], None]
) -> Iterator[list[bytes]]:
    """A thread hashes each stretch while it is written, and the next is fetched."""
    hashing = None
    for pieces in stretches:
        if hashing:
            hashing.wait()
        hashing = Aside("hashing", partial(list, map(update, pieces)))
        yield pieces
    if hashing:
        hashing.wait()
