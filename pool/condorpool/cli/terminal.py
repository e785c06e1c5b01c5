"""This process's side of a remote shell: its standard streams, and its terminal."""

import os
import select
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from condorpool.client.access_point import Session
from condorpool.client.running_job import Shell
from condorpool.errors import Error

READ_SIZE = 1 << 20


def kind() -> str:
    return os.environ.get("TERM") or "dumb"


def attach(shell: Shell | Session, *, raw: bool) -> int:
    """Join our streams to the shell's until it ends, and return its exit status."""
    with _raw() if raw and os.isatty(0) else nullcontext():
        threading.Thread(target=_send_input, args=(shell,), daemon=True).start()
        return show_output(shell)


def show_output(shell: Shell | Session) -> int:
    while (output := shell.read()).status is None:
        _write(1, output.stdout)
        _write(2, output.stderr)
    return output.status if output.status >= 0 else 128 - output.status


def _write(descriptor: int, data: bytes) -> None:
    """rsync hands its remote shell descriptors that do not block."""
    rest = memoryview(data)
    while rest:
        select.select([], [descriptor], [])
        with suppress(BlockingIOError):
            rest = rest[os.write(descriptor, rest) :]


def _send_input(shell: Shell | Session) -> None:
    """Pass on input, and changes of the window's size. The other thread reports any failure."""
    known = size()
    with suppress(Error):
        while (data := _read_input()) != b"":
            if known != size():
                shell.resize(known := size())
            if data:
                shell.write(data)
        shell.close_input()


def _read_input() -> bytes | None:
    """None if nothing came for a moment; empty at the end."""
    data = b""
    with suppress(OSError):
        if not select.select([0], [], [], 0.25)[0]:
            return None
        while more := os.read(0, READ_SIZE - len(data)):
            data += more
            if len(data) == READ_SIZE or os.isatty(0) or not select.select([0], [], [], 0)[0]:
                break
    return data


def size() -> tuple[int, int]:
    return termios.tcgetwinsize(0) if os.isatty(0) else (24, 80)


@contextmanager
def _raw() -> Iterator[None]:
    settings = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, settings)
