"""A shard's process: `python -m condorpool.collector.shard POD`, as its supervisor starts it.

It holds the ads of the daemons that hash to it, and brokers connections to those workers. It keeps
nothing that they cannot send again, and ends when its supervisor does.
"""

import asyncio
import logging
import sys
import time

from condorpool.classad import Attrs
from condorpool.collector.ads.readers import Followers, collector_ad, remove_matching
from condorpool.collector.ads.scan import Cursor
from condorpool.collector.ads.store import Store
from condorpool.collector.shard.sessions import Sessions
from condorpool.collector.shard.udp import UdpSocket
from condorpool.daemon.process import Daemon
from condorpool.daemon.uplink.placement import Place, pod_name, shards_on
from condorpool.errors import Error
from condorpool.wire.address import Address
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.messages.collector import GetSettings, PushSettings
from condorpool.wire.messages.shard import (
    Abandon,
    Fetch,
    Follow,
    GetStats,
    HasAds,
    Key,
    Page,
    Remove,
)

log = logging.getLogger(__name__)


class Shard:
    """A shard daemon: its ports, and its handlers for its supervisor's requests."""

    def __init__(self, daemon: Daemon, pod: int) -> None:
        self._daemon, self._pod = daemon, pod
        self._index = int(daemon.name.removeprefix("shard-"))
        self._store = Store()
        self._cursors: dict[int, Cursor] = {}
        self._udp: UdpSocket | None = None
        address = self._mapped_address()
        if address is None:
            raise Error(f"{pod_name(pod)} has no shard {self._index}")
        self._address = address
        routes = Routes()
        self._sessions = Sessions(daemon, Place(pod, self._index), self._store, routes)
        routes.on(GetSettings, lambda *_: daemon.settings)
        routes.on(PushSettings, self._on_push)
        routes.on(GetStats, self._on_get_stats)
        routes.on(Follow, Followers(self._store).follow)
        routes.on(Fetch, self._on_fetch)
        routes.on(Abandon, lambda _, abandon: self._cursors.pop(abandon.cursor, None))
        routes.on(HasAds, self._on_has_ads)
        routes.on(Remove, self._on_remove)
        daemon.listen(address.port, routes)
        daemon.on_settings(self._configure)
        self._configure()

    def _mapped_address(self) -> Address | None:
        address = shards_on(self._daemon.settings, self._pod).get(self._index)
        return Address.parse(address) if address else None

    def _configure(self) -> None:
        address = self._mapped_address() or self._address
        if address.port != self._address.port:
            self._daemon.stopping.set()  # to be started again on its new port
            return
        self._address = address
        self._set_udp(self._daemon.config.boolean("WANT_UDP_COMMAND_SOCKET"))
        self._daemon.spawn(self._sessions.announce())

    def _set_udp(self, wanted: bool) -> None:
        if wanted and self._udp is None:
            host, port = self._daemon.arguments.bind, self._address.port
            try:
                self._udp = UdpSocket(host, port, self._sessions.receive)
            except OSError as error:
                log.warning("taking no UDP on port %d: %s", port, error.strerror)
        elif self._udp and not wanted:
            self._udp.close()
            self._udp = None
        self._sessions.takes_udp = self._udp is not None

    def _on_push(self, _: Connection, push: PushSettings) -> int:
        self._daemon.adopt(push.settings)
        return self._daemon.settings.generation

    def _on_get_stats(self, *_: object) -> Attrs:
        self._sessions.admitting = True
        address = self._address._replace(no_udp=self._udp is None or self._address.no_udp)
        own: Attrs = {"ShardIndex": self._index, "Retiring": self._mapped_address() is None}
        if self._pod:  # a shard that moves is on two pods for a while
            own["Name"] = f"{self._daemon.name}@{pod_name(self._pod)}"
        shared = collector_ad(self._daemon, self._pod, self._store, address)
        return shared | own | self._sessions.stats()

    def _on_fetch(self, _: Connection, fetch: Fetch) -> Page:
        if fetch.scan:
            cursor = Cursor(self._store, fetch.scan, time.monotonic)
        else:
            cursor = self._cursors.pop(fetch.cursor)
        page = cursor.page()
        if page.more:
            self._cursors[fetch.cursor] = cursor
        return page

    def _on_has_ads(self, _: Connection, request: HasAds) -> list[Key]:
        return [key for key in request.keys if any(self._sessions.holders(key))]

    async def _on_remove(self, _: Connection, remove: Remove) -> int:
        if not remove.names:
            return await remove_matching(self._store, remove.type, remove.constraint)
        keys = [(remove.type, name) for name in remove.names]
        return sum(ads.remove(key) for key in keys for ads in self._sessions.holders(key))


async def main(pod: int, daemon: Daemon) -> None:
    # The supervisor holds the other end of this pipe, which so closes even if it is killed.
    asyncio.get_running_loop().add_reader(sys.stdin, daemon.stopping.set)
    Shard(daemon, pod)
    await daemon.stopping.wait()
