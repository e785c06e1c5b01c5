"""Time slices: long work is done a few milliseconds at a time, so that no event loop stalls.

Code without I/O writes long work as a generator that yields None wherever it may be interrupted.
`run_sliced` and `in_slices` run such a generator. `SharedSlice` is for many small pieces of work
that come from different connections.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator, Iterable
from typing import TypeVar
from weakref import WeakKeyDictionary

SLICE = 0.002
"""Seconds, for most work."""
SHARED_SLICE = 0.02
"""For all connections' messages together."""
LONG_SLICE = 0.03
"""For work that must keep up with the rest, or that is cheaper in larger batches."""

T = TypeVar("T")


async def in_slices(work: Iterable[T | None], limit: int = 1000) -> AsyncIterator[list[T]]:
    """Yield what `work` gives, a slice's worth at a time. None is no result."""
    done: list[T] = []
    deadline = time.monotonic() + SLICE
    for result in work:
        if result is not None:
            done.append(result)
        if len(done) >= limit or time.monotonic() > deadline:
            yield done
            await asyncio.sleep(0)
            done, deadline = [], time.monotonic() + SLICE
    if done:
        yield done


async def run_sliced(work: Iterable[None], seconds: float = SLICE) -> None:
    """Do all of `work`, and let the event loop run between slices."""
    deadline = time.monotonic() + seconds
    for _ in work:
        if time.monotonic() > deadline:
            await asyncio.sleep(0)
            deadline = time.monotonic() + seconds


async def result_of(work: Generator[None, None, T]) -> T:
    """Like `run_sliced`, for work that returns a value."""
    results = []

    def keeping_result() -> Generator[None, None, None]:
        results.append((yield from work))

    await run_sliced(keeping_result())
    return results[0]


class SharedSlice:
    """The time that all connections of an event loop may take in one of its iterations."""

    def __init__(self) -> None:
        self._deadline = 0.0
        self._deferred: deque[Callable[[], object]] = deque()

    @property
    def is_behind(self) -> bool:
        return bool(self._deferred)

    def has_time(self) -> bool:
        if not self._deadline:
            self._deadline = time.monotonic() + SHARED_SLICE
            asyncio.get_running_loop().call_soon(self._next)
        return time.monotonic() < self._deadline

    def defer(self, work: Callable[[], object]) -> None:
        """Call this only when `has_time` has said no. Work is taken up in the order given."""
        self._deferred.append(work)

    def do(self, work: Callable[[], object]) -> None:
        """Now if there is time, and otherwise in a later iteration."""
        work() if self.has_time() else self.defer(work)

    def _next(self) -> None:
        self._deadline = 0.0
        while self._deferred and self.has_time():
            self._deferred.popleft()()


_slices: WeakKeyDictionary[asyncio.AbstractEventLoop, SharedSlice] = WeakKeyDictionary()


def shared_slice(loop: asyncio.AbstractEventLoop) -> SharedSlice:
    return _slices.setdefault(loop, SharedSlice())
