"""HTCondor's file transfer plugins: finding which schemes each has, and running one.

A plugin is given a file with an ad for each transfer, and writes a file with an ad for each result.
One that is older takes a single transfer as arguments.
"""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import NamedTuple

from condorpool.classad import Attrs, ClassAd
from condorpool.classad.formats import new_form, read_ads
from condorpool.errors import Error
from condorpool.job.credentials import is_secret
from condorpool.job.urls import BUILT_IN, redacted, split_query
from condorpool.startd.direct.control import Failure
from condorpool.startd.linux import libc
from condorpool.startd.linux.processes import Processes, ProcFamily
from condorpool.startd.linux.spawn import FileAction
from condorpool.startd.sandbox.execute_directory import remove_tree
from condorpool.startd.sandbox.files import Sandbox
from condorpool.startd.transfer.threads import THREADS, in_thread
from condorpool.util.text import printable

PROBE_TIME = 20.0
MAX_RESULTS, EXCERPT = 64 << 20, 400
"""Bytes that are read of a plugin's results, and of what it printed."""

Spawn = Callable[[list[str], Sequence[FileAction]], int]
Spawning = Callable[[str], AbstractContextManager[Spawn]]
"""Prepares for the runs of one program, and clears up after them."""
_Run = Callable[[list[str]], Awaitable[int]]

log = logging.getLogger(__name__)


class Plugin(NamedTuple):
    program: str
    is_multi_file: bool = True


class Transfer(NamedTuple):
    url: str
    path: str


class Failed(Failure):
    """A plugin's failure, with the number of the first transfer that it spoilt."""

    def __init__(self, cause: str, index: int) -> None:
        super().__init__(cause)
        self.index = index


async def find_plugins(processes: Processes, programs: list[str]) -> dict[str, Plugin]:
    """Ask each program what it supports. None replaces a scheme that is built in."""
    plugins = {}
    for program in programs:
        try:
            ad = await _capabilities(processes, program)
        except (Error, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error) or "it did not answer in time"
            log.warning("the transfer plugin %s cannot be used: %s", program, cause)
            continue
        for scheme in ad.text("SupportedMethods").lower().replace(",", " ").split():
            if scheme not in BUILT_IN:
                plugins[scheme] = Plugin(program, ad.holds("MultipleFileSupport"))
    return plugins


async def _capabilities(processes: Processes, program: str) -> ClassAd:
    family = processes.new_family()
    with open(libc.memfd_create("plugin"), "r+b") as printed:
        actions: list[FileAction] = [(os.POSIX_SPAWN_DUP2, printed.fileno(), 1)]
        try:
            pid = processes.spawn(family, [program, "-classad"], dict(os.environ), actions)
            async with asyncio.timeout(PROBE_TIME):
                status = await _wait(processes, family, pid)
        finally:
            processes.retire(family)
        ads = read_ads(os.pread(printed.fileno(), 1 << 16, 0).decode(errors="replace"))
    if status or not ads:
        raise Error(f"with -classad, it printed no ad or ended with status {status}")
    return ClassAd(ads[0])


class Runner:
    """Runs plugins for one attempt. Their own files go below `workspace`, for a while."""

    def __init__(
        self, processes: Processes, family: ProcFamily, spawning: Spawning, workspace: str
    ) -> None:
        self._processes, self._family = processes, family
        self._spawning = spawning
        self._directory = Sandbox(f"{workspace}/plugin_{os.urandom(6).hex()}")
        self._printed = ""
        """The file that has the last plugin's stdout and stderr."""

    async def run(self, plugin: Plugin, transfers: list[Transfer], is_upload: bool) -> None:
        """Call this once. Raises `Failed` unless the plugin says that each has succeeded."""
        try:
            run = self._run_all if plugin.is_multi_file else self._run_each
            with self._spawning(plugin.program) as spawn:
                await run(partial(self._run, spawn, plugin), plugin, transfers, is_upload)
        finally:
            THREADS.submit(remove_tree, self._directory.path)

    async def _run_each(
        self, run: _Run, plugin: Plugin, transfers: list[Transfer], is_upload: bool
    ) -> None:
        for index, (url, path) in enumerate(transfers):
            if is_secret(url):
                raise Failed("Its plugin would show its login or query to other jobs", index)
            if status := await run([path, url] if is_upload else [url, path]):
                raise Failed(self._ending(plugin, status, ""), index)

    async def _run_all(
        self, run: _Run, plugin: Plugin, transfers: list[Transfer], is_upload: bool
    ) -> None:
        asked, answered = (f"{kind}.{os.urandom(6).hex()}" for kind in ("in", "out"))
        ads = (new_form({"Url": url, "LocalFileName": path}) for url, path in transfers)
        self._directory.overwrite(asked, "\n".join(ads).encode())
        self._directory.overwrite(answered, b"")
        top = self._directory.path
        arguments = ["-infile", f"{top}/{asked}", "-outfile", f"{top}/{answered}"]
        status = await run(arguments + ["-upload"] * is_upload)
        results = list(map(ClassAd, await in_thread(self._results, answered)))
        failed = next((each for each in results if not each.holds("TransferSuccess")), None)
        if status or failed is not None or len(results) < len(transfers):
            urls, failed = [each.url for each in transfers], failed or ClassAd()
            url = failed.text("TransferUrl")
            index = urls.index(url) if url in urls else min(len(results), len(urls) - 1)
            cause = self._ending(plugin, status, failed.text("TransferError"))
            for query in filter(None, (split_query(each)[1][1:] for each in urls)):
                cause = cause.replace(query, "...")
            raise Failed(cause, index)

    def _results(self, name: str) -> list[Attrs]:
        with suppress(OSError, Error), open(self._directory.open(name), "rb") as file:
            return read_ads(file.read(MAX_RESULTS).decode(errors="replace"))
        return []

    async def _run(self, spawn: Spawn, plugin: Plugin, arguments: list[str]) -> int:
        self._printed = f"printed.{os.urandom(6).hex()}"
        with ExitStack() as opened:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            printed = os.open(f"{self._directory.path}/{self._printed}", flags, 0o600)
            opened.callback(os.close, printed)
            actions: list[FileAction] = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
            actions += ((os.POSIX_SPAWN_DUP2, printed, number) for number in (1, 2))
            try:
                pid = spawn([plugin.program, *arguments], actions)
            except (OSError, ValueError) as error:
                name, cause = os.path.basename(plugin.program), getattr(error, "strerror", error)
                raise Failed(f"The plugin {name} cannot be started: {cause}", 0) from error
        return await _wait(self._processes, self._family, pid)

    def _ending(self, plugin: Plugin, status: int, said: str) -> str:
        if not said:
            with suppress(OSError), open(self._directory.open(self._printed), "rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 50 * EXCERPT))
                said = redacted(file.read().decode(errors="replace"))[-EXCERPT:]
        said = printable(" ".join(redacted(said).split()))[:EXCERPT] or "no result"
        return f"The plugin {os.path.basename(plugin.program)} ended with status {status}: {said}"


async def _wait(processes: Processes, family: ProcFamily, pid: int) -> int:
    """Its exit status. However this ends, no process of the family is left."""
    ended: asyncio.Queue[int] = asyncio.Queue()
    processes.watch(family, pid, ended.put_nowait)
    try:
        return await ended.get()
    finally:
        while not processes.sweep(family):
            await asyncio.sleep(0.01)
