"""Writing a file so that a crash leaves the old content or the new, and nothing between."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedWriter

SYNC_EVERY = 16 << 20
"""Bytes of a large file. One sync at its end would stall every other sync on that disk."""


@contextmanager
def replacing(path: str | os.PathLike[str], mode: int = 0o600) -> Iterator[BufferedWriter]:
    """A file that takes the place of `path` if the block ends well, and otherwise vanishes."""
    draft = f"{os.fspath(path)}.{os.getpid()}.new"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
    sync_directory(os.path.dirname(draft) or ".")


def replace_file(path: str | os.PathLike[str], content: bytes, mode: int = 0o600) -> None:
    with replacing(path, mode) as file:
        file.write(content)


def sync_directory(path: str | os.PathLike[str]) -> None:
    """Make the names in a directory durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
