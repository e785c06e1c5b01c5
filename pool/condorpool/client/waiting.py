"""Which daemons this process is waiting for, so that a tool can say so while it waits."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

SLOW = 3.0
"""Seconds without an answer after which a wait is worth a notice."""

T = TypeVar("T")
_waits: dict[object, tuple[str, float]] = {}


@contextmanager
def waiting_for(peer: str) -> Iterator[None]:
    _waits[key := object()] = peer, time.monotonic()
    try:
        yield
    finally:
        del _waits[key]


def awaited(peer: str, answers: Iterator[T]) -> Iterator[T]:
    """The same answers. The time that their reader takes is no wait."""
    while True:
        with waiting_for(peer):
            try:
                answer = next(answers)
            except StopIteration:
                return
        yield answer


@contextmanager
def noticing_silence(notice: Callable[[str], object]) -> Iterator[None]:
    """Have `notice` called from a thread, with a daemon's name, once for each slow answer."""
    from threading import Event, Thread

    def watch() -> None:
        noticed: set[object] = set()
        while not done.wait(SLOW / 10):
            waits = _waits.copy()
            slow = {key for key, (_, since) in waits.items() if time.monotonic() - since > SLOW}
            for peer in sorted({waits[key][0] for key in slow - noticed}):
                notice(peer)
            noticed = slow

    done = Event()
    Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
