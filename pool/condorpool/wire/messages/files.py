"""Files on their way between a client, the schedd's spool and a worker.

A small file travels inside the message that lists it. A larger one is a blob, named by its SHA-256
and moved in chunks, a few at a time, so that bulk data never delays a heartbeat. Many small files
share one blob: see `wire.packs`.

Each user's blobs are apart from every other's. An upload is kept until its connection closes, or
until the `Submit`, `JobEnded` or `SaveCheckpoint` that refers to it: after a reconnection, ask what
is missing again.

Room in the spool is reserved before any byte is sent. A refusal that says to try later means that
there is none yet; any other, that there never will be.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple
from zlib import crc32

from condorpool.wire.identity import USER_ROLES, Role
from condorpool.wire.message import Record, Request

CHUNK = 256 << 10
LARGE_CHUNK, LARGE_BLOB = 4 * CHUNK, 32 << 20
"""Each chunk has a fixed cost, so a blob of that size or more moves in larger ones."""
LARGE_CHUNKS_VERSION = 2
MAX_INLINE = 16 << 10
"""A file up to this size may travel in `File.data`..."""
MAX_INLINE_TOTAL = 256 << 10
"""...until one list of files holds this much."""
MAX_FILES = 50_000
"""In one list."""
_FIELDS, _PACK_FIELDS = 120, 50


class Attempt(NamedTuple):
    """One try at running a job. Its number rises with each, so a stale one is known as such."""

    cluster: int
    proc: int
    number: int


class Blob(NamedTuple):
    """Content that the spool stores as one file."""

    digest: str
    size: int


class InPack(NamedTuple):
    """Where a small file is in a pack."""

    digest: bytes
    """The pack's SHA-256. In hex, the longest list would not fit a frame."""
    size: int
    """Of the whole pack."""
    start: int


class File(Record):
    name: str
    """Its place below the sandbox, with `/`. Whoever writes the file must not trust this."""
    kind: Literal["file", "folder", "url"] = "file"
    mode: int = 0o644
    size: int = 0
    data: bytes = b""
    digest: str = ""
    """The content's SHA-256 in hex; empty if the content is in `data`."""
    url: str = ""
    offset: int = 0
    """Where the content belongs, in a piece of streamed output."""
    crc: int | None = None
    """The CRC-32 of `data`."""
    pack: InPack | None = None
    checksum: str = ""
    """The SHA-256 in hex of what `url` holds, in a checkpoint."""

    @classmethod
    def inline(cls, name: str, data: bytes, mode: int = 0o644, offset: int = 0) -> "File":
        """A file that carries its own content."""
        return cls(name, mode=mode, size=len(data), data=data, offset=offset, crc=crc32(data))

    @property
    def blob(self) -> Blob:
        """The one that holds its content, if it has a `digest`."""
        pack = self.pack
        return Blob(pack.digest.hex(), pack.size) if pack else Blob(self.digest, self.size)

    @property
    def is_damaged(self) -> bool:
        """Whether `data` is not what was read. A blob is checked against its digest instead."""
        return self.crc is not None and (self.size, self.crc) != (len(self.data), crc32(self.data))


class MissingBlobs(Request[list[str]]):
    """Which of these the spool lacks. Room is reserved for them, and the others are kept."""

    roles = USER_ROLES | {Role.WORKER}
    digests: list[str]
    attempt: Attempt | None = None
    """A worker names the attempt that it acts for, in this and the next three requests."""
    sizes: list[int] = []
    """Of each blob, in the order of `digests`."""
    inline: int = 0
    """The `inline_size` of the list that will name them."""
    duration: float | None = None
    """As in `JobEnded`, if these are the outputs of an attempt that has ended."""
    is_checkpoint: bool = False

    @classmethod
    def of(cls, files: list[File], attempt: Attempt) -> "MissingBlobs":
        sizes = dict(blobs_of(files))
        return cls(list(sizes), attempt, list(sizes.values()), inline_size(files))


class WriteBlob(Request[None]):
    """The next chunk of a blob. The last is answered once the whole is checked and on disk."""

    roles = USER_ROLES | {Role.WORKER}
    digest: str
    size: int
    offset: int
    data: bytes
    attempt: Attempt | None = None


class ReadBlob(Request[bytes]):
    """The next `size` bytes, or as many as there are."""

    roles = USER_ROLES | {Role.WORKER}
    digest: str
    offset: int
    attempt: Attempt | None = None
    owner: str = ""
    """Whose blob, if an admin reads another's."""
    size: int = CHUNK
    """At most `LARGE_CHUNK`."""


class VerifyBlob(Request[None]):
    """What was read did not match its digest. A damaged blob is dropped, and can be sent again."""

    roles, timeout = USER_ROLES | {Role.WORKER}, 600.0
    digest: str
    attempt: Attempt | None = None
    owner: str = ""


def chunk_size(blob_size: int, version: int) -> int:
    """For a peer that speaks this version of the protocol."""
    return LARGE_CHUNK if blob_size >= LARGE_BLOB and version >= LARGE_CHUNKS_VERSION else CHUNK


def inline_size(files: list[File]) -> int:
    """About the bytes that a list takes in a message or in the queue file, without its blobs."""
    return sum(
        len(file.data) + len(file.name) + len(file.url) + _FIELDS + _PACK_FIELDS * bool(file.pack)
        for file in files
    )


def one_for_each_pack(files: Iterable[File]) -> Iterator[File]:
    """The files, less those whose pack an earlier one is in."""
    seen = set()
    for file in files:
        if not file.pack:
            yield file
        elif (pack := file.pack[:2]) not in seen:
            seen.add(pack)
            yield file


def blobs_of(files: Iterable[File]) -> Iterator[Blob]:
    return (file.blob for file in one_for_each_pack(files) if file.digest)
