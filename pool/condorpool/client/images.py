"""Whether the pool can run the images that jobs name, asked before anything is uploaded."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING

from condorpool.classad import Attrs, ClassAd
from condorpool.client.job_queue import JobQueue
from condorpool.config import Config
from condorpool.errors import Error
from condorpool.job.image_names import is_image_file
from condorpool.job.images import APPTAINER_IMAGE, IMAGE_ATTRIBUTES, RESOLVED_IMAGE
from condorpool.job.placement import SOURCES, placement
from condorpool.wire.settings import Settings

if TYPE_CHECKING:
    from condorpool.submit import Cluster

PROBE_TIME = 15
"""Seconds after its start for which a worker outside a pod may not know its runtimes yet."""

_IMAGE_NAMES = frozenset(map(str.lower, IMAGE_ATTRIBUTES))
_PROBING = (
    f'MyType == "Machine" && time() - DaemonStartTime < {PROBE_TIME} && isUndefined(WorkerInstance'
    " ?: HasContainer ?: DockerOfflineReason ?: SingularityOfflineReason)"
)


def require_runnable_images(pool: JobQueue, clusters: list[Cluster]) -> None:
    """Raise `Error` if the pool would refuse an image, or has nothing to run it with.

    If the collector does not answer, the jobs are left for the schedd to judge.
    """
    jobs = [job for cluster in clusters for job in _with_images(cluster)]
    if jobs and _refusal(pool, jobs, pool.settings(cached=True)):
        try:
            settings = pool.settings()
        except Error:
            return
        if refusal := _refusal(pool, jobs, settings):
            raise Error(refusal)


def as_queued(pool: JobQueue, job: Attrs) -> Attrs:
    """The job with the attributes that the schedd will give it for its image and its owner."""
    with suppress(Error):
        rules = pool.settings(cached=True).on_demand
        return job | {"Owner": pool.user} | placement(ClassAd(job), pool.user, rules)
    return job


def _with_images(cluster: Cluster) -> Iterator[ClassAd]:
    """One job for each image that the cluster's jobs name."""
    varying = set(map(str.lower, set(chain.from_iterable(cluster.procs))))
    if _IMAGE_NAMES.isdisjoint(chain(varying, map(str.lower, cluster.ad))):
        return
    common = ClassAd(cluster.ad)
    procs = cluster.procs[:1] if SOURCES.isdisjoint(varying) else cluster.procs
    jobs = (ClassAd(proc, common) for proc in procs)
    yield from {tuple(map(job.get, SOURCES)): job for job in jobs}.values()


def _refusal(pool: JobQueue, jobs: list[ClassAd], settings: Settings) -> str:
    is_transformed = Config(settings.layers(), "SCHEDD").words("JOB_TRANSFORM_NAMES")
    needs: dict[str, ClassAd] = {}
    for job in jobs:
        try:
            placed = ClassAd(placement(job, pool.user, settings.on_demand), job)
        except Error as error:
            if is_transformed:  # which may give the job another image
                continue
            return str(error)
        needs |= {name: placed for name in (RESOLVED_IMAGE, APPTAINER_IMAGE) if placed.text(name)}
    if APPTAINER_IMAGE in needs and _lacks(pool, "HasSIF"):
        return _without_apptainer(needs[APPTAINER_IMAGE]) + _faults(pool, "Singularity")
    if RESOLVED_IMAGE in needs and not settings.on_demand.max and _lacks(pool, "HasDockerURL"):
        return (
            f"nothing in this pool can run the image {needs[RESOLVED_IMAGE].text(RESOLVED_IMAGE)}: "
            "it starts no on-demand workers, and no worker has Podman or Apptainer. Install one of "
            "them on a worker's machine and restart the worker, or, on Kubernetes, raise "
            f"spec.onDemand.max{_faults(pool, 'Docker')}{_faults(pool, 'Singularity')}"
        )
    return ""


def _lacks(pool: JobQueue, ability: str) -> bool:
    """Whether the collector knows for sure of no worker or group that has it.

    A worker that has just started may still be trying its runtimes, and is waited for.
    """
    from condorpool.util.poller import Poller

    poller = Poller(PROBE_TIME, 0.25)
    with suppress(Error):
        while not poller.expired:
            is_probing = _any(pool, _PROBING)
            if _any(pool, f"{ability} =?= true"):
                return False
            if not is_probing:
                return True
            poller.pause()
    return False


def _faults(pool: JobQueue, runtime: str) -> str:
    """A line on why one worker cannot use this runtime, if any says."""
    name = f"{runtime}OfflineReason"
    with suppress(Error):
        if slot := _any(pool, f"isString({name})", name):
            return f"\n{slot.text('Machine')}: {slot.text(name)}"
    return ""


def _any(pool: JobQueue, constraint: str, *attributes: str) -> ClassAd | None:
    from condorpool.client import collector

    kinds, names = ["Machine", "WorkerGroup"], ["Name", "Machine", *attributes]
    return next(iter(list(collector.query(pool, kinds, constraint, names, 1))), None)


def _without_apptainer(job: ClassAd) -> str:
    import shlex

    image = job.text("ContainerImageFullPath") or job.text(APPTAINER_IMAGE)
    name, source = "REGISTRY/NAME:TAG", shlex.quote(image)
    steps = [f"tar -C {source} -c . | podman import - {name}", f"podman push {name}"]
    if is_image_file(image) or "://" in image:
        steps[:1] = [
            f"apptainer build --sandbox rootfs {source}",
            f"tar -C rootfs -c . | podman import - {name}",
        ]
    return "\n".join(
        [
            f"the image {image} needs Apptainer, which no worker of this pool has. If it was built "
            "from an image in a registry, name that one. Or make it one:",
            *(f"    {step}" for step in steps),
            f"Then write container_image = docker://{name}, and give its variables in environment",
        ]
    )
