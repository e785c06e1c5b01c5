"""Moving blobs, a few chunks at a time: in bounded memory, and never on the event loop."""

import asyncio
import errno
import hashlib
import os
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from io import FileIO
from typing import TypeVar

from condorpool.startd.events import Key
from condorpool.startd.links import Links
from condorpool.startd.sandbox.files import Sandbox, write_all
from condorpool.startd.transfer.reader import SandboxReader
from condorpool.startd.transfer.threads import in_thread
from condorpool.util.turns import Turns
from condorpool.wire.connection import Connection
from condorpool.wire.errors import Unreachable, WireError
from condorpool.wire.messages.files import (
    CHUNK,
    Blob,
    MissingBlobs,
    ReadBlob,
    VerifyBlob,
    WriteBlob,
    chunk_size,
)
from condorpool.wire.packs import Part

WINDOW = 4
"""Chunks of one file in flight."""
BLOBS_AT_ONCE = 2
"""Of one upload: one is on its way while the schedd syncs the other."""
MAX_CHUNKS, OWNER_CHUNKS = 20, 16
"""Chunks of all files in flight, and of one owner's. A large one counts as several."""
BLOB_TIMEOUT = 300.0

Sources = dict[str, list[Part]]
"""Where in a sandbox each blob is, by digest."""

T = TypeVar("T")


class Transfers:
    """Downloads and uploads of blobs, within the worker's limits."""

    def __init__(self, links: Links) -> None:
        self._links = links
        self._chunks = Turns(MAX_CHUNKS, OWNER_CHUNKS)

    async def download(self, owner: str, key: Key, blob: Blob, descriptor: int) -> None:
        """Fetch a blob from the schedd, across lost links, until the lease ends."""
        digest = hashlib.sha256()
        step = chunk_size(blob.size, (await self._links.wait_for(key.schedd)).version)

        async def read(offset: int) -> bytes:
            while True:
                link = await self._links.wait_for(key.schedd)
                with suppress(Unreachable):
                    async with self._chunks.take(owner, key.attempt, step // CHUNK):
                        request = ReadBlob(blob.digest, offset, key.attempt, size=step)
                        return await link.call(request, BLOB_TIMEOUT)

        def store(data: bytes) -> None:
            digest.update(data)
            write_all(descriptor, data)

        chunks = map(read, range(0, blob.size, step))
        await _pipeline(chunks, lambda data: in_thread(store, data))
        if digest.hexdigest() != blob.digest:
            if link := self._links.current(key.schedd):
                with suppress(WireError):
                    await link.call(VerifyBlob(blob.digest, key.attempt), BLOB_TIMEOUT)
            raise OSError(errno.EIO, "What arrived is not what was submitted")

    async def upload(
        self, owner: str, link: Connection, offer: MissingBlobs, sandbox: Sandbox, sources: Sources
    ) -> None:
        """Send the blobs that the spool lacks. They are kept there only while `link` lasts."""

        async def send(digest: str, size: int, read: Callable[[int, int], bytes]) -> None:
            in_order, step = asyncio.Lock(), chunk_size(size, link.version)

            async def write(offset: int) -> None:
                async with self._chunks.take(owner, offer.attempt, step // CHUNK):
                    async with in_order:
                        data = await in_thread(read, step, offset)
                    chunk = WriteBlob(digest, size, offset, data, offer.attempt)
                    await link.call(chunk, BLOB_TIMEOUT)

            await _pipeline(map(write, range(0, size, step)), _ignore)

        async def upload_one(digest: str) -> None:
            if len(parts := sources[digest]) > 1:
                pack = await in_thread(_read_pack, sandbox, parts)
                await send(digest, len(pack), lambda step, at: pack[at : at + step])
                return
            with _open_part(sandbox, parts[0]) as file:
                await send(digest, parts[0].size, partial(os.pread, file.fileno()))

        missing = await link.call(offer, BLOB_TIMEOUT)
        await _pipeline(map(upload_one, missing), _ignore, BLOBS_AT_ONCE)


def _open_part(sandbox: Sandbox, part: Part) -> FileIO:
    file = FileIO(sandbox.open(part.path))
    if os.fstat(file.fileno()).st_size != part.size:
        file.close()
        raise OSError(errno.EIO, f"{part.path} changed after the job had ended")
    return file


def _read_pack(sandbox: Sandbox, parts: list[Part]) -> bytes:
    pieces = []
    with SandboxReader(sandbox) as reader:
        for part in parts:
            if part.data is not None:
                pieces.append(part.data)
                continue
            descriptor = reader.open(part.path)
            try:
                pieces.append(os.read(descriptor, part.size + 1))
            finally:
                os.close(descriptor)
            if len(pieces[-1]) != part.size:
                raise OSError(errno.EIO, f"{part.path} changed after the job had ended")
    return b"".join(pieces)


async def _ignore(_: None) -> None:
    pass


async def _pipeline(
    steps: Iterable[Coroutine[object, None, T]],
    take: Callable[[T], Coroutine[object, None, None]],
    window: int = WINDOW,
) -> None:
    """Run `window` steps at a time, and take their results in order."""
    running: deque[asyncio.Task[T]] = deque()
    try:
        for step in steps:
            running.append(asyncio.create_task(step))
            if len(running) == window:
                await take(await running.popleft())
        while running:
            await take(await running.popleft())
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
