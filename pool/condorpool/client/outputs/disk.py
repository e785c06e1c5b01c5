"""Making a batch of files durable, for about the price of one, and learning whether that worked."""

import errno
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Self

MANY = 16
"""From this many files on, syncing a whole file system is cheaper than syncing each."""
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP)
"""The answers of a file system that has no such thing."""


class SyncBatch:
    """The files and directories that are to be synced together. It can be used again after `sync`.

    It keeps descriptors from before the files were written. One that is opened later is not told
    of a failed write that another process has heard of.
    """

    def __init__(self) -> None:
        self._descriptors: dict[int, list[int]] = {}
        """By device."""
        self._crowded: set[int] = set()
        """The devices that have more than `MANY`."""
        self._directories: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def add(self, descriptor: int) -> os.stat_result:
        """Call this on a file before writing to it, and `written` afterwards."""
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
            if len(kept := self._descriptors.setdefault(status.st_dev, [])) < MANY:
                kept.append(os.dup(descriptor))
            else:
                self._crowded.add(status.st_dev)
        return status

    def written(self, descriptor: int, device: int) -> None:
        if device in self._crowded and sys.platform != "linux":
            sync_file(descriptor)

    def add_directory(self, path: str) -> int:
        """For one that has gained a name. Returns its device."""
        if path not in self._directories:
            self._directories[path] = device = os.stat(path).st_dev
            with suppress(PermissionError):  # one that may only be written to cannot be opened
                descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    self.add(descriptor)
                    self.written(descriptor, device)
                finally:
                    os.close(descriptor)
        return self._directories[path]

    def sync(self) -> dict[int, OSError]:
        """Returns the failure of each device that had one. Nothing there may be relied on."""
        failures = {}
        for device, descriptors in self._descriptors.items():
            try:
                if device in self._crowded and sys.platform == "linux":
                    _sync(_syncfs, descriptors[0])
                else:
                    for descriptor in descriptors:
                        sync_file(descriptor)
            except OSError as error:
                failures[device] = error
        self.clear()
        return failures

    def clear(self) -> None:
        for descriptors in self._descriptors.values():
            for descriptor in descriptors:
                os.close(descriptor)
        self._descriptors, self._crowded, self._directories = {}, set(), {}


def sync_file(descriptor: int) -> None:
    _sync(os.fsync, descriptor)


def _sync(call: Callable[[int], None], descriptor: int) -> None:
    try:
        call(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def _syncfs(descriptor: int) -> None:
    import ctypes

    if _libc_syncfs()(descriptor):
        raise OSError(number := ctypes.get_errno(), os.strerror(number))


@cache
def _libc_syncfs() -> Callable[[int], int]:
    import ctypes

    return ctypes.CDLL(None, use_errno=True).syncfs
