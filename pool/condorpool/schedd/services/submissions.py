"""Takes jobs in. A submission is queued whole or not at all, and once however often it is sent."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator

from condorpool.errors import Error
from condorpool.schedd.context import Schedd
from condorpool.schedd.pacing import in_turns
from condorpool.schedd.spool import blob_name
from condorpool.schedd.state.admission import Admission
from condorpool.schedd.writes import admission_writes
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.messages.files import MAX_FILES
from condorpool.wire.messages.queue import MAX_RESERVED, NewCluster, ReserveClusters, Stage, Submit

MAX_UNUSED = 1_000_000
"""Cluster ids that one user may have reserved and not used."""
MAX_PART_SECONDS = 3.0
"""Of processor time for one message, during which nobody else is served."""


class Submissions:
    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self._schedd = schedd
        self._next = schedd.store.next_cluster
        self._reserved = schedd.store.reservations()
        self._unused = Counter(self._reserved.values())
        self._staged: dict[Connection, Admission | str | None] = {}
        """What each connection has sent ahead, or why that was refused."""
        self._admitting: dict[int, asyncio.Task[None]] = {}
        routes.on(ReserveClusters, self._reserve)
        routes.on(Stage, lambda connection, request: self._stage(connection, request.clusters))
        routes.on(Submit, self._submit)

    async def _reserve(self, connection: Connection, request: ReserveClusters) -> int:
        owner = connection.peer.name
        self._require_open()
        if not 0 < request.count <= min(MAX_RESERVED, MAX_UNUSED - self._unused[owner]):
            raise Error(f"one may reserve {MAX_RESERVED} ids at once, and {MAX_UNUSED} in all")
        first, self._next = self._next, self._next + request.count
        rows = [(id, owner) for id in range(first, self._next)]
        self._reserved.update(rows)
        self._unused[owner] += request.count
        self._schedd.queue.journal.changes.reserved += rows
        await self._schedd.committer.flushed()
        return first

    def _require_open(self, size: int = 0) -> None:
        daemon = self._schedd.daemon
        if daemon.name in daemon.settings.closed_schedds:
            raise Error(f"{daemon.name} is being removed, and takes no new jobs")
        self._schedd.require_room(size)

    def _stage(self, connection: Connection, parts: list[NewCluster]) -> None:
        if connection not in self._staged:
            connection.on_close(self._forget)
        admission = self._staged.get(connection) or self._new_admission(connection.peer.name)
        # Parts may be in flight behind a bad one, and must not be queued without it.
        if isinstance(admission, str):
            raise Error(admission)
        check_time = _time_limit()
        try:
            for part in parts:
                admission.add(part, check_time)
        except Error as error:
            admission.abandon()
            self._staged[connection] = str(error)
            raise
        self._staged[connection] = admission

    def _forget(self, connection: Connection) -> None:
        if isinstance(admission := self._staged.pop(connection), Admission):
            admission.abandon()

    def _new_admission(self, owner: str) -> Admission:
        daemon = self._schedd.daemon
        domain, limit = daemon.config.text("UID_DOMAIN"), "MAX_JOBS_PER_SUBMISSION"
        return Admission(daemon.name, owner, domain, time.time(), daemon.config.integer(limit))

    def _submit(self, connection: Connection, request: Submit) -> asyncio.Future[None]:
        try:
            self._stage(connection, request.clusters)
        finally:
            admission, self._staged[connection] = self._staged[connection], None
        assert isinstance(admission, Admission)
        unpin = self._schedd.spool.unpinner((connection, None))
        # Once begun, it is seen through even if the submitter goes away.
        task = asyncio.create_task(self._admit(admission, request.courier))
        if unpin:
            task.add_done_callback(lambda _: unpin())
        return asyncio.shield(task)

    async def _admit(self, admission: Admission, courier: str) -> None:
        try:
            admission.address_to(courier)
            await self._drop_repeats(admission)
            if admission.clusters:
                await self._enqueue(admission)
        except Error:
            admission.abandon()
            raise

    async def _drop_repeats(self, admission: Admission) -> None:
        while earlier := {
            self._admitting[id] for id in self._admitting.keys() & admission.clusters
        }:
            await asyncio.wait(earlier)
        for id in list(admission.clusters):
            if not self._is_new(id, admission.owner):
                admission.drop(id)

    async def _enqueue(self, admission: Admission) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._admitting.update(dict.fromkeys(admission.clusters, task))
        try:
            await self._check(admission)
            await self._schedd.committer.write(admission_writes(admission))
            for cluster in admission.clusters.values():
                self._unused[self._reserved.pop(cluster.id)] -= 1
                self._schedd.queue.add(cluster)
            self._schedd.committer.notify()
        finally:
            for id in admission.clusters:
                del self._admitting[id]

    def _is_new(self, id: int, owner: str) -> bool:
        """An id that was handed out and is no longer reserved has been used."""
        handed_out = 0 < id < self._next
        holder = handed_out and (self._reserved.get(id) or self._schedd.store.owner_of(id) or owner)
        if holder != owner:
            raise Error(f"cluster {id} was not reserved by {owner}")
        return id in self._reserved

    async def _check(self, admission: Admission) -> None:
        self._require_open(2 * admission.size)  # it is written to the log, and then to the file
        limit = self._schedd.daemon.config.integer("MAX_JOBS_PER_OWNER")
        if self._schedd.queue.counts[admission.owner].total() + admission.jobs > limit:
            raise Error(f"{admission.owner} may have at most {limit} jobs (MAX_JOBS_PER_OWNER)")
        async for missing in in_turns(self._missing_files(admission)):
            if missing:
                raise Error(f"the input {missing[0]} was not uploaded")

    def _missing_files(self, admission: Admission) -> Iterator[str | None]:
        for id in admission.clusters:
            for owner, files in admission.parcels[id].values():
                if len(files) > MAX_FILES:
                    raise Error(f"a job may have at most {MAX_FILES} input files")
                for file in files:
                    there = not file.digest or self._schedd.spool.has(blob_name(owner, file.digest))
                    yield None if there else file.name


def _time_limit() -> Callable[[], None]:
    deadline = time.thread_time() + MAX_PART_SECONDS

    def check_time() -> None:
        if time.thread_time() > deadline:
            raise Error("the expressions of these jobs take too long to evaluate")

    return check_time
