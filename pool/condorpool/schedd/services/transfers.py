"""Moves blobs in and out of the spool, within the room that was reserved for them.

The disk is used from threads, never from the event loop.
"""

import asyncio
import hashlib
import logging
import math
from collections.abc import Callable
from functools import partial
from itertools import zip_longest

from msgspec.structs import replace

from condorpool.errors import Error
from condorpool.schedd.context import Schedd
from condorpool.schedd.services.access import may_change
from condorpool.schedd.services.packed_files import PackedFiles
from condorpool.schedd.state.jobs import Job
from condorpool.schedd.state.journal import Link
from condorpool.schedd.state.lifecycle import keeps_outputs
from condorpool.schedd.state.space import Kind, NoSpace, Reservation
from condorpool.schedd.storage.committer import disk_refusal
from condorpool.schedd.storage.retention import Retention
from condorpool.schedd.storage.spool import Upload, blob_name, owner_of
from condorpool.schedd.storage.threads import OwnerThreads
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.errors import ProtocolError, Refusal
from condorpool.wire.identity import Role
from condorpool.wire.messages.files import (
    CHUNK,
    LARGE_CHUNK,
    MAX_INLINE,
    Attempt,
    Blob,
    File,
    MissingBlobs,
    ReadBlob,
    VerifyBlob,
    WriteBlob,
    inline_size,
)
from condorpool.wire.messages.worker import SendResult, StreamOutput
from condorpool.wire.packs import PACKS_VERSION

MAX_UPLOADS, MAX_QUEUED_CHUNKS = 512, 256
"""Of one connection, at once. A large chunk counts as several."""
STREAMED_AHEAD = 8 << 20
"""Bytes of an owner's streamed output that a connected courier may have before their next event."""
IDLE_TIMEOUT = 120.0
"""A peer that leaves reserved room unused for so many seconds loses its connection."""
RETAINED_SHARE, LEAST_ROOM = 0.5, 0.1
"""Of the volume: what one owner's DAGs may keep for later nodes, while so much is still free."""

log = logging.getLogger(__name__)


class Transfer:
    """One list of files on its way in: its room, and the blobs that are kept for it."""

    def __init__(self, connection: Connection, attempt: Attempt | None, room: Reservation) -> None:
        self.connection, self.attempt, self.room = connection, attempt, room
        self.pinned: set[str] = set()
        self.expected: dict[str, int] = {}
        """The size of each blob that room was asked for."""
        self.inline = 0
        """What was asked for the list itself."""
        self.written: dict[Upload, int] = {}
        self.uploads: dict[str, Upload] = {}


class _Sender:
    """What one connection is uploading."""

    def __init__(self, now: float) -> None:
        self.transfers: dict[Attempt | None, Transfer] = {}
        self.uploads = self.queued = 0
        self.active = now


class Transfers:
    """The schedd's side of `wire.messages.files`, and of streamed output."""

    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self._schedd, self._space, self._spool = schedd, schedd.space, schedd.spool
        self._now = schedd.queue.clock.steady
        self._threads = OwnerThreads()
        self._retention, self._packed = Retention(schedd.spool), PackedFiles(schedd)
        self._senders: dict[Link, _Sender] = {}
        self._waiting: dict[Reservation, Transfer] = {}
        routes.on(MissingBlobs, self._missing)
        routes.on(WriteBlob, self._write)
        routes.on(ReadBlob, self._read)
        routes.on(VerifyBlob, self._verify)
        routes.on(StreamOutput, self._stream)

    def reserve(
        self,
        connection: Connection,
        attempt: Attempt | None,
        kind: Kind,
        blobs: dict[str, int],
        inline: int,
    ) -> None:
        """Have room for these blobs and their list, or raise `NoSpace`. Asking again adds nothing.

        Outputs then wait in line, and their worker gets `SendResult` when the wait is over.
        """
        transfer = self._transfer(connection, attempt)
        if not transfer.room.size:
            transfer.expected, transfer.inline, transfer.room.kind = {}, 0, kind
        transfer.expected |= blobs
        transfer.inline = max(transfer.inline, inline)
        # The list is written twice: to the write-ahead log, and then to the queue file.
        size = sum(map(self._space.cost_of, transfer.expected.values())) + 2 * transfer.inline
        try:
            self._grow(transfer.room, size - transfer.room.size)
        except NoSpace as error:
            if kind is Kind.INPUT or not error.may_pass:
                self.take(connection, attempt)()
            else:
                self._space.wait(transfer.room, size - transfer.room.size)
                self._waiting[transfer.room] = transfer
            raise
        self._waiting.pop(transfer.room, None)

    def retain(self, owner: str, dag: int, blob: Blob) -> None:
        """Keep an input of a DAG's node for later nodes."""
        name, size = blob_name(owner, blob.digest), self._space.cost_of(blob.size)
        self._retention.keep(owner, dag, name, size, int(RETAINED_SHARE * self._space.volume_size))

    def _grow(self, room: Reservation, size: int) -> None:
        """What is kept only for later nodes is deleted before anything is refused."""
        try:
            self._space.grow(room, size)
        except NoSpace:
            if not (
                self._schedd.journal.holds_volume() and (kept := self._retention.release_all())
            ):
                raise
            for name in kept:
                self._spool.delete_if_unused(name)
            self._space.measured(self._schedd.volume.measure())
            self._space.grow(room, size)

    def has_room(self, connection: Connection, attempt: Attempt) -> bool:
        transfer = self._find(connection, attempt)
        return bool(transfer and transfer.room.size)

    def wanted(self, link: Link | None, attempt: Attempt | None) -> int:
        """The bytes of room that an attempt waits for."""
        transfer = self._find(link, attempt) if link else None
        return transfer.room.wanted if transfer else 0

    def take(self, connection: Connection, attempt: Attempt | None) -> Callable[[], None]:
        """End a transfer. Call the result once a commit has its files, or they are not wanted."""
        sender = self._senders.get(connection)
        if not (sender and (transfer := sender.transfers.pop(attempt, None))):
            return _nothing
        self._waiting.pop(transfer.room, None)
        self._space.stop_waiting(transfer.room)
        for name in list(transfer.uploads):
            self._abandon(sender, transfer, name)
        return partial(self._release, transfer)

    def finish(self, connection: Connection, attempt: Attempt | None) -> None:
        """What was uploaded for this attempt is now in a manifest, or is not wanted."""
        if (release := self.take(connection, attempt)) is not _nothing:
            self._schedd.committer.when_flushed(release)

    def tick(self) -> None:
        """Give out the room that has come free, and take back what lies unused."""
        schedd, now = self._schedd, self._now()
        self._retention.release_ended(schedd.queue.clusters.__contains__)
        if self._waiting or self._space.room() < LEAST_ROOM * self._space.volume_size:
            self._retention.release_all()
        running = bool(self._waiting) and any(c.is_busy for c in schedd.state.claims.values())
        for room in self._space.serve(now, running, schedd.store.size() + schedd.file.log_size()):
            transfer = self._waiting.pop(room)
            self._senders[transfer.connection].active = now
            assert transfer.attempt is not None
            transfer.connection.send(SendResult(transfer.attempt))
        schedd.state.pause_owners()
        for connection, sender in list(self._senders.items()):
            is_idle = not sender.queued and now - sender.active > IDLE_TIMEOUT
            if is_idle and any(each.room.unwritten for each in sender.transfers.values()):
                connection.close("it did not use the room that was reserved for it")

    async def _stream(self, connection: Connection, request: StreamOutput) -> None:
        schedd, piece = self._schedd, request.piece
        job = schedd.state.running(connection, request.attempt)
        if job is None or not keeps_outputs(job):
            return
        if piece.digest or len(piece.data) > CHUNK or piece.is_damaged:
            raise Error("this is no whole piece of a stream")
        schedd.committer.check()
        waiting = self._space.usage(job.cluster.owner)[Kind.STREAM]
        if waiting > STREAMED_AHEAD and schedd.state.presence.is_connected(job.cluster.mailbox):
            raise NoSpace("the courier has yet to fetch earlier pieces", may_pass=True)
        transfer = Transfer(connection, None, Reservation(job.cluster.owner, Kind.STREAM))
        is_blob = len(piece.data) > MAX_INLINE
        size = 2 * inline_size([piece])
        self._space.grow(transfer.room, max(size, self._space.cost_of(0)) if is_blob else size)
        try:
            if is_blob:
                piece = await self._as_blob(transfer, piece)
            if job.attempt == request.attempt and keeps_outputs(job):
                schedd.state.streamed(job, piece)
        finally:
            schedd.committer.when_flushed(partial(self._release, transfer))
        await schedd.committer.flushed()

    async def _as_blob(self, transfer: Transfer, file: File) -> File:
        digest = hashlib.sha256(file.data).hexdigest()
        self._pin(transfer, name := blob_name(transfer.room.owner, digest))
        upload = self._new_upload(name, len(file.data))
        try:
            await self._store(upload, 0, file.data)
        finally:
            self._discard(upload)
        return replace(file, size=len(file.data), data=b"", crc=None, digest=digest)

    def _find(self, link: Link, attempt: Attempt | None) -> Transfer | None:
        sender = self._senders.get(link)
        return sender.transfers.get(attempt) if sender else None

    def _release(self, transfer: Transfer) -> None:
        self._spool.unpin(transfer.pinned)
        self._space.release(transfer.room)

    def _job(self, connection: Connection, attempt: Attempt | None) -> Job:
        if attempt and (job := self._schedd.state.running(connection, attempt)):
            return job
        raise Error("this attempt is over")

    def _owner(self, connection: Connection, attempt: Attempt | None, named: str = "") -> str:
        if connection.peer.role is Role.WORKER:
            return self._job(connection, attempt).cluster.owner
        if attempt:
            raise ProtocolError("only a worker acts for an attempt")
        if named and not may_change(connection.peer, named):
            raise Error(f"this file belongs to {named}")
        return named or connection.peer.name

    def _transfer(self, connection: Connection, attempt: Attempt | None) -> Transfer:
        owner = self._owner(connection, attempt)
        if connection not in self._senders:
            self._senders[connection] = _Sender(self._now())
            connection.on_close(self._forget)
        sender = self._senders[connection]
        sender.active = self._now()
        if attempt not in sender.transfers:
            room = Reservation(owner, Kind.OUTPUT if attempt else Kind.INPUT)
            if attempt and (job := self._job(connection, attempt)).ad.integer("NumCkpts"):
                room.replaces = sum(
                    file.size for file in self._schedd.read_manifest(job.checkpoint)
                )
            sender.transfers[attempt] = Transfer(connection, attempt, room)
        return sender.transfers[attempt]

    def _pin(self, transfer: Transfer, name: str) -> None:
        if name not in transfer.pinned:
            transfer.pinned.add(name)
            self._spool.pin(name)

    def _forget(self, connection: Connection) -> None:
        for attempt in list(self._senders[connection].transfers):
            self.take(connection, attempt)()
        del self._senders[connection]

    def _missing(self, connection: Connection, request: MissingBlobs) -> list[str]:
        attempt, missing, sizes = request.attempt, [], {}
        earlier = self._find(connection, attempt) if attempt else None
        if earlier and earlier.room.kind is Kind.INPUT:
            self.take(connection, attempt)()  # a checkpoint that was given up
        transfer = self._transfer(connection, attempt)
        if min(request.sizes, default=0) < 0 or len(request.sizes) > len(request.digests):
            raise ProtocolError("these are not the sizes of these blobs")
        for digest, size in zip_longest(request.digests, request.sizes):
            if self._spool.has(name := blob_name(transfer.room.owner, digest), size):
                self._pin(transfer, name)
            else:
                missing.append(digest)
                sizes[name] = size
        try:
            kind = Kind.OUTPUT if attempt and not request.is_checkpoint else Kind.INPUT
            self.reserve(connection, attempt, kind, sizes if request.sizes else {}, request.inline)
        finally:
            if attempt and request.duration is not None:
                job, must_wait = self._job(connection, attempt), bool(transfer.room.wanted)
                self._schedd.state.transferring(job, request.duration, must_wait=must_wait)
        return missing

    async def _write(self, connection: Connection, request: WriteBlob) -> None:
        transfer = self._transfer(connection, request.attempt)
        sender, name = self._senders[connection], blob_name(transfer.room.owner, request.digest)
        chunks = max(1, math.ceil(len(request.data) / CHUNK))
        if sender.queued + chunks > MAX_QUEUED_CHUNKS or len(request.data) > LARGE_CHUNK:
            raise ProtocolError("too much data in flight")
        upload = None
        sender.queued += chunks
        try:
            if not request.offset:
                self._begin(sender, transfer, name, request.size)
            if (upload := transfer.uploads.get(name)) is None:
                raise Refusal("the start of this file was not stored")
            await self._store(upload, request.offset, request.data)
        except Error:
            if upload and transfer.uploads.get(name) is upload:
                self._abandon(sender, transfer, name)
            raise
        finally:
            sender.queued, sender.active = sender.queued - chunks, self._now()
        if transfer.uploads.get(name) is upload:
            is_last = request.offset + len(request.data) == request.size
            size = len(request.data) + (self._space.cost_of(request.size) - request.size) * is_last
            self._space.wrote(transfer.room, size)
            transfer.written[upload] += size
            if is_last:
                del transfer.uploads[name], transfer.written[upload]
                sender.uploads -= 1
        await self._give_way(transfer.room.owner, request.offset)

    async def _give_way(self, owner: str, offset: int) -> None:
        while pause := self._schedd.pauses.of_chunk(owner, offset, self._now()):
            await asyncio.sleep(max(pause, 0.001))

    def _begin(self, sender: _Sender, transfer: Transfer, name: str, size: int) -> None:
        self._schedd.committer.check()
        if name in transfer.uploads:
            self._abandon(sender, transfer, name)
        if sender.uploads >= MAX_UPLOADS:
            raise Refusal(f"a connection may upload at most {MAX_UPLOADS} files at once")
        if transfer.expected.get(name) != size or transfer.room.wanted:
            self._reserve_unannounced(transfer, name, size)
        self._pin(transfer, name)
        upload = transfer.uploads[name] = self._new_upload(name, size)
        transfer.written[upload] = 0
        sender.uploads += 1

    def _reserve_unannounced(self, transfer: Transfer, name: str, size: int) -> None:
        """Transfers that each held a part of the room, and waited for more, could wait for ever."""
        try:
            if size < 0:
                raise ProtocolError("no file has such a size")
            self._grow(transfer.room, self._space.cost_of(size))
        except NoSpace:
            self.take(transfer.connection, transfer.attempt)()
            raise
        transfer.expected[name] = size

    def _abandon(self, sender: _Sender, transfer: Transfer, name: str) -> None:
        upload = transfer.uploads.pop(name)
        sender.uploads -= 1
        self._space.wrote(transfer.room, -transfer.written.pop(upload))
        self._discard(upload)

    def _new_upload(self, name: str, size: int) -> Upload:
        try:
            return Upload(self._spool, name, size)
        except OSError as error:
            raise disk_refusal(error.strerror) from error

    async def _store(self, upload: Upload, offset: int, data: bytes) -> None:
        try:
            await self._in_thread(upload, upload.write, offset, data)
        except OSError as error:
            raise disk_refusal(error.strerror) from error

    def _discard(self, upload: Upload) -> None:
        """A write that is under way may yet complete the blob."""
        discarded = self._in_thread(upload, upload.discard)
        discarded.add_done_callback(lambda _: self._spool.collect([upload.name]))

    def _in_thread(
        self, upload: Upload, work: Callable[..., None], *arguments: object
    ) -> asyncio.Future[None]:
        return self._threads.run(owner_of(upload.name), upload, work, *arguments)

    async def _read(self, connection: Connection, request: ReadBlob) -> bytes:
        if not 0 < request.size <= LARGE_CHUNK:
            raise ProtocolError("no chunk has such a size")
        owner = self._owner(connection, request.attempt, request.owner)
        await self._give_way(owner, request.offset)
        name, file = self._locate(connection, request)
        offset, size = request.offset, request.size
        if file and file.pack:
            offset, size = file.pack.start + offset, min(size, max(0, file.size - offset))
        return await self._threads.run(
            owner_of(name), object(), self._spool.read, name, offset, size
        )

    def _locate(
        self, connection: Connection, request: ReadBlob | VerifyBlob
    ) -> tuple[str, File | None]:
        """The blob that is meant, and the file in it if only that is."""
        owner = self._owner(connection, request.attempt, request.owner)
        name = blob_name(owner, request.digest)
        if connection.version >= PACKS_VERSION or self._spool.has(name):
            return name, None
        job = self._job(connection, request.attempt) if request.attempt else None
        file = self._packed.find(owner, request.digest, job)
        return blob_name(owner, file.blob.digest) if file else name, file

    async def _verify(self, connection: Connection, request: VerifyBlob) -> None:
        owner = self._owner(connection, request.attempt, request.owner)
        name, _ = self._locate(connection, request)
        try:
            is_whole = await self._threads.run(owner_of(name), name, self._spool.verify, name)
            if not is_whole and self._schedd.store.is_held(name):
                log.error("a file of %s is damaged or missing in the spool: %s", owner, name)
        except OSError as error:
            raise disk_refusal(error.strerror) from error


def _nothing() -> None:
    pass
