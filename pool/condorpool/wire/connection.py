"""One multiplexed connection of a daemon: notices, requests and streams in both directions.

Messages are handled in the order in which they were sent. Sending never waits: what one iteration
of the event loop sends goes out as one write. A peer's fault closes only its own connection.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing
from functools import partial
from itertools import count
from math import inf
from typing import Any, TypeVar, cast

from condorpool.errors import Error
from condorpool.util.timeslice import shared_slice
from condorpool.wire import codec, sockets
from condorpool.wire.address import Address
from condorpool.wire.errors import ProtocolError, Unreachable
from condorpool.wire.identity import Identity, Role
from condorpool.wire.message import Message, Request, Stream, answer_type

CALL_TIMEOUT = 30.0
QUEUE_TIMEOUT = 50.0
"""For the handshake: in a storm the peer works through a queue, and to leave is to start over."""
REDIAL_INTERVAL = 2.0
"""Seconds without an answer after which another socket tries too."""
SLOW_READER_TIMEOUT = 120.0
"""How long a stream waits for its reader to make room."""
MAX_UNSENT = 32 << 20
"""A peer that lets this many bytes pile up is dropped."""
READ_AHEAD = 256 << 10
"""Bytes read while handling is put off. Unread, a peer's last words would be lost at its exit."""
BATCHING_DELAY = 0.02
"""The longest that a notice which is not urgent waits for others."""
BRIEF = 2048
"""Bytes. A heartbeat or a question need not wait behind thousands of peers' bulk."""
MAX_HANDLERS = 1024
"""Requests of one peer that may be in progress at once."""
MISSED_BEATS = 3

log = logging.getLogger(__name__)
_serials = count(1)
M = TypeVar("M", bound=Message)
R = TypeVar("R")


async def _connect(address: Address) -> socket.socket:
    """The outcome of the first try that has one.

    A Service ties each socket to one pod. One that was tied to a dead node's waits in vain, even
    when there is a new pod.
    """
    tries: list[asyncio.Task[socket.socket]] = []
    try:
        while True:
            tries.append(asyncio.create_task(sockets.connect(address)))
            done, _ = await asyncio.wait(
                tries, timeout=REDIAL_INTERVAL, return_when=asyncio.FIRST_COMPLETED
            )
            if done:
                tries.remove(first := done.pop())
                return first.result()
    finally:
        for each in tries:
            if not each.cancel() and not each.exception():
                each.result().close()


class Routes:
    """Which function handles which message.

    A handler returns the answer, or an awaitable of it; for a `Stream` it is an async generator.
    It refuses by raising `Error`. It must not block, and is cancelled if the asker goes away.
    """

    def __init__(self) -> None:
        self.table: dict[str, tuple[type[Message], Callable[[Connection, Any], object]]] = {}

    def on(self, kind: type[M], handler: Callable[["Connection", M], object]) -> None:
        self.table[kind.tag] = (kind, handler)


class Connection(asyncio.BufferedProtocol):
    """A TLS connection between two peers, either of which may send requests."""

    peer: Identity
    serial: int
    """Rises with each connection that this process completes."""

    def __init__(self, routes: Routes, reject_reason: Callable[[Identity], str]) -> None:
        """`reject_reason` says why a peer is not welcome, or returns "" if it is."""
        self.reason = ""
        """Why the connection closed; empty while it is open."""
        self._routes = routes
        self._reject_reason = reject_reason
        self._loop = asyncio.get_running_loop()
        self._reader = codec.FrameReader()
        self._slice = shared_slice(self._loop)
        self._behind = False
        self._outgoing: list[bytes] = []
        self._flush_in = inf
        """The seconds after which `_outgoing` was to be flushed, when that was last arranged."""
        self._numbers = count(1)
        self._asked: dict[int, Callable[[codec.Frame | None], None]] = {}
        self._handling: dict[int, asyncio.Task[None]] = {}
        self._on_close: list[Callable[[Connection], object]] = []
        self._writable = asyncio.Event()
        self._writable.set()
        self._greeted = asyncio.Event()
        self._silent_beats = 0
        self._pings = False
        self._beat: asyncio.TimerHandle | None = None

    @classmethod
    async def open(
        cls, address: Address, tls: ssl.SSLContext, role: Role, routes: Routes | None = None
    ) -> "Connection":
        """Connect to a daemon of this role, and wait until it has accepted us."""
        connection = cls(
            routes or Routes(),
            lambda peer: "" if peer.role == role else f"it is a {peer.role}, not a {role}",
        )
        try:
            plain = await _connect(address)
            async with asyncio.timeout(QUEUE_TIMEOUT):
                await connection._loop.create_connection(
                    lambda: connection, sock=plain, ssl=tls, server_hostname=""
                )
                await connection._greeted.wait()
        except OSError as error:
            connection._end(str(error) or "no answer")
        except asyncio.CancelledError:
            connection._end("cancelled")
            raise
        if connection.reason:
            raise Unreachable(f"cannot reach the {role} at {address}: {connection.reason}")
        return connection

    def send(self, message: Message, is_urgent: bool = True) -> None:
        """Send a notice. On a closed connection this does nothing."""
        self._write(message.tag, 0, message, 0.0 if is_urgent else BATCHING_DELAY)

    async def call(self, request: Request[R], timeout: float = CALL_TIMEOUT) -> R:
        answer = await anext(answers := self._ask(request, timeout))
        await answers.aclose()
        return cast(R, codec.unpack(answer.body, answer_type(type(request))))

    async def stream(
        self, request: Stream[R], timeout: float | None = CALL_TIMEOUT
    ) -> AsyncGenerator[R, None]:
        """`timeout` is for each item; pass None only after `keep_alive`."""
        async with aclosing(self._ask(request, timeout)) as answers:
            async for answer in answers:
                if answer.kind == codec.REPLY:
                    return
                yield codec.unpack(answer.body, answer_type(type(request)))

    @property
    def version(self) -> int:
        """Of the protocol that the two peers speak."""
        return self._reader.version

    @property
    def congested(self) -> bool:
        """Whether the peer reads more slowly than we write."""
        return not self._writable.is_set()

    async def drain(self) -> None:
        """Let the event loop run, and wait while the connection is congested."""
        await asyncio.sleep(0)
        if self.congested:
            try:
                await asyncio.wait_for(self._writable.wait(), SLOW_READER_TIMEOUT)
            except TimeoutError:
                self.close("it stopped reading")
        if self.reason:
            raise Unreachable(self.reason)

    def keep_alive(self, interval: float) -> None:
        """Exchange heartbeats. One side asks for them; each closes after three are missed."""
        self._pings = True
        self._write(codec.PING, 0, interval)
        self._listen(interval, lambda: self.keep_alive(interval))

    def on_close(self, callback: Callable[["Connection"], object]) -> None:
        """Have `callback` called once, soon after the connection closes for any reason."""
        if self.reason:
            self._loop.call_soon(callback, self)
        else:
            self._on_close.append(callback)

    async def wait_closed(self) -> None:
        closed = asyncio.Event()
        self.on_close(lambda _: closed.set())
        await closed.wait()

    def close(self, reason: str = "closed") -> None:
        """Send what is waiting and the reason. Nothing that arrives later is handled."""
        self._write(codec.REFUSAL, 0, reason)
        self._flush()
        self._end(reason)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.serial = next(_serials)
        self._transport = cast(asyncio.Transport, transport)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._transport.write(codec.GREETING)
        try:
            self.peer = Identity.of_peer(transport.get_extra_info("ssl_object"))
        except ProtocolError as error:
            self.close(str(error))
        else:
            if reject_reason := self._reject_reason(self.peer):
                self.close(reject_reason)

    def get_buffer(self, size: int) -> memoryview:
        """Left to itself, the event loop would allocate 256 KiB for each TLS record."""
        self._arriving = memoryview(bytearray(max(size, 256)))
        return self._arriving

    def buffer_updated(self, size: int) -> None:
        self._silent_beats = 0
        frames = self._reader.feed(self._arriving[:size])
        del self._arriving
        if not self._behind and (self._reader.unread <= BRIEF or self._slice.has_time()):
            self._take(frames)
        else:
            self._defer()

    def connection_lost(self, error: Exception | None) -> None:
        self._take(self._reader.feed(b""), last=True)
        self._end(str(error or "the peer closed the connection"))
        # It refers back to us, and daemons seldom look for old garbage. Freeing it takes time.
        self._slice.do(partial(delattr, self, "_transport"))

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def _take(self, frames: Iterator[codec.Frame], last: bool = False) -> None:
        try:
            for frame in frames:
                if self.reason:
                    return
                self._receive(frame)
                if self._reader.has_more and not (last or self._slice.has_time()):
                    self._defer()
                    return
        except ProtocolError as error:
            self._drop(error)

    def _defer(self) -> None:
        def resume() -> None:
            self._behind = False
            self._silent_beats = 0
            self._take(self._reader.feed(b""))
            if not (self._behind or self.reason or self._transport.is_closing()):
                self._transport.resume_reading()

        if self.reason:
            return
        if not self._behind:
            self._behind = True
            self._slice.defer(resume)
        if self._reader.unread > READ_AHEAD:
            self._transport.pause_reading()

    def _drop(self, error: Error) -> None:
        log.warning("dropped the %s %r: %s", self.peer.role, self.peer.name, error)
        self.close(str(error))

    def _write(self, kind: str, number: int, body: object, delay: float = 0.0) -> None:
        if self.reason:
            return
        self._outgoing.append(codec.frame(kind, number, body))
        if len(self._outgoing[-1]) > 1 << 16:
            self._flush()  # so that a burst of large answers meets the limit early
        elif delay < self._flush_in:
            self._flush_in = delay
            if delay:
                self._loop.call_later(delay, self._flush)
            else:
                self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        data = b"".join(self._outgoing)
        self._outgoing.clear()
        self._flush_in = inf
        if self.reason or not data or self._transport.is_closing():
            return
        if self.congested and self._transport.get_write_buffer_size() > MAX_UNSENT:
            self._end("it reads too slowly")
        else:
            self._transport.write(data)

    def _end(self, reason: str) -> None:
        if self.reason:
            return
        self.reason = reason or "the connection was lost"  # some errors have no text
        if hasattr(self, "_transport"):
            if self.congested:
                self._transport.abort()
            else:
                self._transport.close()
        if self._beat:
            self._beat.cancel()
        self._writable.set()
        self._greeted.set()
        for deliver in self._asked.values():
            deliver(None)
        for task in self._handling.values():
            task.cancel()
        for callback in self._on_close:  # in time slices, as a broken network ends all at once
            self._loop.call_soon(self._slice.do, partial(callback, self))
        self._on_close.clear()

    def _listen(self, interval: float, again: Callable[[], None]) -> None:
        # Silence is counted in our own beats, so a stall on this side blames no peer.
        def beat() -> None:
            self._silent_beats += 1
            if self._silent_beats > MISSED_BEATS:
                self._end("it stopped answering")
            else:
                again()

        if self._beat:
            self._beat.cancel()
        if not self.reason:
            self._beat = self._loop.call_later(interval, beat)

    def _expect_pings(self, interval: float) -> None:
        self._listen(interval, lambda: self._expect_pings(interval))

    async def _ask(
        self, request: Message, timeout: float | None
    ) -> AsyncGenerator[codec.Frame, None]:
        name, number = request.tag, next(self._numbers)
        answers: asyncio.Queue[codec.Frame | None] = asyncio.Queue()
        unread = 0

        def deliver(frame: codec.Frame | None) -> None:
            nonlocal unread
            unread += len(frame.body) if frame else 0
            answers.put_nowait(frame)
            if unread > 4 * MAX_UNSENT:
                self._end(f"the answer to {name} piled up unread")

        if self.reason:
            raise Unreachable(self.reason)
        self._write(name, number, request)
        self._asked[number] = deliver
        try:
            while True:
                async with asyncio.timeout(timeout):
                    answer = await answers.get()
                if answer is None:
                    raise Unreachable(self.reason)
                if answer.kind == codec.REFUSAL:
                    raise codec.refused(answer.body)
                unread -= len(answer.body)
                yield answer
        except TimeoutError:
            raise Unreachable(f"no answer to {name} in {timeout:g} s") from None
        finally:
            if self._asked.pop(number, None):
                self._write(codec.CANCEL, number, None)

    def _receive(self, frame: codec.Frame) -> None:
        kind, number, body = frame
        if route := self._routes.table.get(kind):
            self._dispatch(frame, *route)
        elif kind == codec.REFUSAL and not number:
            self._end(codec.unpack(body, str))
        elif kind in (codec.REPLY, codec.REFUSAL, codec.PART):
            deliver = (
                self._asked.get(number) if kind == codec.PART else self._asked.pop(number, None)
            )
            if deliver:
                deliver(frame)
        elif kind == codec.PING:
            self._write(codec.PONG, 0, None)
            if not self._pings:
                self._expect_pings(max(0.05, codec.unpack(body, float)))
        elif kind == codec.HELLO:
            self._greeted.set()
        elif kind == codec.CANCEL:
            if task := self._handling.get(number):
                task.cancel()
        elif number:
            self._write(codec.REFUSAL, number, f"this daemon does not take {kind[:64]!r} requests")

    def _dispatch(
        self,
        frame: codec.Frame,
        kind: type[Message],
        handler: Callable[["Connection", Any], object],
    ) -> None:
        if self.peer.role not in kind.roles:
            raise ProtocolError(f"the role {self.peer.role} may not send {frame.kind}")
        if frame.number in self._handling:
            raise ProtocolError(f"request {frame.number} is still in progress")
        message = codec.unpack(frame.body, kind)
        try:
            if len(self._handling) >= MAX_HANDLERS:
                raise ProtocolError(f"over {MAX_HANDLERS} requests at once")
            answer = handler(self, message)
            if answer is not None and isinstance(answer, Awaitable | AsyncGenerator):
                key = frame.number or -next(self._numbers)
                self._handling[key] = task = self._loop.create_task(self._finish(frame, answer))
                task.add_done_callback(lambda _: self._handling.pop(key))
            elif frame.number:
                self._write(codec.REPLY, frame.number, answer)
        except Exception as error:
            self._fail(frame, error)

    async def _finish(
        self, frame: codec.Frame, pending: Awaitable[object] | AsyncGenerator[object, None]
    ) -> None:
        answer = None
        try:
            if isinstance(pending, AsyncGenerator):
                async with aclosing(pending):
                    async for part in pending:
                        self._write(codec.PART, frame.number, part)
                        await self.drain()
            else:
                answer = await pending
            if frame.number:
                self._write(codec.REPLY, frame.number, answer)
        except Exception as error:
            self._fail(frame, error)

    def _fail(self, frame: codec.Frame, error: Exception) -> None:
        if not isinstance(error, Error):
            log.error("failed to handle %s", frame.kind, exc_info=error)
            self.close(f"internal error while handling {frame.kind}")
        elif frame.number and not isinstance(error, ProtocolError):
            self._write(codec.REFUSAL, frame.number, codec.refusal(error, self._reader.version))
        else:
            self._drop(error)
