"""Running a transfer in threads: giving it up, trying it again, and doing its parts at once."""

import asyncio
import errno
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from condorpool.util.backoff import Backoff

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0
FEW_TRIES = 5
"""Of a download that fails, unless its server asks it to wait. Nothing is lost by a hold then."""
PARTS_AT_ONCE = 4

T = TypeVar("T")


class Failure(OSError):
    """Why a transfer cannot succeed. Its text has no credential."""

    def __init__(self, cause: str, number: int = errno.EIO) -> None:
        super().__init__(number, cause)


class Transient(Failure):
    """A failure that may pass. `wait` is given if the server is busy: the seconds that it asks."""

    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


class Abandoned(Exception):
    """Nobody waits for this transfer any longer."""


class Control:
    """What the threads of one file's transfer ask before they go on."""

    def __init__(self, retry_time: float) -> None:
        self._retry_time = retry_time
        self._abandoned = threading.Event()

    def abandon(self) -> None:
        self._abandoned.set()

    def check(self) -> None:
        """Call this before each chunk."""
        if self._abandoned.is_set():
            raise Abandoned

    def confirm(self) -> None:
        """Return only if, at some time during the call, no later attempt had started."""
        self.check()

    def retrying(self, work: Callable[[], T], tries: int | None = None) -> T:
        """Repeat after `Transient` for the retry time. Only busy answers leave `tries` alone."""
        backoff, give_up, failed = Backoff(FIRST_PAUSE, LONGEST_PAUSE), 0.0, 0
        while True:
            self.check()
            try:
                return work()
            except Transient as error:
                failed += error.wait is None
                pause = (error.wait or 0) + backoff.next()
                give_up = give_up or time.monotonic() + self._retry_time
                if failed == tries or time.monotonic() + pause > give_up:
                    asked = f"; the server asks to wait {error.wait:.0f} s" if error.wait else ""
                    raise Failure(f"{error.strerror}{asked}") from None
            self._abandoned.wait(pause)

    async def run(self, work: Callable[[], T]) -> T:
        """Do `work` in a thread. A cancellation does not wait for it, as it may be blocked.

        So `work` must use no descriptor but its own. Nor does the worker's exit wait.
        """
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()

        def run() -> None:
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)

        threading.Thread(target=run, name="direct", daemon=True).start()
        try:
            return await asyncio.wrap_future(result)
        except asyncio.CancelledError:
            self.abandon()
            raise


def in_parallel(parts: Iterable[Callable[[], object]]) -> None:
    """Do the parts in a few threads, of which this is one. After a failure none is begun."""
    pending, errors = list(parts)[::-1], list[BaseException]()

    def work() -> None:
        while not errors:
            part = None
            with suppress(IndexError):
                part = pending.pop()
            if part is None:
                return
            try:
                part()
            except BaseException as error:
                errors.append(error)

    others = min(len(pending), PARTS_AT_ONCE) - 1
    threads = [threading.Thread(target=work, name="part", daemon=True) for _ in range(others)]
    for thread in threads:
        thread.start()
    work()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
