"""Which workers of a group should leave, and which may now be removed.

A worker that must go is first drained, and is removed only when it is known to be empty: unknown
means busy. A drain that an admin asked for is never ended, not even by replacing the pod.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple, Self

import msgspec

from condorpool.job.slots import NO_LANDLOCK
from condorpool.spec import WorkerGroup
from condorpool_operator.kube.nodes import Node
from condorpool_operator.kube.objects import Pod
from condorpool_operator.view import ADMIN, OPERATOR, Worker

NEVER = 1e9
LAST_SECONDS = 60
"""Before a pod's short grace ends, its jobs get so long to stop and to save a checkpoint."""
SPARE_ORDINALS = 10
"""Beyond as many again as its size, a group stops making up for lost pods: the new ones may be
bound to the same node."""


class Member(NamedTuple):
    """One worker of a group: its pod, and what the daemons report of it."""

    pod: Pod
    worker: Worker | None = None
    """What it advertises, if it has joined."""
    has_jobs: bool | None = None
    """Whether a schedd has jobs on it; None if none says so but not all have answered."""
    cordoned: bool = False
    ends_in: float = 0
    """If it is about to be killed, the seconds that it has."""

    @property
    def busy(self) -> bool:
        return bool(self.has_jobs or (self.worker and self.worker.busy))

    @property
    def drained_by(self) -> str:
        return self.worker.drained_by if self.worker else ""

    @property
    def in_service(self) -> bool:
        return bool(self.worker and not self.drained_by and not self.pod.terminating)

    @property
    def may_resume(self) -> bool:
        """A pod that is being deleted stays drained, or it would take a job before its SIGTERM."""
        return self.drained_by == OPERATOR and not self.pod.terminating

    @property
    def runs_nothing(self) -> bool:
        """Whether no job is lost if it goes, should it not answer for itself."""
        unjoined = not (self.worker or self.pod.ready) and self.has_jobs is False
        return unjoined or (self.pod.stopped and not self.busy)


class Size(msgspec.Struct, frozen=True):
    """An annotation on a StatefulSet, to tell who changed the size of its group last."""

    asked: int | None
    """`replicas` in the pool; None while the group is autoscaled."""
    target: int
    written: int
    """What the operator left the StatefulSet at: above `target` while workers drain."""
    spare: int = 0
    """How many of the pods above `target` were added in place of lost ones."""

    @classmethod
    def read(cls, text: str) -> Self | None:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(text, type=cls)
        return None


class Group(NamedTuple):
    """A worker group: its spec, its StatefulSet's state and its members."""

    name: str
    spec: WorkerGroup | None
    """None if it was removed from the pool, and is draining away."""
    replicas: int = 0
    size: Size | None = None
    revision: str = ""
    members: Mapping[int, Member] = {}
    """By ordinal."""
    lost: Mapping[int, Pod] = {}
    """The pods on lost nodes. They are no members: others are added in their place."""
    refusal: str = ""
    """Why the API server refuses its missing pods, if it does."""

    @property
    def live_replicas(self) -> int:
        return self.replicas - sum(ordinal < self.replicas for ordinal in self.lost)

    def span(self, workers: int) -> int:
        """The size of a StatefulSet that has so many pods beside the lost ones."""
        size = workers
        for ordinal in sorted(self.lost):
            size += ordinal < size
        return min(size, 2 * workers + SPARE_ORDINALS)

    def is_outdated(self, member: Member) -> bool:
        return bool(self.revision) and member.pod.revision != self.revision

    @property
    def is_current(self) -> bool:
        """Whether it has the pods that it should, all joined and made from its template."""
        return (
            bool(self.spec and self.revision)
            and list(self.members) == [n for n in range(self.replicas) if n not in self.lost]
            and (self.size is None or self.size.target == self.live_replicas)
            and all(
                each.worker and each.pod.revision == self.revision and not each.pod.terminating
                for each in self.members.values()
            )
        )

    @property
    def lacks_landlock(self) -> bool:
        """Whether workers have joined, and all refuse jobs for that reason."""
        workers = (each.worker for each in self.members.values() if each.worker)
        return {worker.problem for worker in workers} == {NO_LANDLOCK}

    @property
    def problem(self) -> str:
        for member in self.members.values():
            unfit = member.worker and member.worker.problem
            if problem := member.pod.problem or unfit:
                return problem
        return self.refusal


class DrainOrder(NamedTuple):
    """Why and how a worker is to be drained."""

    reason: str
    vacate_after: float | None = None
    """By default the group's drain time-out."""
    replace: bool = False
    """Whether its pod is deleted once it is empty."""
    ends_in: float | None = None


REPLACEMENT = DrainOrder("its pod is being replaced", replace=True)


def fixed_target(group: Group) -> int:
    """The size of a group that is not autoscaled: the last change wins, whoever made it."""
    if group.spec is None:
        return 0
    if group.size is None or group.size.asked != group.spec.replicas:
        return group.spec.replicas
    return group.size.target if group.replicas == group.size.written else group.live_replicas


def seconds_left(pod: Pod, node: Node, now: float) -> float:
    """How long a worker has, once it is so little that its jobs must stop; else 0.

    A worker cannot tell for itself whether SIGTERM leaves it an hour or a few seconds.
    """
    is_close = pod.is_hurried and pod.deadline - now <= LAST_SECONDS
    grace = max(2, min(pod.grace or 0, LAST_SECONDS) - 2) if is_close else 0
    return min(filter(None, (grace, node.ends_in)), default=0)


def size_record(group: Group, target: int, written: int) -> Size:
    asked = group.spec.replicas if group.spec and not group.spec.autoscale else None
    spare = max(group.span(target) - target, min(_spare(group, target), written - target))
    return Size(asked, target, written, spare)


def drain_orders(group: Group, target: int, may_upgrade: bool) -> dict[int, DrainOrder]:
    """Who should be draining now, by ordinal."""
    leaving: dict[int, DrainOrder] = {}
    staying, span, allowed = {}, group.span(target), _allowed_span(group, target)
    for ordinal, member in group.members.items():
        if member.ends_in:
            leaving[ordinal] = DrainOrder("its pod is about to end", 0, ends_in=member.ends_in)
            continue
        if member.pod.terminating:
            continue
        if ordinal >= span:
            leaving[ordinal] = _surplus(group, is_allowed=ordinal < allowed)
        else:
            staying[ordinal] = member
        if member.cordoned:
            leaving[ordinal] = DrainOrder("its node is cordoned")
    for ordinal in _next_to_upgrade(group, target, staying, may_upgrade):
        leaving[ordinal] = REPLACEMENT
    return leaving


def workers_to_ask(
    group: Group, leaving: Mapping[int, DrainOrder], given: Mapping[str, DrainOrder]
) -> list[int]:
    """The workers to send a drain or a cancel to, the most urgent first. `given` is by pod UID.

    An order is repeated to learn whether a worker is empty, but only if it could then go.
    """
    members = group.members

    def has_heard(ordinal: int) -> bool:
        member = members[ordinal]
        return bool(member.drained_by) and given.get(member.pod.uid) == leaving[ordinal]

    top_first = sorted(leaving, reverse=True)
    last_busy = next((n for n in top_first if members[n].busy), -1)
    resume = [n for n, member in members.items() if member.may_resume and n not in leaving]
    drain = [n for n in top_first if members[n].worker and not has_heard(n)]
    unsure = [n for n in top_first if not (has_heard(n) and members[n].busy)]
    replace = [n for n in unsure if leaving[n].replace]
    remove = [n for n in unsure if n >= last_busy]
    ending = [n for n in drain if leaving[n].ends_in]
    return list(dict.fromkeys([*ending, *resume, *drain, *replace, *remove]))


def replicas_now(group: Group, target: int, empty: Collection[int]) -> int:
    """The size nearest to `target` that takes no job with it. A StatefulSet loses its top pods."""
    held = (
        ordinal + 1
        for ordinal, member in group.members.items()
        if ordinal < group.replicas and ordinal not in empty and not member.pod.terminating
    )
    return max([group.span(target), *held])


def _allowed_span(group: Group, target: int) -> int:
    """The size that the spec lets its StatefulSet have."""
    allowed = group.spec.autoscale.max if group.spec and group.spec.autoscale else target
    return max(group.span(allowed), allowed + _spare(group, target))


def _surplus(group: Group, is_allowed: bool) -> DrainOrder:
    if group.spec is None:
        return DrainOrder("its group was removed")
    if is_allowed:
        # Nobody asked for this worker back, so its jobs may take as long as they need.
        return DrainOrder("its group is scaling down", vacate_after=NEVER)
    return DrainOrder("its group is scaling down")


def _spare(group: Group, target: int) -> int:
    """An admin who scales a group down does ask for them back."""
    size = group.size
    return size.spare if size and (size.asked is None or size.target <= target) else 0


def _next_to_upgrade(
    group: Group, target: int, staying: Mapping[int, Member], may_upgrade: bool
) -> list[int]:
    outdated = {
        ordinal: member
        for ordinal, member in staying.items()
        if group.is_outdated(member) and member.drained_by != ADMIN
    }
    chosen = [ordinal for ordinal, member in outdated.items() if _is_already_unavailable(member)]
    if not (group.spec and may_upgrade):
        return chosen
    set_aside = sum(
        member.drained_by == ADMIN or member.cordoned
        for member in staying.values()
        if member.worker
    )
    serving = sum(member.in_service and not member.cordoned for member in staying.values())
    allowed = group.spec.max_unavailable or max(1, target // 4)
    room = allowed - (target - set_aside - serving)
    waiting = [ordinal for ordinal, member in outdated.items() if member.in_service]
    waiting.sort(key=lambda ordinal: (outdated[ordinal].busy, -ordinal))
    return chosen + waiting[: max(room, 0)]


def _is_already_unavailable(member: Member) -> bool:
    """Whether it can be replaced beyond `maxUnavailable`, as a broken template's pods must."""
    if member.worker and member.drained_by == OPERATOR:
        begun = member.worker.ad.text("DrainReason") == REPLACEMENT.reason
        return begun or member.cordoned or not member.busy
    return member.runs_nothing
