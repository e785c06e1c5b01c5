"""A connection for tools, which ask one thing at a time and must start without asyncio."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import count
from typing import TYPE_CHECKING, TypeVar, cast

from condorpool.wire import codec
from condorpool.wire.errors import Unreachable
from condorpool.wire.frame_socket import FrameSocket
from condorpool.wire.identity import Identity, Role
from condorpool.wire.message import Message, Request, Stream, answer_type

if TYPE_CHECKING:
    from socket import socket
    from ssl import SSLContext, SSLSocket

    from condorpool.wire.address import Address

CALL_TIMEOUT = 60.0
CONNECT_TIMEOUT = 20.0
WINDOW = 8

R = TypeVar("R")


class BlockingConnection(FrameSocket):
    """A synchronous connection to one daemon, for one thread at a time.

    After `Unreachable` it is closed: make another.
    """

    def __init__(
        self, address: Address, tls: SSLContext, role: Role, timeout: float = CONNECT_TIMEOUT
    ) -> None:
        peer = f"the {role} at {address}"
        self._begin(secure := _shake_hands(address, tls, peer, timeout), peer)
        if (found := Identity.of_peer(secure).role) != role:
            raise self._lost(f"it is a {found}")
        self.write(codec.GREETING, timeout)

    def _begin(self, connected: socket, peer: str) -> None:
        super().__init__(connected, peer)
        self._frames: deque[codec.Frame] = deque()
        self._numbers = count(1)
        self._ahead: list[tuple[Message, int]] = []

    @property
    def version(self) -> int:
        """Of the protocol that the two peers speak. It waits for the peer's greeting."""
        while not self._reader.version:
            self._collect(CALL_TIMEOUT)
        return self._reader.version

    def ask_ahead(self, requests: Iterable[Message]) -> None:
        """Send requests together. The next `call` or `stream` of an equal one takes its answer."""
        asked = [(request, next(self._numbers)) for request in requests]
        frames = [codec.frame(request.tag, number, request) for request, number in asked]
        self._ahead += asked
        self.write(b"".join(frames), CALL_TIMEOUT)

    def call(self, request: Request[R], timeout: float = CALL_TIMEOUT) -> R:
        timeout = max(timeout, request.timeout)
        return cast(R, self._result(request, self._ask(request, timeout), timeout))

    def pipeline(
        self, requests: Iterable[Request[R]], timeout: float = CALL_TIMEOUT
    ) -> Iterator[R]:
        """Answer many requests in order, with a few in flight: for the chunks of a file."""
        waiting: deque[tuple[Request[R], int]] = deque()
        for request in requests:
            waiting.append((request, self._ask(request, timeout)))
            if len(waiting) == WINDOW:
                yield cast(R, self._result(*waiting.popleft(), timeout))
        for request, number in waiting:
            yield cast(R, self._result(request, number, timeout))

    def stream(self, request: Stream[R], timeout: float = CALL_TIMEOUT) -> Generator[R, None, None]:
        """`timeout` is for each item. Other requests may be made between items."""
        number = self._ask(request, timeout)
        try:
            while (answer := self._answer(number, timeout)).kind == codec.PART:
                yield codec.unpack(answer.body, answer_type(type(request)))
        except GeneratorExit:
            self.close()  # the rest of the answer is still on its way
            raise

    def _ask(self, request: Message, timeout: float) -> int:
        for index, (earlier, number) in enumerate(self._ahead):
            if earlier == request:
                del self._ahead[index]
                return number
        number = next(self._numbers)
        self.write(codec.frame(request.tag, number, request), timeout)
        return number

    def _result(self, request: Message, number: int, timeout: float) -> object:
        return codec.unpack(self._answer(number, timeout).body, answer_type(type(request)))

    def _answer(self, number: int, timeout: float) -> codec.Frame:
        answer = next((frame for frame in self._frames if frame.number == number), None)
        while answer is None:
            answer = next((each for each in self._collect(timeout) if each.number == number), None)
        self._frames.remove(answer)
        if answer.kind == codec.REFUSAL:
            raise codec.refused(answer.body)
        return answer

    def _collect(self, timeout: float) -> list[codec.Frame]:
        frames = self.read(timeout)
        self._frames += (frame for frame in frames if frame.number)
        return frames


def _shake_hands(address: Address, tls: SSLContext, peer: str, timeout: float) -> SSLSocket:
    import socket
    import ssl  # slow, and a tool that borrows the agent's connection needs none of it

    try:
        # As bytes, a host name needs no IDNA codec, which is slow to import.
        place = cast(tuple[str, int], (address.host.encode(), address.port))
        plain = socket.create_connection(place, timeout)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return tls.wrap_socket(plain)
    except ssl.SSLCertVerificationError as error:
        cause = f"its certificate is not good under this credential ({error.verify_message})"
        raise Unreachable(f"cannot reach {peer}: {cause}") from error
    except TimeoutError as error:
        raise Unreachable(f"cannot reach {peer}: no answer in {timeout:.0f} s") from error
    except OSError as error:
        raise Unreachable(f"cannot reach {peer}: {error.strerror or error}") from error
