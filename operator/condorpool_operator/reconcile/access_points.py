"""The reconcile step that starts, stops and replaces users' access points. It deletes no home."""

from contextlib import suppress

from condorpool.spec import amount
from condorpool.wire.errors import WireError
from condorpool.wire.identity import Role
from condorpool.wire.messages.access import (
    AccessPoint,
    DescribeAccessPoints,
    RetireAccessPoint,
    State,
)
from condorpool_operator import names
from condorpool_operator.decide.access_points import Seen, Step, described, steps
from condorpool_operator.decide.failover import LEAST_AGE
from condorpool_operator.kube.objects import Kind, Object, Pod, dig, name_of, revision_of
from condorpool_operator.link import COLLECTOR
from condorpool_operator.reconcile.admission import Accepted
from condorpool_operator.reconcile.context import Context
from condorpool_operator.reconcile.on_demand import LOOKUP_INTERVAL, first_missing
from condorpool_operator.render.access_points import AccessPointWorkload
from condorpool_operator.render.on_demand import user_of


class AccessPoints:
    """Keeps a StatefulSet for each user who has asked for an access point."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._accepted: Accepted | None = None
        self._workloads: dict[tuple[str, str], AccessPointWorkload] = {}
        self._refusals: dict[str, str] = {}
        """By owner, why their StatefulSet could not be written."""
        self._missing: dict[str, tuple[str, float]] = {}
        """By the UID of a pod that waits, a Secret that it lacks, and when that was looked up."""
        self._described: tuple[int, list[AccessPoint]] = (0, [])

    def lost(self) -> dict[str, Pod]:
        """The pods that are lost with their nodes, by the name of their daemon."""
        context = self._context
        connected = {each.instance for each in context.view.access_points}
        return {
            context.owner.part(pod.name).removesuffix("-0"): pod
            for pod in (context.pods.values() if context.has_polled else ())
            if pod.role == names.ACCESS and context.now > pod.created + LEAST_AGE
            if context.is_lost(pod, pod.uid in connected)
        }

    def network_policies(self, accepted: Accepted, others: list[Object]) -> list[Object]:
        """Also for one that is about to start, so that its pod is never without."""
        labels = accepted.workloads.pod_labels().values()
        workers = [each for each in labels if each[names.ROLE] == "worker"]
        return [
            policy
            for each in self._seen(accepted)
            if each.is_on or each.pod or each.point.wanted or each.may_have_work
            for policy in self._workload(accepted, each).network_policies(workers, others)
        ]

    async def keep(self, accepted: Accepted) -> None:
        for owner, live in self._stateful_sets().items():
            if not _is_user(accepted, owner) and not dig(live, "metadata", "deletionTimestamp"):
                await self._context.writer.delete(Kind.STATEFUL_SET, name_of(live))
        await self._find_missing_secrets(accepted)
        seen = self._seen(accepted)
        chosen = steps(accepted.spec, seen)
        for each in seen:
            await self._take(accepted, each, chosen[each.point.owner])
        await self._describe(accepted)

    def _stateful_sets(self) -> dict[str, Object]:
        return {
            dig(live, "metadata", "annotations", names.JOB_OWNER, default=""): live
            for live in self._context.cache[Kind.STATEFUL_SET].values()
            if dig(live, "metadata", "labels", names.ROLE) == names.ACCESS
        }

    def _seen(self, accepted: Accepted) -> list[Seen]:
        context, sets, found = self._context, self._stateful_sets(), []
        points = {each.owner: each for each in context.view.access_points}
        for owner in sorted({*sets, *(owner for owner in points if points[owner].wanted)}):
            if not _is_user(accepted, owner):
                continue
            live, part = sets.get(owner), names.access_part(context.owner, owner)
            notes, pod = dig(live, "metadata", "annotations", default={}), context.pod(f"{part}-0")
            refusal = context.refusals.get(context.owner.child(part), "")
            if pod and (secret := self._missing.get(pod.uid, ("", 0.0))[0]):
                refusal = f"the Secret {secret}, which spec.users gives {owner}, does not exist"
            found.append(
                Seen(
                    points.get(owner) or AccessPoint(owner),
                    is_on=bool(dig(live, "spec", "replicas")),
                    image=notes.get(names.IMAGE, ""),
                    may_have_work=names.MAY_HAVE_WORK in notes,
                    pod=pod,
                    is_outdated=bool(pod and revision_of(live) not in ("", pod.revision)),
                    refusal=self._refusals.get(owner) or refusal,
                )
            )
        return found

    async def _find_missing_secrets(self, accepted: Accepted) -> None:
        context, missing = self._context, {}
        for each in self._seen(accepted):
            pod, user = each.pod, user_of(accepted.spec, each.point.owner)
            if user and pod and pod.node and not pod.running:
                name, at = self._missing.get(pod.uid, ("", pod.created))
                if context.now >= at + LOOKUP_INTERVAL:
                    name, at = await first_missing(context, user.secrets), context.now
                missing[pod.uid] = name, at
        self._missing = missing

    def _workload(self, accepted: Accepted, each: Seen) -> AccessPointWorkload:
        context, key = self._context, (each.point.owner, each.image)
        if (
            accepted is not self._accepted
            or len(self._workloads) > 4 * len(accepted.spec.users) + 4
        ):
            self._accepted, self._workloads = accepted, {}
        if key not in self._workloads:
            workload = AccessPointWorkload(context.owner, accepted.spec, context.options, *key)
            self._workloads[key] = workload
        return self._workloads[key]

    async def _take(self, accepted: Accepted, each: Seen, step: Step) -> None:
        if not (each.is_on or step is Step.START):
            return
        is_on, may_have_work = step is not Step.STOP, each.may_have_work or each.is_connected
        if step is Step.RETIRE and await self._retires(each):
            is_on = may_have_work = False
        if not (is_on and each.is_on):
            each = each._replace(image=each.wanted_image)
        context, workload = self._context, self._workload(accepted, each)
        live, writer = context.stateful_set(workload.part), context.writer
        is_prepared = await self._keep_home(accepted, each, workload)
        manifest = workload.stateful_set(
            live, is_on=is_on, may_have_work=may_have_work, preparing=not is_prepared
        )
        # One user's trouble is told to that user, and does not make the pool unready.
        known = len(writer.problems)
        is_applied = await writer.apply(manifest)
        self._refusals[each.point.owner] = "".join(writer.problems[known:])
        del writer.problems[known:]
        if is_applied and is_on and each.pod and self._must_go(each.pod, workload):
            await writer.delete(Kind.POD, each.pod.name, if_unchanged=True)

    def _must_go(self, pod: Pod, workload: AccessPointWorkload) -> bool:
        """An outdated pod stays while it may be working, unless it has rights that it must not."""
        revision = revision_of(self._context.stateful_set(workload.part))
        if pod.terminating or revision in ("", pod.revision):
            return False
        return pod.stopped or pod.home_ids is not None or pod.rights != workload.rights

    async def _keep_home(
        self, accepted: Accepted, each: Seen, workload: AccessPointWorkload
    ) -> bool:
        """Grow it as the spec says, and tell whether it has been given to its user."""
        context, wanted = self._context, accepted.spec.access_points.storage
        name = f"{names.HOME}-{context.owner.child(workload.part)}-0"
        if not (claim := context.cache[Kind.PVC].get(name)):
            return False
        size = dig(claim, "spec", "resources", "requests", "storage")
        if dig(claim, "status", "phase") == "Bound" and amount(wanted) > amount(size):
            changes = {"spec": {"resources": {"requests": {"storage": wanted}}}}
            await context.writer.patch(Kind.PVC, name, changes)
        if dig(claim, "metadata", "annotations", names.HOME_IDS) == workload.ids:
            return True
        pod = each.pod
        if not (pod and pod.running and pod.home_ids == workload.ids):
            return False
        notes = {names.HOME_IDS: workload.ids, names.JOB_OWNER: each.point.owner}
        return await context.writer.patch(Kind.PVC, name, {"metadata": {"annotations": notes}})

    async def _retires(self, each: Seen) -> bool:
        request = RetireAccessPoint(each.point.owner, each.point.instance)
        with suppress(WireError):
            return await self._context.link.ask(COLLECTOR, request)
        return False

    async def _describe(self, accepted: Accepted) -> None:
        spec, link, seen = accepted.spec, self._context.link, self._seen(accepted)
        chosen = steps(spec, seen)
        points = [described(spec, each, chosen[each.point.owner]) for each in seen]
        points += [
            AccessPoint(each.owner, State.FAILED, f"{each.owner} is not in spec.users")
            for each in self._context.view.access_points
            if each.wanted and not _is_user(accepted, each.owner)
        ]
        if (link.session, points) != self._described and (points or self._described[1]):
            with suppress(WireError):
                await link.ask(COLLECTOR, DescribeAccessPoints(points))
                self._described = link.session, points


def _is_user(accepted: Accepted, owner: str) -> bool:
    return owner == Role.ADMIN or user_of(accepted.spec, owner) is not None
