"""Idle jobs, grouped so that nothing that matching can see tells two of a group apart.

Sorting a job costs one look-up where its cluster's jobs differ in nothing significant. Jobs in bulk
wait in a backlog, and are sorted between other work, each owner's in turn. An owner whose
jobs are costly to sort has pauses, in which all of their jobs that need sorting wait there.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from itertools import count, islice
from typing import NamedTuple

from sortedcontainers import SortedList

from condorpool.classad import Attrs, ClassAd, Expr
from condorpool.classad.allowance import Allowances
from condorpool.classad.budget import METER
from condorpool.job import Status
from condorpool.job.deferral import TIMES, has_deferral
from condorpool.job.images import PLACEMENT, is_ordinary, states_memory
from condorpool.schedd.state.clock import Clock
from condorpool.schedd.state.jobs import Cluster, IdleList, Job
from condorpool.schedd.state.local_lines import LocalLines
from condorpool.schedd.state.suspects import LIMIT, limit_of
from condorpool.schedd.state.timers import Timers
from condorpool.wire.codec import pack

ACCOUNTING = ("Owner", "User", "AcctGroup", "AcctGroupUser", "AccountingGroup", "ConcurrencyLimits")
_ALWAYS = frozenset(
    map(str.lower, (*ACCOUNTING, *PLACEMENT, "Rank", "NiceUser", "MaxJobRetirementTime", LIMIT))
)
PER_JOB = frozenset({"procid", "globaljobid"})
_ORDERING = frozenset(map(str.lower, ("JobPrio", "IsNoopJob", *TIMES)))
_MAX_REMEMBERED = 1000
_MAX_CANDIDATES = 16
_MAX_RESOURCES = 16


class Autocluster:
    """Idle jobs that match the same slots, by priority."""

    def __init__(self, id: int, signature: bytes, attrs: Attrs) -> None:
        self.id = id
        self.signature = signature
        self.ad = ClassAd(attrs)
        self.claim_key = _claim_key(self.ad)
        self.is_ordinary = is_ordinary(self.ad)
        self.limit = limit_of(self.ad)
        """That of its jobs, if they are suspects."""
        self.kept_from = "", 0.0
        """The last worker that it was refused for the sake of a suspect, and when."""
        self.idle = 0
        self._lists: dict[int, IdleList] = {}
        self._priorities: SortedList[int] = SortedList()
        """In order, as each job may have its own."""

    @property
    def priority(self) -> int:
        return self._priorities[-1]

    @property
    def first(self) -> Job:
        job = self._lists[self.priority].first
        assert job is not None
        return job

    def join(self, job: Job, priority: int, first: bool) -> None:
        if priority not in self._lists:
            self._lists[priority] = IdleList(self.id, priority)
            self._priorities.add(priority)
        self._lists[priority].join(job, first)
        self.idle += 1

    def leave(self, job: Job, idle_list: IdleList) -> None:
        idle_list.leave(job)
        if idle_list.first is None:
            del self._lists[idle_list.priority]
            self._priorities.remove(idle_list.priority)
        self.idle -= 1


class Backlog:
    """The jobs that are still to be sorted."""

    def __init__(self, clusters: Iterable[Cluster] = ()) -> None:
        self._by_owner: OrderedDict[str, deque[Job]] = OrderedDict()
        self.paused: dict[str, deque[Job]] = {}
        """The jobs of owners who have no turn for now."""
        for cluster in clusters:
            self.add(cluster)

    def __bool__(self) -> bool:
        return bool(self._by_owner)

    @property
    def owners(self) -> Set[str]:
        """Those who have a turn."""
        return self._by_owner.keys()

    def add(self, cluster: Cluster) -> None:
        if cluster.jobs:
            lines = self.paused if cluster.owner in self.paused else self._by_owner
            lines.setdefault(cluster.owner, deque()).extend(cluster.jobs.values())

    def pause(self, owner: str) -> None:
        self.paused[owner] = self._by_owner.pop(owner, deque())

    def resume(self, owner: str) -> None:
        if jobs := self.paused.pop(owner):
            self._by_owner[owner] = jobs

    def take(self) -> Job:
        owner, jobs = self._by_owner.popitem(last=False)
        if len(jobs) > 1:
            self._by_owner[owner] = jobs
        return jobs.popleft()


class _Description(NamedTuple):
    signature: bytes
    attrs: Attrs
    priority: int
    is_noop: bool
    has_deferral: bool


class Autoclusters:
    """All autoclusters of a queue, and the backlog of jobs that are not yet in one."""

    def __init__(self, clock: Clock) -> None:
        self.by_id: dict[int, Autocluster] = {}
        self.changed: set[int] = set()
        """Ids whose jobs have changed. The reader empties it."""
        self.grew = False
        self.backlog = Backlog()
        self.noops: deque[Job] = deque()
        """Jobs that would be in line, but ask to end without running."""
        self.timers = Timers(clock.wall)
        self.local = LocalLines()
        self._significant = _ALWAYS
        self._by_signature: dict[bytes, Autocluster] = {}
        self._by_claim_key: dict[bytes, dict[Autocluster, None]] = {}
        self._signatures: dict[Cluster, _Signatures] = {}
        self._ids = count(1)
        self._allowances = Allowances(clock.steady)

    def require(self, names: Iterable[str], queued: Iterable[Cluster], whole: bool = False) -> None:
        """Tell jobs apart by these attributes, also queued ones; if `whole`, by no others."""
        significant = (_ALWAYS if whole else self._significant).union(map(str.lower, names))
        if significant != self._significant:
            self._significant = significant
            self._signatures.clear()
            self.backlog = Backlog(queued)

    def sort(self, job: Job, first: bool = False) -> None:
        """Put a job where it now belongs: in line if it could start, and otherwise nowhere."""
        owner = job.cluster.owner
        if self.timers.times:
            self.timers.cancel(job)
        if job.status == Status.IDLE and not job.run and job.in_queue:
            if owner not in self.backlog.paused:
                steps, began = METER.steps, METER.clock()
                self._put_in_line(job, first)
                if METER.steps != steps:
                    self._charge(owner, steps, began)
                return
            self.backlog.paused[owner].append(job)
        self._leave_line(job)

    def due(self) -> Iterator[Job]:
        """The jobs whose timers are due. Those of an owner who has a pause wait for its end."""
        return self.timers.due(lambda owner: owner in self.backlog.paused)

    @contextmanager
    def charging(self, owner: str) -> Iterator[None]:
        """Costly evaluations in here count as those of sorting do."""
        steps, began = METER.steps, METER.clock()
        try:
            yield
        finally:
            if METER.steps != steps:
                self._charge(owner, steps, began)

    def _charge(self, owner: str, steps: int, began: float) -> None:
        if self._allowances.charge(owner, METER.cost_since(steps, began)):
            self.backlog.pause(owner)

    def _leave_line(self, job: Job) -> None:
        if job.idle_list:
            self._remove(job, job.idle_list)
        elif job.cluster.is_local:
            self.local.leave(job)

    def end_pauses(self) -> None:
        """Give their turns back to the owners who have paused for long enough."""
        for owner in list(self.backlog.paused):
            if not self._allowances.pause(owner):
                self.backlog.resume(owner)

    def _put_in_line(self, job: Job, first: bool) -> None:
        old = job.idle_list
        if job.cluster not in self._signatures:
            self._signatures[job.cluster] = _Signatures(job.cluster, self._significant)
        found = self._signatures[job.cluster].describe(job)
        if found.has_deferral and not found.is_noop and not self.timers.admit(job):
            self._leave_line(job)
            return
        if old:
            same = (self.by_id[old.autocluster].signature, old.priority) == (
                found.signature,
                found.priority,
            )
            if same and not found.is_noop:
                return
            self._remove(job, old)
        if found.is_noop:
            self.noops.append(job)
        elif job.cluster.is_local:
            self.local.join(job)
        else:
            self._add(job, found, first)

    def forget(self, cluster: Cluster) -> None:
        self._signatures.pop(cluster, None)

    def candidates(self, claim_key: bytes) -> list[Autocluster]:
        """Those that a claim with this key may serve, by priority and then by age."""
        found = list(islice(self._by_claim_key.get(claim_key, ()), _MAX_CANDIDATES))
        if len(found) > 1:
            found.sort(key=lambda candidate: (-candidate.priority, candidate.first.id))
        return found

    def _add(self, job: Job, found: _Description, first: bool) -> None:
        autocluster = self._by_signature.get(found.signature)
        if autocluster is None:
            autocluster = Autocluster(next(self._ids), found.signature, found.attrs)
            self.by_id[autocluster.id] = self._by_signature[found.signature] = autocluster
            self._by_claim_key.setdefault(autocluster.claim_key, {})[autocluster] = None
        autocluster.join(job, found.priority, first)
        self.changed.add(autocluster.id)
        self.grew = True

    def _remove(self, job: Job, idle_list: IdleList) -> None:
        autocluster = self.by_id[idle_list.autocluster]
        autocluster.leave(job, idle_list)
        self.changed.add(autocluster.id)
        if not autocluster.idle:
            del self.by_id[autocluster.id], self._by_signature[autocluster.signature]
            del self._by_claim_key[autocluster.claim_key][autocluster]
            if not self._by_claim_key[autocluster.claim_key]:
                del self._by_claim_key[autocluster.claim_key]


class _Signatures:
    """Works out the signatures of one cluster's jobs, and remembers them."""

    def __init__(self, cluster: Cluster, significant: Set[str]) -> None:
        self._significant = significant
        self._seen = _referenced(cluster.ad, significant | _ORDERING)
        self._uniform = not any(map(self._matters, cluster.state.varying | PER_JOB))
        self._known: dict[bytes, _Description] = {}

    def describe(self, job: Job) -> _Description:
        key = b""
        if job.changed or not self._uniform:
            own = {name: value for name, value in job.own().items() if self._matters(name.lower())}
            if any(isinstance(value, Expr) for value in own.values()):
                return self._work_out(job.ad)  # these may refer to anything
            key = pack(own)
        if key not in self._known:
            if len(self._known) >= _MAX_REMEMBERED:
                self._known.clear()
            self._known[key] = self._work_out(job.ad)
        return self._known[key]

    def _matters(self, name: str) -> bool:
        return name in self._seen or _is_request(name)

    def _work_out(self, ad: ClassAd) -> _Description:
        attrs = ad.project(sorted(_referenced(ad, self._significant)))
        priority, is_noop = ad.integer("JobPrio"), ad.holds("IsNoopJob")
        return _Description(pack(attrs), attrs, priority, is_noop, has_deferral(ad))


def _is_request(name: str) -> bool:
    return name.startswith(("request", "require"))


def _referenced(ad: ClassAd, significant: Set[str]) -> set[str]:
    """The significant names, the requests, and every name that their expressions lead to."""
    found = {*significant, *filter(_is_request, map(str.lower, ad))}
    unvisited = list(found)
    while unvisited:
        if isinstance(value := ad.get(unvisited.pop()), Expr):
            references = value.references()
            new = (references.my | references.bare) - found
            found |= new
            unvisited += new
    return found


def _claim_key(ad: ClassAd) -> bytes:
    """The key of the jobs that one claim may run: a submitter, group, limits, image and shape.

    Disk is left to the slot's own Requirements, as it follows the size of each job's inputs.
    """
    shape = [
        name for name in ad if name.lower().startswith("request") and name.lower() != "requestdisk"
    ]
    amounts = {name.lower(): ad.number(name, -1.0) for name in shape[:_MAX_RESOURCES]}
    fits_a_small_pod = is_ordinary(ad) or states_memory(ad)
    return pack((ad.project((*ACCOUNTING, *PLACEMENT)), amounts, fits_a_small_pod))
