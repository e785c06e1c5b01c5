"""The Settings that a pool's daemons should run with, and their generation."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from condorpool.config import Config, Layer
from condorpool.config.checking import needs_restart
from condorpool.config.knobs import collector, find_knob, negotiator, schedd, startd
from condorpool.daemon.uplink.placement import pod_name
from condorpool.job.slots import NO_LANDLOCK
from condorpool.spec import ON_DEMAND, PoolSpec, group_layers, on_demand_rules, pool_layers
from condorpool.wire.address import COLLECTOR_PORT, FIRST_SHARD_PORT, Address
from condorpool.wire.settings import CLUSTER, OUTSIDE, Network, OnDemandRules, Settings
from condorpool_operator.decide.keyring import Keyring
from condorpool_operator.decide.shards import Placement
from condorpool_operator.kube.objects import Object, dig
from condorpool_operator.names import Owner
from condorpool_operator.status import Tuned
from condorpool_operator.view import View

TUNER = "the operator's tuning"

_OWN_KNOBS = {
    "COLLECTOR": collector.KNOBS,
    "NEGOTIATOR": negotiator.KNOBS,
    "SCHEDD": schedd.KNOBS,
    "STARTD": startd.KNOBS,
}


class Addresses(NamedTuple):
    """Where a pool's daemons are reached."""

    inside: Network
    outside: Network | None
    placement: list[int]


def schedd_names(count: int) -> list[str]:
    return [f"schedd-{index}" for index in range(count)]


def cluster_network(owner: Owner, placement: Placement, schedds: int, pods: int = 1) -> Network:
    """`pods` counts the collector's, with those that have no shard in the map."""

    def at(part: str, port: int = COLLECTOR_PORT) -> str:
        return str(Address(owner.host(part), port))

    return Network(
        collector=at("collector"),
        shards=[at(pod_name(pod), FIRST_SHARD_PORT + index) for index, pod in enumerate(placement)],
        schedds={name: at(name) for name in schedd_names(schedds)},
        negotiator=at("negotiator"),
        collectors=[at(pod_name(number)) for number in range(pods)] if pods > 1 else [],
    )


def outside_network(
    inside: Network,
    placement: Placement,
    services: Mapping[str, Object],
    host: str | None,
    node_ip: str,
) -> Network | None:
    """`inside` as the published `services` show it, or None until they show the collector.

    `services` are by the name of the daemon that they lead to.
    """

    def at(part: str, address: str) -> str:
        service, port = services.get(part), Address.parse(address).port
        ports = {each["port"]: each for each in dig(service, "spec", "ports", default=[])}
        if port not in ports:
            return ""
        if dig(service, "spec", "type") == "NodePort":
            place, port = host or node_ip, ports[port]["nodePort"]
        else:
            (ingress, *_) = dig(service, "status", "loadBalancer", "ingress") or [{}]
            # Each Service has a balancer of its own, so `host` can stand only for the collector's.
            own = ingress.get("hostname") or ingress.get("ip", "")
            place = (host or own) if part == "collector" else own
        return place and str(Address(place, port, no_udp=True))

    main = at("collector", inside.collector)
    shards = list(map(at, map(pod_name, placement), inside.shards))
    schedds = {name: at(name, address) for name, address in inside.schedds.items()}
    if not (main and all(shards)):
        return None
    return Network(main, shards, {name: each for name, each in schedds.items() if each})


def draft(
    owner: Owner,
    spec: PoolSpec,
    tuned: Tuned,
    ring: Keyring,
    addresses: Addresses,
    departing: Mapping[str, list[Layer]],
) -> Settings:
    """Settings without a generation. Groups that are `departing` keep the layers they had."""
    inside, outside, placement = addresses
    granted = {holder: each for holder, each in ring.credentials.items() if each.identity.grant}
    return Settings(
        pool=owner.name,
        uid=owner.uid,
        generation=0,
        networks={CLUSTER: inside} | ({OUTSIDE: outside} if outside else {}),
        config=[*_tuned_layers(spec, tuned), *pool_layers(spec)],
        groups=dict(sorted({**departing, **group_layers(spec)}.items())),
        access_points=spec.access_points.max,
        closed_schedds=list(inside.schedds)[spec.schedd.replicas :],
        shard_pods=placement if any(placement) else [],
        valid_credentials=sorted({each.identity.grant for each in granted.values()}),
        trust=ring.trust.bundle,
        renewals={
            each.identity.grant: each.pair.certificate
            for holder, each in granted.items()
            if holder.startswith("site-")
        },
    )


def on_demand_for(spec: PoolSpec, before: Settings | None, view: View) -> OnDemandRules:
    """Where no group's or site's worker has Landlock, every job gets a worker of its owner's own.

    While there are no such workers to tell, as in a group that has scaled to zero, that stays so.
    """
    problems = {each.problem for each in view.workers.values() if each.group != ON_DEMAND}
    everyone = bool(before and before.on_demand.everyone)
    if problems and view.complete:
        everyone = problems == {NO_LANDLOCK}
    everyone = everyone and spec.on_demand.max > 0
    return msgspec.structs.replace(on_demand_rules(spec), everyone=everyone)


def numbered(wanted: Settings, known: Iterable[Settings | None]) -> Settings:
    """`wanted` with a generation that wins over all `known` settings that differ from it."""
    generation = 1
    for each in filter(None, known):
        if each.uid == wanted.uid:
            differs = msgspec.structs.replace(each, generation=wanted.generation) != wanted
            generation = max(generation, each.generation + differs)
    return msgspec.structs.replace(wanted, generation=generation)


def config_of(layers: list[Layer], subsystem: str) -> Config:
    """What a daemon would read, as far as that can be known away from its host."""
    return Config(layers, subsystem, environ={})


def restart_digest(config: Config, subsystem: str) -> str:
    """Changes whenever a daemon of this subsystem must restart to take up `config`."""
    foreign = {knob for name, knobs in _OWN_KNOBS.items() if name != subsystem for knob in knobs}
    changed = needs_restart(config_of([], subsystem), config)
    values = [(name, config.text(name)) for name in changed if find_knob(name) not in foreign]
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def _tuned_layers(spec: PoolSpec, tuned: Tuned) -> list[Layer]:
    """They come before the spec's, so what the user set always wins."""
    if spec.tuning != "Auto":
        return []
    knobs = {}
    # The daemon prefers this knob to the general one, so it must yield to that by itself.
    if not config_of(pool_layers(spec), "COLLECTOR").is_set("MAX_FILE_DESCRIPTORS"):
        knobs["COLLECTOR_MAX_FILE_DESCRIPTORS"] = str(tuned.descriptors)
    if tuned.update_interval:
        knobs["UPDATE_INTERVAL"] = str(tuned.update_interval)
    return [Layer(TUNER, knobs=knobs)]
