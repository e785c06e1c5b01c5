"""Keeps each turn of an event loop short, however many peers have much to say at once."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from weakref import WeakKeyDictionary

BUDGET = 0.02
"""Seconds of a turn. After them a connection handles one brief message, and puts off the rest."""
BRIEF = 2048
"""Bytes. A heartbeat or a question need not wait behind thousands of peers' bulk."""


class Turns:
    def __init__(self) -> None:
        self._deadline = 0.0
        self._put_off: deque[Callable[[], object]] = deque()

    @property
    def is_behind(self) -> bool:
        return bool(self._put_off)

    def has_time(self) -> bool:
        if not self._deadline:
            self._deadline = time.monotonic() + BUDGET
            asyncio.get_running_loop().call_soon(self._next)
        return time.monotonic() < self._deadline

    def put_off(self, work: Callable[[], object]) -> None:
        """Call this only when `has_time` has said no. Work is taken up in the order given."""
        self._put_off.append(work)

    def do(self, work: Callable[[], object]) -> None:
        """Now if there is time, and otherwise in a later turn."""
        work() if self.has_time() else self.put_off(work)

    def _next(self) -> None:
        self._deadline = 0.0
        while self._put_off and self.has_time():
            self._put_off.popleft()()


_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, Turns] = WeakKeyDictionary()


def turns_of(loop: asyncio.AbstractEventLoop) -> Turns:
    return _turns.setdefault(loop, Turns())
