"""Why a job is idle, in a few plain lines.

The pool may change during any pause here, so all that is looked at for long is copied first.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from condorpool.classad import Attrs, ClassAd
from condorpool.job.images import RESOLVED_IMAGE, WORKER_OWNER, slot_accepts
from condorpool.negotiator.accounting.accountant import Consumer
from condorpool.negotiator.explain.mismatch import MAX_SHOWN, could_run, mismatch
from condorpool.negotiator.slots.index import Work
from condorpool.negotiator.slots.inventory import Inventory
from condorpool.negotiator.slots.matcher import Matcher
from condorpool.negotiator.slots.slot import Slot
from condorpool.negotiator.state.pool import Pool

NO_WORKERS = "The pool has no workers, and no group that can grow."


def check(inventory: Inventory, attrs: Attrs) -> Work[str]:
    """Why no worker and no group could ever run a job, or else ""."""
    matcher = Matcher(ClassAd(attrs), inventory.significant_attrs)
    slots = [*_open_groups(inventory), *inventory.slots_for(matcher.owner)]
    if matcher.timed:
        return ""
    for slot in slots:
        if could_run(matcher, slot.whole):
            return ""
        yield
    return " ".join((yield from _never(inventory, matcher.job, slots)))


def explain(pool: Pool, attrs: Attrs, schedd: str, synced: bool, now: float) -> Work[list[str]]:
    """`synced` says whether every shard of the collector has been heard."""
    inventory = pool.inventory
    matcher = Matcher(ClassAd(attrs), inventory.significant_attrs)
    slots, groups = list(inventory.slots_for(matcher.owner)), _open_groups(inventory)
    candidates = yield from _suiting(matcher, slots)
    growing = yield from _suiting(matcher, groups)
    lines = [] if synced else ["Part of the collector does not answer, so workers may be missing."]
    if schedd and (schedd not in pool.schedds or pool.schedds[schedd].silent):
        lines.append(f"Its schedd, {schedd}, is not answering the negotiator.")
    on_demand = [group for group in growing if group.ad.holds("OnDemand")]
    growing = [group for group in growing if group not in on_demand]
    awaited = _awaited(inventory, matcher.job) if on_demand else ""
    if on_demand and not (candidates or awaited):
        # Its own worker, if it has one, may be unlike what was expected: in its system, say.
        groups = [slot for slot in slots if _is_on_demand_for(matcher.job, slot)]
        awaited = "" if groups else "An on-demand worker will be started for it."
        slots = []
    if not (candidates or growing or awaited):
        if not synced:
            return [*lines, "None that is known could run it; whether another could is unknown."]
        return lines + (yield from _never(inventory, matcher.job, groups + slots))
    weight = matcher.job.number("RequestCpus", 1)
    if candidates and (fit := matcher.fit(candidates[0].whole)):
        weight = fit.weight
    is_own = bool(on_demand) or any(slot.owner for slot in candidates)
    if barrier := _barrier(pool, Consumer.of(matcher.job, pool.policy), weight, is_own, now):
        return [*lines, barrier]
    if candidates:
        lines += yield from _waiting(pool, matcher, candidates, now)
    elif not awaited:
        lines.append("No worker that it matches is running.")
    lines += filter(None, [awaited])
    return lines + [_growth(group) for group in growing[:MAX_SHOWN]]


def _awaited(inventory: Inventory, job: ClassAd) -> str:
    """What the operator says that this owner's jobs in this image wait for."""
    subject = job.text("Owner"), job.text(RESOLVED_IMAGE)
    for group in inventory.groups.values():
        waiting = group.ad.evaluate("Waiting")
        for each in waiting if isinstance(waiting, list) else ():
            if isinstance(each, ClassAd) and (each.text("Owner"), each.text("Image")) == subject:
                return each.text("Reason")
    return ""


def _is_on_demand_for(job: ClassAd, slot: Slot) -> bool:
    return bool(slot.ad.text(WORKER_OWNER)) and slot_accepts(job, slot.ad)


def _open_groups(inventory: Inventory) -> list[Slot]:
    return [group for group in inventory.groups.values() if group.ad.integer("MaxWorkers", 1) > 0]


def _suiting(matcher: Matcher, slots: Sequence[Slot]) -> Work[list[Slot]]:
    found = []
    for slot in slots:
        if could_run(matcher, slot.whole):
            found.append(slot)
        yield
    return found


def _never(inventory: Inventory, job: ClassAd, slots: Sequence[Slot]) -> Work[list[str]]:
    if not slots:
        return [NO_WORKERS]
    free_slots = []
    for slot in slots:
        free_slots.append(slot.whole)
        yield
    return (yield from mismatch(job, free_slots, inventory.significant_attrs))


def _barrier(pool: Pool, consumer: Consumer, weight: float, is_own: bool, now: float) -> str:
    """The limit or quota that holds the job back, if any. `is_own` is for on-demand workers."""
    accountant, submitter = pool.accountant, consumer.submitter
    if name := accountant.spent_limit(consumer):
        size, used = pool.policy.limit(name), accountant.limits_used.get(name, 0)
        needed = dict(consumer.limits)[name]
        if needed > size:
            return f"It needs {needed:g} of the concurrency limit {name}, which has only {size:g}."
        holders = {
            o.consumer.submitter for o in accountant.totals if name in dict(o.consumer.limits)
        }
        return (
            f"The concurrency limit {name} is reached: {used:g} of {size:g} are in use, "
            f"by {_listed(sorted(holders))}, and it needs {needed:g}."
        )
    shares = pool.shares(now)
    if node := (shares.reached_fixed_cap if is_own else shares.reached_cap)(submitter, weight):
        cap = shares.fixed_cap(node) if is_own else node.cap
        amounts = f"{node.usage:g} of {cap:g} cores are in use, and it needs {weight:g}"
        if node is shares.leaf(submitter):
            return f"{submitter} is at the ceiling that an admin has set: {amounts}."
        return f"The group {node.name} is at its quota, and takes no surplus: {amounts}."
    return ""


def _waiting(pool: Pool, matcher: Matcher, candidates: list[Slot], now: float) -> Work[list[str]]:
    """What becomes of the slots that could run the job."""
    submitter = Consumer.of(matcher.job, pool.policy).submitter
    machines: dict[str, dict[str, None]] = {}
    holders: Counter[str] = Counter()
    for slot in candidates:
        machines.setdefault(_condition(pool, matcher, slot), {})[slot.machine] = None
        for id in slot.claimed_slots:
            if claim := pool.accountant.claims.get(id):
                holders[claim.submitter] += 1
        yield
    if "free" in machines:
        return [f"It matches {_listed(list(machines['free']))}, which has room: it should start."]
    busy = machines.pop("busy", {})
    lines = [f"{_listed(list(names))}: {condition}." for condition, names in machines.items()]
    if busy:
        count = "1 worker" if len(busy) == 1 else f"{len(busy)} workers"
        running = [f"{name} ({jobs})" for name, jobs in holders.most_common()]
        users = f", with jobs of {_listed(running)}" if running else ""
        others = " that are open to it" if lines else ""
        lines.insert(0, f"All matching workers{others} are busy: {count}{users}.")
        lines += _ahead(pool, matcher.job, submitter, now)
    return lines


def _condition(pool: Pool, matcher: Matcher, slot: Slot) -> str:
    if slot.machine in pool.inventory.health.outages:
        return "unreachable, and will be tried again"
    if slot.ad.holds("Draining"):
        return f"draining ({slot.ad.text('DrainReason') or 'no reason given'})"
    if (problem := slot.ad.text("WorkerProblem")) and slot.ad.get("Requirements") is False:
        return f"taking no jobs ({problem})"
    if matcher.fit(slot.free(slot.promised)):
        return "free"
    if reservation := pool.reservations.get(slot.name):
        return f"being cleared for a waiting job of {reservation.want.submitter}"
    return "busy"


def _ahead(pool: Pool, job: ClassAd, submitter: str, now: float) -> Iterator[str]:
    shares, accountant = pool.shares(now), pool.accountant
    idle: Counter[str] = Counter()
    earlier, sort_key = 0, (-job.integer("JobPrio"), job.number("QDate") - 1)
    for want in pool.wants():
        if accountant.spent_limit(want.consumer) or shares.reached_cap(want.submitter, 1):
            continue
        idle[want.submitter] += want.idle
        if want.submitter == submitter and want.sort_key < sort_key:
            earlier += want.idle
    ahead = [name for name in idle if shares.goes_before(name, submitter)]
    ahead.sort(key=lambda name: accountant.priority(name, now))
    mine = f"{submitter} has priority {accountant.priority(submitter, now):.2f}"
    if ahead:
        names = [f"{n} (priority {accountant.priority(n, now):.2f}, {idle[n]} idle)" for n in ahead]
        yield f"Ahead in line: {_listed(names)}. {mine}; lower is better."
    else:
        yield f"No other submitter is ahead in line. {mine}."
    if earlier:
        yield f"Up to {earlier} of its submitter's own jobs come first, by JobPrio and then by age."


def _growth(group: Slot) -> str:
    pending, reason = group.ad.integer("PendingWorkers"), group.ad.text("PendingReason")
    count = "1 worker" if pending == 1 else f"{pending} workers"
    if reason:
        return f"The group {group.name} would match, but has {count} that cannot start: {reason}"
    if pending:
        return f"The group {group.name} would match, and has {count} starting."
    most = group.ad.integer("MaxWorkers")
    return f"The group {group.name} matches, and grows with the queue, to at most {most} workers."


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MAX_SHOWN} more" if len(names) > MAX_SHOWN else ""
    return ", ".join(names[:MAX_SHOWN]) + more
