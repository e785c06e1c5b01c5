"""The tools' end of the agent's relay, through which they borrow a connection that is open already.

A tool connects to the socket `relay` in an agent's state directory, which only its user can reach,
and sends `Borrow`. The agent answers with the daemon's greeting and then passes frames both ways,
or else closes the socket at once. It may also go at any time, so only requests that can be repeated
are sent this way.
"""

from __future__ import annotations

import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from condorpool.client.agent_state.state_dir import all_directories
from condorpool.client.profile import Profile
from condorpool.errors import Error
from condorpool.wire import codec
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.identity import Role
from condorpool.wire.message import Message

SOCKET = "relay"
CENTRAL = (Role.COLLECTOR.value, Role.NEGOTIATOR.value)
STATELESS = frozenset(
    {
        *("CountJobs", "SummarizeJobs", "QueryJobs", "QueryLostWorkers"),
        *("ReserveClusters", "Submit", "CheckJobs", "FindHome", "GetSettings"),
    }
)
"""The tags of requests that may be repeated, and leave nothing behind on their connection."""
AGENT_TIMEOUT = 0.5
"""For an agent's answer to `Borrow`. One that is stopped must not stop the tools."""
PING_TIMEOUT = 3.0
"""The agent pings the daemon as it lends a connection, and ends the loan if so long passes."""
LOAN = 10.0
"""Seconds after which a tool that has no request in progress loses the connection."""
PATIENCE = 10.0
"""The longest wait for an answer to begin. The agent may have been stopped since it lent."""


class Borrow(Message):
    """Asks for a connection such as the tool would have made itself."""

    peer: str
    """`collector`, `negotiator`, or a schedd's name."""
    route: bytes
    """The tool's `Profile.route` to it."""


class RelayedConnection(BlockingConnection):
    """A connection to a daemon that an agent has lent."""

    def __init__(self, directory: str, request: Borrow) -> None:
        self._started = time.monotonic()
        self._begun: set[int] = set()
        plain = socket.socket(socket.AF_UNIX)
        self._begin(plain, f"the agent's connection to {request.peer}")
        try:
            plain.settimeout(AGENT_TIMEOUT)
            with socket_in(directory) as path:
                plain.connect(path)
        except OSError as error:
            raise self._lost(error) from error
        self.write(codec.GREETING + codec.frame(request.tag, 0, request), AGENT_TIMEOUT)
        self.await_greeting(AGENT_TIMEOUT)

    @property
    def age(self) -> float:
        return time.monotonic() - self._started

    def write(self, data: bytes, timeout: float) -> None:
        super().write(data, min(timeout, PATIENCE))

    def _answer(self, number: int, timeout: float) -> codec.Frame:
        """A stream that has begun cannot be repeated, so it gets its full time."""
        if number not in self._begun:
            self._begun.add(number)
            timeout = min(timeout, PATIENCE)
        return super()._answer(number, timeout)


def borrow(profile: Profile, peer: str) -> RelayedConnection | None:
    """A connection from one of the user's agents, if one runs here and has it to spare."""
    for schedd, directory in all_directories(profile):
        if peer in (schedd, *CENTRAL) and os.path.exists(os.path.join(directory, SOCKET)):
            with suppress(Error, OSError):  # dialling will give the cause, if it matters
                return RelayedConnection(directory, Borrow(peer, profile.route(*role_of(peer))))
    return None


def role_of(peer: str) -> tuple[Role, str]:
    """A peer's role, and its name if it is a schedd."""
    return (Role(peer), "") if peer in CENTRAL else (Role.SCHEDD, peer)


@contextmanager
def socket_in(directory: str) -> Iterator[str]:
    """The socket's address. That holds about 100 bytes, fewer than many a directory's path."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        place = f"/proc/self/fd/{descriptor}" if sys.platform == "linux" else directory
        yield os.path.join(place, SOCKET)
    finally:
        os.close(descriptor)
