"""The codec: messages to frames and back, without sockets.

A frame is a four-byte length, then the MessagePack array `[kind, number, body]`. The kind is a
message's tag or one of the marks below; the number pairs a request with its answer, and is
0 in a notice. Each side's first frame is `HELLO`. An expression travels as extension 1, its text.
"""

from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import msgspec

from condorpool.classad import Expr
from condorpool.errors import Error
from condorpool.wire.errors import HINT, Code, ProtocolError, Refused, code_of

VERSION, OLDEST_VERSION = 2, 1
MAX_FRAME = 16 << 20
PORTION = 2 << 20

HELLO = "@"  # body: the newest and the oldest version that the sender speaks
REPLY = "="  # the answer to a request, or the end of a stream
PART = "+"  # one item of a stream
REFUSAL = "!"  # body: a text and a code; with number 0, only why the sender is closing
CANCEL = "-"  # the asker no longer wants this answer
PING = "?"  # body: seconds until the next one
PONG = "."

_EXPRESSION = 1
_LARGE = 64 << 10
T = TypeVar("T")


class Frame(NamedTuple):
    kind: str
    number: int
    body: msgspec.Raw


def _pack_expression(value: object) -> msgspec.msgpack.Ext:
    if not isinstance(value, Expr):
        raise TypeError(f"cannot send a {type(value).__name__}")
    return msgspec.msgpack.Ext(_EXPRESSION, value.text.encode())


def _unpack_expression(code: int, data: memoryview) -> Expr:
    if code != _EXPRESSION:
        raise ValueError(f"unknown extension {code}")
    return Expr(str(data, "utf-8"))


pack = msgspec.msgpack.Encoder(enc_hook=_pack_expression).encode
"""MessagePack that may hold expressions. It serves for what is stored, too."""


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, ext_hook=_unpack_expression)


def unpack(data: bytes | bytearray | memoryview | msgspec.Raw, kind: type[T]) -> T:
    try:
        value: T = _decoder(cast(Hashable, kind)).decode(data)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"malformed message: {error}") from error
    return value


def frame(kind: str, number: int, body: object) -> bytes:
    data = pack((kind, number, body))
    if len(data) > MAX_FRAME:
        raise ProtocolError(f"a message of {len(data)} bytes is over the limit of {MAX_FRAME}")
    return len(data).to_bytes(4) + data


def refusal(error: Error, version: int) -> object:
    """The body of a refusal, for a peer of this version. The first had no codes."""
    return (str(error), code_of(error)) if version > 1 else str(error)


def refused(body: msgspec.Raw) -> Refused:
    found = unpack(body, cast(type[tuple[str, str] | str], tuple[str, str] | str))
    if isinstance(found, str):
        return Refused(found, Code.TRY_LATER if found.endswith(HINT) else Code.FINAL)
    return Refused(*found)


def portions(items: Iterable[T], size: int = PORTION) -> Iterator[list[T]]:
    """Cut a list of any weight into lists that pack to at most `size` bytes, or hold one item."""
    portion: list[T] = []
    room = size
    for item in items:
        if (weight := len(pack(item))) > room and portion:
            yield portion
            portion, room = [], size
        portion.append(item)
        room -= weight
    yield portion


GREETING = frame(HELLO, 0, (VERSION, OLDEST_VERSION))


class FrameReader:
    """Cuts bytes into frames, and checks the peer's greeting."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self.version = 0
        """The newest that the peer speaks, once it has greeted."""

    @property
    def unread(self) -> int:
        return len(self._buffer)

    @property
    def has_more(self) -> bool:
        """Whether a whole frame waits, which feeding nothing would give."""
        return len(self._buffer) >= 4 + int.from_bytes(self._buffer[:4])

    def feed(self, data: bytes | memoryview) -> Iterator[Frame]:
        """The bytes are kept at once; frames that are not asked for come with the next feed."""
        self._buffer += data
        return self._frames()

    def _frames(self) -> Iterator[Frame]:
        while len(buffer := self._buffer) >= 4:
            size = int.from_bytes(buffer[:4])
            if size > MAX_FRAME:
                raise ProtocolError(f"a message of {size} bytes is over the limit of {MAX_FRAME}")
            if len(buffer) < 4 + size:
                return
            if size > _LARGE and len(buffer) < 2 * size:  # it is cheaper to copy what follows it
                self._buffer = buffer[4 + size :]
                found = unpack(memoryview(buffer)[4 : 4 + size], Frame)
            else:
                found = unpack(buffer[4 : 4 + size], Frame)
                del buffer[: 4 + size]
            if not self.version:
                self.version = _check_greeting(found)
            yield found


def _check_greeting(found: Frame) -> int:
    if found.kind != HELLO:
        raise ProtocolError("the peer sent no greeting")
    newest, oldest = unpack(found.body, tuple[int, int])
    if newest < OLDEST_VERSION or oldest > VERSION:
        raise ProtocolError(
            f"the peer speaks protocol versions {oldest} to {newest}, and this release "
            f"{OLDEST_VERSION} to {VERSION}: upgrade the older one"
        )
    return newest
