"""The access point's connection to the collector, and its judgement of whether it is idle."""

import asyncio
import logging
import os
import resource
import time
from contextlib import closing

import msgspec

from condorpool.access.environment import prepare
from condorpool.access.sessions import Sessions
from condorpool.client.agent_state.state_dir import revive_agents, state_dirs
from condorpool.daemon.process import Daemon
from condorpool.errors import Error
from condorpool.util.backoff import Backoff
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.errors import Refusal, WireError
from condorpool.wire.identity import Role
from condorpool.wire.messages import access

REPORT_INTERVAL = 1.0
REVIVE_INTERVAL = 5.0
HEARTBEAT = 5.0
RETIRED_FOR = 30.0
"""If its pod is not stopped within so many seconds, the operator has failed, and it serves on."""

log = logging.getLogger(__name__)


class Server:
    """Answers what the collector relays, and reports what keeps the access point busy."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._profile = prepare(daemon)
        self._sessions = Sessions()
        self._busy_at = time.monotonic()
        self._retired_until = 0.0
        self._changed = asyncio.Event()

    async def run(self) -> None:
        daemon = self._daemon
        daemon.spawn(self._housekeeping())
        daemon.spawn(self._stay_connected())
        daemon.set_ready(True)
        with closing(self._sessions):
            await daemon.stopping.wait()

    async def _housekeeping(self) -> None:
        while True:
            revive_agents(self._profile, waiting=True)
            self._sessions.expire()
            self._busy()
            await asyncio.sleep(REVIVE_INTERVAL)

    def _busy(self) -> list[str]:
        """What stopping the pod would harm."""
        count, has_processes = len(self._sessions), self._sessions.reap()
        found = [f"{count} session(s)"] if count else []
        if any(os.path.exists(each.path("busy")) for each in state_dirs(self._profile)):
            found.append("jobs or DAGs")
        if has_processes and not found:
            found.append("background processes")
        if found:
            self._busy_at = time.monotonic()
        return found

    async def _stay_connected(self) -> None:
        daemon, backoff, routes, last = self._daemon, Backoff(first=0.1, ceiling=2.0), Routes(), ""
        routes.on(access.Relay, self._on_relay)
        routes.on(access.RetireAccessPoint, self._on_retire)
        while True:
            try:
                collector = await daemon.dial(daemon.network.collector, Role.COLLECTOR, routes)
                with closing(collector):
                    collector.keep_alive(HEARTBEAT)
                    while True:
                        await self._report(collector)
                        backoff.reset()
                        last = ""
            except WireError as error:
                if str(error) != last:
                    log.warning("will try again: %s", last := str(error))
            await asyncio.sleep(backoff.next())

    async def _report(self, collector: Connection) -> None:
        self._changed.clear()
        daemon, busy, now = self._daemon, self._busy(), time.monotonic()
        status = access.AccessPointStatus(
            instance=daemon.arguments.instance,
            generation=daemon.settings.generation,
            busy=busy,
            idle_for=0.0 if busy else now - self._busy_at,
            retired=now < self._retired_until,
        )
        if settings := await collector.call(status):
            daemon.adopt(settings)
        timer = asyncio.get_running_loop().call_later(REPORT_INTERVAL, self._changed.set)
        await self._changed.wait()
        timer.cancel()

    async def _on_relay(self, _: Connection, relay: access.Relay) -> bytes:
        try:
            question = msgspec.msgpack.decode(relay.question, type=access.AnyQuestion)
        except msgspec.DecodeError as error:
            raise Error(f"your access point does not understand the request: {error}") from error
        if isinstance(question, access.Open) and time.monotonic() < self._retired_until:
            raise Refusal("your access point is stopping")
        answer = await self._sessions.answer(question)
        if isinstance(question, access.Open | access.Close):
            self._busy_at = time.monotonic()
            self._changed.set()
        return msgspec.msgpack.encode(answer)

    def _on_retire(self, *_: object) -> bool:
        if self._busy():
            return False
        self._retired_until = time.monotonic() + RETIRED_FOR
        return True


async def main(daemon: Daemon, descriptors: tuple[int, int]) -> None:
    """`descriptors` is the limit that shells are to have. A daemon raises its own."""

    def restore_limit() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, descriptors)

    restore_limit()
    daemon.on_settings(restore_limit)
    await Server(daemon).run()
