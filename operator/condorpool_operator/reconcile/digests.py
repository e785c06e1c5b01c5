"""Tells each worker that runs from the runtime which image it got. Only its pod's status says."""

from condorpool_operator import names
from condorpool_operator.kube.objects import Kind
from condorpool_operator.reconcile.context import Context

MAX_TOLD = 200
"""In one pass; the rest wait for the next."""


async def tell_digests(context: Context) -> None:
    """By an annotation, which the kubelet writes to a file in the pod."""
    untold = [pod for pod in context.pods.values() if pod.untold_digest]
    for pod in untold[:MAX_TOLD]:
        metadata = {"uid": pod.uid, "annotations": {names.DIGEST: pod.untold_digest}}
        await context.writer.patch(Kind.POD, pod.name, {"metadata": metadata})
