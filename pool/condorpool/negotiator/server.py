"""The negotiator's I/O: it listens, follows the collector, and runs a round after each change.

Nothing here waits on a peer. What arrives is queued, and enters the pool only between rounds, so a
round sees one state of it. All long work is done in slices, between which the event loop runs.
"""

import asyncio
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from condorpool.classad.budget import DAEMON_STEPS, METER, Budget
from condorpool.daemon.process import Daemon
from condorpool.daemon.saved import EXIT_TIMEOUT, Saver
from condorpool.daemon.uplink import Feed, Uplink
from condorpool.errors import Error
from condorpool.negotiator import reports, store
from condorpool.negotiator.explain.idle import check, explain
from condorpool.negotiator.matching.cycle import ROUND_SIZE, Match, negotiate
from condorpool.negotiator.matching.rebalancing import Recalled, rebalance
from condorpool.negotiator.matching.screening import screen
from condorpool.negotiator.policy import Policy
from condorpool.negotiator.slots.index import Work
from condorpool.negotiator.slots.on_demand import Models
from condorpool.negotiator.state.pool import Pool
from condorpool.util.durable import replace_file
from condorpool.util.timeslice import in_slices, result_of
from condorpool.wire.address import Address
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.identity import Role
from condorpool.wire.messages.collector import GetSavedState
from condorpool.wire.messages.negotiator import (
    MAX_CHECKED,
    CheckJobs,
    Demand,
    EditAccount,
    Explain,
    FindUnknown,
    HoldAutocluster,
    Proposal,
    QueryBounds,
    QueryShares,
    RetireClaims,
    Shares,
    Significant,
)
from condorpool.wire.messages.shard import Change

TICK = 0.1
"""Seconds between looks at the pool's deadlines."""
REVIEW_INTERVAL = 0.25
FIRST_REVIEW = 1.0
"""Seconds after the start in which to hear of free slots, before anything is taken back."""
REVIEW_DUTY = 0.1
"""The most of its time that the negotiator spends on reviews."""
TIDY_INTERVAL = 1.0
SAVE_INTERVAL = 2.0
USAGE_INTERVAL = 60.0
"""The least seconds between two versions for the operator that differ only in usage."""
EDIT_TIMEOUT = 10.0
"""Seconds that an admin waits for the operator to store an edit."""
MAX_BACKLOG = 2_000_000
"""Events that may wait for a round to end. Past that, the negotiator starts afresh."""

log = logging.getLogger(__name__)
Event = Callable[[], Iterable[None] | None]


_BOOTED = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def _now() -> float:
    """The time of day, but proof against the setting of the clock."""
    return _BOOTED + time.clock_gettime(time.CLOCK_BOOTTIME)


class Server:
    """The negotiator daemon: it queues events for the `Pool`, and sends what the rounds decide."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._file = daemon.dir / "accounts.json"
        self._pool = Pool(Policy(daemon.config), secrets.token_hex(8))
        accountant, uid, saved = self._pool.accountant, daemon.settings.uid, daemon.arguments.saved
        store.restore(self._pool, self._file, uid, _now(), saved)
        self._saver = Saver(lambda: store.dump_compressed(accountant, uid, _now()), saved)
        self._usage_mark = store.usage_mark(accountant, _now())
        self._next_usage_version = 0.0
        self._feed = Feed(daemon, ["Machine", "WorkerGroup"], self._on_change)
        self._synced = False
        """Whether the pool has taken in all that every shard had."""
        self._uplink = Uplink(daemon)
        self._links: dict[str, Connection] = {}
        self._events: deque[Event] = deque()
        self._wake = asyncio.Event()
        self._saving = asyncio.Lock()
        self._saved = b""
        self._significant = Significant([])
        self._attrs_version = -1
        self._next_review = time.monotonic() + FIRST_REVIEW
        self._next_tidying = 0.0
        self._stats = reports.CycleStats()

    async def run(self) -> None:
        daemon, routes = self._daemon, Routes()
        routes.on(Demand, lambda link, demand: self._post(partial(self._report, link, demand)))
        routes.on(Explain, self._explain)
        routes.on(CheckJobs, self._check)
        routes.on(FindUnknown, self._find_unknown)
        routes.on(QueryShares, self._shares)
        routes.on(QueryBounds, lambda _, query: reports.bounds(self._pool, query.jobs, _now()))
        routes.on(EditAccount, self._edit)
        routes.on(GetSavedState, self._saver.answer)
        daemon.on_settings(lambda: self._post(self._configure))
        self._configure()
        daemon.listen(Address.parse(daemon.network.negotiator).port, routes)
        matching = daemon.spawn(self._keep_matching())
        saving = daemon.spawn(self._keep_saving())
        for work in (self._feed.run, self._uplink.run):
            daemon.spawn(work())
        daemon.set_ready(True)
        await daemon.stopping.wait()
        matching.cancel()
        await self._try_to_save()
        saving.cancel()
        await self._uplink.close()
        self._note_usage()
        await self._saver.until_stored(EXIT_TIMEOUT)

    # Events.

    def _post(self, event: Event) -> None:
        self._events.append(event)
        self._wake.set()

    def _on_change(self, shard: int, change: Change) -> None:
        self._post(partial(self._pool.inventory.apply, shard, change))

    def _configure(self) -> None:
        daemon = self._daemon
        self._pool.configure(Policy(daemon.config), daemon.network.schedds, _now())
        self._pool.inventory.configure(Models(daemon.settings.config, daemon.settings.groups))
        self._attrs_version = -1
        self._publish()

    def _report(self, link: Connection, demand: Demand) -> Work[None]:
        name = demand.schedd
        if self._links.get(name) is not link:
            if link.reason:
                return
            if earlier := self._links.get(name):
                earlier.close("this schedd has connected again")
                self._pool.disconnect(name, _now())
            log.info("%s has connected", name)
            self._links[name] = link
            link.on_close(lambda _: self._post(partial(self._disconnected, name, link)))
            link.send(self._significant)
        yield from self._pool.report(demand, _now())

    def _disconnected(self, name: str, link: Connection) -> None:
        if self._links.get(name) is link:
            log.info("lost %s: %s", name, link.reason)
            del self._links[name]
            self._pool.disconnect(name, _now())

    def _take_events(self) -> Work[None]:
        if len(self._events) > MAX_BACKLOG:
            raise Error(f"over {MAX_BACKLOG} changes are waiting to be taken in")
        synced = self._feed.synced
        self._synced &= synced
        for _ in range(len(self._events)):
            yield from self._events.popleft()() or ()
            yield
        self._synced = synced

    # Rounds.

    async def _keep_matching(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            timer = loop.call_later(TICK, self._wake.set)
            await self._wake.wait()
            timer.cancel()
            self._wake.clear()
            # Deadlines are judged as of now, so that nobody is blamed for our own delays.
            heard_until = _now()
            await result_of(self._take_events())
            self._pool.advance(heard_until)
            if time.monotonic() >= self._next_tidying:
                await self._tidy(heard_until)
            self._announce_significant()
            await self._screen()
            if await self._match() >= ROUND_SIZE:
                self._wake.set()
            elif time.monotonic() >= self._next_review:
                await self._review()

    async def _tidy(self, now: float) -> None:
        began = time.monotonic()
        if self._synced:
            self._pool.inventory.significant_attrs.prune()
        await result_of(self._pool.expire_claims(self._synced, now))
        self._next_tidying = began + max(TIDY_INTERVAL, (time.monotonic() - began) / REVIEW_DUTY)

    def _announce_significant(self) -> None:
        significant_attrs = self._pool.inventory.significant_attrs
        is_whole = self._synced and bool(self._pool.inventory.slots)
        if (self._attrs_version, self._significant.whole) == (significant_attrs.version, is_whole):
            return
        self._attrs_version = significant_attrs.version
        names = sorted(significant_attrs.significant(self._pool.policy.slot_expressions()))
        if Significant(names, is_whole) != self._significant:
            self._significant = Significant(names, is_whole)
            for link in self._links.values():
                link.send(self._significant)

    async def _screen(self) -> None:
        async for held in in_slices(screen(self._pool, _now())):
            for want, reason in held:
                self._links[want.schedd.name].send(HoldAutocluster(want.id, reason))
        if self._pool.has_unscreened:
            self._wake.set()

    async def _match(self) -> int:
        began, count = time.monotonic(), 0
        async for matches in in_slices(negotiate(self._pool, _now())):
            count += len(matches)
            await self._propose(matches)
        self._stats.add_round(count, time.monotonic() - began)
        return count

    async def _propose(self, matches: list[Match]) -> None:
        if any(match.want.consumer.limits for match in matches):
            await self._try_to_save()  # a limit must hold even if this process dies next
        batches: dict[str, list[Proposal]] = {}
        for want, proposal in matches:
            batches.setdefault(want.schedd.name, []).append(proposal)
        for name, proposals in batches.items():
            self._links[name].send(self._pool.schedds[name].issue(proposals, _now()))

    async def _review(self) -> None:
        began = time.monotonic()
        async for recalled in in_slices(rebalance(self._pool, _now())):
            self._recall(recalled)
        pause = max(REVIEW_INTERVAL, (time.monotonic() - began) / REVIEW_DUTY)
        self._next_review = began + pause

    def _recall(self, recalled: list[Recalled]) -> None:
        batches: dict[tuple[str, float | None], list[str]] = {}
        for claim, schedd, preempt_after in recalled:
            batches.setdefault((schedd, preempt_after), []).append(claim)
        for (schedd, preempt_after), claims in batches.items():
            if preempt_after is not None:
                log.info("preempting %d jobs of %s", len(claims), schedd)
            self._links[schedd].send(RetireClaims(claims, preempt_after))

    # Questions. They read the pool without holding up the rounds.

    async def _explain(self, _: Connection, request: Explain) -> list[str]:
        work = explain(self._pool, request.job, request.schedd, self._synced, _now())
        return await result_of(work)

    async def _check(self, _: Connection, request: CheckJobs) -> list[str]:
        jobs = request.jobs[:MAX_CHECKED]
        if not self._synced:
            return ["" for _ in jobs]
        return [await result_of(check(self._pool.inventory, job)) for job in jobs]

    def _shares(self, *_: object) -> Shares:
        shares = reports.shares(self._pool, _now())
        heard = {name for name, each in self._pool.schedds.items() if not each.silent}
        shares.unheard = sorted(self._daemon.network.schedds.keys() - (heard & self._links.keys()))
        return shares

    def _find_unknown(self, _: Connection, request: FindUnknown) -> list[str]:
        known = {*self._links, *(slot.machine for slot in self._pool.inventory.slots.values())}
        return [name for name in request.names if not (self._synced and name in known)]

    async def _edit(self, link: Connection, request: EditAccount) -> None:
        if link.peer.role != Role.ADMIN:
            raise Error("only an admin may change an account")
        store.check_room(self._pool.accountant, request)
        self._pool.accountant.edit(request, _now())
        self._wake.set()
        self._usage_mark = store.usage_mark(self._pool.accountant, _now())
        self._saver.changed()
        await self._save()
        if not await self._saver.until_stored(EDIT_TIMEOUT):
            raise Error(
                "the change is in force, but the operator has not yet stored it: "
                "until it does, it would be lost with the negotiator's pod"
            )

    # Saving the accounts.

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(SAVE_INTERVAL)
            self._publish()
            if time.monotonic() >= self._next_usage_version:
                self._note_usage()
            await self._try_to_save()

    def _note_usage(self) -> None:
        if (mark := store.usage_mark(self._pool.accountant, _now())) != self._usage_mark:
            self._usage_mark = mark
            self._next_usage_version = time.monotonic() + USAGE_INTERVAL
            self._saver.changed()

    def _publish(self) -> None:
        own = self._daemon.ad() | {"MyAddress": f"<{self._daemon.network.negotiator}?noUDP>"}
        self._uplink.publish(own | reports.daemon_ad(self._pool, self._stats))

    async def _try_to_save(self) -> None:
        with suppress(Error):  # a full disk must not stop the matching
            await self._save()

    async def _save(self) -> None:
        async with self._saving:
            stored = store.dump(self._pool.accountant, self._daemon.settings.uid, _now())
            try:
                if stored != self._saved:
                    await asyncio.shield(asyncio.to_thread(replace_file, self._file, stored))
            except OSError as error:
                log.warning("cannot store the accounts: %s", error.strerror)
                raise Error(
                    f"the negotiator cannot store its accounts: {error.strerror}"
                ) from error
            self._saved = stored


async def serve(daemon: Daemon) -> None:
    Budget.steps, METER.clock = DAEMON_STEPS, time.monotonic
    await Server(daemon).run()
