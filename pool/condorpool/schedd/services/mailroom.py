"""Hands each courier its events, and lets jobs go once their outputs have been written."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from condorpool.daemon.pacing import in_turns
from condorpool.errors import Error
from condorpool.job.events import DELIVERY, ROUTING, EventKind
from condorpool.schedd.context import Schedd
from condorpool.schedd.services.access import compile_constraint, may_change, own_job
from condorpool.schedd.state.jobs import Job, Mailbox
from condorpool.schedd.state.journal import Letter
from condorpool.schedd.state.queue import values_of
from condorpool.wire.codec import unpack
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.identity import Identity
from condorpool.wire.messages.delivery import (
    Acknowledge,
    Delivered,
    Event,
    FetchMail,
    Mail,
    Undelivered,
)
from condorpool.wire.messages.queue import Selection
from condorpool.wire.messages.worker import StreamOutput

MAX_EVENTS, MAX_BYTES = 2000, 4 << 20
"""Of a mail with more than one event. A submit event counts as a tenth of its jobs."""
MAX_WAIT = 300.0
MAX_STREAMED = 64 << 20
"""Bytes of streamed output that may wait for one courier."""
_FILE_OVERHEAD = 120


class Mailroom:
    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self._schedd = schedd
        self._committed = asyncio.Event()
        self._streamed: Counter[Mailbox] = Counter()
        schedd.committer.after_commit.append(self._wake)
        routes.on(FetchMail, self._fetch)
        routes.on(Acknowledge, self._acknowledge)
        routes.on(Undelivered, lambda c, request: self._undelivered(request.selection, c.peer))
        routes.on(Delivered, self._delivered)
        routes.on(StreamOutput, self._stream)

    def _wake(self) -> None:
        self._committed.set()
        self._committed.clear()

    async def _fetch(self, connection: Connection, request: FetchMail) -> Mail:
        mailbox = Mailbox(connection.peer.name, request.courier)
        mail = await self._gather(mailbox)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(max(0.0, request.wait), MAX_WAIT)):
                while not mail.events:
                    await self._committed.wait()
                    mail = await self._gather(mailbox)
        return mail

    async def _gather(self, mailbox: Mailbox) -> Mail:
        schedd = self._schedd
        mail = Mail(schedd.store.uuid, 0, [], schedd.queue.outstanding[mailbox])
        if not mail.outstanding:
            await schedd.committer.flushed()  # "nothing more" must not overtake the last event
        weight = size = 0
        for letter in schedd.store.letters(mailbox, MAX_EVENTS + 1, MAX_BYTES):
            event = unpack(letter.event, Event)
            size += len(letter.event)
            if letter.parcel:
                event.files = schedd.store.parcel(letter.parcel)
                size += sum(len(f.data) + len(f.name) + _FILE_OVERHEAD for f in event.files)
            if mail.events and (weight >= MAX_EVENTS or size > MAX_BYTES):
                mail.more = True
                break
            weight += 1 + event.count // 10
            mail.events.append(event)
            mail.cursor = letter.serial
        return mail

    async def _acknowledge(self, connection: Connection, request: Acknowledge) -> None:
        schedd, mailbox = self._schedd, Mailbox(connection.peer.name, request.courier)
        if request.queue != schedd.store.uuid or request.cursor > schedd.store.last_letter():
            return  # it is not about any mail of this queue
        parcels = schedd.store.parcels_until(mailbox, request.cursor)
        schedd.lifecycle.acknowledged(parcels, dict(request.failures))
        schedd.queue.journal.changes.acknowledged.append((mailbox, request.cursor))
        self._streamed.pop(mailbox, None)
        await schedd.committer.flushed()

    async def _undelivered(self, selection: Selection, person: Identity) -> AsyncIterator[Event]:
        async for jobs in in_turns(self._awaiting(selection, person)):
            await self._schedd.committer.flushed()
            for job in jobs:
                if files := self._schedd.store.parcel(job.undelivered):
                    ad = values_of(job.ad, (*ROUTING, *DELIVERY))
                    yield Event(
                        EventKind.TERMINATED, job.id, job.ad.number("CompletionDate"), ad, files
                    )

    def _awaiting(self, selection: Selection, person: Identity) -> Iterator[Job | None]:
        accepts = compile_constraint(selection.constraint)
        for job in self._schedd.queue.candidates(selection, person.name):
            mine = job.undelivered and may_change(person, job.cluster.owner)
            yield job if mine and accepts(job.ad) else None

    async def _delivered(self, connection: Connection, request: Delivered) -> None:
        queue = self._schedd.queue
        for job in [own_job(queue, connection.peer, id) for id in request.jobs if queue.find(id)]:
            if job.undelivered:
                self._schedd.lifecycle.delivered(job)
        await self._schedd.committer.flushed()

    async def _stream(self, connection: Connection, request: StreamOutput) -> None:
        schedd, piece = self._schedd, request.piece
        job = schedd.presence.running(connection, request.attempt)
        if job is None or not (mailbox := job.cluster.mailbox).courier:
            return
        if piece.digest or self._streamed[mailbox] > MAX_STREAMED:
            raise Error("the job's courier is too far behind")
        schedd.require_room(len(piece.data))
        self._streamed[mailbox] += len(piece.data) + _FILE_OVERHEAD
        ad = values_of(job.ad, (*ROUTING, *DELIVERY))
        event = Event(EventKind.OUTPUT, job.id, schedd.queue.clock.wall(), ad, [piece])
        schedd.queue.journal.changes.letters.append(Letter(mailbox, event))
        await schedd.committer.flushed()
