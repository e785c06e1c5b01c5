"""What a submitter and `condorpool.access.copies` say, over a session's input and output."""

import os
import struct
from collections.abc import Callable, Iterator
from io import BufferedWriter

import msgspec

from condorpool.client.detached.tree import Entry, Tree, file_entry
from condorpool.errors import Error

CHUNK = 512 << 10
MAX_FRAME = 64 << 20
_LENGTH = struct.Struct("!I")


class Frame(msgspec.Struct, tag=True, omit_defaults=True):
    pass


class Scan(Frame):
    """Answered with `Listed`s, and then `Scanned`."""


class Listed(Frame):
    entries: dict[bytes, Entry]


class Scanned(Frame):
    root: str
    free: int
    is_settled: bool
    """No submit was under way and no DAG ran, and the agent had written all that it had."""


class Get(Frame):
    """Answered with a `Put` for each path that still exists, and then `Done`."""

    paths: list[bytes]


class Put(Frame):
    """For a file, `Data` and `End` follow."""

    path: bytes
    entry: Entry
    expected: Entry | None = None
    """What it is to replace."""


class Data(Frame):
    data: bytes


class End(Frame):
    is_whole: bool
    """False if the file was rewritten while it was read."""


class Remove(Frame):
    path: bytes
    expected: Entry


class Done(Frame):
    """After `Put`s and `Remove`s, it is answered with `Listed`s of what was put, and `Done`."""

    problems: list[str] = []


AnyFrame = Scan | Listed | Scanned | Get | Put | Data | End | Remove | Done


def encode(frame: Frame) -> bytes:
    body = msgspec.msgpack.encode(frame)
    return _LENGTH.pack(len(body)) + body


def decode(read: Callable[[int], bytes]) -> Iterator[AnyFrame]:
    """`read` gives fewer bytes than it is asked for only at the end."""
    while len(head := read(_LENGTH.size)) == _LENGTH.size:
        if (size := _LENGTH.unpack(head)[0]) > MAX_FRAME:
            raise Error(f"unexpected output from the access point, which begins with {head!r}")
        try:
            yield msgspec.msgpack.decode(read(size), type=AnyFrame)
        except msgspec.DecodeError as error:
            raise Error(f"the copy was cut off, or is not understood: {error}") from error


def frames_of(tree: Tree, path: bytes, expected: Entry | None = None) -> Iterator[Frame]:
    """Those that send one path. A file that only grows meanwhile, as a log does, is whole."""
    if not (entry := tree.entry(path)):
        return
    if entry.kind != "file":
        yield Put(path, entry, expected)
        return
    with open(tree.full(path), "rb") as file:
        entry = file_entry(os.fstat(file.fileno())) or entry
        yield Put(path, entry, expected)
        left = entry.size
        while left and (data := file.read(min(CHUNK, left))):
            left -= len(data)
            yield Data(data)
        after = file_entry(os.fstat(file.fileno())) or entry
        yield End(not left and (after.outline == entry.outline or after.size > entry.size))


def receive_file(frames: Iterator[AnyFrame], draft: BufferedWriter) -> bool:
    """Write what follows a `Put`, and tell whether that was a whole file."""
    for frame in frames:
        if isinstance(frame, End):
            return frame.is_whole
        if not isinstance(frame, Data):
            break
        draft.write(frame.data)
    raise Error("the copy was cut off")
