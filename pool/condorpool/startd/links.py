"""The worker's connections to schedds: at most one to each, and always made by the worker."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from condorpool.daemon.process import Daemon
from condorpool.daemon.uplink import Member
from condorpool.startd.events import Event, Heard, Linked, Unlinked
from condorpool.util.backoff import Backoff
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.errors import WireError
from condorpool.wire.identity import Role
from condorpool.wire.message import Message
from condorpool.wire.messages import worker as wire

REDIAL_INTERVAL = 1.0
_NOTICES = (
    wire.Welcome,
    wire.Renewed,
    wire.RequestClaim,
    wire.ReleaseClaim,
    wire.StartJob,
    wire.StopJob,
    wire.ResultStored,
    wire.SendResult,
)

log = logging.getLogger(__name__)


class Links:
    """The open connection to each schedd, dialled again for as long as it is needed."""

    def __init__(
        self,
        daemon: Daemon,
        member: Member,
        feed: Callable[[Event], None],
        is_needed: Callable[[str], bool],
        answer: Callable[[str, wire.Inspect | wire.ListExecuting], object],
    ) -> None:
        self._daemon = daemon
        self._member = member
        self._feed = feed
        self._is_needed = is_needed
        self._answer = answer
        self._open: dict[str, Connection] = {}
        self._opened: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._addresses: dict[str, str] = {}
        self._tended: set[str] = set()
        self._requested: set[str] = set()

    def current(self, schedd: str) -> Connection | None:
        link = self._open.get(schedd)
        return link if link and not link.reason else None

    def are_all_down(self) -> bool:
        return not self._open

    async def wait_for(self, schedd: str) -> Connection:
        while (link := self.current(schedd)) is None:
            self._opened[schedd].clear()
            await self._opened[schedd].wait()
        return link

    def send(self, schedd: str, message: Message, is_urgent: bool = True) -> None:
        if link := self._open.get(schedd):
            link.send(message, is_urgent)

    def reverse_connect(self, schedd: str, address: str) -> None:
        """The schedd says that it has no link. One that seems open from here is dead."""
        self._addresses[schedd] = address
        self._requested.add(schedd)
        if link := self.current(schedd):
            link.close("the schedd asked for a new link")
        self.tend(schedd)

    def drop(self, schedd: str) -> None:
        """The schedd's pod has been replaced, and an open link may lead to the old one."""
        if link := self.current(schedd):
            link.close("its pod has been replaced")

    def tend(self, schedd: str) -> None:
        """Keep a link to this schedd for as long as one is needed."""
        if schedd not in self._tended:
            self._tended.add(schedd)
            self._daemon.spawn(self._keep(schedd))

    def close(self) -> None:
        for link in self._open.values():
            link.close("the worker has stopped")

    async def _keep(self, schedd: str) -> None:
        backoff = Backoff(ceiling=REDIAL_INTERVAL)
        loop = asyncio.get_running_loop()
        while schedd in self._requested or self._is_needed(schedd):
            self._requested.discard(schedd)
            address = self._daemon.network.schedds.get(schedd) or self._addresses.get(schedd)
            if not address:
                break
            began = loop.time()
            with suppress(WireError):
                await self._serve(schedd, await self._dial(schedd, address))
                if loop.time() - began > REDIAL_INTERVAL:
                    backoff.reset()
            if schedd not in self._requested:
                await asyncio.sleep(backoff.next())
        self._tended.remove(schedd)

    async def _dial(self, schedd: str, address: str) -> Connection:
        """While one try waits out a busy schedd, brief ones look for one that has just returned."""
        routes = Routes()
        for kind in _NOTICES:
            routes.on(kind, lambda _, message: self._feed(Heard(schedd, message)))
        routes.on(wire.Inspect, lambda _, request: self._answer(schedd, request))
        routes.on(wire.ListExecuting, lambda _, request: self._answer(schedd, request))
        first_try = asyncio.create_task(self._member.dial(address, Role.SCHEDD, routes))
        await asyncio.wait([first_try], timeout=REDIAL_INTERVAL)
        while not first_try.done():
            brief = asyncio.create_task(self._member.dial(address, Role.SCHEDD, routes))
            await asyncio.wait(
                [first_try, brief], timeout=REDIAL_INTERVAL, return_when="FIRST_COMPLETED"
            )
            if brief.done() and not brief.exception():
                _abandon(first_try)
                return brief.result()
            if brief.done():
                await asyncio.wait([first_try], timeout=REDIAL_INTERVAL)
            brief.cancel()
        return first_try.result()

    async def _serve(self, schedd: str, link: Connection) -> None:
        self._requested.discard(schedd)
        self._open[schedd] = link
        self._feed(Linked(schedd))
        link.keep_alive(wire.HEARTBEAT)
        self._opened[schedd].set()
        log.info("linked to %s", schedd)
        await link.wait_closed()
        log.info("the link to %s ended: %s", schedd, link.reason)
        del self._open[schedd]
        self._feed(Unlinked(schedd))


def _abandon(dial: asyncio.Task[Connection]) -> None:
    if not dial.cancel() and not dial.exception():
        dial.result().close()
