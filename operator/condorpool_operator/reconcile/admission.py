"""Validation of a pool's spec. While a spec is refused, the last valid one stays in force."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from condorpool.config import Config
from condorpool.daemon.host_facts import host_facts
from condorpool.spec import PoolSpec, SpecError, group_layers, parse_pool, pool_layers
from condorpool.spec.checks import check_spec
from condorpool_operator import names
from condorpool_operator.decide.access import without_revoked
from condorpool_operator.decide.offers import Offer, estimated_offer
from condorpool_operator.decide.on_demand.classes import Catalog
from condorpool_operator.decide.requests import with_requests
from condorpool_operator.decide.settings import config_of
from condorpool_operator.kube.api import ApiError
from condorpool_operator.kube.objects import Kind, Object, dig, name_of
from condorpool_operator.kube.ownership import is_ours
from condorpool_operator.reconcile.context import Context
from condorpool_operator.render import access_points, children
from condorpool_operator.render.network import network_policies
from condorpool_operator.render.on_demand import sample_manifest
from condorpool_operator.render.workloads import Workloads


class Accepted(NamedTuple):
    """A valid spec, and what is derived from it and from the namespace's default limits."""

    written: PoolSpec
    spec: PoolSpec
    """With the requests that `written` leaves to the operator."""
    warnings: list[str]
    config: Config
    """As the collector reads it."""
    group_configs: dict[str, Config]
    offers: dict[str, Offer]
    workloads: Workloads
    catalog: Catalog


class Admission:
    """Validates each new generation of the spec, and keeps the last valid one."""

    def __init__(self, context: Context) -> None:
        self.accepted: Accepted | None = None
        self.refusal = ""
        self._context = context
        self._reviewed: tuple[int, Mapping[str, str]] = (0, {})

    async def review(self, resource: Object, limits: Mapping[str, str]) -> None:
        subject = (resource["metadata"]["generation"], limits)
        if subject == self._reviewed:
            return
        if not self.accepted and (stored := self.stored()):
            with suppress(SpecError):
                self.accepted = self._validate(stored, limits)
        try:
            candidate = self._validate(parse_pool({"spec": resource.get("spec")}).spec, limits)
            await self._dry_run(candidate)
            self.accepted, self.refusal = candidate, ""
        except SpecError as error:
            self.refusal = str(error)
            if self.accepted:
                narrowed = without_revoked(self.accepted.written, resource.get("spec", {}))
                with suppress(SpecError):
                    self.accepted = self._validate(narrowed, limits)
        self._reviewed = subject

    def stored(self) -> PoolSpec | None:
        """The spec of the last pass."""
        config_map = self._context.cache[Kind.CONFIG_MAP].get(self._context.owner.child("config"))
        with suppress(SpecError, ValueError):
            text = dig(config_map, "data", children.SPEC_FILE, default="")
            return parse_pool({"spec": json.loads(text)}).spec
        return None

    def _validate(self, written: PoolSpec, limits: Mapping[str, str]) -> Accepted:
        spec = with_requests(written, limits)
        warnings, shared = check_spec(spec), pool_layers(spec)
        configs = {
            name: config_of(shared + layers, "STARTD")
            for name, layers in group_layers(spec).items()
        }
        facts = host_facts()  # the operator has the workers' system, and a node of their cluster
        offers = {
            name: estimated_offer(name, group, configs[name], facts)
            for name, group in spec.workers.items()
        }
        workloads = Workloads(self._context.owner, spec, self._context.options)
        config = config_of(shared, "COLLECTOR")
        return Accepted(
            written, spec, warnings, config, configs, offers, workloads, Catalog(spec, facts)
        )

    async def _dry_run(self, candidate: Accepted) -> None:
        """Only the API server knows whether it takes a `podTemplate`, so it is asked first."""
        context = self._context
        before = self._manifests(self.accepted) if self.accepted else {}
        for field, manifest in self._manifests(candidate).items():
            live = context.cache[Kind.of(manifest)].get(name_of(manifest))
            # What an earlier pool of this name left is about to go, and is no reason to refuse.
            if manifest != before.get(field) and (not live or is_ours(live, context.owner)):
                try:
                    await context.api.apply(manifest, dry_run=True)
                except ApiError as error:
                    if error.is_invalid:
                        raise SpecError(f"{field}: {error}") from None
                    if error.code != 403:  # a quota, say: the real write will report it
                        raise

    def _manifests(self, accepted: Accepted) -> dict[str, Object]:
        """The manifests that can hold arbitrary user input, by their field in the spec."""
        context, spec, workloads = self._context, accepted.spec, accepted.workloads
        manifests = {
            f"spec.{role}": workloads.central(role, 1, context.stateful_set(role))
            for role in names.CENTRAL
        }
        for name in spec.workers:
            manifests[f"spec.workers.{name}"] = workloads.workers(name, 0, "", None)
        if spec.on_demand.pod_template:
            manifests["spec.onDemand"] = sample_manifest(workloads, spec)
        if spec.access_points.pod_template:
            sample = access_points.sample_manifest(context.owner, spec, context.options)
            manifests["spec.accessPoints"] = sample
        for policy in network_policies(context.owner, spec, workloads.pod_labels(), [], ""):
            if group := policy["spec"]["podSelector"]["matchLabels"].get(names.GROUP):
                manifests[f"spec.workers.{group}.ingressFrom"] = policy
        if spec.expose:
            services = children.services(context.owner, spec.expose, [[0]], 0, udp=False)
            manifests["spec.expose"] = services[-1]
        return manifests | ({"spec.backup": workloads.cron_job} if workloads.cron_job else {})
