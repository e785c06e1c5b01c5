"""A blocking socket that carries frames, whatever they mean."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from condorpool.wire import codec
from condorpool.wire.errors import Unreachable

if TYPE_CHECKING:
    from socket import socket


class FrameSocket:
    """For one thread at a time. After `Unreachable` it is closed: make another."""

    def __init__(self, connected: socket, peer: str) -> None:
        """`peer` names the other end in errors."""
        self._socket, self._peer = connected, peer
        self._reader = codec.FrameReader()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self.fileno() < 0

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def await_greeting(self, timeout: float) -> int:
        """The newest version that the peer speaks. Call it before anything has been asked."""
        while not self._reader.version:
            self.read(timeout)
        return self._reader.version

    def write(self, data: bytes, timeout: float) -> None:
        try:
            self._socket.settimeout(timeout)
            self._socket.sendall(data)
        except OSError as error:
            raise self._lost(error) from error

    def read(self, timeout: float) -> list[codec.Frame]:
        """Wait for bytes, and give the frames that they complete."""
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
        for frame in frames:
            if frame.kind == codec.REFUSAL and not frame.number:
                raise self._lost(codec.unpack(frame.body, str))
        return frames

    def _lost(self, cause: object) -> Unreachable:
        self.close()
        return Unreachable(f"lost {self._peer}: {cause}")
