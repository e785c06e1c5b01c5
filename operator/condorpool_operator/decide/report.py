"""A pool's status, and the Events that its changes call for.

It holds no figure that moves by itself, so the status of a settled pool stays the same.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from condorpool.job import Status
from condorpool.spec import ON_DEMAND
from condorpool.wire.settings import CLUSTER, OUTSIDE, Settings
from condorpool_operator.decide.groups import Group
from condorpool_operator.decide.keyring import Keyring
from condorpool_operator.kube.objects import Object, OomKill, Pod
from condorpool_operator.names import Owner
from condorpool_operator.status import (
    CertificateStatus,
    Condition,
    ConfigStatus,
    GroupStatus,
    JobCounts,
    PoolStatus,
    TuningStatus,
    timestamp,
)
from condorpool_operator.view import View, Worker

MAX_MESSAGE = 2000
_NEED_AN_ADMIN = ("NodeLost", "ScheddHalted")
_TOLD_IN_EVENTS = ("Valid", "Reconciled", "VolumesSafe", "MemorySufficient")
OOM_LIFETIME = 3600.0
"""Seconds for which an out-of-memory kill counts, though the daemon runs again."""


class Facts(NamedTuple):
    """Everything that a pool's status and metrics are computed from."""

    owner: Owner
    generation: int
    refusal: str
    warnings: list[str]
    paused: bool
    problems: Sequence[str]
    settings: Settings | None
    ring: Keyring | None
    view: View
    central: Mapping[str, Pod | None]
    revisions: Mapping[str, str]
    """What new central pods would be made from, by role."""
    groups: Sequence[Group]
    tuning: TuningStatus
    on_demand: Sequence[Group] = ()
    """One for each such worker."""
    refusals: Mapping[str, str] = {}
    """Why the missing pods of a StatefulSet are refused, by its name."""
    stranded: Mapping[str, str] = {}
    """The remedy for each schedd that cannot leave its lost node."""
    tied: Collection[str] = ()
    """The silent schedds whose volume exists only on their node."""
    doomed_claims: Sequence[str] = ()
    stuck_collector: str = ""
    cron_job: Object | None = None
    """That for backups, with its status."""

    @property
    def shards(self) -> int:
        return len(self.settings.networks[CLUSTER].shards) if self.settings else 0

    @property
    def silent_shards(self) -> list[int]:
        return [index for index in range(self.shards) if index not in self.view.shards]


class _ConditionState(NamedTuple):
    holds: bool
    reason: str
    message: str


def status_of(facts: Facts, before: PoolStatus, now: float) -> PoolStatus:
    view, settings, config = facts.view, facts.settings, _config(facts)
    verdicts = {
        "Ready": _ready(facts),
        "Valid": _valid(facts),
        "Reconciled": _reconciled(facts),
        "ConfigCurrent": _config_current(config),
        "PodsCurrent": _pods_current(facts),
        "VolumesSafe": _volumes_safe(facts),
        "MemorySufficient": _memory_sufficient(facts, now),
    }
    outside = settings.networks.get(OUTSIDE) if settings else None
    isolation = {worker.ad.text("JobIsolation") for worker in view.workers.values()} - {""}
    selector = facts.owner.selector("worker", "default")
    return PoolStatus(
        observed_generation=facts.generation,
        conditions=[_condition(*each, facts, before, now) for each in verdicts.items()],
        replicas=sum(len(group.members) for group in facts.groups if group.name == "default"),
        selector=",".join(f"{label}={value}" for label, value in selector.items()),
        ready_workers=len(view.workers),
        shards=facts.shards,
        address=outside.collector if outside else None,
        isolation=", ".join(sorted(isolation)) or None,
        config=config,
        workers=_groups(facts),
        jobs=_jobs(view),
        certificates=_certificates(facts.ring),
        tuning=facts.tuning,
    )


def events(before: PoolStatus, after: PoolStatus) -> Iterator[tuple[str, str, bool]]:
    """Each one's reason and message, and whether it is a warning."""
    earlier = {each.type: each for each in before.conditions}
    for condition in after.conditions:
        old, holds = earlier.get(condition.type), condition.status == "True"
        if condition.type == "Ready":
            is_news = condition.status != (old.status if old else "False")
            is_news |= condition.reason in _NEED_AN_ADMIN and not (
                old and old.reason == condition.reason
            )
        else:
            changed = condition.message != old.message if old else not holds
            is_news = changed and condition.type in _TOLD_IN_EVENTS
        if is_news:
            yield condition.reason, condition.message, not holds
    for warning in after.config.warnings if after.config else ():
        if not (before.config and warning in before.config.warnings):
            yield "SuspectKnob", warning, True


def _condition(
    kind: str, verdict: _ConditionState, facts: Facts, before: PoolStatus, now: float
) -> Condition:
    same = (c for c in before.conditions if (c.type, c.status) == (kind, str(verdict.holds)))
    return Condition(
        type=kind,
        status="True" if verdict.holds else "False",
        reason=verdict.reason,
        message=verdict.message[:MAX_MESSAGE],
        observed_generation=facts.generation,
        last_transition_time=next((c.last_transition_time for c in same), timestamp(now)),
    )


def _ready(facts: Facts) -> _ConditionState:
    view = facts.view
    if not facts.settings:
        return _ConditionState(
            False, "NotCreated", "the pool was not created: see its other conditions"
        )
    if facts.stranded:
        return _ConditionState(False, "NodeLost", "; ".join(facts.stranded.values()))
    for name, words in view.halted.items():
        if (pod := facts.central.get(name)) and pod.running and not pod.ready:
            return _ConditionState(False, "ScheddHalted", f"{name} has halted: {words}")
    # The others' ads lie on the shards, so a silent shard is the first thing to name.
    if lost := ", ".join(map(str, _lost_shards(facts))):
        return _ConditionState(False, "ShardNotReady", f"no answer from shard {lost}")
    for name, pod in facts.central.items():
        role = name.partition("-")[0]
        reason = f"{role.title()}NotReady"
        if not (pod and pod.ready and not pod.terminating):
            cause = _why_unready(pod, facts.refusals.get(facts.owner.child(role), ""))
            return _ConditionState(False, reason, f"waiting for the pod of {name}: {cause}")
        if not (view.answers(name) and (name == "collector" or name in view.daemons)):
            message = f"{name} does not answer on the node {pod.node}"
            if name in facts.tied:
                message += ", which alone has its volume. If that node is down, bring it back"
            return _ConditionState(False, reason, message)
    wanted = [group for group in facts.groups if group.spec and group.replicas]
    is_needed = wanted and not facts.settings.on_demand.everyone
    if is_needed and all(worker.problem for worker in view.workers.values()):
        cause = next((f": {group.problem}" for group in wanted if group.problem), "")
        return _ConditionState(False, "NoWorker", f"no worker that can run jobs has joined{cause}")
    return _ConditionState(True, "Ready", "the pool takes jobs")


def _why_unready(pod: Pod | None, refusal: str) -> str:
    if pod is None:
        return refusal or "it does not exist"
    if pod.unreported:
        return f"its node {pod.node} is unreachable"
    if pod.oom_kill and not pod.running:
        return f"it {_out_of_memory(pod, pod.oom_kill)}"
    return pod.problem or "it is not ready"


def _memory_sufficient(facts: Facts, now: float) -> _ConditionState:
    """A daemon that is back within seconds leaves `Ready` no time to say why it went."""
    killed = [
        f"{name} {_out_of_memory(pod, pod.oom_kill)}"
        for name, pod in facts.central.items()
        if pod and pod.oom_kill and now - pod.oom_kill.time < OOM_LIFETIME
    ]
    if killed:
        return _ConditionState(False, "OOMKilled", "; ".join(killed))
    return _ConditionState(True, "Sufficient", "no central daemon has lately run out of memory")


def _out_of_memory(pod: Pod, kill: OomKill) -> str:
    what, field = f"ran out of memory at {timestamp(kill.time)}", f"spec.{pod.role}.resources"
    if kill.limit:
        return f"{what}, at its limit of {kill.limit}: raise {field}.limits.memory"
    return f"{what}, as its node {pod.node} had none left: raise {field}.requests.memory"


def _volumes_safe(facts: Facts) -> _ConditionState:
    if claims := ", ".join(facts.doomed_claims):
        message = (
            f"the claim {claims} is being deleted, and its queue goes when its pod next stops. "
            "Take a backup now, or set its PersistentVolume's reclaim policy to Retain"
        )
        return _ConditionState(False, "ClaimDeleted", message)
    return _ConditionState(True, "Safe", "no schedd's claim is being deleted")


def _lost_shards(facts: Facts) -> list[int]:
    """One that was just added is not missed: its workers stay where they are until it is up."""
    if (collector := facts.view.collector) is None:
        return []
    known = collector.integer("Shards")
    missing = [index for index in facts.silent_shards if index < known]
    return missing if len(missing) > collector.integer("ShardsStarting") else []


def _valid(facts: Facts) -> _ConditionState:
    if facts.refusal:
        return _ConditionState(False, "InvalidSpec", facts.refusal)
    return _ConditionState(True, "Accepted", "the spec was accepted")


def _reconciled(facts: Facts) -> _ConditionState:
    if facts.paused:
        return _ConditionState(
            False, "Paused", "spec.paused is set, so the operator changes nothing"
        )
    if facts.problems:
        return _ConditionState(False, "WriteRefused", "; ".join(facts.problems))
    return _ConditionState(True, "Reconciled", "Kubernetes took every write")


def _config_current(config: ConfigStatus) -> _ConditionState:
    holds = 0 < config.daemons == config.current
    message = f"{config.current} of {config.daemons} daemons run generation {config.generation}"
    return _ConditionState(holds, "Current" if holds else "Spreading", message)


def _pods_current(facts: Facts) -> _ConditionState:
    behind = [
        name
        for name, pod in facts.central.items()
        if not (pod and pod.ready and pod.revision == facts.revisions[pod.role])
    ]
    behind += [f"the group {group.name}" for group in facts.groups if not group.is_current]
    behind += filter(None, [facts.stuck_collector])
    if behind:
        return _ConditionState(False, "RollingOut", f"waiting for {', '.join(behind)}")
    return _ConditionState(True, "Current", "every pod runs its current template")


def _config(facts: Facts) -> ConfigStatus:
    generation = facts.settings.generation if facts.settings else 0
    ads = facts.view.ads()
    return ConfigStatus(
        generation=generation,
        daemons=len(ads) + len(facts.silent_shards),
        current=sum(ad.integer("ConfigGeneration") == generation for ad in ads),
        warnings=facts.warnings,
    )


def _groups(facts: Facts) -> dict[str, GroupStatus]:
    groups = {group.name: group for group in facts.groups}
    if facts.on_demand:
        groups[ON_DEMAND] = _merged(facts.on_demand)
    sites = facts.settings.groups if facts.settings else {}
    joined: dict[str, list[Worker]] = {name: [] for name in [*groups, *sites]}
    for worker in facts.view.workers.values():
        joined.setdefault(worker.group, []).append(worker)
    return {name: _group(groups.get(name, Group(name, None)), joined[name]) for name in joined}


def _merged(groups: Sequence[Group]) -> Group:
    members = (member for group in groups for member in group.members.values())
    return Group(
        ON_DEMAND,
        None,
        replicas=sum(group.replicas for group in groups),
        members=dict(enumerate(members)),
        refusal=max(group.refusal for group in groups),
    )


def _group(group: Group, workers: list[Worker]) -> GroupStatus:
    return GroupStatus(
        replicas=group.replicas,
        ready=len(workers),
        busy=sum(worker.busy for worker in workers),
        draining=sum(bool(worker.drained_by) for worker in workers),
        outdated=sum(map(group.is_outdated, group.members.values())),
        lost=len(group.lost),
        problem=group.problem or None,
    )


def _jobs(view: View) -> JobCounts | None:
    if not view.queues:
        return None
    counts = sum((Counter(queue.jobs) for queue in view.queues.values()), Counter[int]())
    return JobCounts(
        idle=counts[Status.IDLE], running=counts[Status.RUNNING], held=counts[Status.HELD]
    )


def _certificates(ring: Keyring | None) -> CertificateStatus | None:
    if not (ring and ring.credentials):
        return None
    return CertificateStatus(
        next_expiry=timestamp(ring.next_expiry.timestamp()),
        rotation=ring.trust.completed,
        phase=ring.trust.phase,
    )
