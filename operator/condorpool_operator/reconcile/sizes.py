"""Finds how many workers each group should have, and what a new one would offer."""

import time
from contextlib import suppress

from condorpool.classad import unparse
from condorpool.classad.allowance import Allowances
from condorpool.config import Config
from condorpool.job.resources import STANDARD, resource_names
from condorpool.util.timeslice import result_of
from condorpool.wire.errors import WireError
from condorpool.wire.messages.collector import QueryAds
from condorpool.wire.messages.negotiator import QueryDemand
from condorpool_operator.decide.autoscale import RecentNeeds, paced, workers_needed
from condorpool_operator.decide.groups import Group, Member, fixed_target
from condorpool_operator.decide.offers import Offer, OfferCache, sample_worker, seen_offer
from condorpool_operator.decide.pacing import affordable
from condorpool_operator.link import NOT_DYNAMIC
from condorpool_operator.reconcile.admission import Accepted
from condorpool_operator.reconcile.context import Context


class Sizes:
    """The reconcile step that finds each group's target size, fixed or autoscaled."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._offer_cache = OfferCache()
        self._allowances = Allowances(time.monotonic)
        self._recent: dict[str, RecentNeeds] = {}

    @property
    def offers(self) -> dict[str, Offer]:
        return self._offer_cache.offers

    async def learn_offers(self, accepted: Accepted, groups: list[Group], generation: int) -> None:
        self._offer_cache.review(accepted.offers, groups)
        for group in groups:
            unseen = group.spec and not self.offers[group.name].seen
            if unseen and (member := sample_worker(group, generation)):
                with suppress(WireError):
                    await self._learn(group.name, member, accepted.group_configs[group.name])
        resources = {
            name for offer in self.offers.values() for name in resource_names(offer.slots[0])
        }
        autoscales = any(group.autoscale for group in accepted.spec.workers.values())
        link, is_asked = self._context.link, autoscales or accepted.spec.on_demand.max
        link.resources = resources | {*STANDARD, "GPUs"} if is_asked else ()
        needs_all = autoscales or any(group.lacks_landlock for group in groups)
        link.demand = QueryDemand(only_on_demand=not needs_all) if is_asked else None

    async def targets(self, groups: list[Group], max_starting: int) -> dict[str, int]:
        view, now = self._context.view, time.monotonic()
        policies = {
            group.name: group.spec.autoscale
            for group in groups
            if group.spec and group.spec.autoscale
        }
        self._recent = {
            group.name: self._recent.get(group.name, RecentNeeds({group.live_replicas: now}))
            for group in groups
            if group.name in policies
        }
        targets = {group.name: fixed_target(group) for group in groups}
        targets |= {name: recent.target for name, recent in self._recent.items()}
        backlogs = affordable(view.backlogs or (), self._allowances)
        needs = await result_of(workers_needed(groups, self.offers, targets, backlogs, time.time()))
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

    async def _learn(self, group: str, member: Member, config: Config) -> None:
        constraint = f"Machine == {unparse(member.pod.name)} && {NOT_DYNAMIC}"
        ads, _ = await self._context.link.query(QueryAds(["Machine"], constraint))
        if offer := seen_offer(ads, config):
            self.offers[group] = offer
