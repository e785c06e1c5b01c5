"""Keeps the graphs that DAGs' runners send, and shows them to anyone who may see the queue."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from condorpool.errors import Error
from condorpool.schedd.context import Schedd
from condorpool.schedd.services.access import may_change
from condorpool.schedd.state.space import Kind, Reservation
from condorpool.schedd.storage.committer import CannotStore
from condorpool.schedd.storage.dag_graphs import drop_writes, update_writes
from condorpool.util.timeslice import in_slices
from condorpool.wire.codec import pack, portions, unpack
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.messages.dags import (
    MAX_PARTS,
    DagHeader,
    DagPage,
    DagPart,
    QueryDag,
    UpdateDag,
)

ENDED_SHARE = 0.1
"""So much of the volume may be taken by the graphs of DAGs that have left the queue."""
EXPIRY_INTERVAL = 10.0
MAX_HEADER = 16 << 10
FEW_PARTS = 8
"""An update with more is bulk work."""


class DagGraphs:
    """Answers `UpdateDag` and `QueryDag`."""

    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self._schedd, self._graphs = schedd, schedd.store.dag_graphs
        routes.on(UpdateDag, self._update)
        routes.on(QueryDag, self._query)

    async def expire(self) -> None:
        """Nobody can remove a DAG from the history, so old graphs must make way by themselves."""
        while True:
            await asyncio.sleep(EXPIRY_INTERVAL)
            with suppress(CannotStore):
                for dag in self._graphs.excess(int(ENDED_SHARE * self._schedd.space.volume_size)):
                    await self._schedd.committer.write(partial(drop_writes, dag))

    async def _update(self, connection: Connection, request: UpdateDag) -> float:
        schedd, dag, header = self._schedd, request.cluster, pack(request.header)
        if len(request.parts) > FEW_PARTS:
            await schedd.give_way(connection.peer.name)
        owner = schedd.store.owner_of_dag(dag, request.journal)
        if owner is None or not may_change(connection.peer, owner):
            raise Error(f"job {dag}.0 is not this DAG's")
        parts = {part.number: part for part in request.parts}
        if len(header) > MAX_HEADER or not all(0 <= number < MAX_PARTS for number in parts):
            raise Error("this DAG is too large for the schedd to keep its graph")
        rows = [
            (number, any(node.state == "failed" for node in part.nodes), pack(part))
            for number, part in parts.items()
        ]
        before, size = self._graphs.header(dag), len(header) + sum(len(row[2]) for row in rows)
        room = Reservation(owner, Kind.INPUT)
        try:
            schedd.space.grow(room, size - len(before or b"") - self._graphs.size_of(dag, [*parts]))
            await schedd.committer.write(partial(update_writes, dag, header, rows))
        finally:
            if room.size:
                schedd.space.release(room)
        return unpack(before, DagHeader).updated if before else 0.0

    async def _query(self, connection: Connection, query: QueryDag) -> AsyncIterator[DagPage]:
        owner = self._schedd.store.owner_of_dag(query.cluster)
        if owner is None or not (stored := self._graphs.header(query.cluster)):
            return
        header = unpack(stored, DagHeader)
        yield DagPage(header)
        async for parts in in_slices(self._parts(query, may_change(connection.peer, owner))):
            for portion in portions(parts):
                yield DagPage(header, portion)

    def _parts(self, query: QueryDag, with_messages: bool) -> Iterator[DagPart]:
        for body in self._graphs.parts(query.cluster, query.only_failed):
            part = unpack(body, DagPart)
            for node in () if with_messages else part.nodes:
                node.failures = [replace(failure, message="") for failure in node.failures]
            yield part
