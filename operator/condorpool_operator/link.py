"""The operator's connections to one pool, over which it watches and instructs the daemons.

Watching goes on beside reconciling, which reads the latest `view` and so never waits on a daemon
for long. What does not answer is absent from the view.
"""

import asyncio
import logging
import ssl
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from condorpool.classad import Attrs, ClassAd
from condorpool.util.timeslice import result_of, run_sliced
from condorpool.wire.address import COLLECTOR_PORT, Address
from condorpool.wire.connection import Connection
from condorpool.wire.errors import Refused, Unreachable, WireError
from condorpool.wire.identity import Role, tls_context
from condorpool.wire.message import Request
from condorpool.wire.messages.access import ListAccessPoints
from condorpool.wire.messages.collector import (
    GetSavedState,
    GetSettings,
    PushSettings,
    QueryAds,
    SavedState,
)
from condorpool.wire.messages.metrics import QueryMetrics, ScheddMetrics
from condorpool.wire.messages.negotiator import QueryBounds, QueryDemand
from condorpool.wire.messages.queue import BusyWorkers, CountJobs
from condorpool.wire.settings import Settings
from condorpool_operator.view import SLOT_ATTRIBUTES, Backlog, Queue, View, Worker, workers_of

COLLECTOR, NEGOTIATOR = "collector", "negotiator"
NOT_DYNAMIC = "DynamicSlot =!= true"
CONSUMER_ATTRIBUTES = ("Owner", "AccountingGroup", "ConcurrencyLimits")

PERIOD = 1.0
METRICS_PERIOD = 5.0
TIMEOUT = 2.0
QUERY_TIMEOUT = 15.0
HEARTBEAT = 5.0

log = logging.getLogger(__name__)
R = TypeVar("R")


class Link:
    """Connections to a pool's collector, negotiator and schedds, and the latest `View`."""

    def __init__(self, on_view: Callable[[], object]) -> None:
        self.view = View()
        self.has_polled = False
        """Until then `view` is empty only because the daemons have not been asked."""
        self.held: Settings | None = None
        """The settings that the collector has in force."""
        self.session = 0
        """Changes with each new connection to the collector, which may have forgotten our ads."""
        self.resources: Collection[str] = ()
        """The names of the workers' resources, whose free amounts are read."""
        self.demand: QueryDemand | None = None
        """What the schedds are asked of their idle jobs, if anything."""
        self.saved: dict[str, SavedState] = {}
        """The latest state of the collector and of the negotiator."""
        self.stored: dict[str, str] = {}
        """The versions of those that are safe in Kubernetes."""
        self._metrics: dict[str, ScheddMetrics] = {}
        self._on_view = on_view
        self._has_hosts = asyncio.Event()
        self._hosts: Mapping[str, str] = {}
        self._credential: Mapping[str, str] = {}
        self._tls: ssl.SSLContext | None = None
        self._connections: dict[str, tuple[str, Connection]] = {}
        self._connecting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def set_hosts(self, hosts: Mapping[str, str], credential: Mapping[str, str]) -> None:
        """`hosts` has each central daemon's address, or "" for one that is down."""
        self._hosts = hosts
        self._has_hosts.set()
        for name, (host, connection) in list(self._connections.items()):
            if hosts.get(name) != host:
                connection.close()
                del self._connections[name]
        if credential != self._credential:
            with TemporaryDirectory() as directory:
                for name, text in credential.items():
                    Path(directory, name).write_text(text, encoding="ascii")
                self._tls, self._credential = tls_context(directory, server=False), credential

    async def ask(self, daemon: str, request: Request[R]) -> R:
        return await self._connection(daemon).call(request, TIMEOUT)

    async def push(self, settings: Settings) -> None:
        if await self.ask(COLLECTOR, PushSettings(settings)) == settings.generation:
            self.held = settings

    async def query(self, query: QueryAds, timeout: float = TIMEOUT) -> tuple[list[Attrs], bool]:
        """The ads, and whether every shard answered."""
        pages = [page async for page in self._connection(COLLECTOR).stream(query, timeout)]
        return [ad for page in pages for ad in page.ads], not any(page.missing for page in pages)

    async def watch(self) -> None:
        try:
            await self._has_hosts.wait()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._follow_state(COLLECTOR, Role.COLLECTOR))
                tasks.create_task(self._follow_state(NEGOTIATOR, Role.NEGOTIATOR))
                tasks.create_task(self._follow_metrics())
                await self._poll()
        finally:
            self.set_hosts({}, self._credential)

    async def _poll(self) -> None:
        while True:
            started = time.monotonic()
            view = await self._read_collector()
            # A large or struggling pool is asked less often.
            pause = PERIOD + min(2 * (time.monotonic() - started), PERIOD)
            view = await self._with_backlogs(await self._with_queues(view))
            if not (self.has_polled and view == self.view == View()):
                self.view, self.has_polled = view, True
                self._on_view()
            await asyncio.sleep(pause)

    async def _follow_state(self, daemon: str, role: Role) -> None:
        while True:
            try:
                await self._connect(daemon, role)
                state = await self.ask(daemon, GetSavedState(self.stored.get(daemon, "")))
                if state.data is not None and state != self.saved.get(daemon):
                    self.saved[daemon] = state
                    self._on_view()
            except WireError as error:
                log.debug("no state of the %s: %s", daemon, error)
            await asyncio.sleep(PERIOD)

    async def _follow_metrics(self) -> None:
        while True:
            await asyncio.gather(*map(self._read_metrics, self.view.queues))
            await asyncio.sleep(METRICS_PERIOD if self._metrics else PERIOD)

    async def _read_metrics(self, schedd: str) -> None:
        """A schedd that has yet to be upgraded refuses, and is otherwise in good health."""
        try:
            report = await self._connection(schedd).call(QueryMetrics(), QUERY_TIMEOUT)
            self._metrics[schedd] = report
        except WireError as error:
            log.debug("no metrics of %s: %s", schedd, error)
            self._metrics.pop(schedd, None)

    async def _read_collector(self) -> View:
        try:
            await self._connect(COLLECTOR, Role.COLLECTOR)
            daemons, all_daemons = await self.query(
                QueryAds(["Collector", "Negotiator", "Scheduler"]), QUERY_TIMEOUT
            )
            workers, all_slots = await self._read_workers()
            view = View.of(map(ClassAd, daemons), workers)
            with suppress(Refused):  # by a collector of an older release
                view = view._replace(access_points=await self.ask(COLLECTOR, ListAccessPoints()))
            generation = view.collector and view.collector.integer("ConfigGeneration")
            if not self.held or self.held.generation != generation:
                self.held = await self.ask(COLLECTOR, GetSettings())
        except WireError as error:
            log.debug("no view of the pool: %s", error)
            return View()
        return view._replace(complete=all_daemons and all_slots)

    async def _read_workers(self) -> tuple[dict[str, Worker], bool]:
        """Also whether every shard answered. Each page is made compact as it arrives."""
        query = QueryAds(["Machine"], NOT_DYNAMIC, [*SLOT_ATTRIBUTES, *self.resources])
        slots: list[ClassAd] = []
        is_whole = True

        def keep(ads: list[Attrs]) -> Iterator[None]:
            for slot in map(ClassAd, ads):
                slot.share_values()
                slots.append(slot)
                yield

        async for page in self._connection(COLLECTOR).stream(query, QUERY_TIMEOUT):
            await run_sliced(keep(page.ads))
            is_whole = is_whole and not page.missing
        return await result_of(workers_of(slots)), is_whole

    async def _with_queues(self, view: View) -> View:
        """Queues are read after ads, so a job that starts in between is not counted twice."""
        schedds = [name for name in self._hosts if name.startswith("schedd")]
        answers = await asyncio.gather(*map(self._read_queue, schedds))
        said = dict(zip(schedds, answers, strict=True))
        queues = {name: each for name, each in said.items() if isinstance(each, Queue)}
        halted = {name: each for name, each in said.items() if isinstance(each, str)}
        complete = view.complete and len(queues) == len(schedds)
        self._metrics = {name: each for name, each in self._metrics.items() if name in queues}
        metrics = dict(self._metrics)
        return view._replace(queues=queues, halted=halted, complete=complete, metrics=metrics)

    async def _with_backlogs(self, view: View) -> View:
        wants = [want for queue in view.queues.values() for want in queue.wants]
        if not wants:
            return view
        ads = (ClassAd(want.ad or {}) for want in wants)
        jobs: list[Attrs] = [{name: ad.text(name) for name in CONSUMER_ATTRIBUTES} for ad in ads]
        try:
            await self._connect(NEGOTIATOR, Role.NEGOTIATOR)
            bounds = await self.ask(NEGOTIATOR, QueryBounds(jobs))
        except WireError as error:
            log.debug("no view of the negotiator: %s", error)
            return view._replace(backlogs=None)
        return view._replace(backlogs=list(map(Backlog, wants, bounds)))

    async def _read_queue(self, schedd: str) -> Queue | str | None:
        """A text is why it closed the connection."""
        connection = None
        try:
            connection = await self._connect(schedd, Role.SCHEDD)
            return Queue(
                jobs=await self.ask(schedd, CountJobs()),
                busy=await self.ask(schedd, BusyWorkers()),
                wants=await self.ask(schedd, self.demand) if self.demand else (),
            )
        except WireError as error:
            log.debug("no view of %s: %s", schedd, error)
            return (connection and connection.reason) or None

    async def _connect(self, daemon: str, role: Role) -> Connection:
        async with self._connecting[daemon]:
            if daemon not in self._connections or self._connections[daemon][1].reason:
                await self._dial(daemon, role)
            return self._connections[daemon][1]

    async def _dial(self, daemon: str, role: Role) -> None:
        if not (self._tls and (host := self._hosts.get(daemon))):
            raise Unreachable(f"the pod of {daemon} is not running")
        try:
            async with asyncio.timeout(TIMEOUT):
                connection = await Connection.open(Address(host, COLLECTOR_PORT), self._tls, role)
        except TimeoutError:
            raise Unreachable(f"{daemon} does not answer") from None
        connection.keep_alive(HEARTBEAT)
        self._connections[daemon] = (host, connection)
        if daemon == COLLECTOR:
            self.held, self.session = None, self.session + 1

    def _connection(self, daemon: str) -> Connection:
        if daemon not in self._connections:
            raise Unreachable(f"not connected to {daemon}")
        return self._connections[daemon][1]
