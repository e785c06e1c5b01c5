"""Takes jobs in. A submission is queued whole or not at all, and once however often it is sent."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain

from condorpool.errors import Error
from condorpool.job import Status
from condorpool.job.submitters import Submitters
from condorpool.schedd.context import Schedd
from condorpool.schedd.services.transfers import Transfers
from condorpool.schedd.state.admission import Admission
from condorpool.schedd.state.site_rules import SiteRules
from condorpool.schedd.state.space import Kind, Reservation
from condorpool.schedd.state.staging import Parts, Staging
from condorpool.schedd.storage.writes import admission_writes
from condorpool.util.timeslice import in_slices, run_sliced
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.errors import Refusal
from condorpool.wire.messages.files import MAX_FILES, blobs_of, one_for_each_pack
from condorpool.wire.messages.queue import MAX_RESERVED, ReserveClusters, Stage, Submit

MAX_UNUSED = 1_000_000
"""Cluster ids that one user may have reserved and not used."""
MAX_PART_SECONDS = 3.0
"""Of processor time for one message, so that costly expressions cannot keep a schedd busy."""


class Submissions:
    """Hands out cluster ids, and admits the jobs that are sent under them."""

    def __init__(self, schedd: Schedd, routes: Routes, transfers: Transfers) -> None:
        self._schedd, self._transfers = schedd, transfers
        self._next = schedd.store.next_cluster
        self._reserved = schedd.store.reservations()
        self._unused = Counter(self._reserved.values())
        self._staging = Staging(schedd.memory)
        self._staged: dict[Connection, Parts | None] = {}
        self._admitting: dict[int, asyncio.Task[object]] = {}
        self._configure()
        schedd.daemon.on_settings(self._configure)
        routes.on(ReserveClusters, self._reserve)
        routes.on(Stage, self._stage)
        routes.on(Submit, self._submit)

    def _configure(self) -> None:
        self._submitters = Submitters(self._schedd.daemon.config)

    async def _reserve(self, connection: Connection, request: ReserveClusters) -> int:
        owner = connection.peer.name
        self._require_open()
        if not 0 < request.count <= min(MAX_RESERVED, MAX_UNUSED - self._unused[owner]):
            raise Error(f"one may reserve {MAX_RESERVED} ids at once, and {MAX_UNUSED} in all")
        self._schedd.note_step(owner, is_submitting=True)
        first, self._next = self._next, self._next + request.count
        self._reserved |= dict.fromkeys(ids := range(first, self._next), owner)
        self._unused[owner] += request.count
        self._schedd.state.reserve_clusters(ids, owner)
        await self._schedd.committer.flushed()
        return first

    def _require_open(self) -> None:
        daemon = self._schedd.daemon
        is_listed = daemon.name in daemon.network.schedds
        if not is_listed or daemon.name in daemon.settings.closed_schedds:
            raise Error(f"{daemon.name} is being removed, and takes no new jobs")
        self._schedd.require_room()

    def _parts_of(self, connection: Connection) -> Parts:
        if connection not in self._staged:
            connection.on_close(self._forget)
        parts = self._staged.get(connection) or Parts(connection.peer.name)
        self._staged[connection] = parts
        return parts

    def _stage(self, connection: Connection, request: Stage) -> None:
        self._take(self._parts_of(connection), request)

    def _take(self, parts: Parts, request: Stage | Submit) -> None:
        self._staging.add(parts, request.clusters, self._schedd.queue.counts[parts.owner].total())

    def _forget(self, connection: Connection) -> None:
        if parts := self._staged.pop(connection):
            self._staging.release(parts)

    def _new_admission(self, owner: str) -> Admission:
        daemon = self._schedd.daemon
        domain, limit = daemon.config.text("UID_DOMAIN"), "MAX_JOBS_PER_SUBMISSION"
        rules = SiteRules(daemon.config, daemon.name)
        most, on_demand = daemon.config.integer(limit), daemon.settings.on_demand
        return Admission(daemon.name, owner, domain, time.time(), most, rules, on_demand)

    def _submit(self, connection: Connection, request: Submit) -> asyncio.Future[list[str] | None]:
        parts, self._staged[connection] = self._parts_of(connection), None
        self._take(parts, request)
        self._schedd.note_step(parts.owner, is_submitting=True)
        release = self._transfers.take(connection, None)
        # Once begun, it is seen through even if the submitter goes away.
        task = asyncio.create_task(self._admit(parts, request))
        self._schedd.admissions.add(task)
        task.add_done_callback(self._schedd.admissions.remove)
        task.add_done_callback(lambda _: release())
        return asyncio.shield(task)

    async def _admit(self, parts: Parts, request: Submit) -> list[str] | None:
        admission, is_queued = self._new_admission(parts.owner), False
        try:
            await run_sliced(_build(admission, parts))
            admission.address_to(request.courier, request.host)
            await self._enqueue(admission)
            is_queued = True
        finally:
            await run_sliced(_free(admission, is_queued))
            self._staging.release(parts)
        return admission.rules.warnings if admission.rules and request.wants_warnings else None

    async def _enqueue(self, admission: Admission) -> None:
        ids = list(admission.clusters)
        while earlier := {self._admitting[id] for id in self._admitting.keys() & ids}:
            await asyncio.wait(earlier)
        task = asyncio.current_task()
        assert task is not None
        self._admitting.update(dict.fromkeys(ids, task))
        room = Reservation(admission.owner, Kind.INPUT)
        sets = {name for cluster in admission.clusters.values() for name in cluster.input_sets()}
        for name in sets:
            self._schedd.queue.hold_input_set(name, admission)
        try:
            await run_sliced(self._drop_repeats(admission))
            if admission.clusters:
                await self._check(admission)
                self._schedd.space.grow(room, admission.size)
                await self._schedd.committer.write(partial(admission_writes, admission))
                await run_sliced(self._add(admission))
                self._schedd.note_step(admission.owner)
                self._schedd.committer.notify()
        finally:
            self._schedd.space.release(room)
            for name in sets:
                self._schedd.queue.release_input_set(name, admission)
            for id in ids:
                del self._admitting[id]

    def _drop_repeats(self, admission: Admission) -> Iterator[None]:
        for id in list(admission.clusters):
            if not self._is_new(id, admission.owner):
                yield from admission.free(id, is_queued=False)

    def _add(self, admission: Admission) -> Iterator[None]:
        for cluster in admission.clusters.values():
            self._unused[self._reserved.pop(cluster.id)] -= 1
            self._schedd.state.add(cluster)
            yield None
            for manifest in admission.manifests[cluster.id].values() if cluster.dag else ():
                for blob in blobs_of(manifest.files):
                    self._transfers.retain(cluster.owner, cluster.dag, blob)
                    yield None

    def _is_new(self, id: int, owner: str) -> bool:
        """An id that was handed out and is no longer reserved has been used."""
        handed_out = 0 < id < self._next
        if handed_out and id not in self._reserved and self._schedd.store.is_forgotten(id):
            raise Error(f"cluster {id} was lost when the queue was restored; submit its jobs again")
        holder = handed_out and (self._reserved.get(id) or self._schedd.store.owner_of(id) or owner)
        if holder != owner:
            raise Error(f"cluster {id} was not reserved by {owner}")
        return id in self._reserved

    async def _check(self, admission: Admission) -> None:
        self._require_open()
        limit = self._schedd.daemon.config.integer("MAX_JOBS_PER_OWNER")
        if self._schedd.queue.counts[admission.owner].total() + admission.jobs > limit:
            rule = f"{admission.owner} may have at most {limit} jobs (MAX_JOBS_PER_OWNER)"
            raise Refusal(rule, may_pass=admission.jobs < limit)
        if self._submitters.has_closed_groups:
            await run_sliced(self._check_groups(admission))
        async for missing in in_slices(self._missing_files(admission)):
            if missing:
                raise Error(f"the input {missing[0]} was not uploaded whole")
        self._schedd.space.require(Reservation(admission.owner, Kind.INPUT), admission.size)
        self._schedd.require_room(2 * admission.size)  # to the log, and then to the file
        self._refuse_nodes_of_held_dags(admission)

    def _check_groups(self, admission: Admission) -> Iterator[None]:
        """This is for the clear error. The negotiator enforces the rule, also after an edit."""
        for cluster in admission.clusters.values():
            varies = "accountinggroup" in cluster.state.varying
            for ad in (job.ad for job in cluster.jobs.values()) if varies else [cluster.ad]:
                named = ad.text("AccountingGroup")
                if group := self._submitters.forbidden_group(admission.owner, named):
                    raise Error(
                        f"{admission.owner} may not use the accounting group {group} "
                        f"(GROUP_USERS_{group})"
                    )
                yield None

    def _refuse_nodes_of_held_dags(self, admission: Admission) -> None:
        """A hold that comes later waits for this admission, and so finds its nodes."""
        unheld = (
            each
            for each in admission.clusters.values()
            if each.counts[Status.HELD] < len(each.jobs)
        )
        for id in {cluster.dag for cluster in unheld}:
            dag = self._schedd.queue.find((id, 0))
            if (
                dag
                and dag.status == Status.HELD
                and dag.cluster.is_dag
                and dag.cluster.owner == admission.owner
            ):
                raise Refusal(f"DAG {id} is held")

    def _missing_files(self, admission: Admission) -> Iterator[str | None]:
        for id in admission.clusters:
            for owner, _, files in admission.manifests[id].values():
                if len(files) > MAX_FILES:
                    raise Error(f"a job may have at most {MAX_FILES} input files")
                yield None
                for file in one_for_each_pack(files):
                    yield file.name if self._schedd.spool.lacks(owner, file) else None


def _build(admission: Admission, parts: Parts) -> Iterator[None]:
    limit = MAX_PART_SECONDS * (5 if admission.rules else 1)  # a site's rules may run for each job
    for message in parts.take():
        spent, resumed = 0.0, time.thread_time()
        for _ in chain.from_iterable(map(admission.add, message)):
            if (spent := spent + time.thread_time() - resumed) > limit:
                raise Error("the expressions of these jobs take too long to evaluate")
            yield None
            resumed = time.thread_time()


def _free(admission: Admission, is_queued: bool) -> Iterator[None]:
    for id in list(admission.clusters):
        yield from admission.free(id, is_queued)
