"""Sharing a resource between owners, and between each owner's jobs, in turn."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from typing import NamedTuple


class _Waiter(NamedTuple):
    granted: asyncio.Future[None]
    permits: int


class Turns:
    """A semaphore that serves owners round-robin, and each owner's jobs likewise.

    One owner holds at most `per_owner` of the `total` permits, so some are left when theirs stall.
    """

    def __init__(self, total: int, per_owner: int) -> None:
        self._free, self._per_owner = total, per_owner
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, dict[Hashable, deque[_Waiter]]] = {}

    @asynccontextmanager
    async def take(self, owner: str, job: Hashable, permits: int = 1) -> AsyncIterator[None]:
        """One who needs several permits is not overtaken while those come free."""
        granted = asyncio.Future[None]()
        line = self._waiting.setdefault(owner, {}).setdefault(job, deque())
        line.append(_Waiter(granted, permits))
        self._grant()
        try:
            await granted
            yield
        finally:
            if not granted.cancelled():
                self._free += permits
                self._held[owner] -= permits
                if not self._held[owner]:
                    del self._held[owner]
            self._grant()

    def _needed(self, owner: str) -> int:
        """By the owner's next in turn."""
        granted, permits = next(iter(self._waiting[owner].values()))[0]
        return 0 if granted.cancelled() else permits

    def _grant(self) -> None:
        while True:
            within = (
                o for o in self._waiting if self._held[o] + self._needed(o) <= self._per_owner
            )
            owner = next(within, None)
            if owner is None or self._needed(owner) > self._free:
                return
            jobs = self._waiting.pop(owner)
            line = jobs.pop(job := next(iter(jobs)))
            granted, permits = line.popleft()
            if not granted.cancelled():
                granted.set_result(None)
                self._free -= permits
                self._held[owner] += permits
            if line:
                jobs[job] = line
            if jobs:
                self._waiting[owner] = jobs
