"""What the courier still owes the user's logs, kept on disk so that no death loses or doubles it.

An entry is saved before the schedd is told to forget its events, and dropped once they are in the
logs. Appending is idempotent: from each log's recorded size, it sees how far it came before.
"""

import errno
import os
from collections.abc import Mapping

import msgspec

from condorpool.client.courier import disk
from condorpool.durable import replace_file
from condorpool.errors import Error
from condorpool.wire.messages.delivery import Acknowledge

FORMAT = 1
_PASSING = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Addition(msgspec.Struct):
    log: str
    offset: int
    """The size of the log beforehand."""
    text: bytes


class Entry(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    receipt: Acknowledge
    additions: list[Addition]

    def save(self, path: str) -> None:
        replace_file(path, msgspec.msgpack.encode(self))


class _Stamp(msgspec.Struct):
    format: int


def load(path: str) -> Entry | None:
    try:
        with open(path, "rb") as file:
            data = file.read()
    except FileNotFoundError:
        return None
    if (found := msgspec.msgpack.decode(data, type=_Stamp).format) > FORMAT:
        raise Error(f"{path} was written by a newer release (format {found})")
    return msgspec.msgpack.decode(data, type=Entry)


def plan(texts: Mapping[str, list[str]]) -> list[Addition]:
    return [Addition(log, _size(log), "".join(parts).encode()) for log, parts in texts.items()]


def append(additions: list[Addition]) -> list[str]:
    """Bring the logs up to date, and say which cannot be written. A full disk raises `OSError`."""
    problems = []
    for addition in additions:
        try:
            _append(addition)
        except OSError as error:
            if error.errno in _PASSING:
                raise
            problems.append(f"cannot write the log {addition.log}: {error.strerror}")
    disk.sync([addition.log for addition in additions])
    return problems


def unwritten(text: bytes, tail: bytes) -> bytes:
    """What of `text` a log still lacks, given all that it has gained since `text` was planned."""
    if text.startswith(tail):
        return text[len(tail) :]
    return b"" if text in tail else text  # another courier writes to this log too


def _append(addition: Addition) -> None:
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK
    descriptor = os.open(addition.log, flags, 0o666)
    try:
        gained = os.fstat(descriptor).st_size - addition.offset
        tail = os.pread(descriptor, gained, addition.offset) if gained > 0 else b""
        rest = unwritten(addition.text, tail)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    finally:
        os.close(descriptor)


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0
