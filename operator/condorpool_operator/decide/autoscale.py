"""How many workers each group needs for the queue.

Each idle job is placed once: in room that running workers have, else on a worker that is idle or
starting, else on a new one. A job counts only for groups whose shape and START would take it,
and only as far as its concurrency limits and quotas would let it run.
"""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import NamedTuple, Self

from condorpool.classad import ClassAd, matches
from condorpool.job.resources import resource_names, share_of
from condorpool.job.slots import NO_LANDLOCK
from condorpool.spec import Autoscale
from condorpool.wire.messages.negotiator import Bound
from condorpool_operator.decide.groups import Group, Member
from condorpool_operator.decide.offers import Offer
from condorpool_operator.view import ADMIN, Backlog

MAX_TIMEOUT = 300
"""The most seconds for which jobs wait for a pod that cannot start, if another group suits them."""
ROOMS_AT_ONCE = 500
"""So many are tried between two points at which placing may be interrupted."""

Amounts = Mapping[str, int]


class FreeCapacity(NamedTuple):
    """The unclaimed resources of one slot."""

    slot: int
    """Which slot of the offer this is a part of."""
    free: dict[str, int]

    def fill(self, share: Amounts, jobs: int) -> int:
        """Place what fits, and return how many jobs are left."""
        placed = jobs
        for name, each in share.items():
            if each and not (placed := min(placed, self.free[name] // each)):
                return jobs
        for name, each in share.items():
            self.free[name] -= placed * each
        return jobs - placed


class _Plan:
    """The workers that one group needs, as idle jobs are placed on it."""

    def __init__(self, group: Group, offer: Offer, target: int, now: float) -> None:
        self.offer = offer
        members = group.members.values()
        self._busy = [each for each in members if each.busy and not each.pod.terminating]
        self.needed = len(self._busy)
        self._rooms: list[FreeCapacity] = []
        # On nodes of two kinds, the next worker may have the Landlock that one lacks.
        is_mixed = not group.lacks_landlock
        self._blocked = sum(_is_in_the_way(m) or (is_mixed and _lacks_landlock(m)) for m in members)
        autoscale = group.spec and group.spec.autoscale
        # A cluster that adds nodes for pending pods needs a while to do so.
        timeout = min(autoscale.calm_period, MAX_TIMEOUT) if autoscale else 0
        span = group.span(target)
        wanted = [each for ordinal, each in group.members.items() if ordinal < span]
        stuck = sum(_is_stuck(member, now - timeout) for member in wanted)
        if group.refusal:
            stuck += max(0, target - len(wanted))
        most = autoscale.max if autoscale else target - stuck
        present = min(target - stuck, most)
        self.steps = (present, present if stuck else most, most)
        """How many workers it may have in each round of growing. If stuck, it grows last."""

    def shares(self, job: ClassAd) -> dict[int, Amounts]:
        """What the job would take of each slot that would run it."""
        if not self.offer.seen and "RequireGPUs" in job:
            job = ClassAd({"RequireGPUs": True}, job)  # only a first worker can tell
        return {
            index: share.amounts
            for index, slot in enumerate(self.offer.slots)
            if matches(job, slot) and (share := share_of(job, slot))
        }

    def find_rooms(self) -> Iterator[None]:
        """Note what the busy workers have to spare."""
        offered = {
            slot.integer("SlotID"): (index, resource_names(slot))
            for index, slot in enumerate(self.offer.slots)
        }
        for member in self._busy:
            yield
            for slot in member.worker.open_slots if member.worker else ():
                if slot.integer("Cpus") and (found := offered.get(slot.integer("SlotID"))):
                    self._rooms.append(FreeCapacity(found[0], _amounts(slot, found[1])))

    def fill_rooms(self, shares: Mapping[int, Amounts], jobs: int) -> Generator[None, None, int]:
        """Use the workers that it has so far, and return how many jobs are left."""
        start = 0
        while jobs and (rooms := self._rooms[start : start + ROOMS_AT_ONCE]):
            before, jobs = jobs, self._fill(rooms, shares, jobs)
            if jobs < before:
                rooms = [room for room in rooms if room.free["Cpus"]]
                self._rooms[start : start + ROOMS_AT_ONCE] = rooms
            start += len(rooms)
            yield
        return jobs

    def grow(
        self, shares: Mapping[int, Amounts], jobs: int, workers: int
    ) -> Generator[None, None, int]:
        """Add workers, up to so many in all, and return how many jobs are left."""
        while jobs and self.needed + self._blocked < workers:
            self.needed += 1 + self._blocked
            self._blocked = 0
            rooms = [
                FreeCapacity(index, _amounts(slot, resource_names(slot)))
                for index, slot in enumerate(self.offer.slots)
            ]
            jobs = self._fill(rooms, shares, jobs)
            self._rooms += [room for room in rooms if room.free["Cpus"]]
            yield
        return jobs

    @staticmethod
    def _fill(rooms: list[FreeCapacity], shares: Mapping[int, Amounts], jobs: int) -> int:
        for room in rooms:
            if jobs and room.slot in shares:
                jobs = room.fill(shares[room.slot], jobs)
        return jobs


class Allowance:
    """What is left of each limit and quota, as jobs are placed."""

    def __init__(self) -> None:
        self._taken: dict[str, float] = defaultdict(float)

    def jobs(self, backlog: Backlog, cores: int) -> int:
        allowed = (
            int((bound.room - self._taken[bound.name]) / cost)
            for bound in backlog.bounds
            if (cost := _cost(bound, cores))
        )
        return max(0, min([backlog.want.idle, *allowed]))

    def take(self, backlog: Backlog, cores: int, jobs: int) -> None:
        for bound in backlog.bounds:
            self._taken[bound.name] += jobs * _cost(bound, cores)


def workers_needed(
    groups: Iterable[Group],
    offers: Mapping[str, Offer],
    targets: Mapping[str, int],
    backlogs: Iterable[Backlog],
    now: float,
) -> Generator[None, None, dict[str, int]]:
    """For each group that has an offer, the workers that its running and idle jobs take.

    It yields wherever it may be interrupted.
    """
    plans = {
        group.name: _Plan(group, offers[group.name], targets[group.name], now)
        for group in groups
        if group.name in offers
    }
    cheapest_first = sorted(plans.values(), key=lambda plan: _price(plan.offer))
    demands = []
    for backlog in backlogs:
        job = ClassAd(backlog.want.ad or {})
        if fits := [(plan, shares) for plan in cheapest_first if (shares := plan.shares(job))]:
            demands.append((backlog, fits))
    for plan in cheapest_first if demands else ():
        yield from plan.find_rooms()
    allowance = Allowance()
    # Jobs with the fewest groups to choose from go first, so that others do not take their place.
    for backlog, fits in sorted(demands, key=lambda demand: len(demand[1])):
        cores = min(share["Cpus"] for _, shares in fits for share in shares.values())
        left = allowed = allowance.jobs(backlog, cores)
        for plan, shares in fits:
            left = yield from plan.fill_rooms(shares, left)
        for limits in zip(*(plan.steps for plan, _ in fits), strict=True):
            for (plan, shares), workers in zip(fits, limits, strict=True):
                left = yield from plan.grow(shares, left, workers)
        allowance.take(backlog, cores, allowed - left)
    return {name: plan.needed for name, plan in plans.items()}


class RecentNeeds(NamedTuple):
    """When a group last needed each number of workers. Its size is the most it lately needed."""

    last_needed: Mapping[int, float]

    @property
    def target(self) -> int:
        return max(self.last_needed)

    def after(self, needed: int, policy: Autoscale, now: float) -> Self:
        lately = {n: at for n, at in self.last_needed.items() if now - at < policy.calm_period}
        merged: dict[int, float] = {}
        for count, at in sorted((lately | {needed: now}).items(), key=lambda item: item[1]):
            merged[min(max(count, policy.min), policy.max)] = at
        return type(self)(merged)


def paced(group: Group, needed: int, max_starting: int) -> int:
    """`needed`, less the workers that would make too many start at once."""
    return min(needed, sum(bool(each.worker) for each in group.members.values()) + max_starting)


def _is_stuck(member: Member, made_by: float) -> bool:
    """Whether it takes no job, for a reason that a further worker of its group may share."""
    if member.worker and member.worker.problem:
        return not member.busy
    return bool(member.pod.problem) and member.pod.created <= made_by


def _lacks_landlock(member: Member) -> bool:
    return bool(member.worker and member.worker.problem == NO_LANDLOCK and not member.busy)


def _is_in_the_way(member: Member) -> bool:
    """Whether it holds an ordinal and takes no job, so that growth has to go past it."""
    if member.pod.terminating:
        return member.busy
    return not member.busy and (member.cordoned or member.drained_by == ADMIN)


def _cost(bound: Bound, cores: int) -> float:
    return cores if bound.per_job is None else bound.per_job


def _amounts(slot: ClassAd, resources: Iterable[str]) -> dict[str, int]:
    return {name: slot.integer(name) for name in resources}


def _price(offer: Offer) -> list[int]:
    return [offer.slots[0].integer(f"Total{name}") for name in ("GPUs", "Cpus", "Memory")]
