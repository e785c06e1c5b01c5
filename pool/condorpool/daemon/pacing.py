"""Long work in short turns, so that the event loop never stalls."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

TURN = 0.01

T = TypeVar("T")


async def in_turns(work: Iterable[T | None], limit: int = 1000) -> AsyncIterator[list[T]]:
    """Yield what `work` gives, a turn's worth at a time. None is no result, only a time to stop."""
    done: list[T] = []
    deadline = time.monotonic() + TURN
    for result in work:
        if result is not None:
            done.append(result)
        if len(done) >= limit or time.monotonic() > deadline:
            yield done
            await asyncio.sleep(0)
            done, deadline = [], time.monotonic() + TURN
    if done:
        yield done


async def pace(work: Iterable[None], turn: float = TURN) -> None:
    """Do all of `work`, which yields wherever it may be interrupted."""
    deadline = time.monotonic() + turn
    for _ in work:
        if time.monotonic() > deadline:
            await asyncio.sleep(0)
            deadline = time.monotonic() + turn
