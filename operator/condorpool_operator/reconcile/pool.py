"""The reconcile pass: it compares a whole pool with its spec, and does what is still to do.

A pass may be cut short anywhere, and repeated any number of times. What is remembered between
passes only saves work, or makes the operator more careful than it would be after a restart.

Many steps go through every pod, and wait for nothing unless they write. So the pass lets the event
loop run between those.
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from condorpool.errors import Error
from condorpool.wire.errors import WireError
from condorpool.wire.settings import CLUSTER, Settings
from condorpool_operator import metrics
from condorpool_operator.decide import report, shards
from condorpool_operator.decide.central import schedd_records
from condorpool_operator.decide.failover import with_fenced
from condorpool_operator.decide.groups import Group
from condorpool_operator.decide.keyring import Keyring
from condorpool_operator.decide.offers import group_ad
from condorpool_operator.decide.settings import Addresses, draft, numbered, on_demand_for
from condorpool_operator.decide.tuner import Room, Tuner
from condorpool_operator.kube.api import ApiError
from condorpool_operator.kube.objects import Kind, Object, Pod, dig
from condorpool_operator.reconcile import central, services
from condorpool_operator.reconcile.access_points import AccessPoints
from condorpool_operator.reconcile.admission import Accepted, Admission
from condorpool_operator.reconcile.ads import AdPublisher, operator_ad
from condorpool_operator.reconcile.context import Context
from condorpool_operator.reconcile.digests import tell_digests
from condorpool_operator.reconcile.failover import Failover
from condorpool_operator.reconcile.keys import Keys
from condorpool_operator.reconcile.namespace import NamespaceRules, Refusals
from condorpool_operator.reconcile.on_demand import OnDemand
from condorpool_operator.reconcile.sizes import Sizes
from condorpool_operator.reconcile.workers import Workers
from condorpool_operator.render import children
from condorpool_operator.render.network import network_policies
from condorpool_operator.status import PoolStatus

log = logging.getLogger(__name__)


class Reconciler:
    """Runs the steps of a pass in order, and writes the pool's status."""

    def __init__(self, context: Context, resource: Object) -> None:
        self._context = context
        self._rules, self._refusals = NamespaceRules(context), Refusals(context)
        self._admission = Admission(context)
        self._keys = Keys(context)
        self._failover = Failover(context)
        self._sizes = Sizes(context)
        self._workers = Workers(context)
        self._on_demand = OnDemand(context, self._workers)
        self._access_points = AccessPoints(context)
        self._publisher = AdPublisher(context.link)
        self._tuner = Tuner(_status_of(resource).tuning, time.time())
        self._settings = self._stored_settings()
        stored = self._admission.stored()
        self._restore = stored.restore if stored else None

    async def reconcile(self, resource: Object) -> None:
        context = self._context
        await context.take_snapshot()
        context.writer.problems.clear()
        paused = dig(resource, "spec", "paused", default=False)
        await self._rules.refresh()
        await self._admission.review(resource, self._rules.limits)
        try:
            await self._refusals.refresh()
            await self._keys.load()
            await central.save_states(context)  # also while paused: it changes nothing in the pool
            await tell_digests(context)
            if (accepted := self._admission.accepted) and not paused:
                await self._converge(accepted)
        except ApiError:
            raise
        except Error as error:
            context.writer.problems.append(str(error))
        finally:
            has_credential = self._update_link()
        # Else every pool would stop being Ready for a moment when the operator restarts.
        if context.has_polled or not has_credential:
            await asyncio.sleep(0)
            await self._report(resource, paused)

    async def _converge(self, accepted: Accepted) -> None:
        context, spec, writer = self._context, accepted.spec, self._context.writer
        groups = context.groups(spec)
        self._on_demand.plan(accepted, self._sizes.offers)
        holders = {group.name for group in groups}, self._on_demand.owners(accepted)
        ring = await self._keys.renew(spec, *holders, self._settings)
        if ring is None:
            return
        await asyncio.sleep(0)
        await self._tune(accepted)
        # Ports open before daemons hear of them, and files are in place before pods mount them.
        before, tuned = self._settings, self._tuner.status.values
        schedds = central.count_schedds(context, spec.schedd.replicas, before)
        wanted = shards.spread(tuned.shards, tuned.shards_per_pod or tuned.shards)
        addresses = await services.open_ports(context, accepted, wanted, schedds, before)
        pods = central.central_pods(context, before) | central.spare_pods(context, before)
        lost = await self._failover.find_lost(pods, before.fenced if before else {})
        lost |= self._access_points.lost()
        settings = await self._distribute(accepted, ring, groups, addresses, lost)
        await self._failover.replace(lost)
        await self._failover.end_lost_backups()
        await self._keep_access(accepted, schedds)
        current = await central.keep_central(context, accepted, settings)
        await asyncio.sleep(0)
        await self._keep_workers(accepted, groups, settings, current and context.view.complete)
        await asyncio.sleep(0)
        await self._access_points.keep(accepted)
        cron_job = accepted.workloads.cron_job
        await writer.apply_all(Kind.CRON_JOB, [cron_job] if cron_job else [])
        await self._keys.refresh_volumes(ring)
        await self._failover.detach_volumes()

    async def _keep_access(self, accepted: Accepted, schedds: int) -> None:
        context, spec, writer = self._context, accepted.spec, self._context.writer
        labels, home = accepted.workloads.pod_labels(), context.options.own_namespace
        policies = network_policies(context.owner, spec, labels, self._rules.policies, home)
        policies += self._access_points.network_policies(accepted, self._rules.policies)
        await writer.apply_all(Kind.NETWORK_POLICY, policies)
        roles, bindings = children.user_roles(context.owner, spec, schedds)
        await writer.apply_all(Kind.ROLE, roles)
        await writer.apply_all(Kind.ROLE_BINDING, bindings)

    async def _tune(self, accepted: Accepted) -> None:
        context, nodes = self._context, self._context.nodes.values()
        room = Room(
            node_cpus=context.node_of(context.pod("collector-0")).cpus,
            nodes=sum(not (node.cordoned or node.unreachable) for node in nodes),
            stuck_at=len(shards.placement_in(self._settings)) if self._stuck_collector() else 0,
        )
        news = self._tuner.step(accepted.spec, accepted.config, context.view, room, time.time())
        for decision, is_advice in news:
            verb = "set" if is_advice else "the operator set"
            message = f"{decision.evidence}; {verb} {decision.setting} to {decision.value}"
            await context.writer.event(
                "Advice" if is_advice else "Tuned", message, warning=is_advice
            )

    async def _distribute(
        self,
        accepted: Accepted,
        ring: Keyring,
        groups: list[Group],
        addresses: Addresses,
        lost: Mapping[str, Pod],
    ) -> Settings:
        """Store the settings for daemons that start, and push them to those that run."""
        context, spec, before = self._context, accepted.spec, self._settings
        known = before.groups if before else {}
        departing = {group.name: known.get(group.name, []) for group in groups if not group.spec}
        used, restorable = schedd_records(
            addresses.inside.schedds, before, context.view, spec.restore, self._restore
        )
        wanted = msgspec.structs.replace(
            draft(context.owner, spec, self._tuner.status.values, ring, addresses, departing),
            on_demand=on_demand_for(spec, before, context.view),
            used_schedds=used,
            restorable_schedds=restorable,
            fenced=with_fenced(before.fenced if before else {}, lost),
        )
        settings = numbered(wanted, [before, self._stored_settings(), context.link.held])
        self._settings, self._restore = settings, spec.restore
        await context.writer.apply(children.config_map(context.owner, settings, accepted.written))
        if context.link.held and context.link.held != settings:
            try:
                await context.link.push(settings)
            except WireError as error:
                log.warning("%s/%s: cannot push its settings: %s", *context.owner[:2], error)
        await self._keys.store(ring, settings)
        return settings

    async def _keep_workers(
        self, accepted: Accepted, groups: list[Group], settings: Settings, may_upgrade: bool
    ) -> None:
        sizes, tuning = self._sizes, self._tuner.status
        await sizes.learn_offers(accepted, groups, settings.generation)
        targets = await sizes.targets(groups, tuning.values.max_starting)
        on_demand = [each.group for each in self._on_demand.workers]
        await self._workers.keep_budget(groups + on_demand, accepted.spec.disruption_budget)
        await self._on_demand.keep(accepted, may_upgrade)
        if accepted.spec.on_demand.max:
            await self._on_demand.take_over_idle_jobs(
                settings.on_demand.everyone, groups, sizes.offers
            )
        for group in groups:
            await self._workers.keep(group, targets[group.name], accepted.workloads, may_upgrade)
            await asyncio.sleep(0)
        await self._workers.report_terminations()
        ads = [
            group_ad(group, sizes.offers[group.name], targets[group.name])
            for group in groups
            if group.spec
        ]
        ads += self._on_demand.ads(accepted)
        with suppress(WireError):
            await self._publisher.publish([*ads, operator_ad(accepted.spec.tuning, tuning)])

    def _update_link(self) -> bool:
        """Tell whether there is a credential to reach the pool with."""
        context, ring = self._context, self._keys.ring
        if not (ring and "admin" in ring.credentials):
            return False
        pods = central.central_pods(context, self._settings)
        hosts = {name: pod.ip if pod and pod.running else "" for name, pod in pods.items()}
        context.link.set_hosts(hosts, ring.files("admin"))
        return True

    async def _report(self, resource: Object, paused: bool) -> None:
        context, accepted = self._context, self._admission.accepted
        facts = report.Facts(
            owner=context.owner,
            generation=resource["metadata"]["generation"],
            refusal=self._admission.refusal,
            warnings=accepted.warnings if accepted else [],
            paused=paused,
            problems=context.writer.problems,
            settings=self._settings,
            ring=self._keys.ring,
            view=context.view,
            central=central.central_pods(context, self._settings),
            revisions=central.central_revisions(context),
            groups=context.groups(accepted.spec) if accepted else [],
            tuning=self._tuner.status,
            on_demand=[each.group for each in self._on_demand.workers],
            refusals=context.refusals,
            stranded=self._failover.stranded,
            tied=self._failover.tied,
            doomed_claims=central.doomed_claims(context),
            stuck_collector=self._stuck_collector(),
            cron_job=context.cache[Kind.CRON_JOB].get(context.owner.child("backup")),
        )
        before = _status_of(resource)
        status = report.status_of(facts, before, time.time())
        metrics.POOLS.show(facts, status)
        if status != before:
            # Server-side apply turns a map that it empties into null, which the schema refuses.
            empty = set() if status.workers else {"workers"}
            fields = status.model_dump(by_alias=True, exclude_none=True, exclude=empty)
            await context.writer.set_status(fields)
            for reason, message, warning in report.events(before, status):
                await context.writer.event(reason, message, warning=warning)

    def _stuck_collector(self) -> str:
        """Why a pod that is wanted for further shards does not start, if there is one."""
        context = self._context
        pods = central.spare_pods(context, self._settings).values()
        problems = (f"{pod.name}: {pod.problem}" for pod in pods if pod.problem)
        return next(problems, context.refusals.get(context.owner.child("collector"), ""))

    def _stored_settings(self) -> Settings | None:
        config_map = self._context.cache[Kind.CONFIG_MAP].get(self._context.owner.child("config"))
        with suppress(msgspec.DecodeError):
            text = dig(config_map, "data", children.SETTINGS_FILE, default="")
            settings = msgspec.json.decode(text, type=Settings)
            is_ours = CLUSTER in settings.networks and settings.uid == self._context.owner.uid
            return settings if is_ours else None
        return None


def _status_of(resource: Object) -> PoolStatus:
    return PoolStatus.model_validate(resource.get("status", {}))
