"""The main collector: the one address that tools and the operator talk to.

It takes no daemon's updates, so its load does not grow with the pool's. Its own ads are only the
Collector ads and those that are advertised.
"""

import asyncio
import time
from contextlib import suppress
from itertools import chain

from condorpool.classad import Attrs, ClassAd, unparse
from condorpool.collector.ads.readers import BATCH, Followers, collector_ad, remove_matching
from condorpool.collector.ads.sender import machine_of
from condorpool.collector.ads.store import AdSet, Store
from condorpool.collector.main.access_points import AccessPoints
from condorpool.collector.main.advertised import Advertised, key_of
from condorpool.collector.main.homes import Homes
from condorpool.collector.main.pods import Pods
from condorpool.collector.main.queries import Queries
from condorpool.collector.main.relay import Relay
from condorpool.collector.main.settings import adopt_pushed
from condorpool.collector.main.shards import Shards, Source
from condorpool.collector.main.supervisor import Supervisor
from condorpool.daemon.process import Daemon
from condorpool.daemon.saved import EXIT_TIMEOUT
from condorpool.daemon.uplink.placement import Place, places, pod_name, pod_named
from condorpool.errors import Error
from condorpool.util.durable import replace_file
from condorpool.wire.address import Address
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.messages.collector import (
    Advertise,
    Drain,
    DrainState,
    FindHome,
    GetSavedState,
    GetSettings,
    Invalidate,
    PushSettings,
    QueryAds,
    Summarize,
    WhoAmI,
)
from condorpool.wire.messages.shard import (
    FindRetiring,
    Follow,
    HasAds,
    Key,
    RelayDrain,
    Remove,
    RetiringShard,
)
from condorpool.wire.settings import CLUSTER

PODS_TIMEOUT = 2.0
"""Seconds that a start waits to hear from the further pods, so that their ads are listed."""


class Collector:
    """The main collector daemon: its request handlers, its own ads, and its shards."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._store = Store()
        self._own = AdSet("collector", ["Collector"], 0.0, {})
        self._advertised = Advertised(time.monotonic())
        self._store.show(self._own)
        self._store.show(self._advertised.ads)
        self._homes = Homes(daemon.dir / "homes.json", daemon.settings.uid, daemon.arguments.saved)
        self._listed: dict[str, set[Key]] = {}
        """The Collector ads that each shard and further pod has given."""
        self._supervisor = Supervisor(daemon, 0, self._list_ads)
        self._pods = Pods(daemon, self._list_ads)
        self._shards = Shards(self._supervisor, self._pods.links)
        self._queries = Queries(self._store, self._shards)

    async def run(self) -> None:
        daemon = self._daemon
        try:
            self._pods.start()
            await self._supervisor.start()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._pods.until_tried(), PODS_TIMEOUT)
            daemon.listen(self._address().port, self._routes())
            daemon.on_settings(self._publish_self)
            daemon.spawn(self._housekeeping())
            daemon.set_ready(True)
            await daemon.stopping.wait()
            await self._homes.saver.until_stored(EXIT_TIMEOUT)
        finally:
            await self._supervisor.stop()

    def _routes(self) -> Routes:
        routes = Routes()
        routes.on(GetSettings, lambda *_: self._daemon.settings)
        routes.on(PushSettings, self._on_push)
        routes.on(GetSavedState, self._homes.saver.answer)
        routes.on(FindHome, self._on_find_home)
        routes.on(FindRetiring, self._on_find_retiring)
        routes.on(QueryAds, self._queries.ads)
        routes.on(Summarize, self._queries.summarize)
        routes.on(Follow, Followers(self._store).follow)
        routes.on(Advertise, self._on_advertise)
        routes.on(Invalidate, self._on_invalidate)
        routes.on(Drain, self._on_drain)
        AccessPoints(self._daemon).add_routes(routes)
        return routes

    def _address(self) -> Address:
        address = Address.parse(self._daemon.settings.networks[CLUSTER].collector)
        takes_udp = self._daemon.config.boolean("WANT_UDP_COMMAND_SOCKET")
        return address if takes_udp else address._replace(no_udp=True)

    async def _housekeeping(self) -> None:
        while True:
            self._publish_self()
            for done, _ in enumerate(self._advertised.expire(time.monotonic())):
                if done % BATCH == 0:
                    await asyncio.sleep(0)
            await asyncio.sleep(1)

    def _publish_self(self) -> None:
        daemon, supervisor = self._daemon, self._supervisor
        local, pods = supervisor.shards.values(), self._pods.links.values()
        up = {_place(ad) for ad in self._shard_ads()}
        restarts = [*(s.restarts for s in local), *(p.status.restarts for p in pods if p.status)]
        own: Attrs = {
            "Name": pod_name(0),
            "Shards": supervisor.in_map,
            "ShardsReady": len(up & places(daemon.settings, daemon.network).keys()),
            "ShardsStarting": sum(s.starting for s in local) + sum(p.starting for p in pods),
            "ShardRestarts": sum(restarts),
        }
        shared = collector_ad(daemon, 0, self._store, self._address())
        self._publish(shared | supervisor.stats() | own)

    def _publish(self, ad: Attrs) -> Key:
        key = key_of(ad)
        self._own.put(key, ClassAd(ad | {"LastHeardFrom": int(time.time())}), size=0)
        return key

    def _list_ads(self, source: Source) -> None:
        keys = set(map(self._publish, source.ads))
        for key in self._listed.get(source.name, set()) - keys:
            self._own.remove(key)
        self._listed[source.name] = keys

    def _shard_ads(self) -> list[ClassAd]:
        return [entry.ad for entry in self._own.entries.values() if "ShardIndex" in entry.ad]

    def _on_find_retiring(self, *_: object) -> list[RetiringShard]:
        mapped = places(self._daemon.settings, self._daemon.network)
        ads = (ad for ad in self._shard_ads() if _place(ad) not in mapped)
        return [RetiringShard(*_place(ad), ad.text("MyAddress")) for ad in ads]

    def _on_push(self, _: Connection, push: PushSettings) -> int:
        daemon = self._daemon
        adopt_pushed(daemon, push.settings)
        try:  # adopting goes on if the disk is full, but the pusher must hear of it
            replace_file(daemon.dir / "settings.json", daemon.settings.to_json())
        except OSError as error:
            raise Error(f"the settings are in force, but not stored: {error.strerror}") from error
        return daemon.settings.generation

    async def _on_find_home(self, asker: Connection, _: FindHome) -> WhoAmI:
        name, role = asker.peer.name, asker.peer.role
        # While there is one schedd, tools do not ask: so a user may have jobs, but no home yet.
        has_jobs_on = set() if name in self._homes else await self._schedds_with_jobs_of(asker)
        return WhoAmI(name, role, self._homes.find(name, self._daemon.settings, has_jobs_on))

    async def _schedds_with_jobs_of(self, asker: Connection) -> set[str]:
        prefix = unparse(f"{asker.peer.name}@")
        theirs = f"substr(Name, 0, size({prefix})) =?= {prefix}"
        query = Summarize(["Submitter"], theirs, group_by=["ScheddName"])
        summary = await self._queries.summarize(asker, query)
        if summary.missing and len(self._daemon.network.schedds) > 1:
            raise Error("your home schedd cannot be chosen while a shard is down: try again")
        return {str(row.values[0]) for row in summary.rows}

    async def _on_advertise(self, _: Connection, advertise: Advertise) -> None:
        keys = [key_of(ad) for ad in advertise.ads]
        if unknown := [key for key in keys if key not in self._advertised.ads.entries]:
            held = await self._shards.has_ads(HasAds(unknown))
            own = [key for key in unknown if key in self._own.entries]
            if taken := next(chain(own, held), None):
                raise Error(f"the {taken[0]} ad {taken[1]!r} belongs to a running daemon")
        lifetime = self._daemon.config.integer("CLASSAD_LIFETIME")
        for done, ad in enumerate(advertise.ads, 1):
            self._advertised.put(ad, lifetime, time.monotonic(), time.time())
            if done % BATCH == 0:
                await asyncio.sleep(0)

    async def _on_invalidate(self, _: Connection, request: Invalidate) -> int:
        kind, names, constraint = request.type, request.names, request.constraint
        if names:
            elsewhere = [name for name in names if not self._advertised.remove((kind, name))]
            if not elsewhere:
                return len(names)
            removed, rest = len(names) - len(elsewhere), Remove(kind, elsewhere)
        elif constraint.strip():
            removed = await remove_matching(self._store, kind, constraint)
            rest = Remove(kind, constraint=constraint)
        else:
            raise Error("say which ads to invalidate, by name or by constraint")
        return removed + await self._shards.remove(rest)

    async def _on_drain(self, _: Connection, drain: Drain) -> DrainState:
        drain.machine = machine_of(drain.machine)
        if state := await self._shards.drain(RelayDrain(drain)):
            return state
        raise Error(f"no worker named {drain.machine!r} is connected")


def _place(ad: ClassAd) -> Place:
    return Place(ad.integer("CollectorPod"), ad.integer("ShardIndex"))


async def main(daemon: Daemon) -> None:
    if (pod := pod_named(daemon.name)) is None:
        raise Error(f"a collector's name is collector or collector-N, not {daemon.name!r}")
    await (Relay(daemon, pod) if pod else Collector(daemon)).run()
