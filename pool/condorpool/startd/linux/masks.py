"""Mount namespaces that only jobs enter, in which paths are hidden, or replaced by their own."""

import os
import stat
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from condorpool.startd.linux.libc import CLONE_FS, CLONE_NEWNS, CLONE_NEWUSER, call

_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 1 << 12, 1 << 14, 1 << 19
_NO_SETUID, _NO_DEVICES = 2, 4


class Private(NamedTuple):
    """Directories that are replaced by others."""

    sources: dict[str, str | None]
    """What is mounted on each: an empty directory or, for None, a new tmpfs."""
    shared: list[str]
    """Those of their entries that stay."""


def acquire() -> bool:
    """Gain the right to make masks, if the host allows it. The process must have one thread.

    Root has that right. Anyone else gets it by moving into a user namespace, which cannot be
    undone, and so is first tried in a child.
    """
    for needs_user_namespace in (False, True):
        if _works_in_a_child(needs_user_namespace):
            if needs_user_namespace:
                _enter_user_namespace()
            return True
    return False


def build(
    hidden: Iterable[str], shown: str, private: Private | None = None, links: str = ""
) -> int:
    """Move this thread to a new namespace without `hidden`, but with the directory `shown`.

    `links` is a hidden directory of symlinks, which are copied to its mask.
    """
    targets = {each.path: os.readlink(each) for each in os.scandir(links)} if links else {}
    _enter_mount_namespace()
    with ExitStack() as opened:
        source = _hold(shown, opened)
        sources = private.sources if private else {}
        held = {path: own and _hold(own, opened) for path, own in sources.items()}
        directories = []
        for path in hidden:
            if os.path.isdir(path):
                _cover(path)
                directories.append(path)
            elif os.path.exists(path):
                _mount(os.devnull, path, _BIND)
        for path, target in targets.items():
            os.symlink(target, path)
        os.makedirs(shown, exist_ok=True)
        _mount(source, shown, _BIND)
        for path in directories:
            _mount("none", path, _REMOUNT | _BIND | _READ_ONLY)
        if private:
            _replace(held, private.shared, opened)
    return os.open("/proc/thread-self/ns/mnt", os.O_RDONLY)


def enter(namespace: int) -> None:
    """Move this thread to a namespace from `build`."""
    call("unshare", CLONE_FS)
    call("setns", namespace, CLONE_NEWNS)


def _hold(path: str, opened: ExitStack) -> str:
    """A name for what is at `path` now, which outlasts any mount above it."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    opened.callback(os.close, descriptor)
    return f"/proc/self/fd/{descriptor}"


def _replace(sources: dict[str, str | None], shared: list[str], opened: ExitStack) -> None:
    """The masks must be in place: shared entries bring theirs along."""
    entries, links = {}, {}
    for path in shared:
        with suppress(FileNotFoundError):
            if stat.S_ISLNK(os.stat(held := _hold(path, opened)).st_mode):
                links[path] = os.readlink(path)
            else:
                entries[path] = held
    for path, source in sources.items():
        if source:
            _mount(source, path, _BIND)
        else:
            flags = _NO_SETUID | _NO_DEVICES
            call("mount", b"shm", os.fsencode(path), b"tmpfs", flags, b"mode=1777")
    for path, target in links.items():
        os.symlink(target, path)
    for path, held in entries.items():
        if os.path.isdir(held):
            os.mkdir(path)
        else:
            os.mknod(path)
        _mount(held, path, _BIND | _RECURSIVE)


def _works_in_a_child(needs_user_namespace: bool) -> bool:
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        if needs_user_namespace:
            _enter_user_namespace()
        _enter_mount_namespace()
        _cover("/dev")
        os._exit(0)
    finally:
        os._exit(1)


def _enter_user_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    call("unshare", CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _enter_mount_namespace() -> None:
    call("unshare", CLONE_NEWNS)
    _mount("none", "/", _RECURSIVE | _SLAVE)  # so that no mask shows on the host


def _cover(directory: str) -> None:
    call("mount", b"hidden", os.fsencode(directory), b"tmpfs", 0, b"size=4k,mode=755")


def _mount(source: str, target: str, flags: int) -> None:
    call("mount", os.fsencode(source), os.fsencode(target), None, flags, None)
