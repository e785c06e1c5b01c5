"""Moves blobs in and out of the spool. The disk is used from threads, never from the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from condorpool.errors import Error
from condorpool.schedd.committer import disk_refusal
from condorpool.schedd.context import Schedd
from condorpool.schedd.services.access import may_change
from condorpool.schedd.spool import Upload, blob_name
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.errors import ProtocolError
from condorpool.wire.identity import Role
from condorpool.wire.messages.files import CHUNK, Attempt, MissingBlobs, ReadBlob, WriteBlob

LANES = 4
"""Threads that write. An upload keeps to one, so that its chunks stay in order."""
MAX_UPLOADS = 512
MAX_QUEUED_CHUNKS = 256
"""Of one connection, at once."""


class _Sender:
    """What one connection is uploading."""

    def __init__(self) -> None:
        self.uploads: dict[tuple[Attempt | None, str], Upload] = {}
        self.attempts: set[Attempt | None] = set()
        self.queued = 0


class Transfers:
    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self._schedd = schedd
        self._lanes = [ThreadPoolExecutor(1) for _ in range(LANES)]
        self._senders: dict[Connection, _Sender] = {}
        routes.on(MissingBlobs, self._missing)
        routes.on(WriteBlob, self._write)
        routes.on(ReadBlob, self._read)

    def finish(self, connection: Connection, attempt: Attempt | None) -> None:
        """What was uploaded for this attempt is now in a parcel, or is not wanted."""
        if (sender := self._senders.get(connection)) and attempt in sender.attempts:
            sender.attempts.remove(attempt)
            self._schedd.release_uploads((connection, attempt))
            for key in [key for key in sender.uploads if key[0] == attempt]:
                self._abandon(sender.uploads.pop(key))

    def _owner(self, connection: Connection, attempt: Attempt | None) -> str:
        if connection.peer.role is not Role.WORKER:
            return connection.peer.name
        if attempt and (job := self._schedd.presence.running(connection, attempt)):
            return job.cluster.owner
        raise Error("this attempt is over")

    def _pin(self, connection: Connection, attempt: Attempt | None, name: str) -> _Sender:
        if connection not in self._senders:
            self._senders[connection] = _Sender()
            connection.on_close(self._forget)
        self._senders[connection].attempts.add(attempt)
        self._schedd.spool.pin((connection, attempt), name)
        return self._senders[connection]

    def _forget(self, connection: Connection) -> None:
        for attempt in list(self._senders[connection].attempts):
            self.finish(connection, attempt)
        del self._senders[connection]

    def _missing(self, connection: Connection, request: MissingBlobs) -> list[str]:
        owner, missing = self._owner(connection, request.attempt), []
        for digest in request.digests:
            if self._schedd.spool.has(name := blob_name(owner, digest)):
                self._pin(connection, request.attempt, name)
            else:
                missing.append(digest)
        return missing

    async def _write(self, connection: Connection, request: WriteBlob) -> None:
        name = blob_name(self._owner(connection, request.attempt), request.digest)
        sender, key = self._pin(connection, request.attempt, name), (request.attempt, name)
        if sender.queued >= MAX_QUEUED_CHUNKS or len(request.data) > CHUNK:
            raise ProtocolError("too much data in flight")
        sender.queued += 1
        try:
            upload = (
                sender.uploads.get(key) if request.offset else self._begin(sender, key, request)
            )
            if upload is None:
                raise Error("the start of this file was not stored")
            write = self._lane(upload).submit(upload.write, request.offset, request.data)
            await asyncio.wrap_future(write)
        except OSError as error:
            self._abandon(sender.uploads.pop(key, None))
            raise disk_refusal(error.strerror) from error
        finally:
            sender.queued -= 1
        if request.offset + len(request.data) == request.size:
            sender.uploads.pop(key, None)

    def _begin(
        self, sender: _Sender, key: tuple[Attempt | None, str], request: WriteBlob
    ) -> Upload:
        self._abandon(sender.uploads.pop(key, None))
        if len(sender.uploads) >= MAX_UPLOADS:
            raise Error(f"a connection may upload at most {MAX_UPLOADS} files at once")
        self._schedd.require_room(request.size)
        sender.uploads[key] = Upload(self._schedd.spool, key[1], request.size)
        return sender.uploads[key]

    def _abandon(self, upload: Upload | None) -> None:
        if upload:
            self._lane(upload).submit(upload.discard)

    def _lane(self, upload: Upload) -> ThreadPoolExecutor:
        return self._lanes[hash(upload) % LANES]

    async def _read(self, connection: Connection, request: ReadBlob) -> bytes:
        owner = self._owner(connection, request.attempt)
        if request.owner and connection.peer.role is not Role.WORKER:
            if not may_change(connection.peer, request.owner):
                raise Error(f"this file belongs to {request.owner}")
            owner = request.owner
        name = blob_name(owner, request.digest)
        return await asyncio.to_thread(self._schedd.spool.read, name, request.offset)
