"""Runs each pool's reconcile: one pass at a time, soon after anything about the pool changes."""

import asyncio
import logging
import time
from contextlib import suppress

from condorpool.util.backoff import Backoff
from condorpool_operator import metrics, names
from condorpool_operator.decide.terminations import TerminationTracker
from condorpool_operator.kube.api import Api, ApiError
from condorpool_operator.kube.cache import Cache
from condorpool_operator.kube.nodes import Node
from condorpool_operator.kube.objects import LABELLED, Kind, Object, Pod, dig, name_of
from condorpool_operator.kube.reflector import Reflector
from condorpool_operator.kube.writer import Writer
from condorpool_operator.link import Link
from condorpool_operator.options import Options
from condorpool_operator.reconcile.context import Context
from condorpool_operator.reconcile.pool import Reconciler

MIN_INTERVAL = 0.1
"""Between passes, so that a burst of events costs one."""
INTERVAL_PER_POD = 0.00005
"""A large pool's passes are longer, and must leave time for its events."""
RESYNC = 15.0
"""A pass comes this often even if nothing happens, since certificates expire."""
RELIST = 300.0
"""A watch of Kopf's that breaks can miss a deletion, so its kinds are listed again this often."""

log = logging.getLogger(__name__)


class Controller:
    """Routes watch events to the reconcile loop of their pool."""

    def __init__(self, api: Api, options: Options) -> None:
        self.api, self.options = api, options
        self.nodes: dict[str, Node] = {}
        self._node_watch = Reflector(api, Kind.NODE, Node.of, self._list_nodes, self._notice_node)
        self._watching: list[asyncio.Task[None]] = []
        self._loops: dict[tuple[str, str], tuple[PoolLoop, asyncio.Task[None]]] = {}

    def notice(self, kind: Kind, body: Object, deleted: bool) -> None:
        """Take a watch event about a pool, or about an object that has a pool's label."""
        pool = name_of(body) if kind is Kind.POOL else dig(body, "metadata", "labels", names.POOL)
        if not pool:
            return
        key = (body["metadata"]["namespace"], pool)
        if key not in self._loops:
            loop = PoolLoop(self, *key)
            self._loops[key] = (loop, asyncio.create_task(self._run(key, loop)))
        self._loops[key][0].notice(kind, body, deleted)

    def knows_nodes(self) -> bool:
        """Whether `nodes` has all that we may read. The first call starts their watch."""
        if not self.options.reads_nodes:
            return True
        if not self._watching:
            self._watching.append(asyncio.create_task(self._node_watch.run()))
        return self._node_watch.has_listed()

    async def stop(self) -> None:
        tasks = [*self._watching, *(task for _, task in self._loops.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _list_nodes(self, nodes: dict[str, Node], _: int) -> None:
        self.nodes.clear()
        self.nodes.update(nodes)
        self._wake_all()

    def _notice_node(self, body: Object, deleted: bool) -> None:
        before = self.nodes.pop(name_of(body), None)
        if not deleted:
            self.nodes[name_of(body)] = Node.of(body)
        if before != self.nodes.get(name_of(body)):
            self._wake_all()

    def _wake_all(self) -> None:
        for loop, _ in self._loops.values():
            loop.woken.set()

    async def _run(self, key: tuple[str, str], loop: "PoolLoop") -> None:
        try:
            await loop.run()
        finally:
            del self._loops[key]


class PoolLoop:
    """The reconcile loop for one pool name. It ends when no such pool has existed for a while."""

    def __init__(self, controller: Controller, namespace: str, name: str) -> None:
        self.woken = asyncio.Event()
        self._controller, self._namespace, self._name = controller, namespace, name
        self._cache, self._terminations = Cache(), TerminationTracker()
        self._by_label = {"labelSelector": f"{names.POOL}={name}"}
        self._relist_at = 0.0

    def notice(self, kind: Kind, seen: Object | Pod, deleted: bool) -> None:
        self._cache.notice(kind, seen, deleted)
        self.woken.set()

    async def run(self) -> None:
        backoff = Backoff(first=0.2, ceiling=RESYNC)
        while True:
            try:
                if resource := await self._sync_cache():
                    await self._serve(resource, backoff)
                elif not await self._wait():
                    return
            except Exception as error:
                await self._recover(error, backoff)

    def _list_pods(self, pods: dict[str, Pod], version: int) -> None:
        self._cache.notice_pods(pods, version)
        self.woken.set()

    def _notice_pod(self, body: Object, deleted: bool) -> None:
        self.notice(Kind.POD, pod := Pod.of(body), deleted)
        self._terminations.saw(pod, time.monotonic())  # it may be gone before the next pass

    async def _serve(self, first: Object, backoff: Backoff) -> None:
        """Reconcile this pool until it is deleted."""
        controller, link = self._controller, Link(self.woken.set)
        owner = names.Owner(self._namespace, self._name, first["metadata"]["uid"])
        writer = Writer(controller.api, self._cache, owner)
        shared = (controller.options, controller.api, self._cache)
        context = Context(owner, *shared, writer, link, self._terminations, controller.nodes)
        reconciler = Reconciler(context, first)
        reports = (Pod.of, self._list_pods, self._notice_pod)
        pods = Reflector(controller.api, Kind.POD, *reports, self._namespace, self._by_label)
        try:
            async with asyncio.TaskGroup() as tasks:
                watches = [tasks.create_task(link.watch()), tasks.create_task(pods.run())]
                while await self._pass(reconciler, pods, owner, backoff):
                    await asyncio.sleep(max(MIN_INTERVAL, INTERVAL_PER_POD * len(context.pods)))
                for watch in watches:
                    watch.cancel()
        finally:
            metrics.POOLS.forget(owner)

    async def _pass(
        self, reconciler: Reconciler, pods: Reflector[Pod], owner: names.Owner, backoff: Backoff
    ) -> bool:
        """Tell whether the pool is still there."""
        try:
            resource = await self._sync_cache()
            if not resource or resource["metadata"]["uid"] != owner.uid:
                return False
            if self._controller.knows_nodes() and pods.has_listed():
                with metrics.RECONCILE_SECONDS.time():
                    await reconciler.reconcile(resource)
        except Exception as error:
            await self._recover(error, backoff)
        else:
            backoff.reset()
            await self._wait()
        return True

    async def _sync_cache(self) -> Object | None:
        """Bring the cache up to date, and return the pool unless it is gone or being deleted."""
        self.woken.clear()
        if time.monotonic() >= self._relist_at:
            await asyncio.gather(*map(self._list, (Kind.POOL, *LABELLED)))
            self._relist_at = time.monotonic() + RELIST
        self._cache.apply_events()
        resource = self._cache[Kind.POOL].get(self._name)
        return None if dig(resource, "metadata", "deletionTimestamp") else resource

    async def _list(self, kind: Kind) -> None:
        by_name = {"fieldSelector": f"metadata.name={self._name}"}
        selector = by_name if kind is Kind.POOL else self._by_label
        self._cache.load(kind, await self._controller.api.list(kind, self._namespace, **selector))

    async def _wait(self) -> bool:
        """Tell whether anything happened."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.woken.wait(), RESYNC)
        return self.woken.is_set()

    async def _recover(self, error: Exception, backoff: Backoff) -> None:
        """Log a failed pass and back off. Other pools are not affected."""
        if not (isinstance(error, ApiError) and error.is_stale):
            metrics.RECONCILE_ERRORS.inc()
            details = None if isinstance(error, ApiError) else error
            log.warning("%s/%s: %s", self._namespace, self._name, error, exc_info=details)
        await asyncio.sleep(backoff.next())
