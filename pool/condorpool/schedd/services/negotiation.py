"""Keeps the negotiator told of this schedd's demand, and takes its proposals."""

import asyncio
import heapq
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest
from operator import attrgetter

from condorpool.job.images import is_for_on_demand
from condorpool.schedd.context import Schedd
from condorpool.schedd.state.autoclusters import Autocluster
from condorpool.schedd.state.bulk import FEW_JOBS
from condorpool.schedd.state.jobs import without_secrets
from condorpool.util.backoff import Backoff
from condorpool.util.timeslice import in_slices
from condorpool.wire.codec import pack
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.errors import WireError
from condorpool.wire.identity import Role
from condorpool.wire.messages.negotiator import (
    HoldAutocluster,
    Proposals,
    QueryDemand,
    ResourceRequest,
    RetireClaims,
    Significant,
)

HEARTBEAT, DIAL_TIMEOUT = 5.0, 10.0
ROUTINE_INTERVAL = 0.1
"""How often claims are checked for silence, and news that is not urgent is sent."""
MAX_SAMPLES, MAX_SAMPLE_BYTES = 2000, 12 << 20

log = logging.getLogger(__name__)


class Negotiation:
    """The schedd's link to the negotiator."""

    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self._schedd = schedd
        self._state = schedd.state
        self._autoclusters = schedd.queue.autoclusters
        self._link: Connection | None = None
        self._dial: asyncio.Timeout | None = None
        self._news = asyncio.Event()
        self._after_pause: asyncio.TimerHandle | None = None
        schedd.daemon.on_replaced(self._redial)
        schedd.committer.after_commit.append(self._check_for_news)
        routes.on(QueryDemand, self._query)

    async def connect(self) -> None:
        routes, backoff, daemon = Routes(), Backoff(), self._schedd.daemon
        routes.on(Proposals, self._receive)
        routes.on(RetireClaims, self._receive)
        routes.on(Significant, self._receive)
        routes.on(HoldAutocluster, self._receive)
        while True:
            with suppress(WireError, TimeoutError):
                try:
                    async with asyncio.timeout(DIAL_TIMEOUT) as self._dial:
                        link = await daemon.dial(daemon.network.negotiator, Role.NEGOTIATOR, routes)
                finally:
                    self._dial = None
                link.keep_alive(HEARTBEAT)
                self._link = link
                self._state.demand.restart(self._state.claims.values())
                self._news.set()
                await link.wait_closed()
                log.warning("lost the negotiator: %s", link.reason)
                backoff.reset()
            await asyncio.sleep(backoff.next())

    def _redial(self, replaced: str) -> None:
        """The link, or the dial in progress, may lead to the old pod."""
        if replaced == Role.NEGOTIATOR.value:
            if self._dial and not self._dial.expired():
                self._dial.reschedule(0)
            if self._link:
                self._link.close("its pod was replaced")

    async def report(self) -> None:
        while True:
            await self._news.wait()
            self._news.clear()
            await self._send()
            if self._has_backlog():
                await self._sort_backlog()

    async def _sort_backlog(self) -> None:
        if not self._gives_way():
            async for _ in in_slices(self._state.sort_backlog()):
                await self._send()
                if self._gives_way():
                    return
            self._news.set()

    def _gives_way(self) -> bool:
        """Whether the backlog is all bulk work, and is left until a pause has ended."""
        schedd, owners = self._schedd, self._autoclusters.backlog.owners
        pause = schedd.pauses.of_work("", schedd.queue.clock.steady())
        if not (pause and owners) or min(map(schedd.jobs_of, owners)) <= FEW_JOBS:
            return False
        if self._after_pause:
            self._after_pause.cancel()
        self._after_pause = asyncio.get_running_loop().call_later(pause, self._news.set)
        return True

    async def tick(self) -> None:
        while True:
            await asyncio.sleep(ROUTINE_INTERVAL)
            async for _ in in_slices(self._state.check_claims()):
                self._news.set()  # a job that is due does not wait for all the others
            self._news.set()

    def _has_backlog(self) -> bool:
        return bool(self._autoclusters.backlog or self._autoclusters.noops)

    async def _send(self) -> None:
        link, parts = self._link, self._state.demand.take()
        if link:
            with suppress(WireError):  # the next link begins with a whole report
                for part in parts:
                    link.send(part)
                    if part.more:
                        await link.drain()

    def _check_for_news(self) -> None:
        if self._state.demand.urgent or self._has_backlog():
            self._news.set()

    def _receive(
        self, _: Connection, message: Proposals | RetireClaims | Significant | HoldAutocluster
    ) -> None:
        self._state.negotiated(message)
        self._news.set()

    async def _query(self, _: Connection, request: QueryDemand) -> list[ResourceRequest]:
        by_owner: dict[str, list[Autocluster]] = {}
        async for some in in_slices(iter(list(self._autoclusters.by_id.values()))):
            for each in some:
                if not request.only_on_demand or is_for_on_demand(each.ad):
                    by_owner.setdefault(each.ad.text("Owner"), []).append(each)
        samples = self._samples(by_owner.values())
        return [sample async for some in in_slices(samples) for sample in some]

    def _samples(self, by_owner: Iterable[list[Autocluster]]) -> Iterator[ResourceRequest]:
        """Owners in turn. Each has a whole job, as a new worker may look at any attribute."""
        largest = (heapq.nlargest(MAX_SAMPLES, own, key=attrgetter("idle")) for own in by_owner)
        in_turn, size = filter(None, chain.from_iterable(zip_longest(*largest))), 0
        for each in islice(in_turn, MAX_SAMPLES):
            is_paused = each.ad.get("Owner") in self._state.demand.paused
            if not is_paused and (idle := min(each.idle, self._state.room())) > 0:
                ad = without_secrets(each.first.ad).own()
                if (size := size + len(pack(ad))) > MAX_SAMPLE_BYTES:
                    return
                yield ResourceRequest(each.id, idle, each.priority, each.first.cluster.queued, ad)
