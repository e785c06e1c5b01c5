"""Keeps a pool's Services, and works out the addresses that they give its daemons."""

from collections.abc import Iterator

from condorpool.daemon.uplink.placement import pod_name
from condorpool.wire.address import FIRST_SHARD_PORT
from condorpool.wire.settings import OUTSIDE, Network, Settings
from condorpool_operator.decide import shards
from condorpool_operator.decide.settings import Addresses, cluster_network, outside_network
from condorpool_operator.kube.objects import Kind, dig
from condorpool_operator.reconcile.admission import Accepted
from condorpool_operator.reconcile.context import Context
from condorpool_operator.render import children


async def open_ports(
    context: Context,
    accepted: Accepted,
    wanted: shards.Placement,
    schedds: int,
    before: Settings | None,
) -> Addresses:
    """Apply the Services, and list as many of the `wanted` shards as can be reached."""
    owner, expose, listed = context.owner, accepted.spec.expose, shards.placement_in(before)
    udp = accepted.config.boolean("WANT_UDP_COMMAND_SOCKET")
    ports = shards.ports_by_pod([wanted, listed], _listening(context))
    await context.writer.apply_all(
        Kind.SERVICE, children.services(owner, expose, ports, schedds, udp)
    )

    def addresses(placement: shards.Placement) -> Addresses:
        inside = cluster_network(owner, placement, schedds, len(ports))
        outside = _outside(context, inside, placement, expose.host) if expose else None
        return Addresses(inside, outside, list(placement))

    answering = [n for n in set(wanted) if context.view.answers(pod_name(n))]
    found = addresses(shards.next_placement(wanted, listed, answering))
    known = before.networks.get(OUTSIDE) if before and expose else None
    # A new load balancer takes a while, and a pod that restarts has no node for a moment.
    return addresses(listed)._replace(outside=known) if known and not found.outside else found


def _outside(
    context: Context, inside: Network, placement: shards.Placement, host: str | None
) -> Network | None:
    published = {
        context.owner.part(name).removesuffix(children.OUTSIDE_SUFFIX): service
        for name, service in context.cache[Kind.SERVICE].items()
        if name.endswith(children.OUTSIDE_SUFFIX)
    }
    pod = context.pod("collector-0")
    return outside_network(inside, placement, published, host, pod.node_ip if pod else "")


def _listening(context: Context) -> Iterator[tuple[int, int]]:
    """The pod and the index of each shard that runs. A pod keeps its ports unless all are seen."""
    view = context.view
    yield from view.listening
    for pod in context.pods.values():
        if pod.role != "collector" or not pod.running:
            continue
        name = pod_name(pod.ordinal)
        ad = view.daemons.get(name) if pod.ordinal else view.collector
        seen = sum(number == pod.ordinal for number, _ in view.listening)
        if ad is None or ad.integer("ShardProcesses") > seen:
            service = context.cache[Kind.SERVICE].get(context.owner.child(name))
            for each in dig(service, "spec", "ports", default=[]):
                if each["port"] >= FIRST_SHARD_PORT:
                    yield pod.ordinal, each["port"] - FIRST_SHARD_PORT
