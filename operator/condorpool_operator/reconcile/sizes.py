"""Finds how many workers each group should have, and what a new one would offer."""

import time
from contextlib import suppress

from condorpool.classad import unparse
from condorpool.job.resources import resource_names
from condorpool.wire.errors import WireError
from condorpool.wire.messages.collector import QueryAds
from condorpool_operator.decide.autoscale import Recent, paced, workers_needed
from condorpool_operator.decide.fleet import Group, fixed_target
from condorpool_operator.decide.offers import Offer, seen_offer
from condorpool_operator.kube.objects import Object
from condorpool_operator.link import NOT_DYNAMIC
from condorpool_operator.reconcile.admission import Accepted
from condorpool_operator.reconcile.context import Context


class Sizes:
    def __init__(self, context: Context) -> None:
        self.offers: dict[str, Offer] = {}
        self._context = context
        self._recent: dict[str, Recent] = {}
        self._bases: dict[str, tuple[Offer, Object]] = {}
        """What an offer that was seen depends on: it is forgotten when that changes."""

    async def learn_offers(self, accepted: Accepted, groups: list[Group], generation: int) -> None:
        """Until an idle worker of the present spec has been seen, a group's offer is imagined."""
        earlier, self._bases = self._bases, {}
        for group in groups:
            if group.spec:
                imagined = accepted.offers[group.name]
                basis = self._bases[group.name] = (
                    imagined,
                    accepted.workloads.worker_pods[group.name],
                )
                if basis != earlier.get(group.name):
                    self.offers[group.name] = imagined
                if not self.offers[group.name].seen:
                    with suppress(WireError):
                        await self._learn(accepted, group, generation)
        self.offers = {name: self.offers[name] for name in self._bases}
        resources = {
            name for offer in self.offers.values() for name in resource_names(offer.slots[0])
        }
        autoscales = any(group.autoscale for group in accepted.spec.workers.values())
        self._context.link.resources = resources if autoscales else None

    def targets(self, groups: list[Group], max_starting: int) -> dict[str, int]:
        view, now = self._context.view, time.monotonic()
        policies = {
            group.name: group.spec.autoscale
            for group in groups
            if group.spec and group.spec.autoscale
        }
        self._recent = {
            group.name: self._recent.get(group.name, Recent({group.replicas: now}))
            for group in groups
            if group.name in policies
        }
        targets = {group.name: fixed_target(group) for group in groups}
        targets |= {name: recent.target for name, recent in self._recent.items()}
        needs = workers_needed(groups, self.offers, targets, view.backlogs or (), time.time())
        for group in groups:
            if policy := policies.get(group.name):
                needed = paced(group, needs[group.name], policy.max_starting or max_starting)
                # Jobs that we cannot see may need all that there is.
                if not view.complete or view.backlogs is None:
                    needed = max(needed, targets[group.name])
                recent = self._recent[group.name] = self._recent[group.name].after(
                    needed, policy, now
                )
                targets[group.name] = recent.target
        return targets

    async def _learn(self, accepted: Accepted, group: Group, generation: int) -> None:
        idle = (
            member
            for member in group.members.values()
            if member.worker
            and member.worker.ad.integer("ConfigGeneration") == generation
            and member.worker.open_slots
            and not member.busy
            and member.pod.revision == group.revision
        )
        if member := next(idle, None):
            constraint = f"Machine == {unparse(member.pod.name)} && {NOT_DYNAMIC}"
            slots, _ = await self._context.link.query(QueryAds(["Machine"], constraint))
            if offer := seen_offer(slots, accepted.group_configs[group.name]):
                self.offers[group.name] = offer
