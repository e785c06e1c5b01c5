"""The life of a daemon's process.

A daemon is crash-only: a failure in any of its tasks ends the process, and its supervisor starts
another. It holds a lock on its directory, touches `alive` there each second, and keeps `ready`
there while it can do its work.
"""

import asyncio
import gc
import logging
import os
import resource
import signal
import ssl
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path

import uvloop

from condorpool.classad import Attrs
from condorpool.config import Config, Layer
from condorpool.daemon.arguments import HALTED, Arguments, parse_arguments
from condorpool.daemon.duty import DutyCycle
from condorpool.daemon.logs import configure_logs
from condorpool.errors import Error
from condorpool.util import locks
from condorpool.util.durable import replace_file
from condorpool.version import VERSION
from condorpool.wire.address import Address
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.identity import (
    CERTIFICATE,
    TRUST,
    Identity,
    Role,
    credential_digest,
    tls_context,
)
from condorpool.wire.listener import Listener
from condorpool.wire.settings import CLUSTER, Network, Settings

SUBSYSTEMS = {
    Role.COLLECTOR: "COLLECTOR",
    Role.NEGOTIATOR: "NEGOTIATOR",
    Role.SCHEDD: "SCHEDD",
    Role.WORKER: "STARTD",
    Role.USER: "TOOL",
}
REVOKED = "this credential has been revoked"
FENCED = "this pod has been replaced by another"
GC_THRESHOLDS = 10_000, 1, 50_000
"""Daemons hold many long-lived objects and make few cycles. Only small sweeps do not stall them."""

log = logging.getLogger(__name__)


class Daemon:
    """What every daemon's process has: settings, a credential, listeners and background tasks."""

    settings: Settings
    config: Config

    def __init__(self, role: Role, arguments: Arguments) -> None:
        self.role = role
        self.arguments = arguments
        self.name = arguments.name
        self.dir = arguments.dir
        self.listeners: list[Listener] = []
        self.stopping = asyncio.Event()
        """Set by SIGTERM or SIGINT, or when the parent is gone."""
        self.is_pool_gone = False
        """Whether its files have become those of a later pool of the same name."""
        self.duty = DutyCycle(time.monotonic(), time.thread_time())
        self._started = int(time.time())
        self._watchers: list[Callable[[], object]] = []
        self._tasks: set[asyncio.Task[object]] = set()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._file_times = self._read_file_times()
        self._load_credential()
        self._apply(self._newest_stored(Settings.read(arguments.settings)))
        if self._is_fenced():
            raise Error(FENCED)

    @property
    def network(self) -> Network:
        """The pool's addresses, as this daemon reaches them."""
        return self.settings.networks.get(self.arguments.network) or self.settings.networks[CLUSTER]

    def ad(self) -> Attrs:
        """What every daemon says of itself."""
        return {
            "Name": self.name,
            "CondorPoolVersion": VERSION,
            "ConfigGeneration": self.settings.generation,
            "CredentialDigest": self._credential_digest,
            "DaemonStartTime": self._started,
            "DaemonCoreDutyCycle": self.duty.overall,
            "RecentDaemonCoreDutyCycle": self.duty.recent,
        }

    def on_settings(self, watcher: Callable[[], object]) -> None:
        """Have `watcher` called after each change of `settings` and `config`."""
        self._watchers.append(watcher)

    def on_replaced(self, watcher: Callable[[str], object]) -> None:
        """Have `watcher` called with the name of each daemon whose pod is fenced from now on.

        A connection to that daemon may lead to the old pod, and must be made anew.
        """
        known = dict(self.settings.fenced)

        def compare() -> None:
            for name, pods in self.settings.fenced.items():
                if known.get(name) != pods:
                    known[name] = pods
                    watcher(name)

        self.on_settings(compare)

    def adopt(self, settings: Settings) -> None:
        """Take these settings if they are this pool's and newer, and store them."""
        if settings.uid != self.settings.uid or settings.generation <= self.settings.generation:
            return
        self._apply(settings)
        log.info("now at generation %d of the pool's settings", settings.generation)
        if self._is_fenced() and not self._failure.done():
            self._failure.set_exception(Error(FENCED))
        for listener in self.listeners:
            for connection in listener.connections:
                if not settings.admits(connection.peer):
                    connection.close(REVOKED)
        for watcher in self._watchers:
            watcher()

    def listen(self, port: int, routes: Routes) -> Listener:
        listener = Listener(
            self.arguments.bind, port, routes, lambda: self._server_tls, self._reject_reason
        )
        self.listeners.append(listener)
        return listener

    async def dial(self, address: str, role: Role, routes: Routes | None = None) -> Connection:
        return await Connection.open(Address.parse(address), self._client_tls, role, routes)

    def spawn(self, work: Coroutine[object, None, object]) -> asyncio.Task[object]:
        """Run `work` in the background. If it raises, the daemon exits."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_done)
        return task

    def set_ready(self, ready: bool) -> None:
        with suppress(OSError):  # a full disk must not stop the daemon
            if ready:
                (self.dir / "ready").touch()
            else:
                (self.dir / "ready").unlink()

    async def halt(self, port: int, reason: str) -> None:
        """Do no work until it is stopped, and give every peer this reason.

        For what no restart would cure. A pod that keeps running lets an admin reach its files.
        """
        log.critical("%s", reason)
        with suppress(OSError):
            (self.dir / HALTED).write_text(reason)
        listener = Listener(
            self.arguments.bind, port, Routes(), lambda: self._server_tls, lambda _: reason
        )
        self.listeners.append(listener)
        await self.stopping.wait()

    async def serve(self, main: Callable[["Daemon"], Coroutine[object, None, None]]) -> None:
        """Run until `main` returns, which it should do soon after `stopping` is set."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.stopping.set)
        self.spawn(self._housekeeping())
        try:
            first, _ = await asyncio.wait(
                (asyncio.create_task(main(self)), self._failure),
                return_when=asyncio.FIRST_COMPLETED,
            )
            first.pop().result()
        finally:
            self.set_ready(False)
            for listener in self.listeners:
                listener.close()

    def _task_done(self, task: asyncio.Task[object]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            self._failure.set_exception(error)

    def _is_fenced(self) -> bool:
        return any(self.arguments.instance in pods for pods in self.settings.fenced.values())

    def _reject_reason(self, peer: Identity) -> str:
        return "" if self.settings.admits(peer) else REVOKED

    def _newest_stored(self, given: Settings) -> Settings:
        stored = self.dir / "settings.json"
        if stored.exists() and (kept := Settings.read(stored)).uid == given.uid:
            return max(given, kept, key=lambda settings: settings.generation)
        return given

    def _apply(self, settings: Settings) -> None:
        self.settings = settings
        subsystem = SUBSYSTEMS[self.role]
        own = Layer("its command line", knobs=self.arguments.knobs)
        self.config = config = Config([*settings.layers(self.arguments.group), own], subsystem)
        configure_logs(self.name, config.text("LOG_LEVEL"), config.boolean("LOG_JSON"))
        _limit_descriptors(config, subsystem)
        try:
            replace_file(self.dir / "settings.json", settings.to_json())
        except OSError as error:
            log.warning("cannot store the pool's settings: %s", error.strerror)

    def _load_credential(self) -> None:
        directory = self.arguments.credentials
        self._client_tls: ssl.SSLContext = tls_context(directory, server=False)
        self._server_tls: ssl.SSLContext = tls_context(directory, server=True)
        self._credential_digest = credential_digest(
            (directory / CERTIFICATE).read_text(), (directory / TRUST).read_text()
        )

    def _read_file_times(self) -> list[int]:
        directory = self.arguments.credentials
        paths = (self.arguments.settings, directory / CERTIFICATE, directory / TRUST)
        return [path.stat().st_mtime_ns if path.exists() else 0 for path in paths]

    def _reload(self) -> None:
        settings = Settings.read(self.arguments.settings)
        if settings.uid != self.settings.uid:
            log.warning("stopping: the pool has been deleted, and another has its name")
            # With the same CA, the new pool has adopted what the old one left, and jobs can finish.
            self.is_pool_gone = not settings.trust or settings.trust != self.settings.trust
            self.stopping.set()
        else:
            self._load_credential()
            self.adopt(settings)

    async def _housekeeping(self) -> None:
        while True:
            with suppress(OSError):
                (self.dir / "alive").touch()
            await asyncio.sleep(1)
            self.duty.sample(time.monotonic(), time.thread_time())
            if self.arguments.parent not in (0, os.getppid()):
                self.stopping.set()
            if (times := self._read_file_times()) != self._file_times:
                self._file_times = times
                try:
                    self._reload()
                except (Error, OSError) as error:
                    log.warning("going on as before: %s", error)
            for listener in self.listeners:
                listener.close_lapsed()


def _limit_descriptors(config: Config, subsystem: str) -> None:
    """Take as many as the knob says or, if it is unset or too high, as the hard limit allows."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    knobs = [f"{subsystem}_MAX_FILE_DESCRIPTORS", "MAX_FILE_DESCRIPTORS"]
    wanted = next((config.integer(knob) for knob in knobs if config.is_set(knob)), 0)
    if wanted > hard:
        log.warning("%d file descriptors are wanted, but the hard limit is %d", wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted or hard, hard), hard))


def lock_directory(directory: Path) -> None:
    """Keep a second daemon out of this directory for as long as this process lives."""
    directory.mkdir(parents=True, exist_ok=True)
    if locks.keep(directory / "lock") is None:
        raise Error(f"another daemon is using {directory}")


def run(
    role: Role,
    main: Callable[[Daemon], Coroutine[object, None, None]],
    arguments: Arguments | None = None,
    lock: Callable[[Path], object] = lock_directory,
) -> None:
    """Run a daemon until it stops. This is the whole of its `__main__`."""
    given = arguments or parse_arguments()

    async def live() -> None:
        await Daemon(role, given).serve(main)

    configure_logs(given.name)
    gc.set_threshold(*GC_THRESHOLDS)
    try:
        lock(given.dir)
        for name in ("ready", HALTED):
            (given.dir / name).unlink(missing_ok=True)
        uvloop.run(live())
    except (Error, OSError) as error:
        log.critical("%s", error)
        sys.exit(1)
