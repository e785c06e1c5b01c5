"""Looking into a running job for its owner: the end of a file, or a shell in its sandbox."""

import asyncio
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

import msgspec

from condorpool.daemon.shell import Shell
from condorpool.errors import Error
from condorpool.job import STDERR, STDOUT
from condorpool.startd.linux.processes import Processes
from condorpool.startd.starter.execution import Execution
from condorpool.startd.starter.shell import open_shell
from condorpool.startd.starter.starter import Starter
from condorpool.wire.messages import inspection as ask
from condorpool.wire.messages.files import CHUNK
from condorpool.wire.messages.worker import Inspect

MAX_SHELLS = 16
"""In one job."""
POLL_INTERVAL = 0.05
TAIL_PAUSE = 0.2
ABANDONED_AFTER = 4 * ask.LONGEST_WAIT


class Inspector:
    """Answers `condor_tail` and `condor_ssh_to_job`, and keeps their shell sessions."""

    def __init__(self, starter: Starter, processes: Processes) -> None:
        self._starter = starter
        self._processes = processes
        self._shells: dict[tuple[str, int, int, str], Shell] = {}
        self._timers: dict[Shell, asyncio.TimerHandle] = {}

    async def answer(self, schedd: str, request: Inspect) -> bytes:
        try:
            question = msgspec.msgpack.decode(request.request, type=ask.AnyQuestion)
            return msgspec.msgpack.encode(await self._answer((schedd, *request.job), question))
        except msgspec.DecodeError as error:
            raise Error(f"this worker does not understand the request: {error}") from error
        except (OSError, ValueError, OverflowError) as error:
            raise Error(getattr(error, "strerror", None) or str(error)) from error

    async def _answer(self, job: tuple[str, int, int], question: ask.AnyQuestion) -> object:
        if isinstance(question, ask.Tail):
            return await _tail(await self._running(job), question)
        if isinstance(question, ask.OpenShell):
            execution = await self._running(job)
            if sum(key[:3] == job for key in self._shells) >= MAX_SHELLS:
                raise Error(f"the job has {MAX_SHELLS} sessions already")
            key = (*job, secrets.token_hex(8))
            self._shells[key] = open_shell(execution, self._processes, question)
            self._keep(key)
            return key[3]
        key = (*job, question.session)
        if key not in self._shells:
            raise Error("the session has ended")
        shell = self._keep(key)
        match question:
            case ask.ReadShell():
                return await shell.read()
            case ask.WriteShell():
                return await shell.write(question)
        self._close(key)
        return None

    async def _running(self, job: tuple[str, int, int]) -> Execution:
        executions = self._starter.executions
        keys = [key for key in executions if (key.schedd, *key.attempt[:2]) == job]
        if not keys:
            raise Error("the job is not running")
        execution = executions[key := max(keys)]
        await _until(lambda: execution.pid or key not in executions)
        if not execution.pid:
            raise Error(
                "the job's files are on their way" if key in executions else "the job has ended"
            )
        return execution

    def _keep(self, key: tuple[str, int, int, str]) -> Shell:
        shell = self._shells[key]
        if timer := self._timers.get(shell):
            timer.cancel()
        self._timers[shell] = asyncio.get_running_loop().call_later(
            ABANDONED_AFTER, self._close, key
        )
        return shell

    def _close(self, key: tuple[str, int, int, str]) -> None:
        shell = self._shells.pop(key)
        self._timers.pop(shell).cancel()
        shell.close()


async def _tail(execution: Execution, tail: ask.Tail) -> ask.Piece:
    assert execution.plan
    launch = execution.plan()
    streams = {STDOUT: launch.stdout, STDERR: launch.stderr}
    path = streams.get(tail.name) or os.path.join(launch.directory, tail.name)
    if path == os.devnull:
        raise Error(f"the job names no {'output' if tail.name == STDOUT else 'error'} file")
    try:
        descriptor = execution.read_as_job(path)
    except OSError as error:
        raise Error(f"cannot read {tail.name}: {error.strerror}") from error
    # The file is held open while waiting, so the job's last words outlast its sandbox.
    with open(descriptor, "rb") as file:
        if tail.wait and _size(file) < tail.offset + CHUNK:
            # Pausing also for a job that writes all the time makes it likely to end meanwhile.
            await asyncio.sleep(TAIL_PAUSE)
            await _until(lambda: not execution.pid or _size(file) != tail.offset)
        size = _size(file)
        start = max(0, size + tail.offset) if tail.offset < 0 else tail.offset
        file.seek(start if start <= size else 0)  # one that has shrunk was written anew
        return ask.Piece(file.read(CHUNK), file.tell())


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


async def _until(condition: Callable[[], object]) -> None:
    """Wait for the condition, or until it is time to answer anyway."""
    with suppress(TimeoutError):
        async with asyncio.timeout(ask.LONGEST_WAIT):
            while not condition():
                await asyncio.sleep(POLL_INTERVAL)
