"""Asking one daemon the same question over and over, and knowing how old its answer is.

Each question has a thread of its own, so a daemon that hangs delays no other. Whether an answer is
overdue is worked out when it is read, and so does not wait for any timeout.
"""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import Struct

from condorpool.errors import Error

INTERVAL = 1.0
TIMEOUT = 2.5
"""Seconds after which an answer is overdue. It is still waited for."""
REST, LONGEST_REST = 5, 20.0
"""A costly question rests so many times as long as it takes: a busy pool is asked less."""

T = TypeVar("T")


class Silence(Struct):
    """A daemon's failure to answer."""

    peer: str
    answered: float | None
    """When it last did, if ever."""
    error: str


class Source(Generic[T]):
    """The latest answer of one daemon to one question."""

    def __init__(self, peer: str, read: Callable[[], T], *, is_costly: bool = False) -> None:
        self.peer, self._read, self._is_costly = peer, read, is_costly
        self._value: T | None = None
        self._answered: float | None = None
        self._error = ""
        self._due = time.time() + TIMEOUT  # the wall clock also counts a laptop's sleep
        self._took = 0.0
        self._stopped = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def current(self) -> T | None:
        """None if the daemon has yet to answer, or has fallen silent."""
        return None if self.silence else self._value

    @property
    def silence(self) -> Silence | None:
        is_silent = self._error or time.time() > self._due
        return Silence(self.peer, self._answered, self._error) if is_silent else None

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.wait(self._ask()):
            pass

    def _ask(self) -> float:
        """Returns how long to rest."""
        start = time.monotonic()
        try:
            self._value = self._read()
        except Error as error:
            self._error = str(error)
            return INTERVAL
        took = time.monotonic() - start
        # One slow answer is a pause of the daemon's, and says nothing of the question's cost.
        cost, self._took = min(took, self._took) * self._is_costly, took
        rest = min(max(INTERVAL, REST * cost), LONGEST_REST)
        self._answered = time.time()
        self._due, self._error = self._answered + rest + TIMEOUT + 2 * cost, ""
        return rest
