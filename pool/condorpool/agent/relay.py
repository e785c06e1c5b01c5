"""The relay: it keeps connections to the pool open, and lends them to the user's tools.

A tool that borrows one is spared two round trips, and the loading of TLS. It has the connection to
itself, so a daemon sees what it would have seen of the tool. The next tool gets the same connection
only if every request was answered and `STATELESS`. `client.relay` has the tools' end.
"""

import os
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Lock, Thread
from typing import NamedTuple, Self

from condorpool.client.agent_state.state_dir import StateDir
from condorpool.client.profile import DIAL_TIMEOUT
from condorpool.client.relay import (
    AGENT_TIMEOUT,
    CENTRAL,
    LOAN,
    PING_TIMEOUT,
    SOCKET,
    STATELESS,
    Borrow,
    role_of,
    socket_in,
)
from condorpool.errors import Error
from condorpool.wire import codec
from condorpool.wire.errors import WireError
from condorpool.wire.frame_socket import FrameSocket

MAX_CONNECTIONS = 3
"""To one daemon. Tools that find them all lent make their own."""
PROBE_INTERVAL = 60.0
"""Spare connections are pinged this often, so that no NAT forgets them."""
SILENCE = 1800.0
"""The longest wait for a tool or a daemon, in the middle of a request."""

_PING = codec.frame(codec.PING, 0, SILENCE)
_GOODBYE = codec.frame(codec.REFUSAL, 0, "the tool has gone")


class Spare(NamedTuple):
    """An open connection to a daemon."""

    peer: str
    route: bytes
    """The `Profile.route` by which it was made."""
    daemon: FrameSocket
    version: int


class Relay:
    """Serves tools from threads of its own, between `start` and `close`.

    The collector and the negotiator are dialled only once a tool has asked for them. Loans that are
    under way at `close` go on, and the process waits for them before it exits.
    """

    def __init__(self, state_dir: StateDir, note: Callable[[str], None]) -> None:
        self._state_dir, self._note = state_dir, note
        self._lock = Lock()
        self._spares: list[Spare] = []
        self._counts = dict.fromkeys((state_dir.schedd, *CENTRAL), 0)
        """Of each peer's connections: spare, lent, or being made."""
        self._stop, self._stopped = socket.socketpair()
        self._has_started = self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Call it with the agent's lock held. Further calls do nothing."""
        if not self._has_started:
            self._has_started = True
            Thread(target=self._run).start()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            spares, self._spares = self._spares, []
        for spare in spares:
            self._discard(spare)
        self._stop.close()
        if not self._has_started:
            self._stopped.close()

    def _run(self) -> None:
        path = self._state_dir.path(SOCKET)
        try:
            with self._stopped, socket.socket(socket.AF_UNIX) as listener:
                with suppress(FileNotFoundError):
                    os.unlink(path)
                with socket_in(self._state_dir.directory) as address:
                    listener.bind(address)
                os.chmod(path, 0o600)
                bound = os.stat(path)
                self._dial(self._state_dir.schedd)
                listener.listen()
                self._accept(listener)
                with suppress(FileNotFoundError):
                    if os.path.samestat(bound, os.stat(path)):  # and not yet the next agent's
                        os.unlink(path)
        except OSError as error:
            self._note(f"tools will make their own connections: {error}")

    def _accept(self, listener: socket.socket) -> None:
        probe_at = time.monotonic() + PROBE_INTERVAL
        while self._stopped not in (ready := _readable([listener, self._stopped], probe_at)):
            if ready:
                tool = FrameSocket(listener.accept()[0], "a tool")
                Thread(target=self._serve, args=(tool,)).start()
            if time.monotonic() >= probe_at:
                probe_at = time.monotonic() + PROBE_INTERVAL
                Thread(target=self._probe).start()

    def _serve(self, tool: FrameSocket) -> None:
        with tool:
            if not (request := _request_of(tool)) or request.peer not in self._counts:
                return
            if spare := self._take(request):
                if _Loan(tool, spare).run():
                    self._keep(spare)
                    return
                self._discard(spare)
        self._dial(request.peer)

    def _take(self, request: Borrow) -> Spare | None:
        """A spare that the tool could have made itself, and that the daemon has not closed."""
        while True:
            with self._lock:
                if not (spare := next((s for s in self._spares if s.peer == request.peer), None)):
                    return None
                self._spares.remove(spare)
            if spare.route == request.route and not _readable([spare.daemon], 0.0):
                return spare
            self._discard(spare)

    def _dial(self, peer: str) -> None:
        """Add a spare if that can be done. The next tool that finds none has it tried again."""
        with self._lock:
            if self._is_closed or self._counts[peer] >= MAX_CONNECTIONS:
                return
            self._counts[peer] += 1
        profile = self._state_dir.profile
        try:
            route, daemon = profile.route(*role_of(peer)), profile.dial(*role_of(peer))
            self._keep(Spare(peer, route, daemon, daemon.await_greeting(DIAL_TIMEOUT)))
        except (Error, OSError):
            with self._lock:
                self._counts[peer] -= 1

    def _probe(self) -> None:
        """Keep one spare for each daemon, if it answers."""
        with self._lock:
            spares, self._spares = self._spares, []
        kept = {spare.peer: spare for spare in spares}
        for spare in spares:
            if kept[spare.peer] is spare and _answers_ping(spare.daemon):
                self._keep(spare)
            else:
                self._discard(spare)

    def _keep(self, spare: Spare) -> None:
        with self._lock:
            if not self._is_closed:
                self._spares.append(spare)
                return
        self._discard(spare)

    def _discard(self, spare: Spare) -> None:
        spare.daemon.close()
        with self._lock:
            self._counts[spare.peer] -= 1


class _Loan:
    """One tool's use of a connection."""

    def __init__(self, tool: FrameSocket, spare: Spare) -> None:
        self._tool, self._daemon, self._version = tool, spare.daemon, spare.version
        self._started = time.monotonic()
        self._unanswered: set[int] = set()
        self._is_stateless, self._has_ponged = True, False

    def run(self) -> bool:
        """Pass frames until the loan ends, and tell whether the connection may be lent again."""
        with suppress(WireError):
            self._daemon.write(_PING, PING_TIMEOUT)
            greeting = codec.frame(codec.HELLO, 0, (self._version, codec.OLDEST_VERSION))
            self._tool.write(greeting, AGENT_TIMEOUT)
            while ready := _readable([self._tool, self._daemon], self._deadline()):
                if self._daemon in ready:
                    self._pass_answers()
                if self._tool in ready:
                    self._pass_requests()
        self._tool.close()
        with suppress(WireError):
            return self._wind_up()
        return False

    @property
    def _is_at_rest(self) -> bool:
        return self._is_stateless and not self._unanswered

    def _deadline(self) -> float:
        if not self._has_ponged:
            return self._started + PING_TIMEOUT
        return self._started + LOAN if self._is_at_rest else time.monotonic() + SILENCE

    def _pass_requests(self) -> None:
        frames = self._tool.read(SILENCE)
        self._unanswered.update(frame.number for frame in frames)
        self._is_stateless &= all(frame.kind in STATELESS for frame in frames)
        self._daemon.write(b"".join(codec.frame(*frame) for frame in frames), SILENCE)

    def _pass_answers(self) -> None:
        answers = self._read_answers()
        self._tool.write(b"".join(codec.frame(*frame) for frame in answers), SILENCE)

    def _read_answers(self) -> list[codec.Frame]:
        frames = self._daemon.read(SILENCE if self._has_ponged else PING_TIMEOUT)
        self._has_ponged |= any(frame.kind == codec.PONG for frame in frames)
        self._unanswered -= {frame.number for frame in frames if frame.kind != codec.PART}
        return [frame for frame in frames if frame.number]

    def _wind_up(self) -> bool:
        if self._daemon.closed:
            return False
        while not self._has_ponged:
            if not _readable([self._daemon], self._deadline()):
                return False
            self._read_answers()
        if self._is_at_rest:
            return True
        # Closing with unread data is a reset, at which a port-forward drops all its connections.
        self._daemon.write(_GOODBYE, PING_TIMEOUT)
        deadline = time.monotonic() + DIAL_TIMEOUT
        while time.monotonic() < deadline:
            self._daemon.read(PING_TIMEOUT)
        return False


def _request_of(tool: FrameSocket) -> Borrow | None:
    """The daemon knows only the agent's version of the protocol, so the tool must have the same."""
    frames: list[codec.Frame] = []
    with suppress(WireError):
        while len(frames) < 2:
            frames += tool.read(AGENT_TIMEOUT)
        if tool.await_greeting(AGENT_TIMEOUT) == codec.VERSION and frames[1].kind == Borrow.tag:
            return codec.unpack(frames[1].body, Borrow)
    return None


def _answers_ping(daemon: FrameSocket) -> bool:
    with suppress(WireError):
        daemon.write(_PING, PING_TIMEOUT)
        return [frame.kind for frame in daemon.read(PING_TIMEOUT)] == [codec.PONG]
    return False


def _readable(
    sockets: list[FrameSocket | socket.socket], deadline: float
) -> list[FrameSocket | socket.socket]:
    """Those that can be read, as soon as any can; none at the deadline, on the monotonic clock."""
    poll = select.poll()
    for each in sockets:
        poll.register(each, select.POLLIN)
    ready = dict(poll.poll(1000 * max(0.0, deadline - time.monotonic())))
    return [each for each in sockets if each.fileno() in ready]
