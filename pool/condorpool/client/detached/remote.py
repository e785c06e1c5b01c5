"""The submitter's end of a conversation with the copy of a directory."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from condorpool.client.access_point import OwnAccessPoint
from condorpool.client.detached import protocol
from condorpool.client.detached.protocol import AnyFrame, Frame, Listed, Scan, Scanned
from condorpool.client.detached.tree import Entry
from condorpool.errors import Error
from condorpool.wire.messages.access import MAX_DATA

PYTHON = "CONDORPOOL_PYTHON"
"""The variable that names the tools' interpreter on an access point."""


class Remote:
    """A session of `condorpool.access.copies`. Of those for one copy, one runs at a time."""

    def __init__(self, point: OwnAccessPoint, name: str, waiting: Callable[[str], None]) -> None:
        command = f'exec "${PYTHON}" -Pm condorpool.access.copies {shlex.quote(name)}'
        self._session = point.shell(command, waiting=waiting)
        self._received, self._complaint = bytearray(), b""
        self.frames = protocol.decode(self._read)
        self.problems: list[str] = []
        """What the last `puts` could not read."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def send(self, frames: Iterable[Frame]) -> None:
        unsent = bytearray()
        for frame in frames:
            unsent += protocol.encode(frame)
            while len(unsent) >= MAX_DATA:
                self._session.write(bytes(unsent[:MAX_DATA]))
                del unsent[:MAX_DATA]
        self._session.write(bytes(unsent))

    def scan(self) -> tuple[dict[bytes, Entry], Scanned]:
        self.send([Scan()])
        entries, last = self.listing()
        if not isinstance(last, Scanned):
            raise Error("the access point did not list the directory")
        return entries, last

    def listing(self) -> tuple[dict[bytes, Entry], AnyFrame]:
        """The entries that come next, and the frame after them."""
        entries: dict[bytes, Entry] = {}
        while isinstance(frame := next(self.frames), Listed):
            entries |= frame.entries
        return entries, frame

    def puts(self) -> Iterator[protocol.Put]:
        """The caller reads each file's data from `frames`. What it leaves is skipped."""
        while not isinstance(frame := next(self.frames), protocol.Done):
            if isinstance(frame, protocol.Put):
                yield frame
        self.problems = frame.problems

    def _read(self, size: int) -> bytes:
        while len(self._received) < size:
            output = self._session.read()
            self._received += output.stdout
            self._complaint = (self._complaint + output.stderr)[-2000:]
            if output.status is not None:
                said = self._complaint.decode(errors="replace").strip().rpartition("\n")[2]
                raise Error(said or f"the copy ended with status {output.status}")
        data = bytes(self._received[:size])
        del self._received[:size]
        return data
