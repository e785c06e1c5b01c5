"""A connection for tools, which ask one thing at a time and must start without asyncio."""

import socket
import ssl
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import count
from typing import Self, TypeVar, cast

from condorpool.wire import codec
from condorpool.wire.address import Address
from condorpool.wire.errors import Unreachable
from condorpool.wire.identity import Identity, Role
from condorpool.wire.message import Message, Request, Stream, answer_type

CALL_TIMEOUT = 60.0
CONNECT_TIMEOUT = 20.0
WINDOW = 8

R = TypeVar("R")


class BlockingConnection:
    """A synchronous connection to one daemon, for one thread at a time.

    After `Unreachable` it is closed: make another.
    """

    def __init__(
        self, address: Address, tls: ssl.SSLContext, role: Role, timeout: float = CONNECT_TIMEOUT
    ) -> None:
        self._peer = f"the {role} at {address}"
        self._reader = codec.FrameReader()
        self._frames: deque[codec.Frame] = deque()
        self._numbers = count(1)
        try:
            # As bytes, a host name needs no IDNA codec, which is slow to import.
            place = cast(tuple[str, int], (address.host.encode(), address.port))
            plain = socket.create_connection(place, timeout)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket = tls.wrap_socket(plain)
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not good under this credential ({error.verify_message})"
            raise Unreachable(f"cannot reach {self._peer}: {cause}") from error
        except TimeoutError as error:
            raise Unreachable(f"cannot reach {self._peer}: no answer in {timeout:.0f} s") from error
        except OSError as error:
            raise Unreachable(f"cannot reach {self._peer}: {error.strerror or error}") from error
        if (found := Identity.of_peer(self._socket).role) != role:
            raise self._lost(f"it is a {found}")
        self._write(codec.GREETING, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self._socket.fileno() < 0

    @property
    def version(self) -> int:
        """Of the protocol that the two peers speak. It waits for the peer's greeting."""
        while not self._reader.version:
            self._read(CALL_TIMEOUT)
        return self._reader.version

    def close(self) -> None:
        self._socket.close()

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
        number = next(self._numbers)
        self._write(codec.frame(request.tag, number, request), timeout)
        return number

    def _result(self, request: Message, number: int, timeout: float) -> object:
        return codec.unpack(self._answer(number, timeout).body, answer_type(type(request)))

    def _write(self, data: bytes, timeout: float) -> None:
        try:
            self._socket.settimeout(timeout)
            self._socket.sendall(data)
        except OSError as error:
            raise self._lost(error) from error

    def _answer(self, number: int, timeout: float) -> codec.Frame:
        answer = next((frame for frame in self._frames if frame.number == number), None)
        while answer is None:
            answer = next((frame for frame in self._read(timeout) if frame.number == number), None)
        self._frames.remove(answer)
        if answer.kind == codec.REFUSAL:
            raise codec.refused(answer.body)
        return answer

    def _read(self, timeout: float) -> list[codec.Frame]:
        try:
            self._socket.settimeout(timeout)
            data = self._socket.recv(1 << 16)
        except TimeoutError:
            raise self._lost(f"no answer in {timeout:g} s") from None
        except OSError as error:
            raise self._lost(error) from error
        if not data:
            raise self._lost("it closed the connection")
        frames = list(self._reader.feed(data))
        self._frames += (frame for frame in frames if frame.number)
        for frame in frames:
            if frame.kind == codec.REFUSAL and not frame.number:
                raise self._lost(codec.unpack(frame.body, str))
        return frames

    def _lost(self, cause: object) -> Unreachable:
        self.close()
        return Unreachable(f"lost {self._peer}: {cause}")
