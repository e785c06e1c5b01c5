"""A fresh read before pods are deleted whose workers have not said that they are empty.

The cache and the view may both lag: a pod that they show as pending, or not at all, may have jobs.
"""

import asyncio
from collections.abc import Collection

from condorpool.wire.errors import WireError
from condorpool.wire.messages.queue import BusyWorkers
from condorpool_operator.decide.groups import Group
from condorpool_operator.kube.api import pages
from condorpool_operator.kube.objects import Kind, Pod
from condorpool_operator.reconcile.context import Context, pool_pods

PODS_PER_REQUEST = 20
"""So many pods of a list cost about as much as a request for one."""


async def possibly_busy(context: Context, group: Group, ordinals: Collection[int]) -> set[int]:
    """Those of `ordinals` whose pod may have a job now."""
    busy, unjoined = set(), []
    for pod in await _read_pods(context, group, ordinals):
        if pod.ordinal not in ordinals or pod.terminating:
            continue
        if (lost := group.lost.get(pod.ordinal)) and lost.uid == pod.uid and not pod.ready:
            continue  # if it comes back, it finds itself deleted, and drains
        member = group.members.get(pod.ordinal)
        if not (member and member.pod.uid == pod.uid and member._replace(pod=pod).runs_nothing):
            busy.add(pod.ordinal)
        elif not pod.stopped:
            unjoined.append(pod)
    if unjoined:
        try:
            asked = (context.link.ask(schedd, BusyWorkers()) for schedd in context.view.queues)
            instances = set().union(*await asyncio.gather(*asked))
        except WireError:
            instances = {pod.uid for pod in unjoined}
        busy |= {pod.ordinal for pod in unjoined if pod.uid in instances}
    return busy


async def _read_pods(context: Context, group: Group, ordinals: Collection[int]) -> list[Pod]:
    """A few of a large group by name, or else all of it."""
    owner, parent = context.owner, context.owner.child(f"worker-{group.name}")
    labels = owner.selector("worker", group.name)
    by_label = {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
    queries = [by_label]
    if len(ordinals) * PODS_PER_REQUEST < len(group.members):
        queries = [by_label | {"fieldSelector": f"metadata.name={parent}-{n}"} for n in ordinals]
    found: list[Pod] = []
    for query in queries:
        async for page in pages(context.api, Kind.POD, owner.namespace, **query):
            found += pool_pods(map(Pod.of, page.pop("items"))).values()
    return found
