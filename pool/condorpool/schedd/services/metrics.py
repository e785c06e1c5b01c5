"""Gives the operator the schedd's counters as they are on disk, and its present use and room."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from condorpool.job import Status
from condorpool.schedd.context import Schedd
from condorpool.schedd.state.counters import MAX_NAMES, TOTAL
from condorpool.schedd.state.journal import Subject
from condorpool.schedd.state.queue import totals_of
from condorpool.schedd.state.space import Kind
from condorpool.util.memory import resident
from condorpool.util.timeslice import run_sliced
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.messages.metrics import OTHERS, Figures, QueryMetrics, ScheddMetrics


class _Figures:
    """Figures by subject. Names that come too late are taken together, so counters go in first."""

    def __init__(self) -> None:
        self.of: dict[str, dict[str, Figures]] = {kind: {} for kind in ("", "user", "group")}

    def add(self, subject: Subject, figure: str, amount: float) -> None:
        named = self.of[subject.kind]
        name = subject.name if subject.name in named or len(named) <= MAX_NAMES else OTHERS
        named.setdefault(name, defaultdict(float))[figure] += amount


class Metrics:
    """Answers `QueryMetrics`, also while the disk refuses writes."""

    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self._schedd = schedd
        routes.on(QueryMetrics, self._query)

    async def _query(self, _: Connection, __: QueryMetrics) -> ScheddMetrics:
        schedd, figures = self._schedd, _Figures()
        for counter in schedd.store.counters():
            figures.add(*counter)
        await run_sliced(self._add_gauges(figures))
        disk = schedd.volume.usage()
        return ScheddMetrics(
            total=figures.of[""].get("", {}),
            users=figures.of["user"],
            groups=figures.of["group"],
            memory=resident(),
            memory_limit=schedd.memory.limit,
            volume_size=disk.size,
            volume_free=disk.free,
            spool_available=max(0, schedd.space.available("", Kind.INPUT)),
            paused_users=len(schedd.state.demand.paused),
            can_write=not schedd.journal.error,
        )

    def _add_gauges(self, figures: _Figures) -> Iterator[None]:
        schedd, queue = self._schedd, self._schedd.queue
        for owner in list(queue.counts):
            if counts := totals_of(queue.counts[owner]):
                for status in (Status.IDLE, Status.RUNNING, Status.HELD):
                    figures.add(
                        Subject("user", owner), f"jobs:{status.name.lower()}", counts[status]
                    )
            yield None
        for owner, usage in schedd.space.stored.items():
            figures.add(Subject("user", owner), "spool", usage.total())
            for kind, size in usage.items():
                figures.add(TOTAL, f"spool:{kind}", size)
            yield None
        cpus = Counter[tuple[str, str]]()
        for worker in list(schedd.state.workers.values()):
            for attempt in worker.attempts:
                if job := queue.find(attempt[:2]):
                    ad = job.ad
                    cpus[job.cluster.owner, queue.counters.group_of(ad)] += ad.integer(
                        "CpusProvisioned"
                    )
            yield None
        for (owner, group), count in cpus.items():
            figures.add(Subject("user", owner), "cpus", count)
            if group:
                figures.add(Subject("group", group), "cpus", count)
