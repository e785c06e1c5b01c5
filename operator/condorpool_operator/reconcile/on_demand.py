"""The reconcile step that starts and stops on-demand workers, and holds what they cannot run."""

import secrets
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from condorpool.classad import Attrs, ClassAd, unparse
from condorpool.classad.allowance import Allowances
from condorpool.job import Status
from condorpool.job.images import PLACEMENT, RESOLVED_IMAGE, is_for_on_demand
from condorpool.spec import WorkerGroup
from condorpool.wire.errors import WireError
from condorpool.wire.identity import Role
from condorpool.wire.messages.queue import Act, Edit, Selection
from condorpool_operator import names
from condorpool_operator.decide.groups import Group
from condorpool_operator.decide.offers import Offer
from condorpool_operator.decide.on_demand.ads import on_demand_ads
from condorpool_operator.decide.on_demand.classes import WorkerClass
from condorpool_operator.decide.on_demand.planner import TURN, Plan, Planner, subject_of
from condorpool_operator.decide.on_demand.stranded import stranded
from condorpool_operator.decide.on_demand.worker import OnDemandWorker, Subject
from condorpool_operator.decide.pacing import affordable
from condorpool_operator.kube.objects import Kind, created_at, dig
from condorpool_operator.reconcile.admission import Accepted
from condorpool_operator.reconcile.context import Context
from condorpool_operator.reconcile.workers import Workers
from condorpool_operator.render.on_demand import OnDemandWorkload, user_of
from condorpool_operator.status import timestamp

HOLD_AFTER = 7.0
"""Seconds for which a pod must show its image's error. It shows one only from the second try."""
VIEW_LAG = 5.0
"""Seconds for which the view may still show as idle the jobs that were held."""
LOOKUP_INTERVAL = 10.0
RETRY_INTERVAL = 20.0
MAX_TAKEN_OVER = 20
"""Autoclusters at a time, since each costs the schedds a look at their queues."""
_FOR_THE_GROUPS = f"JobStatus == {Status.IDLE:d} && RunAsOwner =!= false" + "".join(
    f" && {name} =?= undefined" for name in PLACEMENT
)


class OnDemand:
    """Plans in `plan`, before credentials are made, and carries the plan out in `keep`."""

    def __init__(self, context: Context, workers: Workers) -> None:
        self.workers: list[OnDemandWorker] = []
        self._context, self._groups = context, workers
        self._planner, self._plan = Planner(Allowances(lambda: context.now)), Plan()
        self._allowances = Allowances(lambda: context.now)
        self._accepted: Accepted | None = None
        self._workloads: dict[str, OnDemandWorkload] = {}
        self._unmade: dict[str, tuple[WorkerClass, float]] = {}
        """The workers that have no StatefulSet yet, and when they were first wanted."""
        self._taken_over_at = self._retried_at = 0.0
        self._failing_since: dict[str, float] = {}
        self._held_at: dict[Subject, float] = {}
        self._missing: dict[str, tuple[str, float]] = {}
        """By owner, a Secret of theirs that does not exist, and when that was looked up."""

    def owners(self, accepted: Accepted) -> dict[str, str]:
        """Whose each worker is. That of a user who was removed has no credential."""
        found = {each.name: each.kind.owner for each in self.workers}
        return {name: owner for name, owner in found.items() if _is_known(accepted, owner)}

    def plan(self, accepted: Accepted, offers: Mapping[str, Offer]) -> None:
        context, spec, view = self._context, accepted.spec, self._context.view
        if accepted is not self._accepted:
            self._accepted, self._workloads = accepted, {}
        accepted.catalog.learn(offers, {node.arch for node in context.nodes.values()})
        users = {user.name for user in spec.users}
        backlogs, strangers = [], {}
        for backlog in view.backlogs or ():
            job = ClassAd(backlog.want.ad or {})
            if not is_for_on_demand(job) or subject_of(job) in self._held_at:
                continue
            if _is_known(accepted, owner := job.text("Owner")):
                backlogs.append(backlog)
            else:
                strangers[subject_of(job)] = f"{owner} is no user of this pool."
        self.workers = self._present(accepted)
        is_known = view.complete and view.backlogs is not None
        self._plan = self._planner.plan(
            spec.on_demand,
            users,
            accepted.catalog,
            self.workers,
            backlogs if is_known else None,
            context.now,
        )
        self._plan.waiting |= strangers
        for kind in self._plan.start:
            self._unmade[_new_name(context.owner, kind.owner)] = kind, context.now
        self.workers = self._present(accepted) if self._plan.start else self.workers

    async def keep(self, accepted: Accepted, may_upgrade: bool) -> None:
        await self._hold_failing()
        await self._find_missing_secrets(accepted)
        for worker in self.workers:
            name, is_leaving = worker.name, worker.name in self._plan.stop
            if name in self._unmade and is_leaving:
                del self._unmade[name]
            elif not _is_known(accepted, worker.kind.owner):
                await self._remove_revoked(worker)
            else:
                group = worker.group._replace(spec=None) if worker.is_gone else worker.group
                workload = self._workload(accepted, name, worker.kind)
                await self._groups.keep(group, int(not is_leaving), workload, may_upgrade)
        for name in self._workloads.keys() - self.owners(accepted):
            del self._workloads[name]
        await self._retry_refused()

    async def take_over_idle_jobs(
        self, everyone: bool, groups: list[Group], offers: Mapping[str, Offer]
    ) -> None:
        """Have jobs that wait for workers without Landlock ask for one of their owner's own."""
        context = self._context
        if context.now < self._taken_over_at + LOOKUP_INTERVAL:
            return
        self._taken_over_at = context.now
        backlogs = affordable(context.view.backlogs or (), self._allowances)
        kinds = ["true"] if everyone else stranded(groups, offers, backlogs)[:MAX_TAKEN_OVER]
        for kind in kinds:
            edit = Edit(Selection(constraint=f"{_FOR_THE_GROUPS} && {kind}"), {"RunAsOwner": True})
            for schedd in context.view.queues:
                with suppress(WireError):
                    await context.link.ask(schedd, edit)

    def ads(self, accepted: Accepted) -> list[Attrs]:
        return on_demand_ads(accepted.spec.on_demand, accepted.catalog, self.workers, self._plan)

    def _present(self, accepted: Accepted) -> list[OnDemandWorker]:
        context, found = self._context, {}
        for live in context.cache[Kind.STATEFUL_SET].values():
            if note := dig(live, "metadata", "annotations", names.WORKER_CLASS):
                with suppress(msgspec.DecodeError):
                    kind = msgspec.json.decode(note, type=WorkerClass)
                    name = live["metadata"]["labels"][names.GROUP]
                    found[name] = kind, created_at(live), not live["spec"]["replicas"]
        self._unmade = {name: each for name, each in self._unmade.items() if name not in found}
        found |= {name: (*each, False) for name, each in self._unmade.items()}
        specs = {name: self._spec(accepted, name, each[0]) for name, each in found.items()}
        groups = {group.name: group for group in context.groups_of(specs)}
        return [OnDemandWorker(groups[name], *each) for name, each in found.items()]

    def _spec(self, accepted: Accepted, name: str, kind: WorkerClass) -> WorkerGroup | None:
        """None for one that the spec no longer allows, whose jobs get `drainTimeout` to end."""
        spec = accepted.spec
        is_allowed = spec.on_demand.max and accepted.catalog.slot(kind) is not None
        return self._workload(accepted, name, kind).group if is_allowed else None

    def _workload(self, accepted: Accepted, name: str, kind: WorkerClass) -> OnDemandWorkload:
        if name not in self._workloads:
            layers = accepted.catalog.layers(kind)
            workload = OnDemandWorkload(accepted.workloads, accepted.spec, name, kind, layers)
            self._workloads[name] = workload
        return self._workloads[name]

    async def _remove_revoked(self, worker: OnDemandWorker) -> None:
        """Its credential went with its owner's, so it cannot be asked to drain."""
        if self._unmade.pop(worker.name, None) is None:
            name = self._context.owner.child(f"worker-{worker.name}")
            await self._context.writer.delete(Kind.STATEFUL_SET, name)

    async def _retry_refused(self) -> None:
        """Kubernetes waits up to 17 minutes between tries, unless the StatefulSet changes."""
        context = self._context
        if context.now < self._retried_at + RETRY_INTERVAL:
            return
        self._retried_at = context.now
        changes = {"metadata": {"annotations": {names.RETRIED_AT: timestamp(context.now)}}}
        for each in self.workers:
            name = context.owner.child(f"worker-{each.name}")
            if each.group.refusal and context.replicas(f"worker-{each.name}"):
                await context.writer.patch(Kind.STATEFUL_SET, name, changes)

    async def _hold_failing(self) -> None:
        """Hold the idle jobs of an image that no pod can start, and remove those pods."""
        now = self._context.now
        errors = {
            each.name: each.member.pod.image_error
            for each in self.workers
            if each.kind.image and each.member and not each.busy
        }
        # Between two tries the kubelet shows no error, so only a worker that joins ends the wait.
        self._failing_since = {
            each.name: self._failing_since.get(each.name, now)
            for each in self.workers
            if each.ad is None and (errors.get(each.name) or each.name in self._failing_since)
        }
        working = {each.subject for each in self.workers if each.ad and not each.is_spent}
        self._held_at = held = {key: at for key, at in self._held_at.items() if now < at + VIEW_LAG}
        for each in self.workers:
            error = errors.get(each.name)
            failing_for = now - self._failing_since.get(each.name, now)
            if error and failing_for >= HOLD_AFTER:
                if each.subject in working:
                    if failing_for >= TURN:  # a new pod would undo the kubelet's back-off
                        self._plan.stop.add(each.name)
                elif each.subject not in held and await self._hold(each.subject, error):
                    held[each.subject] = now
        self._plan.stop |= {each.name for each in self.workers if each.subject in held}

    async def _hold(self, subject: Subject, error: str) -> bool:
        context, (owner, image) = self._context, subject
        constraint = f"JobStatus == {Status.IDLE:d} && {RESOLVED_IMAGE} =?= {unparse(image)}"
        reason = f"Its image {image} cannot be run. {error}"
        selection = Selection(owners=[owner], constraint=constraint)
        request = Act("hold", selection, reason, image_failed=True)
        try:
            for schedd in context.view.queues:
                await context.link.ask(schedd, request)
        except WireError:
            return False
        return True

    async def _find_missing_secrets(self, accepted: Accepted) -> None:
        """The kubelet would wait for one for ever, and the pod's status does not say so."""
        context = self._context
        missing: dict[str, tuple[str, float]] = {}
        for each in self.workers:
            pod, user = each.member and each.member.pod, user_of(accepted.spec, each.kind.owner)
            if not (user and pod and pod.node and not pod.running):
                continue
            name, at = missing.get(user.name) or self._missing.get(user.name, ("", pod.created))
            if context.now >= at + LOOKUP_INTERVAL:
                name, at = await first_missing(context, user.secrets), context.now
            missing[user.name] = name, at
            if name:
                self._plan.waiting[each.subject] = (
                    f"Its on-demand worker cannot start: the Secret {name}, which spec.users gives "
                    f"{user.name}, does not exist."
                )
        self._missing = missing


async def first_missing(context: Context, wanted: list[str]) -> str:
    """The first of these Secrets that does not exist, if any."""
    for name in wanted:
        if not await context.api.get(Kind.SECRET, context.owner.namespace, name):
            return name
    return ""


def _is_known(accepted: Accepted, owner: str) -> bool:
    return owner == Role.ADMIN or user_of(accepted.spec, owner) is not None


def _new_name(pool: names.Owner, owner: str) -> str:
    """Never that of an earlier worker, whose owner may have kept its key."""
    room = names.MAX_NAMES - len(pool.name)
    label = "".join(filter(str.isalnum, owner.lower()))[: max(0, room - 9)]
    return f"{label}-{secrets.token_hex(4)}" if label else secrets.token_hex(4)[:room]
