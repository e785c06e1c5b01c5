"""The jobs in the queue, and the one way in which they change.

`update` keeps the counts, the autoclusters and the journal in step with each job, and holds it to
the table of transitions.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from condorpool.classad import Attrs, ClassAd, Expr
from condorpool.classad.formats import long_line
from condorpool.classad.values import readable
from condorpool.job import JobId, Status, counted_as
from condorpool.job.events import (
    DELIVERY,
    DETAILS,
    INFORMATION,
    INFORMATION_ATTRS,
    ROUTING,
    EventKind,
    from_the_other_side,
)
from condorpool.job.results import LOG_ATTRIBUTES
from condorpool.schedd.state.autoclusters import Autoclusters
from condorpool.schedd.state.changed_jobs import ChangeLog
from condorpool.schedd.state.clock import Clock
from condorpool.schedd.state.constraints import cluster_filter
from condorpool.schedd.state.counters import Counters
from condorpool.schedd.state.jobs import (
    DEFERRED,
    INPUT_SET,
    TRANSITIONS,
    Cluster,
    Job,
    Mailbox,
    Resent,
    Run,
    job_of_manifest,
)
from condorpool.schedd.state.journal import Journal, Manifest, PendingEvent
from condorpool.schedd.state.space import Kind
from condorpool.wire.messages.delivery import Event
from condorpool.wire.messages.files import File
from condorpool.wire.messages.queue import WHOLE_CLUSTER, Selection

MAX_COMPUTED = 16 << 10
"""Characters that an event keeps of a text that an expression gave."""
MAX_INFORMATION_ATTRS, MAX_INFORMATION_LINE = 100, 1000


class Queue:
    """All clusters and jobs, with their counts and autoclusters."""

    def __init__(self, journal: Journal, clock: Clock) -> None:
        self.journal = journal
        self.clock = clock
        self.clusters: dict[int, Cluster] = {}
        self.autoclusters = Autoclusters(clock)
        self.counts: defaultdict[str, Counter[int]] = defaultdict(Counter)
        """For each owner, how many jobs have each status."""
        self.outstanding: Counter[Mailbox] = Counter()
        self.nodes: dict[tuple[str, int], set[int]] = {}
        """By owner and id of a DAG, the clusters of its nodes."""
        self.change_log = ChangeLog()
        self.counters = Counters(journal)
        self._set_holders: dict[str, set[object]] = {}
        self._outputs: dict[JobId, set[str]] = {}
        """The manifests of each job's outputs and streamed pieces. They may outlast the job."""

    @property
    def now(self) -> int:
        return int(self.clock.wall())

    def totals(self) -> Counter[int]:
        return sum(self.counts.values(), Counter())

    def find(self, id: JobId) -> Job | None:
        cluster = self.clusters.get(id[0])
        return cluster.jobs.get(id[1]) if cluster else None

    def named(self, selection: Selection, asker: str) -> Iterator[tuple[Cluster, list[int] | None]]:
        """The clusters that a selection names, by id, each with the jobs named if not all are."""
        procs: defaultdict[int, set[int]] = defaultdict(set)
        for cluster_id, proc in selection.jobs:
            procs[cluster_id].add(proc)
        owners = set(selection.owners)
        everything, may_match = not (selection.jobs or owners), cluster_filter(selection.constraint)
        for cluster_id in sorted(self.clusters if everything or owners else procs):
            cluster = self.clusters.get(cluster_id)
            if not (cluster and may_match(cluster)) or (selection.mine and cluster.owner != asker):
                continue
            wanted = procs.get(cluster_id, set())
            if everything or cluster.owner in owners or WHOLE_CLUSTER in wanted:
                yield cluster, None
            elif wanted:
                yield cluster, sorted(wanted)

    def candidates(self, selection: Selection, asker: str) -> Iterator[Job]:
        """The jobs that a selection names, before its constraint. They may change meanwhile."""
        for cluster, procs in self.named(selection, asker):
            yield from jobs_of(cluster, procs)

    def add(self, cluster: Cluster) -> None:
        """Take in a cluster that is on disk already."""
        self.clusters[cluster.id] = cluster
        if self.change_log.is_followed:
            self.change_log.note(cluster.id, WHOLE_CLUSTER)
        for name in cluster.input_sets():
            self.hold_input_set(name, cluster)
        if cluster.dag:
            self.nodes.setdefault((cluster.owner, cluster.dag), set()).add(cluster.id)
        self.counts[cluster.owner].update(cluster.counts)
        finished = cluster.counts[Status.COMPLETED] + cluster.counts[Status.REMOVED]
        open_jobs = sum(job.is_open for job in cluster.jobs.values()) if finished else None
        self.outstanding[cluster.mailbox] += len(cluster.jobs) if open_jobs is None else open_jobs
        self.autoclusters.backlog.add(cluster)
        self._materialize(cluster)

    def update(self, job: Job, attrs: Attrs, status: Status | None = None) -> None:
        was_open, old, since = job.is_open, job.status, 0
        if status is not None and status != old:
            assert status in TRANSITIONS[old], f"job {job} cannot go from {old} to {status}"
            since = job.unpacked().integer("EnteredCurrentStatus") if old == Status.IDLE else 0
            job.status = status
            attrs = attrs | status_attrs(old, status, self.now)
            self._count(job, old, -1)
            self._count(job, status, 1)
        job.set(attrs)
        self._changed(job, was_open)
        if old != job.status:
            self.counters.entered(job, old, since, self.now)
        if old == DEFERRED:
            job.cluster.trim_deferred()
        elif old != job.status:
            self._materialize(job.cluster)

    def set_run(self, job: Job, run: Run | None) -> None:
        was_open, job.run = job.is_open, run
        self._changed(job, was_open)

    def take_back(self, job: Job) -> None:
        """End the run of a job that never started, and give it back the head of its line."""
        was_open, job.run = job.is_open, None
        self._changed(job, was_open, first=True)

    def outdate_run(self, job: Job) -> None:
        if job.run:
            self.set_run(job, replace(job.run, is_outdated=True))

    def set_inputs(self, job: Job, resent: Resent) -> None:
        old = job.input_manifests
        job.cluster.count_inputs(job, -1)
        job.resent = resent
        job.cluster.count_inputs(job, 1)
        self._drop_unused(job.cluster, old)
        self.update(job, {})

    def post(self, job: Job, kind: EventKind, manifest: str = "") -> None:
        """Tell the job's courier what has happened, with the files of `manifest`."""
        if job.cluster.mailbox.courier:
            names = (*ROUTING, *DETAILS[kind], *(DELIVERY if manifest else ()))
            values = from_the_other_side(values_of(ad := job.ad, names))
            if INFORMATION_ATTRS in ad and kind is not EventKind.OUTPUT:
                values |= information(ad)
            event = Event(kind, job.id, self.clock.wall(), values)
            self.journal.changes.events.append(PendingEvent(job.cluster.mailbox, event, manifest))

    def post_chirp(self, job: Job, kind: EventKind, details: Attrs) -> None:
        """Have an event of the job's own making written, if the job has a log."""
        if job.cluster.mailbox.courier and any(map(job.ad.text, LOG_ATTRIBUTES)):
            event = Event(kind, job.id, self.clock.wall(), values_of(job.ad, ROUTING) | details)
            self.journal.changes.events.append(PendingEvent(job.cluster.mailbox, event))

    def withdraw(self, manifest: str) -> None:
        """Take back the event that this manifest's files go with."""
        changes = self.journal.changes
        changes.withdrawn[manifest] = len(changes.events)

    def put_manifest(self, name: str, job: Job, kind: Kind, files: list[File]) -> None:
        self.journal.changes.manifests[name] = Manifest(job.cluster.owner, kind, files)
        if kind is not Kind.INPUT:
            self.add_output(name)

    def drop_manifest(self, name: str) -> None:
        self.journal.changes.manifests[name] = None

    def hold_input_set(self, name: str, holder: object) -> None:
        """Keep its manifest for a cluster, or for a submission that is being stored."""
        self._set_holders.setdefault(name, set()).add(holder)

    def release_input_set(self, name: str, holder: object = None) -> None:
        """Drop its manifest if nothing else holds it."""
        (holders := self._set_holders.get(name, set())).discard(holder)
        if not holders:
            self._set_holders.pop(name, None)
            self.drop_manifest(name)

    def add_output(self, manifest: str) -> None:
        self._outputs.setdefault(job_of_manifest(manifest), set()).add(manifest)

    def drop_output(self, manifest: str) -> None:
        if manifest in (names := self._outputs.get(id := job_of_manifest(manifest), set())):
            self.drop_manifest(manifest)
            names.remove(manifest)
            if not names:
                del self._outputs[id]

    def drop_outputs(self, job: Job) -> None:
        """Deliver nothing more of what the job has returned so far."""
        for manifest in self._outputs.pop(job.id, ()):
            self.drop_manifest(manifest)

    def settle(self, job: Job) -> None:
        """Let a job leave if it is over, its outputs are delivered, and it does not ask to stay."""
        if not (job.is_open or job.undelivered or job.ad.holds("LeaveJobInQueue")):
            self.retire(job)

    def retire(self, job: Job) -> None:
        """Move a finished job to the history."""
        cluster, changes = job.cluster, self.journal.changes
        del cluster.jobs[job.proc]
        self._count(job, job.status, -1)
        changes.saved.pop(job, None)
        changes.retired.append(job)
        if self.change_log.is_followed:
            self.change_log.note(cluster.id, job.proc)
        cluster.count_inputs(job, -1)
        self._drop_unused(cluster, job.input_manifests)
        if job.ad.integer("NumCkpts"):
            self.drop_manifest(job.checkpoint)
        if cluster.jobs:
            self._materialize(cluster)
        else:
            self._close(cluster)

    def _drop_unused(self, cluster: Cluster, inputs: tuple[str, str]) -> None:
        for name in inputs:
            if not name or cluster.uses(name):
                continue
            if name.startswith(INPUT_SET):
                self.release_input_set(name, cluster)
            else:
                self.drop_manifest(name)

    def _close(self, cluster: Cluster) -> None:
        del self.clusters[cluster.id]
        if cluster.dag:
            (siblings := self.nodes[cluster.owner, cluster.dag]).remove(cluster.id)
            if not siblings:
                del self.nodes[cluster.owner, cluster.dag]
        self.autoclusters.forget(cluster)
        self.journal.changes.closed.append(cluster)

    def _count(self, job: Job, status: int, change: int) -> None:
        job.cluster.counts[status] += change
        self.counts[job.cluster.owner][status] += change

    def _changed(self, job: Job, was_open: bool, first: bool = False) -> None:
        if opened := job.is_open - was_open:
            mailbox = job.cluster.mailbox
            self.outstanding[mailbox] += opened
            if not self.outstanding[mailbox]:
                del self.outstanding[mailbox]
        self.journal.changes.saved[job] = None
        if self.change_log.is_followed:
            self.change_log.note(job.cluster.id, job.proc)
        # A job that has had its turn does not go to the back of the line.
        first = first or (job.status == Status.IDLE and not job.run and "JobStartDate" in job.ad)
        self.autoclusters.sort(job, first)

    def _materialize(self, cluster: Cluster) -> None:
        while cluster.deferred and cluster.has_room():
            self.update(cluster.deferred[0], {}, Status.IDLE)


def status_attrs(old: int, new: int, now: int) -> Attrs:
    return {"JobStatus": int(new), "LastJobStatus": int(old), "EnteredCurrentStatus": now}


def jobs_of(cluster: Cluster, procs: list[int] | None) -> Iterator[Job]:
    for proc in list(cluster.jobs) if procs is None else procs:
        if job := cluster.jobs.get(proc):
            yield job


def totals_of(counts: Counter[int]) -> Counter[int]:
    """Counts by status as users see them: without deferred jobs, and grouped by `counted_as`."""
    totals = Counter[int]()
    for status in Status:
        totals[int(counted_as(status))] += counts[status]
    return +totals


def information(ad: ClassAd) -> Attrs:
    """The text for the job ad information event that follows another, if the job wants one."""
    names = ad.text(INFORMATION_ATTRS).replace(",", " ").split()[:MAX_INFORMATION_ATTRS]
    if not names:
        return {}
    values = values_of(ad, tuple(name for name in names if name.isascii() and name.isidentifier()))
    lines = (long_line(name, value) for name, value in values.items())
    return {INFORMATION: "".join(line for line in lines if len(line) <= MAX_INFORMATION_LINE)}


def values_of(ad: ClassAd, names: tuple[str, ...]) -> Attrs:
    """Those of these attributes that have a plain value, in a form that can be stored and sent."""
    values: Attrs = {}
    for name in names:
        if (stored := ad.get(name)) is None:
            continue
        if type(stored) is not Expr:
            values[name] = stored
        elif isinstance(value := stored.evaluate(ad), str):
            values[name] = readable(value[:MAX_COMPUTED])
        elif isinstance(value, (int, float)):
            values[name] = value
    return values
