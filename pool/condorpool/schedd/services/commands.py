"""Carries out users' changes to jobs, a few time slices' worth to each commit."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import count

from msgspec.structs import replace

from condorpool.errors import Error
from condorpool.job import JobId
from condorpool.schedd.context import Schedd
from condorpool.schedd.pacing import paced
from condorpool.schedd.services.access import compile_constraint, may_change, own_job, visible
from condorpool.schedd.state import actions
from condorpool.schedd.state.constraints import narrowed
from condorpool.schedd.state.file_edits import FileEdit
from condorpool.schedd.state.jobs import Job
from condorpool.schedd.state.journal import DagAction
from condorpool.schedd.state.memory import memory_for_edit
from condorpool.schedd.state.placement import placement_edit
from condorpool.schedd.state.queue import jobs_of
from condorpool.util.timeslice import run_sliced
from condorpool.wire.codec import pack
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.identity import Identity
from condorpool.wire.messages.queue import Act, Edit, FinishDag, Outcome, Result, Selection

SMALL_EDIT = 1 << 20
"""Bytes that an edit may add to the queue out of the room that is reserved for it."""
SLICES_PER_COMMIT = 5
UNWRITTEN = 32 << 20
"""About the most that those slices can add, which the disk does not show until their commit."""


class Commands:
    """Handles hold, release, remove, vacate and edit, and passes them on to a DAG's nodes."""

    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self._schedd = schedd
        self._dag_actions: asyncio.Queue[tuple[DagAction, asyncio.Lock]] = asyncio.Queue()
        """Each waits for the request that gave it, which may name some of the nodes itself."""
        for action in schedd.store.dag_actions():
            self._dag_actions.put_nowait((action, asyncio.Lock()))
        routes.on(Act, self._act)
        routes.on(Edit, self._edit)
        routes.on(FinishDag, self._finish_dag)

    async def pass_on(self) -> None:
        """Do to nodes what was done to their DAG.

        The action is stored in the same commit as the DAG's change, so it outlives the asker and
        this process. Carrying it out twice does no harm.
        """
        while True:
            action, busy = await self._dag_actions.get()
            async with busy:
                if self._schedd.admissions:
                    await asyncio.wait(self._schedd.admissions)
                await run_sliced(self._apply_to_nodes(action, busy))
            self._schedd.state.dag_action_applied()
            self._dag_actions.task_done()
            await asyncio.sleep(0)

    def _apply_to_nodes(self, action: DagAction, busy: asyncio.Lock) -> Iterator[None]:
        queue = self._schedd.queue
        nodes = sorted({*action.clusters, *queue.nodes.get(action.dag, ())})
        for cluster in filter(None, map(queue.clusters.get, nodes)):
            for job in jobs_of(cluster, None):
                self._act_on(job, action.request, action.user, busy)
                yield None

    async def _act(self, connection: Connection, request: Act) -> Outcome:
        user, busy, has_dags = connection.peer, asyncio.Lock(), False
        bare = replace(request, selection=Selection())

        def act(job: Job) -> Result:
            nonlocal has_dags
            has_dags |= job.cluster.is_dag
            return self._act_on(job, bare, user.name, busy)

        await self._let_arrive(request.selection)
        async with busy:
            outcome = await self._apply(request.selection, user, act)
        if has_dags:
            await self._dag_actions.join()
            await self._schedd.committer.flushed()
        return outcome

    async def _let_arrive(self, selection: Selection) -> None:
        """A DAG's new runner must not overtake the jobs that the last one sent as it died."""
        schedd = self._schedd
        if schedd.admissions and any(id not in schedd.queue.clusters for id, _ in selection.jobs):
            await asyncio.wait(schedd.admissions)

    def _act_on(self, job: Job, request: Act, user: str, busy: asyncio.Lock) -> Result:
        result, dag_action = self._schedd.state.act(job, request, user)
        if dag_action:
            self._dag_actions.put_nowait((dag_action, busy))
        return result

    async def _edit(self, connection: Connection, request: Edit) -> Outcome:
        actions.check_edit(request.attrs)
        size, added, growth = len(pack(request.attrs)), 0, 0
        rules = self._schedd.daemon.settings.on_demand

        def edit(job: Job) -> Result:
            nonlocal added
            try:
                placed = placement_edit(job, request.attrs, rules)
            except Error:
                return "wrong-status"  # it has started since the check
            if (added := added + size) > SMALL_EDIT:
                self._schedd.require_room(2 * min(added, UNWRITTEN))
            return self._schedd.state.edit(job, replace(request, attrs=request.attrs | placed))

        def check(job: Job) -> Result:
            nonlocal growth
            if refusal := FileEdit(job, request.attrs).refusal():
                raise Error(refusal)
            placement_edit(job, request.attrs, rules)
            growth += memory_for_edit(job, request.attrs)
            return "done"

        if request.attrs:
            async for _ in self._paced(request.selection, connection.peer, check):
                pass
        if growth:
            self._schedd.memory.reserve(growth, 0, 0, "Edit")
        try:
            return await self._apply(request.selection, connection.peer, edit)
        finally:
            self._schedd.memory.release(growth)

    async def _finish_dag(self, connection: Connection, request: FinishDag) -> None:
        job = own_job(self._schedd.queue, connection.peer, request.job)
        if not job.cluster.is_dag:
            raise Error(f"job {job} is not a DAG")
        self._schedd.state.finish_dag(job, request.exit_code)
        await self._schedd.committer.flushed()

    async def _apply(
        self, selection: Selection, user: Identity, change: Callable[[Job], Result]
    ) -> Outcome:
        self._schedd.committer.check()
        outcome, named, slices = Outcome(), set(selection.jobs), count(1)
        async for results in self._paced(selection, user, change):
            for id, result in results:
                outcome.counts[result] = outcome.counts.get(result, 0) + 1
                if id in named:
                    outcome.jobs.append((id, result))
            if next(slices) % SLICES_PER_COMMIT == 0:
                await self._schedd.committer.flushed()
        await self._schedd.committer.flushed()
        return outcome

    def _paced(
        self, selection: Selection, user: Identity, change: Callable[[Job], Result]
    ) -> AsyncIterator[list[tuple[JobId, Result]]]:
        return paced(self._results(selection, user, change), self._schedd.allowances, user.name)

    def _results(
        self, selection: Selection, user: Identity, change: Callable[[Job], Result]
    ) -> Iterator[tuple[JobId, Result] | None]:
        selection = narrowed(selection)
        accepts = compile_constraint(selection.constraint)
        for job in self._schedd.queue.candidates(selection, user.name):
            owner = job.cluster.owner
            if selection.constraint and not accepts(visible(user, owner, job.ad)):
                yield None
            else:
                yield job.id, change(job) if may_change(user, owner) else "denied"
