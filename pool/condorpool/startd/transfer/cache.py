"""The input cache: blobs that jobs have fetched, within a bound on their disk blocks.

It is keyed by owner as well as digest, so nobody gets a file by knowing its hash. A blob is hashed
as it arrives, and fetched again if its size or times have changed since.

Any owner may fill it, but takes the room of another's recent blobs only beyond their equal share.
Beyond it, even a blob that a job waits for gives way: a slow server may keep it waiting for hours.
One that is still on its way then leaves the bound, but no owner has more here than the cache holds.
"""

import asyncio
import heapq
import os
import sys
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from condorpool.startd.sandbox.execute_directory import remove_tree, restore_directory
from condorpool.startd.sandbox.files import backdate, signature
from condorpool.wire.messages.files import Blob

BLOCK = 4096
RECENT = 600.0
"""Seconds since its last use for which a blob counts towards its owner's share."""


class CacheKey(NamedTuple):
    owner: str
    blob: Blob


@dataclass(slots=True)
class _Cached:
    path: str
    size: int
    arrived: asyncio.Event
    verified: os.stat_result | None = None
    """Its file's status when its hash had just been checked."""

    def is_intact(self) -> bool:
        try:
            status = os.stat(self.path)
        except OSError:
            return False  # scratch space is often cleaned by age
        assert self.verified
        return self.holds_blob(status) and status.st_ctime_ns == self.verified.st_ctime_ns

    def holds_blob(self, status: os.stat_result) -> bool:
        """This leaves out the ctime, which changes when a blob that is being read is dropped."""
        assert self.verified
        return signature(status) == (self.size, self.verified.st_mtime_ns)


class BlobChanged(Exception):
    """A cached blob was written to while it was being copied."""


class InputCache:
    """Blobs in a directory. Those that were used longest ago give way."""

    def __init__(self, directory: str) -> None:
        self._allowed, self._affordable = 0, sys.maxsize
        self._directory = directory
        self._cached: dict[CacheKey, _Cached] = {}
        self._unwanted: dict[str, OrderedDict[CacheKey, float]] = {}
        """By owner, those that no job is waiting to copy and when each was last used, in order."""
        self._held: Counter[str] = Counter()
        """The bytes of each owner who has any."""
        self._wanted: Counter[CacheKey] = Counter()
        self._uncounted: set[CacheKey] = set()
        """Those that lost their room on their way in. They serve only the jobs that wait."""
        self._size = 0
        self._names = count()

    @property
    def capacity(self) -> int:
        return min(self._allowed, self._affordable)

    def allow(self, size: int) -> None:
        self._allowed = size
        self.shrink(self.capacity)

    def afford(self, free: int, unused: int) -> None:
        """Keep to half of what sandboxes leave: of the disk, and of the worker's stated size."""
        self._affordable = max(0, min(self._size + free, unused)) // 2
        self.shrink(self.capacity)

    def shrink(self, size: int) -> None:
        """Drop blobs until so many bytes are left. Those being read stay readable."""
        for share in (size // max(1, len(self._held)), 0):
            for key in self._giving_way(size, share):
                self._drop(key)
        for key in list(self._cached) if self._size > size else ():
            if self._size > size and self._cached[key].arrived.is_set():
                self._drop(key)

    def close(self) -> None:
        remove_tree(self._directory)

    def has(self, key: CacheKey) -> bool:
        cached = self._find(key)
        return cached is not None and cached.arrived.is_set()

    @contextmanager
    def wanting(self, keys: Collection[CacheKey]) -> Iterator[None]:
        """No blob takes the place of these meanwhile, so a job's inputs do not evict each other."""
        for key in keys:
            self._wanted[key] += 1
            self._spare(key)
        try:
            yield
        finally:
            for key in keys:
                self._wanted[key] -= 1
                if not self._wanted[key]:
                    del self._wanted[key]
                    if key in self._cached:
                        self._note_use(key)

    async def bring(self, key: CacheKey, download: Callable[[int], Awaitable[None]]) -> bool:
        """Have a wanted blob here, if it fits. Jobs that want it at once share one download."""
        while cached := self._find(key):
            if cached.arrived.is_set():
                return True
            await cached.arrived.wait()
        size = _on_disk(key)
        uncounted = sum(_on_disk(each) for each in self._uncounted if each.owner == key.owner)
        if size + (uncounted + self._held[key.owner] if uncounted else 0) > self.capacity:
            return False
        share = self.capacity // (len(self._held) + (key.owner not in self._held))
        leaving = self._giving_way(self.capacity - size, share, key.owner)
        if (excess := self._size - sum(map(_on_disk, leaving)) + size - self.capacity) > 0:
            if not (wanted := self._wanted_giving_way(excess, share, key, leaving)):
                return False
            leaving += wanted
        for each in leaving:
            (self._drop if self._cached[each].arrived.is_set() else self._uncount)(each)
        path = f"{self._directory}/{next(self._names)}"
        cached = self._cached[key] = _Cached(path, key.blob.size, asyncio.Event())
        self._size += size
        self._held[key.owner] += size
        try:
            restore_directory(self._directory)
            with open(path, "wb", buffering=0) as target:
                await download(target.fileno())
                cached.verified = backdate(target.fileno())
        except BaseException:
            self._drop(key)
            raise
        finally:
            cached.arrived.set()
        if key in self._uncounted:  # this comes after those who waited have opened it
            asyncio.get_running_loop().call_soon(self._drop_if_uncounted, key)
        return True

    @contextmanager
    def reading(self, key: CacheKey) -> Iterator[int]:
        """A descriptor of a blob that is here. At the end, this may raise `BlobChanged`."""
        cached = self._cached[key]
        if key not in self._wanted:
            self._note_use(key)
        descriptor = os.open(cached.path, os.O_RDONLY)
        try:
            yield descriptor
            if not cached.holds_blob(os.fstat(descriptor)):
                raise BlobChanged
        finally:
            os.close(descriptor)

    def _find(self, key: CacheKey) -> _Cached | None:
        cached = self._cached.get(key)
        if cached and cached.arrived.is_set() and not cached.is_intact():
            self._drop(key)
        return self._cached.get(key)

    def _giving_way(self, size: int, share: int, to: str = "") -> list[CacheKey]:
        """What to drop to come down to `size`, or as near as the shares of all but `to` allow."""
        keys: list[CacheKey] = []
        if (excess := self._size - size) > 0:
            lines = (self._beyond(owner, 0 if owner == to else share) for owner in self._unwanted)
            for _, key in heapq.merge(*lines, key=lambda used: used[0]):
                keys.append(key)
                if (excess := excess - _on_disk(key)) <= 0:
                    break
        return keys

    def _wanted_giving_way(
        self, excess: int, share: int, to: CacheKey, leaving: list[CacheKey]
    ) -> list[CacheKey]:
        """Others' wanted blobs, beyond their shares, that make room for one within its owner's."""
        held, keys = self._held.copy(), []
        for key in leaving:
            held[key.owner] -= _on_disk(key)
        if held[to.owner] + _on_disk(to) <= share:
            for key in reversed(self._wanted):
                if held[key.owner] > share and key in self._cached and key not in self._uncounted:
                    keys.append(key)
                    held[key.owner] -= _on_disk(key)
                    if (excess := excess - _on_disk(key)) <= 0:
                        return keys
        return []

    def _beyond(self, owner: str, share: int) -> Iterator[tuple[float, CacheKey]]:
        held, recent = self._held[owner], time.monotonic() - RECENT
        for key, used in self._unwanted[owner].items():
            if held <= share and used > recent:
                return
            yield used, key
            held -= _on_disk(key)

    def _note_use(self, key: CacheKey) -> None:
        self._spare(key)
        if key not in self._uncounted:
            self._unwanted.setdefault(key.owner, OrderedDict())[key] = time.monotonic()

    def _spare(self, key: CacheKey) -> None:
        if unwanted := self._unwanted.get(key.owner):
            unwanted.pop(key, None)
            if not unwanted:
                del self._unwanted[key.owner]

    def _uncount(self, key: CacheKey) -> None:
        if key not in self._uncounted:
            self._uncounted.add(key)
            self._size -= _on_disk(key)
            self._held -= Counter({key.owner: _on_disk(key)})

    def _drop_if_uncounted(self, key: CacheKey) -> None:
        if key in self._uncounted and self._cached[key].arrived.is_set():
            self._drop(key)

    def _drop(self, key: CacheKey) -> None:
        self._spare(key)
        self._uncount(key)
        self._uncounted.remove(key)
        with suppress(OSError):
            os.unlink(self._cached.pop(key).path)


def _on_disk(key: CacheKey) -> int:
    return -(-key.blob.size // BLOCK) * BLOCK
