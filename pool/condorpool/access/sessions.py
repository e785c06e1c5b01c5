"""The shells and commands that run on an access point, and the processes that they leave behind."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress

from condorpool.daemon.shell import FileAction, Shell
from condorpool.errors import Error
from condorpool.startd.linux import libc
from condorpool.startd.linux.spawn import spawn
from condorpool.wire.messages import access
from condorpool.wire.messages.access import MAX_DATA, SESSION_TIMEOUT
from condorpool.wire.messages.inspection import LONGEST_WAIT, OpenShell, ShellOutput, WriteShell

MAX_SESSIONS = 64


class Session:
    """A shell whose reads and writes can be repeated, after an answer was lost."""

    def __init__(self, shell: Shell) -> None:
        self.shell, self.heard_at = shell, time.monotonic()
        self._reading, self._writing = asyncio.Lock(), asyncio.Lock()
        self._serial, self._output = 0, ShellOutput()
        self._taken, self._has_ended_input = 0, False

    async def read(self, serial: int) -> ShellOutput:
        async with self._reading:
            if serial > self._serial:
                self._output, self._serial = await self.shell.read(), serial
            return self._output

    async def write(self, request: access.Write) -> int:
        if request.size:
            await self.shell.write(WriteShell("", size=request.size))
        if not (request.data or request.close):
            return self._taken
        async with self._writing:
            if request.offset > self._taken:
                raise Error("a part of the session's input is missing")
            deadline = time.monotonic() + LONGEST_WAIT
            while (rest := request.data[self._taken - request.offset :]) and (
                time.monotonic() < deadline
            ):
                self._taken += await self.shell.write(WriteShell("", rest))
            if request.close and not self._has_ended_input:
                await self.shell.write(WriteShell("", close=True))
                self._has_ended_input = True
            return self._taken


class Sessions:
    """All sessions. This process adopts their orphans, and so knows whether anything runs."""

    def __init__(self) -> None:
        self._sessions: dict[str, Session] = {}
        self._on_exit: dict[int, Callable[[int], None]] = {}
        libc.adopt_orphans()

    def __len__(self) -> int:
        return len(self._sessions)

    async def answer(self, question: access.AnyQuestion) -> object:
        session = self._sessions.get(question.session)
        if session:
            session.heard_at = time.monotonic()
        match question:
            case access.Open():
                if not session:
                    self._open(question)
                return None
            case access.Close():
                self._close(question.session)
                return None
            case access.Read() if session:
                return await session.read(question.serial)
            case access.Write() if session:
                return await session.write(question)
        raise Error("the session is gone: it was cut off too long, or the access point restarted")

    def expire(self) -> None:
        for name, session in list(self._sessions.items()):
            if time.monotonic() > session.heard_at + SESSION_TIMEOUT:
                self._close(name)

    def reap(self) -> bool:
        """Collect the children that have ended, and tell whether any other is left."""
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return True
                if ended := self._on_exit.pop(pid, None):
                    ended(os.waitstatus_to_exitcode(status))
        return False

    def close(self) -> None:
        for name in list(self._sessions):
            self._close(name)

    def _open(self, request: access.Open) -> None:
        if len(self._sessions) >= MAX_SESSIONS:
            raise Error(f"your access point has {MAX_SESSIONS} sessions already")
        argv = [os.environ["SHELL"]]
        if request.command:
            argv += ["-c", os.fsdecode(request.command)]
        environment = os.environ | ({"TERM": request.terminal} if request.terminal else {})

        def start(actions: list[FileAction]) -> int:
            return spawn(argv, environment, actions)

        try:
            shell = Shell(OpenShell("", request.terminal, request.size), start, MAX_DATA)
            handle = libc.pidfd_open(shell.pid)
        except (OSError, ValueError, OverflowError) as error:
            raise Error(f"cannot start {argv[0]} on your access point: {error}") from error
        loop = asyncio.get_running_loop()

        def ended(status: int) -> None:
            loop.remove_reader(handle)
            os.close(handle)
            shell.ended(status)

        self._on_exit[shell.pid] = ended
        loop.add_reader(handle, self.reap)
        self._sessions[request.session] = Session(shell)

    def _close(self, name: str) -> None:
        if session := self._sessions.pop(name, None):
            session.shell.close()
