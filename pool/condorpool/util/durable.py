"""Writing a file so that a crash leaves the old content or the new, and nothing between."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedWriter
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from condorpool.util.aside import Aside

SYNC_EVERY = 8 << 20
"""Bytes of a large file. One sync at its end would stall every other sync on that disk."""


class Writeback:
    """Writes a large file, while a thread syncs what was written before.

    A write waits for the last sync before it starts the next. Leave the block, or call `wait`,
    before the final sync and before closing the descriptor.
    """

    def __init__(self, descriptor: int, sync: Callable[[int], None]) -> None:
        self._descriptor, self._sync = descriptor, sync
        self._unsynced = 0
        self._syncing: Aside | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._syncing and failure:
            self._syncing.join()
        else:
            self.wait()

    def write(self, data: bytes) -> None:
        if self._unsynced >= SYNC_EVERY:
            self._begin_sync()
        self._unsynced += len(data)
        while data:
            data = data[os.write(self._descriptor, data) :]

    def wait(self) -> None:
        """Raises the error of any sync that failed, which a later sync would not report."""
        if self._syncing:
            self._syncing.wait()

    def _begin_sync(self) -> None:
        from condorpool.util.aside import Aside

        self.wait()
        self._syncing, self._unsynced = Aside("writeback", lambda: self._sync(self._descriptor)), 0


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
