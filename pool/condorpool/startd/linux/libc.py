"""System calls that not every build of Python wraps. Each raises `OSError` when it fails."""

import ctypes
import os
import struct

CLONE_FS, CLONE_NEWNS, CLONE_NEWUSER = 0x200, 0x20000, 0x10000000
_SET_DUMPABLE, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 4, 36, 38
_PIDFD_OPEN, _MFD_CLOEXEC = 434, 1
_OPENAT2, _AT_FDCWD, _RESOLVE_NO_MAGICLINKS = 437, -100, 2
_HAS_PIDFD_OPEN = hasattr(os, "pidfd_open")
"""Python's own is quicker, and every job needs it."""

# These calls are brief, so the GIL is kept: handing it over would cost more than they do.
library = ctypes.PyDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(library, function)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def address_of(data: bytes) -> int:
    """For a structure that points to `data`, which the caller must keep."""
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


def pidfd_open(pid: int) -> int:
    """A descriptor that becomes readable when the process ends. Children do not inherit it."""
    return os.pidfd_open(pid) if _HAS_PIDFD_OPEN else call("syscall", _PIDFD_OPEN, pid, 0)


def memfd_create(name: str) -> int:
    """A file in memory. Children do not inherit it."""
    return call("memfd_create", name.encode(), _MFD_CLOEXEC)


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends."""
    call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def forbid_tracing() -> None:
    """Only root may trace this process, or look into it through /proc. `exec` lifts that."""
    call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)


def renounce_privileges() -> None:
    """For this thread and all that it starts, setuid programs gain nothing."""
    call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def open_without_magic(path: str, flags: int) -> int:
    """Like `os.open`, but never through a link such as `/proc/PID/root`."""
    mode = 0o666 if flags & os.O_CREAT else 0
    how = struct.pack("QQQ", flags | os.O_CLOEXEC, mode, _RESOLVE_NO_MAGICLINKS)
    return call("syscall", _OPENAT2, _AT_FDCWD, os.fsencode(path), how, len(how))
