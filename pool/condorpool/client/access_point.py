"""The user's own access point: starting it, and running commands on it."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TypeVar, cast

import msgspec

from condorpool.client.links import COLLECTOR, Links
from condorpool.errors import Error
from condorpool.wire.errors import Refused, Unreachable, WireError
from condorpool.wire.messages.access import (
    MAX_DATA,
    SESSION_TIMEOUT,
    AccessPoint,
    Close,
    Open,
    Read,
    Relay,
    StartAccessPoint,
    State,
    Write,
)
from condorpool.wire.messages.inspection import Question, ShellOutput

START_TIMEOUT = 600.0
"""A cluster may have to add a node, and pull a large image."""
POLL_INTERVAL = 0.25

A = TypeVar("A")


class OwnAccessPoint:
    """A pod with the user's identity, credential and home. It is started whenever it is needed."""

    def __init__(self, links: Links) -> None:
        self._links = links

    def shell(
        self,
        command: str = "",
        *,
        terminal: str = "",
        size: tuple[int, int] = (24, 80),
        image: str | None = None,
        waiting: Callable[[str], None] = lambda _: None,
    ) -> "Session":
        """Run a command, or a shell, in the home. `terminal` is TERM, if it is to have one.

        `image` becomes the access point's from now on; "" is the pool's. While it starts, `waiting`
        is told each new reason for the wait.
        """
        deadline, told = time.monotonic() + START_TIMEOUT, ""
        request = Open(os.urandom(16).hex(), os.fsencode(command), terminal, size)
        while True:
            point = self._links.call(COLLECTOR, StartAccessPoint(image))
            if _is_ready(point):
                try:
                    _ask(self._links, request)
                    return Session(self._links, request.session)
                except Refused as error:
                    if not error.may_pass:
                        raise
            reason = point.reason or "it is starting"
            if time.monotonic() > deadline:
                raise Error(f"your access point has not started in {START_TIMEOUT:g} s: {reason}")
            if reason != told:
                waiting(told := reason)
            time.sleep(POLL_INTERVAL)


class Session:
    """A process on the access point. It is hung up when this is closed, or is cut off for long."""

    def __init__(self, links: Links, name: str) -> None:
        self._links, self._name = links, name
        self._serial = self._written = 0
        self._closed = threading.Event()
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def read(self) -> ShellOutput:
        """Its next `stdout` and `stderr`, which may be empty; after the last, its `status`."""
        self._serial += 1
        return self._ask(Read(self._name, self._serial))

    def write(self, data: bytes) -> None:
        start = self._written
        while (done := self._written - start) < len(data):
            piece = data[done : done + MAX_DATA]
            self._written = self._ask(Write(self._name, self._written, piece))

    def resize(self, size: tuple[int, int]) -> None:
        """Set the terminal's rows and columns."""
        self._ask(Write(self._name, size=size))

    def close_input(self) -> None:
        self._ask(Write(self._name, self._written, close=True))

    def close(self) -> None:
        self._closed.set()
        with suppress(WireError):
            _ask(self._links, Close(self._name))

    def _keep_alive(self) -> None:
        """For while its user reads nothing, as behind a pager."""
        while not self._closed.wait(SESSION_TIMEOUT / 4):
            with suppress(Error):
                _ask(self._links, Write(self._name))

    def _ask(self, question: Question[A]) -> A:
        deadline = None
        while True:
            try:
                return _ask(self._links, question)
            except (Unreachable, Refused) as error:
                deadline = deadline or time.monotonic() + SESSION_TIMEOUT
                is_final = isinstance(error, Refused) and not error.may_pass
                if is_final or time.monotonic() > deadline or self._closed.wait(POLL_INTERVAL):
                    raise


def _is_ready(point: AccessPoint) -> bool:
    """Raises if it will not become so."""
    has_the_image = point.wanted_image in (None, point.image)
    if point.state == State.FAILED and has_the_image:
        hint = " `shell -image default` goes back to the pool's image." if point.image else ""
        raise Error(f"your access point cannot start: {point.reason.rstrip('.')}.{hint}")
    if point.state == State.RUNNING and point.busy and not has_the_image:
        raise Error(
            f"your access point runs {point.image or 'the image of the pool'}, and can change "
            f"that only when it is idle. It has {', '.join(point.busy)}"
        )
    return point.state == State.RUNNING and has_the_image


def _ask(links: Links, question: Question[A]) -> A:
    answer = links.call(COLLECTOR, Relay(msgspec.msgpack.encode(question)))
    return cast(A, msgspec.msgpack.decode(answer, type=question.answer))
