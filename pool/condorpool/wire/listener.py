"""A daemon's listening socket, which accepts connections without ever waiting on one.

Handshakes are started at a bounded pace, so that a storm of them cannot starve the peers that are
already connected; one that stalls costs only its descriptor, until its deadline.
"""

import asyncio
import logging
import resource
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any

from condorpool.errors import Error
from condorpool.util.timeslice import shared_slice
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.identity import USER_ROLES, Identity

HANDSHAKE_TIMEOUT = 30.0
BURST, PAUSE = 3, 0.0075
"""After this many handshakes are started at once, the listener pauses for so many seconds.

One can take 10 ms of a slow processor, and their second halves bunch."""
BURST_WHEN_BEHIND = 2
"""The burst while connected peers' messages wait, so that those are handled first."""
BACKLOG = 4096
RESERVED_DESCRIPTORS = 32
"""The last descriptors are kept for the daemon's own files, and for telling newcomers why not."""

log = logging.getLogger(__name__)


class Listener:
    """A TCP port, and the connections that were accepted on it."""

    def __init__(
        self,
        host: str,
        port: int,
        routes: Routes,
        tls: Callable[[], ssl.SSLContext],
        reject_reason: Callable[[Identity], str],
    ) -> None:
        """Listen on `host`; on every address, of both families, if it is empty."""
        self.connections: set[Connection] = set()
        self.shed = 0
        """How many connections were turned away for want of descriptors."""
        self._routes, self._tls, self._reject_reason = routes, tls, reject_reason
        self._loop = asyncio.get_running_loop()
        self._of_users: dict[Connection, tuple[Any, float]] = {}
        """The issuer and the expiry of each user's or admin's certificate."""
        self._handshakes: set[asyncio.Task[None]] = set()
        both = not host and socket.has_dualstack_ipv6()
        try:
            self._socket = socket.create_server(
                (host, port),
                family=socket.AF_INET6 if both or ":" in host else socket.AF_INET,
                backlog=BACKLOG,
                dualstack_ipv6=both,
            )
        except OSError as error:
            raise Error(f"cannot listen on port {port}: {error.strerror}") from error
        # Accept only once a peer has spoken. Otherwise thousands could be accepted while silent,
        # and then all begin their handshakes within one iteration of the loop.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, int(HANDSHAKE_TIMEOUT))
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        self._resume()

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._socket.close()
        for task in self._handshakes:
            task.cancel()
        for connection in self.connections:
            connection.close("the daemon is stopping")

    def close_lapsed(self) -> None:
        """Close users' connections whose certificate has expired, or whose CA is trusted no more.

        An agent keeps its connections for as long as it runs, and lends them to new commands.
        """
        if not self._of_users:
            return
        now, trusted = time.time(), [ca["subject"] for ca in self._tls().get_ca_certs()]
        for connection, (issuer, expiry) in self._of_users.items():
            if now > expiry:
                connection.close("this credential has expired")
            elif issuer not in trusted:
                connection.close("the CA of this credential has been replaced")

    def _resume(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        for _ in range(BURST_WHEN_BEHIND if shared_slice(self._loop).is_behind else BURST):
            try:
                self._admit(self._socket.accept()[0])
            except BlockingIOError:
                return
            except OSError as error:
                log.warning("cannot accept a connection: %s", error.strerror)
                break
        self._loop.remove_reader(self._socket)
        self._loop.call_later(PAUSE, self._resume)

    def _admit(self, accepted: socket.socket) -> None:
        # The kernel hands out the lowest free descriptor, so its number says how many are in use.
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        left = limit - accepted.fileno()
        reject_reason = self._reject_reason
        if left <= RESERVED_DESCRIPTORS:
            reason = (
                f"out of file descriptors: all {limit} are in use; raise *_MAX_FILE_DESCRIPTORS"
            )
            reject_reason = lambda _: reason  # noqa: E731
            self.shed += 1
            if self.shed.bit_count() == 1:
                log.warning("turned away %d connections so far: %s", self.shed, reason)
        if left <= RESERVED_DESCRIPTORS // 2:
            accepted.close()
            return
        task = self._loop.create_task(self._handshake(accepted, reject_reason))
        self._handshakes.add(task)
        task.add_done_callback(self._handshakes.discard)

    async def _handshake(
        self, accepted: socket.socket, reject_reason: Callable[[Identity], str]
    ) -> None:
        connection = Connection(self._routes, reject_reason)
        try:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport, _ = await self._loop.connect_accepted_socket(
                lambda: connection,
                accepted,
                ssl=self._tls(),
                ssl_handshake_timeout=HANDSHAKE_TIMEOUT,
            )
        except ssl.SSLError as error:
            log.info("refused a peer: %s", error.reason)
        except OSError as error:
            log.debug("a peer left during its handshake: %r", error)
        else:
            self.connections.add(connection)
            connection.on_close(self.connections.discard)
            if not connection.reason and connection.peer.role in USER_ROLES:
                certificate = transport.get_extra_info("peercert")
                expiry = ssl.cert_time_to_seconds(certificate["notAfter"])
                self._of_users[connection] = certificate["issuer"], expiry
                connection.on_close(self._of_users.pop)
