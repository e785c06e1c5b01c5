"""A seccomp filter that keeps a few descriptors open in this process and in all that it starts.

Closing one of them, or making it close-on-exec, succeeds and does nothing. A `close_range` that
covers one fails as on an older kernel, and callers then close their descriptors one by one.

That does not do for a range without an end: glibc's `closefrom` would go on for as long as one is
open. Such a call is passed to a thread here, which lays /dev/null over the caller's others.
"""

import errno
import fcntl
import os
import struct
import termios
import threading
from contextlib import suppress
from typing import NamedTuple

from condorpool.startd.linux import libc


class _Processor(NamedTuple):
    """Its `AUDIT_ARCH`, and the numbers of its system calls."""

    audit: int
    seccomp: int
    close: int
    fcntl: int
    ioctl: int


_PROCESSORS = {
    "x86_64": _Processor(0xC000003E, seccomp=317, close=3, fcntl=72, ioctl=16),
    "aarch64": _Processor(0xC00000B7, seccomp=277, close=57, fcntl=25, ioctl=29),
}
_CLOSE_RANGE = 436
_LONGEST_LOOP = 1 << 20
"""A caller may try to close each number up to this. Further would take it minutes."""
_INT_MAX, _UINT_MAX = (1 << 31) - 1, (1 << 32) - 1

_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x25, 0x35, 0x06
_NUMBER, _ARCH, _FIRST, _SECOND, _THIRD = 0, 4, 16, 24, 32
"""Offsets in `seccomp_data`. Those of arguments are of their lower halves."""
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_MODE_FILTER, _SPEC_ALLOW, _NEW_LISTENER = 1, 4, 8
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_SET_NUMBER = _CONTINUE = 1
_NOTIFICATION = struct.Struct("QII16x6Q")

_Instruction = tuple[int, int] | tuple[int, int, str, str]
"""A code, its operand and, for a jump, the labels for true and false. An empty one is the next."""


def keep_open(kept: range) -> None:
    """From now on, for this thread and what it starts. Raises `OSError` before Linux 5.9."""
    processor = _PROCESSORS.get(os.uname().machine)
    if processor is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    libc.call("syscall", _CLOSE_RANGE, _UINT_MAX, _UINT_MAX, 0)
    program = _assemble(_filter(processor, kept))
    header = struct.pack("HP", len(program) // 8, libc.address_of(program))
    libc.renounce_privileges()
    # Without _SPEC_ALLOW, kernels before 5.16 would slow down every job against Spectre.
    flags = _NEW_LISTENER | _SPEC_ALLOW
    listener = libc.call("syscall", processor.seccomp, _SET_MODE_FILTER, flags, header)
    threading.Thread(target=_serve, args=(listener, kept), name="seccomp", daemon=True).start()


def _filter(processor: _Processor, kept: range) -> list[_Instruction | str]:
    return [
        (_LOAD, _ARCH),
        (_IF_EQUAL, processor.audit, "", "allow"),
        (_LOAD, _NUMBER),
        (_IF_EQUAL, processor.close, "close", ""),
        (_IF_EQUAL, processor.fcntl, "fcntl", ""),
        (_IF_EQUAL, processor.ioctl, "ioctl", ""),
        (_IF_EQUAL, _CLOSE_RANGE, "close_range", "allow"),
        "fcntl",
        (_LOAD, _SECOND),
        (_IF_EQUAL, fcntl.F_SETFD, "close", "allow"),
        "ioctl",
        (_LOAD, _SECOND),
        (_IF_EQUAL, termios.FIOCLEX, "close", "allow"),
        "close",
        (_LOAD, _FIRST),
        (_IF_AT_LEAST, kept.start, "", "allow"),
        (_IF_AT_LEAST, kept.stop, "allow", ""),
        (_RETURN, _ERRNO | 0),
        "close_range",
        (_LOAD, _FIRST),
        (_IF_AT_LEAST, kept.stop, "allow", ""),
        (_LOAD, _SECOND),
        (_IF_AT_LEAST, kept.start, "", "allow"),
        (_IF_ABOVE, _LONGEST_LOOP, "", "refuse"),
        (_IF_EQUAL, _INT_MAX, "refuse", ""),  # Python's subprocess, which then lists the open ones
        (_LOAD, _THIRD),
        (_IF_EQUAL, 0, "", "refuse"),
        (_RETURN, _NOTIFY),
        "refuse",
        (_RETURN, _ERRNO | errno.ENOSYS),
        "allow",
        (_RETURN, _ALLOW),
    ]


def _assemble(lines: list[_Instruction | str]) -> bytes:
    """Classic BPF."""
    labels: dict[str, int] = {}
    instructions: list[_Instruction] = []
    for line in lines:
        if isinstance(line, str):
            labels[line] = len(instructions)
        else:
            instructions.append(line)
    program = b""
    for following, each in enumerate(instructions, 1):
        jumps = [labels[label] - following if label else 0 for label in each[2:] or ("", "")]
        program += struct.pack("HBBI", each[0], *jumps, each[1])
    return program


def _serve(listener: int, kept: range) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    while True:
        with suppress(FileNotFoundError, InterruptedError):  # the caller was killed or signalled
            fcntl.ioctl(listener, _RECEIVE, received := bytearray(_NOTIFICATION.size))
            call, thread, _, first, last, *_ = _NOTIFICATION.unpack(received)
            closed, flags = range(first & _UINT_MAX, (last & _UINT_MAX) + 1), 0
            try:
                for number in map(int, os.listdir(f"/proc/{thread}/fd")):
                    if number in closed and number not in kept:
                        # Whoever closes a standard stream means to open /dev/null in its place.
                        mode = os.O_CLOEXEC if number > 2 else 0
                        request = struct.pack("QIIII", call, _SET_NUMBER, nowhere, number, mode)
                        fcntl.ioctl(listener, _ADD_DESCRIPTOR, request)
            except OSError:  # as for a process that cannot be looked into: it closes them all
                flags = _CONTINUE
            fcntl.ioctl(listener, _SEND, struct.pack("QqiI", call, 0, 0, flags))
