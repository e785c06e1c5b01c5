"""Running long work behind the machine's other processes."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

LONG = 0.25
"""Seconds."""
NICE_INCREMENT = 10

T = TypeVar("T")


def renice_if_long(work: Callable[[], T]) -> T:
    """Do `work`, at a lower priority once it has taken `LONG`. An interrupt does not wait for it.

    Only Linux has a priority for each thread, which leaves the caller's and its children's as they
    are. The caller's other threads would wait for the GIL at that priority, so this is for tools.
    """
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    (thread := threading.Thread(target=run, daemon=True)).start()
    thread.join(LONG)
    if sys.platform == "linux" and thread.is_alive() and (id := thread.native_id):
        with suppress(OSError):  # it has just ended
            os.setpriority(os.PRIO_PROCESS, id, os.nice(0) + NICE_INCREMENT)
    thread.join()
    if errors:
        raise errors.pop()
    return results[0]
