"""Hands each courier its events, and completes jobs once their outputs have been written."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from condorpool.job import Status
from condorpool.job.events import DELIVERY, ROUTING, EventKind
from condorpool.schedd.context import Schedd
from condorpool.schedd.services.access import compile_constraint, may_change, own_job
from condorpool.schedd.state.jobs import Job, Mailbox, job_of_manifest
from condorpool.schedd.state.queue import values_of
from condorpool.util.timeslice import in_slices
from condorpool.wire.codec import unpack
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.identity import Identity
from condorpool.wire.messages.delivery import (
    FIRST_VERSION_WITH,
    Acknowledge,
    ConfirmOutputs,
    CurrentOutputs,
    Delivered,
    Event,
    EventBatch,
    FetchEvents,
    Undelivered,
)
from condorpool.wire.messages.files import File
from condorpool.wire.messages.queue import Selection

MAX_EVENTS, MAX_BYTES = 2000, 4 << 20
"""Of a batch with more than one event. A submit event counts as a tenth of its jobs."""
MAX_BLOBS = 64 << 20
"""Bytes of blobs after which a batch ends, so that their room in the spool is soon free again."""
MAX_WAIT = 300.0


class Delivery:
    """The schedd's side of `wire.messages.delivery`."""

    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self._schedd = schedd
        self._committed = asyncio.Event()
        self._couriers: dict[Connection, Mailbox] = {}
        self._presence = schedd.state.presence
        schedd.committer.after_commit.append(self._wake)
        routes.on(FetchEvents, self._fetch)
        routes.on(CurrentOutputs, self._current)
        routes.on(ConfirmOutputs, self._confirm)
        routes.on(Acknowledge, self._acknowledge)
        routes.on(Undelivered, lambda c, request: self._undelivered(request.selection, c.peer))
        routes.on(Delivered, self._delivered)

    def _wake(self) -> None:
        self._committed.set()
        self._committed.clear()

    async def _fetch(self, connection: Connection, request: FetchEvents) -> EventBatch:
        mailbox = Mailbox(connection.peer.name, request.courier)
        if is_first := connection not in self._couriers:
            self._couriers[connection] = mailbox
            self._presence.connected(mailbox)
            connection.on_close(lambda gone: self._presence.disconnected(self._couriers.pop(gone)))
        self._presence.heard(self._couriers[connection])
        batch = await self._gather(mailbox, request.skip)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(max(0.0, request.wait), MAX_WAIT)):
                while not batch.events:
                    await self._committed.wait()
                    batch = await self._gather(mailbox, request.skip)
        for event in batch.events:
            if connection.version < FIRST_VERSION_WITH.get(event.kind, 0):
                event.kind = EventKind.OUTPUT  # which it acknowledges, and does not log
        batch.local = self._schedd.state.local.has_work(mailbox)
        if is_first:
            batch.dags = self._dags_of(mailbox)
        return batch

    def _dags_of(self, mailbox: Mailbox) -> list[int]:
        dags = (cluster for cluster in self._schedd.queue.clusters.values() if cluster.is_dag)
        return [
            dag.id
            for dag in dags
            if dag.mailbox == mailbox and (dag.counts[Status.RUNNING] or dag.counts[Status.HELD])
        ]

    async def _gather(self, mailbox: Mailbox, skip: list[int]) -> EventBatch:
        schedd = self._schedd
        batch = EventBatch(schedd.store.uuid, 0, [], schedd.queue.outstanding[mailbox])
        if not batch.outstanding:
            await schedd.committer.flushed()  # "nothing more" must not overtake the last event
        weight = size = blobs = 0
        for stored in schedd.store.events(mailbox, MAX_EVENTS + 1, MAX_BYTES, skip):
            size += len(stored.event) + len(stored.files or b"")
            if batch.events and (weight >= MAX_EVENTS or size > MAX_BYTES or blobs > MAX_BLOBS):
                batch.more = True
                break
            event = unpack(stored.event, Event)
            if stored.files:
                event.files, event.serial = unpack(stored.files, list[File]), stored.serial
                blobs += sum(file.size for file in event.files)
            weight += 1 + event.count // 10
            batch.events.append(event)
            batch.cursor = event.number = stored.serial
        return batch

    async def _current(self, connection: Connection, request: CurrentOutputs) -> list[int]:
        await self._schedd.committer.flushed()
        mailbox = Mailbox(connection.peer.name, request.courier)
        events = self._schedd.store.events_with_files(mailbox, request.cursor)
        return [serial for serial, _, has_files in events if has_files]

    async def _confirm(self, connection: Connection, request: ConfirmOutputs) -> list[int]:
        mailbox = Mailbox(connection.peer.name, request.receipt.courier)
        if not self._settle(mailbox, request.receipt):
            return []
        await self._schedd.committer.flushed()
        events = self._schedd.store.events_with_files(mailbox, request.receipt.cursor)
        return [serial for serial, _, has_files in events if not has_files]

    async def _acknowledge(self, connection: Connection, receipt: Acknowledge) -> None:
        if self._settle(mailbox := Mailbox(connection.peer.name, receipt.courier), receipt):
            self._schedd.state.acknowledge(mailbox, receipt.cursor, receipt.skip)
            await self._schedd.committer.flushed()

    def _settle(self, mailbox: Mailbox, receipt: Acknowledge) -> bool:
        """Act on what became of the files of these events, unless they are another queue's."""
        schedd, failures = self._schedd, dict(receipt.failures)
        if receipt.queue != schedd.store.uuid or receipt.cursor > schedd.store.last_event():
            return False
        skipped = set(receipt.skip)
        for serial, manifest, _ in schedd.store.events_with_files(mailbox, receipt.cursor):
            if serial in skipped:
                continue
            job = schedd.queue.find(job_of_manifest(manifest))
            if job is None or job.undelivered != manifest:
                schedd.state.drop_output(manifest)
            elif job.status != Status.TRANSFERRING_OUTPUT:
                pass  # it has just been held over this very delivery
            elif job.id in failures:
                schedd.state.undeliverable(job, failures[job.id], schedd.is_whole(job, manifest))
            else:
                schedd.state.delivered(job)
        return True

    async def _undelivered(self, selection: Selection, user: Identity) -> AsyncIterator[Event]:
        async for jobs in in_slices(self._awaiting(selection, user)):
            await self._schedd.committer.flushed()
            for job in jobs:
                if files := self._schedd.store.manifest(job.undelivered):
                    ad = values_of(job.ad, (*ROUTING, *DELIVERY))
                    yield Event(
                        EventKind.TERMINATED, job.id, job.ad.number("CompletionDate"), ad, files
                    )

    def _awaiting(self, selection: Selection, user: Identity) -> Iterator[Job | None]:
        accepts = compile_constraint(selection.constraint)
        for job in self._schedd.queue.candidates(selection, user.name):
            mine = job.undelivered and may_change(user, job.cluster.owner)
            yield job if mine and accepts(job.ad) else None

    async def _delivered(self, connection: Connection, request: Delivered) -> None:
        queue, state = self._schedd.queue, self._schedd.state
        failures = dict(request.failures)
        ids = filter(queue.find, dict.fromkeys([*request.jobs, *failures]))
        for job in [own_job(queue, connection.peer, id) for id in ids]:
            if job.undelivered and job.id not in failures:
                state.delivered(job)
            elif job.undelivered and not self._schedd.is_whole(job, job.undelivered):
                state.undeliverable(job, failures[job.id], are_outputs_whole=False)
        await self._schedd.committer.flushed()
