"""Keeps a daemon's ads listed in the collector, and its settings current.

It connects outward only. When the shard map changes it joins its new shard before it leaves the
old one, so it is never unlisted meanwhile; if the new one cannot be reached, it stays.
"""

import asyncio
import logging
import random
import time
from collections import defaultdict
from contextlib import closing, suppress

from condorpool.classad import Attrs
from condorpool.daemon.uplink.brokers import Brokers
from condorpool.daemon.uplink.link import Link
from condorpool.daemon.uplink.member import Member
from condorpool.daemon.uplink.outbox import Published
from condorpool.daemon.uplink.placement import OVERLAP, Place, home_of, places, pod_named
from condorpool.util.backoff import Backoff
from condorpool.wire.address import Address
from condorpool.wire.connection import Routes
from condorpool.wire.errors import WireError
from condorpool.wire.identity import Role
from condorpool.wire.messages.collector import GetSettings
from condorpool.wire.messages.shard import Join, Key

MAP_REFRESH_DELAY = (3.0, 15.0)
"""Seconds without a shard until a newer map is asked for. The range is wide so that the workers
of a crashed shard do not all ask at once."""
OTHER_SHARD_TIMEOUT = 3.0

log = logging.getLogger(__name__)


class Uplink:
    """A daemon's published ads, and its link to the shard that lists them."""

    def __init__(self, daemon: Member, routes: Routes | None = None, token: str = "") -> None:
        """A worker gives the secret of its incarnation, and routes for ConnectBack and Drain."""
        self.joined = asyncio.Event()
        """Set while a shard lists this daemon."""
        self._daemon, self._routes, self._token = daemon, routes or Routes(), token
        self._started = self._last_joined = time.time()
        self._ads: dict[Key, Published] = {}
        self._children: dict[Key, set[str]] = defaultdict(set)
        self._links: set[Link] = set()
        self._current: Link | None = None
        self._brokers = Brokers(daemon)
        self._wake = asyncio.Event()
        self._closed = False
        self._fetch_at = 0.0
        self._fetching: asyncio.Task[None] | None = None
        daemon.on_settings(self._on_settings)
        daemon.on_replaced(self._on_replaced)

    def publish(self, attrs: Attrs, parent: str = "") -> None:
        """Add or replace the ad of this MyType and Name.

        With `parent`, the Name of a published ad of that type, `attrs` is laid over that ad.
        """
        key = (str(attrs["MyType"]), str(attrs["Name"]))
        if key in self._ads and self._ads[key].parent != parent:
            self.withdraw(*key)
        self._ads[key] = Published(dict(attrs), parent)
        if parent:
            self._children[key[0], parent].add(key[1])
        self._touch(key)

    def withdraw(self, type: str, name: str) -> None:
        """Remove an ad, if it is published, and those that are laid over it."""
        for child in self._children.pop((type, name), ()):
            self.withdraw(type, child)
        if ad := self._ads.pop((type, name), None):
            self._children.get((type, ad.parent), set()).discard(name)
            self._touch((type, name))

    async def reverse_connect(self, machine: str, shard: int) -> None:
        """Have a worker's broker ask it to connect to this schedd. Raises `WireError`."""
        await self._brokers.reverse_connect(machine, shard)

    async def run(self) -> None:
        """Stay joined until `close`."""
        backoff, complaint = Backoff(), ""
        try:
            while not self._closed:
                self._wake.clear()
                try:
                    await self._settle()
                except WireError as error:
                    if str(error) != complaint:
                        complaint = str(error)
                        log.info("not yet on its shard: %s", error)
                    self._look_for_newer_map()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._wake.wait(), backoff.next())
                else:
                    backoff, complaint = Backoff(), ""
                    await self._wake.wait()
        finally:
            await self.close()

    async def close(self) -> None:
        """Withdraw every ad."""
        self._closed = True
        self._wake.set()
        self._brokers.close()
        if self._fetching:
            self._fetching.cancel()
        for link in self._links:
            if link.is_open:
                link.connection.close("it is leaving")

    def _touch(self, key: Key) -> None:
        for link in self._links:
            link.touch(key)

    def _on_settings(self) -> None:
        self._wake.set()
        for link in self._links:
            link.reconfigure()
            if (link.place, link.address) != self._home():
                link.stop_dialling()

    def _on_replaced(self, name: str) -> None:
        if (pod := pod_named(name)) is None:
            return
        self._brokers.hang_up(pod)
        for link in self._links:
            # A shard that brought this news is not the fenced pod's, or else is about to end.
            if link.place.pod == pod and link.generation < self._daemon.settings.generation:
                link.stop_dialling()
                if link.is_open:
                    link.connection.close("its pod has been replaced")

    def _home(self) -> tuple[Place, Address]:
        place = home_of(self._daemon.name, self._daemon.settings)
        return place, Address.parse(self._daemon.network.shards[place.shard])._replace(no_udp=False)

    async def _settle(self) -> None:
        """Be on the shard that the map names."""
        daemon, old = self._daemon, self._current
        place, address = self._home()
        if old and old.is_open and (old.place, old.address) == (place, address):
            return
        link = Link(daemon, place, address, self._ads)
        generation, network = daemon.settings.generation, daemon.arguments.network
        self._last_joined = max(time.time(), self._last_joined + 0.001)
        join = Join(daemon.name, generation, self._started, network, self._token)
        join.pool, join.joined = daemon.settings.uid, self._last_joined
        self._links.add(link)
        try:
            await link.open(join, self._routes)
        except BaseException:
            self._links.discard(link)
            raise
        self._current = link
        self.joined.set()
        if self._fetching:
            self._fetching.cancel()
        link.connection.on_close(lambda _: self._on_lost(link))
        log.info("joined the shard at %s", address)
        if old:
            asyncio.get_running_loop().call_later(OVERLAP, old.connection.close, "it has moved")

    def _on_lost(self, link: Link) -> None:
        self._links.discard(link)
        if link is self._current:
            self._current = None
            self.joined.clear()
            self._fetch_at = time.monotonic() + random.uniform(*MAP_REFRESH_DELAY)
            self._wake.set()
            if not self._closed:
                log.warning("lost the shard at %s: %s", link.address, link.connection.reason)

    def _look_for_newer_map(self) -> None:
        """A shard that is gone for good cannot say so itself. Tries at the shard go on."""
        is_fetching = self._fetching and not self._fetching.done()
        if not (self._current or is_fetching or time.monotonic() < self._fetch_at):
            self._fetching = asyncio.create_task(self._fetch_map())

    async def _fetch_map(self) -> None:
        """Other pods' shards share the work: the workers of a lost pod would swamp the main one."""
        daemon, own_pod = self._daemon, self._home()[0].pod
        mapped = places(daemon.settings, daemon.network)
        shards = [address for place, address in mapped.items() if place.pod != own_pod]
        if shard := random.choice([*shards, ""]):
            with suppress(WireError, TimeoutError):
                await asyncio.wait_for(self._fetch_from(shard), OTHER_SHARD_TIMEOUT)
                return
        with suppress(WireError):
            await self._fetch_from(daemon.network.collector)

    async def _fetch_from(self, address: str) -> None:
        with closing(await self._daemon.dial(address, Role.COLLECTOR)) as source:
            self._fetch_at = time.monotonic() + random.uniform(*MAP_REFRESH_DELAY)
            self._daemon.adopt(await source.call(GetSettings()))
