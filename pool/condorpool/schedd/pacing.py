"""Keeps the costly evaluations of a user's requests to their share of the schedd's time."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import TypeVar

from condorpool.classad.allowance import Allowances
from condorpool.classad.budget import METER
from condorpool.util.timeslice import in_slices

T = TypeVar("T")


async def paced(
    work: Iterable[T | None], allowances: Allowances, user: str
) -> AsyncIterator[list[T]]:
    """Like `in_slices`, with a pause after a slice that had costly evaluations."""
    pause = 0.0

    def metered() -> Iterator[T | None]:
        nonlocal pause
        steps, began = METER.steps, METER.clock()
        for result in work:
            if METER.steps != steps:
                pause = allowances.charge(user, METER.cost_since(steps, began))
            yield result
            steps, began = METER.steps, METER.clock()

    async for results in in_slices(metered()):
        yield results
        if pause:
            await asyncio.sleep(pause)
            pause = 0.0
