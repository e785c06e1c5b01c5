"""A shell whose user is elsewhere: beside a job, or on an access point.

Output is read only when its owner asks, so a slow reader holds the shell back and fills no buffer.
"""

import asyncio
import fcntl
import os
import signal
import termios
from collections.abc import Callable
from contextlib import ExitStack, suppress

from condorpool.wire.messages.files import CHUNK
from condorpool.wire.messages.inspection import LONGEST_WAIT, OpenShell, ShellOutput, WriteShell

FileAction = tuple[int, int, int] | tuple[int, int, str, int, int]
"""As for `os.posix_spawn`: a `POSIX_SPAWN_DUP2` or a `POSIX_SPAWN_OPEN`."""

_END_OF_INPUT = b"\x04"


class Shell:
    """One session: a process, and its pipes or terminal. Its parent calls `ended`."""

    def __init__(
        self, request: OpenShell, spawn: Callable[[list[FileAction]], int], chunk: int = CHUNK
    ) -> None:
        """`chunk` is the most that one read gives of each output."""
        self._chunk = chunk
        self._loop = asyncio.get_running_loop()
        self._terminal = bool(request.terminal)
        self._status: int | None = None
        self._changed = asyncio.Event()
        self._input: int | None = None
        self._outputs: dict[str, int] = {}
        try:
            with ExitStack() as theirs:
                actions = self._plumb(request, theirs)
                self.pid = spawn(actions)
        except BaseException:
            self._close_ends()
            raise

    async def read(self) -> ShellOutput:
        deadline = self._loop.time() + LONGEST_WAIT
        while True:
            found = {name: self._read_one(name) for name in list(self._outputs)}
            if any(found.values()):
                return ShellOutput(found.get("stdout", b""), found.get("stderr", b""))
            if self._status is not None or self._loop.time() >= deadline:
                return ShellOutput(status=self._status)
            for descriptor in self._outputs.values():
                self._wake_on(self._loop.add_reader, self._loop.remove_reader, descriptor)
            await self._wait(deadline)

    async def write(self, request: WriteShell) -> int:
        deadline = self._loop.time() + LONGEST_WAIT
        if self._input is not None and self._terminal and request.size:
            termios.tcsetwinsize(self._input, request.size)
        data = _END_OF_INPUT if request.close and self._terminal else request.data
        while self._input is not None and data:
            try:
                return os.write(self._input, data)
            except BlockingIOError:
                if self._loop.time() >= deadline:
                    return 0
                self._wake_on(self._loop.add_writer, self._loop.remove_writer, self._input)
                await self._wait(deadline)
            except OSError:
                break  # it reads no more
        if request.close:
            self._close_input()
        return len(data)

    def ended(self, status: int) -> None:
        self._status = status
        self._changed.set()

    def close(self) -> None:
        if self._status is None:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGHUP)
        self._close_ends()
        self._changed.set()

    def _plumb(self, request: OpenShell, theirs: ExitStack) -> list[FileAction]:
        actions: list[FileAction]
        if self._terminal:
            self._input, inner = os.openpty()
            self._outputs["stdout"] = os.dup(self._input)
            theirs.callback(os.close, inner)
            termios.tcsetwinsize(inner, request.size)
            # Opening it anew makes it the controlling terminal of the shell's session.
            actions = [(os.POSIX_SPAWN_OPEN, 0, os.ttyname(inner), os.O_RDWR, 0)]
            actions += [(os.POSIX_SPAWN_DUP2, 0, number) for number in (1, 2)]
        else:
            stdin, self._input = os.pipe()
            self._outputs["stdout"], stdout = os.pipe()
            self._outputs["stderr"], stderr = os.pipe()
            actions = []
            for number, inner in enumerate((stdin, stdout, stderr)):
                theirs.callback(os.close, inner)
                with suppress(OSError):  # a user's pipes have a budget
                    fcntl.fcntl(inner, fcntl.F_SETPIPE_SZ, self._chunk)
                actions.append((os.POSIX_SPAWN_DUP2, inner, number))
        for descriptor in (self._input, *self._outputs.values()):
            os.set_blocking(descriptor, False)
        return actions

    def _read_one(self, name: str) -> bytes:
        try:
            if data := os.read(self._outputs[name], self._chunk):
                return data
        except BlockingIOError:
            return b""
        except OSError:
            pass  # this is how a terminal ends
        self._close_output(name)
        return b""

    def _wake_on(
        self,
        add: Callable[[int, Callable[[], None]], object],
        remove: Callable[[int], object],
        descriptor: int,
    ) -> None:
        def wake() -> None:
            remove(descriptor)
            self._changed.set()

        add(descriptor, wake)

    async def _wait(self, deadline: float) -> None:
        self._changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await self._changed.wait()

    def _close_input(self) -> None:
        if self._input is not None:
            self._loop.remove_writer(self._input)
            os.close(self._input)
            self._input = None

    def _close_output(self, name: str) -> None:
        self._loop.remove_reader(self._outputs[name])
        os.close(self._outputs.pop(name))

    def _close_ends(self) -> None:
        self._close_input()
        for name in list(self._outputs):
            self._close_output(name)
