"""Making a batch of files durable, for about the price of one."""

import os
import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache

MANY = 16
"""From this many files on, syncing a whole file system is cheaper than syncing each."""


def sync(paths: Collection[str]) -> None:
    """Put these files, and their names, on disk."""
    folders = {os.path.dirname(path) for path in paths}
    if len(paths) >= MANY and sys.platform == "linux":
        _each(_one_for_each_device(folders), _syncfs())
    else:
        _each([*paths, *folders], os.fsync)


def _each(paths: Iterable[str], action: Callable[[int], object]) -> None:
    for path in paths:
        with suppress(OSError):  # it may be a device, or have been deleted by its owner
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                action(descriptor)
            finally:
                os.close(descriptor)


def _one_for_each_device(folders: Iterable[str]) -> Iterable[str]:
    found = {}
    for folder in folders:
        with suppress(OSError):
            found[os.stat(folder).st_dev] = folder
    return found.values()


@cache
def _syncfs() -> Callable[[int], object]:
    import ctypes

    return ctypes.CDLL(None).syncfs
