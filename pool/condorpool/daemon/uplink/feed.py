"""Follows the ads of the whole pool: first all of them, then their changes.

Each shard is followed by a task of its own, so none waits on another. Each ad is reported once,
also while its worker is on two shards. The ads of a lost shard are reported gone, and whole again
when it returns.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing, suppress

from condorpool.daemon.uplink.member import Member
from condorpool.daemon.uplink.placement import Place, places, pod_named
from condorpool.util.backoff import Backoff
from condorpool.wire.connection import Connection
from condorpool.wire.errors import Refused, WireError
from condorpool.wire.identity import Role
from condorpool.wire.messages.shard import Change, FindRetiring, Follow, Key

MAIN = -1
"""Stands for the main collector, whose ads are advertised and have no daemon behind them."""
_MAIN = Place(0, MAIN)
BATCH = 1000
COALESCE = 0.02
"""After some changes, a shard gathers the next for this long. Each fetch costs as much as many."""

log = logging.getLogger(__name__)


class Feed:
    """A stream of the changes to all ads of some types, from every shard."""

    def __init__(
        self, daemon: Member, types: list[str], on_change: Callable[[int, Change], object]
    ) -> None:
        """`on_change` gets the shard's index. Parents come before their children, and go after."""
        self._daemon, self._types, self._on_change = daemon, types, on_change
        self._sources: dict[Key, tuple[Place, float]] = {}
        self._followed: set[Place] = set()
        self._caught_up: set[Place] = set()
        self._retiring: dict[Place, str] = {}
        """As the main collector last named them."""
        self._tries: dict[Place, asyncio.Timeout] = {}
        self._remapped = asyncio.Event()
        daemon.on_settings(self._remapped.set)
        daemon.on_replaced(self._on_replaced)

    @property
    def synced(self) -> bool:
        """Whether every shard has given all that it has."""
        return self._caught_up.issuperset(self._addresses())

    async def run(self) -> None:
        async with asyncio.TaskGroup() as followers:
            while True:
                self._remapped.clear()
                for place in self._addresses().keys() - self._followed:
                    self._followed.add(place)
                    followers.create_task(self._keep_following(place))
                await self._remapped.wait()

    def _addresses(self) -> dict[Place, str]:
        network = self._daemon.network
        return self._retiring | {_MAIN: network.collector} | places(self._daemon.settings, network)

    def _on_replaced(self, name: str) -> None:
        for place, deadline in self._tries.items():
            if place.pod == pod_named(name) and not deadline.expired():
                deadline.reschedule(0)

    async def _keep_following(self, place: Place) -> None:
        """A shard that has left the map is followed until it closes: it may still have workers."""
        backoff = Backoff(ceiling=0.5)
        while address := self._addresses().get(place):
            connection = None
            try:
                async with asyncio.timeout(None) as self._tries[place]:
                    connection = await self._daemon.dial(address, Role.COLLECTOR)
                    backoff.reset()
                    with closing(connection):
                        await self._follow(place, connection)
            except (WireError, TimeoutError) as error:
                log.debug("cannot follow %s: %s", address, str(error) or "it has been replaced")
            finally:
                del self._tries[place]
            self._caught_up.discard(place)
            self._retiring.pop(place, None)
            if connection:
                await self._forget(place)
            await asyncio.sleep(backoff.next())
        self._followed.discard(place)

    async def _follow(self, place: Place, connection: Connection) -> None:
        connection.keep_alive(self._daemon.config.number("CCB_HEARTBEAT_INTERVAL"))
        while True:
            if place == _MAIN:
                await self._find_retiring(connection)
            answer = await connection.call(Follow(self._types))
            for change in answer.changes:
                self._report(place, change)
            if not answer.more:
                self._caught_up.add(place)
                await asyncio.sleep(COALESCE if answer.changes else 0)

    async def _find_retiring(self, main: Connection) -> None:
        """A shard may have left the map before we saw it."""
        with suppress(Refused):
            found = await main.call(FindRetiring())
            self._retiring = {Place(each.pod, each.shard): each.address for each in found}
            self._remapped.set()

    async def _forget(self, place: Place) -> None:
        newest_first = list(reversed(self._sources))
        for start in range(0, len(newest_first), BATCH):
            for key in newest_first[start : start + BATCH]:
                if key in self._sources and self._sources[key][0] == place:
                    self._report(place, Change(*key, gone=True))
            await asyncio.sleep(0)

    def _report(self, place: Place, change: Change) -> None:
        key = (change.type, change.name)
        source, since = self._sources.get(key, (None, 0.0))
        if change.whole and (source == place or change.since >= since):
            self._sources[key] = (place, change.since)
        elif source != place:
            return
        elif change.gone:
            del self._sources[key]
        self._on_change(place.shard, change)
