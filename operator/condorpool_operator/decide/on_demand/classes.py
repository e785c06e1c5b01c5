"""Which kind of on-demand worker a job needs: its owner, image, nodes and size.

A worker is plain, or modelled on one of the admin's groups: it then has that group's config and
nodes. So a job that asks for a group, for one of its attributes or for GPUs gets those nodes.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from math import ceil
from typing import NamedTuple

import msgspec

from condorpool.classad import Attrs, ClassAd, matches, unparse
from condorpool.config import Layer
from condorpool.config.predefined import SYSTEM_FACTS
from condorpool.errors import Error
from condorpool.job import volumes
from condorpool.job.images import MEMORY_FOR_A_CPU, RESOLVED_IMAGE, needs_of, states_memory
from condorpool.job.resources import share_of
from condorpool.job.slots import UNKNOWN_DISK, new_worker_slots
from condorpool.spec import ON_DEMAND, PodRole, PoolSpec, group_layers, pool_layers, shape_of
from condorpool.spec.volumes import mounted_volumes
from condorpool_operator.decide.offers import JUST_STARTED, Offer
from condorpool_operator.decide.settings import config_of

ARCHITECTURES = {"amd64": "X86_64", "arm64": "aarch64", "ppc64le": "ppc64le", "s390x": "s390x"}
"""HTCondor's `Arch`, by Kubernetes' name."""
SMALL_DISK = 1 << 20
"""KiB that a job gets on any node, without a request to Kubernetes."""


class Model(NamedTuple):
    """Where a worker runs: on a group's nodes, or else on any node of one architecture."""

    group: str = ""
    arch: str = ""


class Size(NamedTuple):
    """What one job takes. Memory is in MiB and disk in KiB, rounded up so that few sizes occur."""

    cpus: int
    memory: int
    disk: int = 0
    gpus: int = 0


class WorkerClass(msgspec.Struct, frozen=True):
    """All that sets one on-demand worker apart. It is an annotation on its StatefulSet."""

    owner: str
    image: str
    """Empty for jobs that name none, and need only their owner's identity."""
    model: Model
    size: Size
    jobs: int = 1
    """How many jobs of that size it runs at once."""

    @property
    def total(self) -> Size:
        return Size(*(self.jobs * amount for amount in self.size))

    def knobs(self, drain_timeout: int) -> dict[str, str]:
        total = self.total
        knobs = {
            "WORKER_OWNER": self.owner,
            "WORKER_IMAGE": self.image,
            "NUM_CPUS": total.cpus,
            "MEMORY": total.memory,
            "RESERVED_MEMORY": 0,
            "DISK": 0,
            "DRAIN_TIMEOUT": drain_timeout,
        }
        return {name: str(value) for name, value in knobs.items()}


LARGEST = Size(cpus=1024, memory=32 << 20, disk=1 << 40, gpus=16)


class Catalog:
    """The classes of worker that one spec allows, and the slot that each would offer."""

    def __init__(self, spec: PoolSpec, facts: Attrs) -> None:
        """`facts` are those of a host that is like the cluster's nodes."""
        self._spec, self._facts = spec, facts
        self._shared, self._groups = pool_layers(spec), group_layers(spec)
        self._has_gpus = {name: bool(shape_of(each).gpus) for name, each in spec.workers.items()}
        self._seen: Mapping[str, ClassAd] = {}
        self._architectures: list[str] = []
        self._slot = lru_cache(maxsize=4096)(self._new_slot)

    def learn(self, offers: Mapping[str, Offer], architectures: Collection[str]) -> None:
        """Take note of the groups' real workers, and of the architectures that the nodes have."""
        self._seen = {name: offer.slots[0] for name, offer in offers.items() if offer.seen}
        own = [arch for arch, name in ARCHITECTURES.items() if name == self._facts["Arch"]]
        self._architectures = [*own, *sorted(ARCHITECTURES.keys() & {*architectures} - {*own})]

    def models(self, gpus: bool = False, has_image: bool = True) -> list[Model]:
        """In the order of preference.

        Only a group says how to get at GPUs' nodes, or has the software for a job with no image.
        """
        plain = [Model(arch=arch) for arch in self._architectures]
        without, having = (
            [Model(name) for name in sorted(self._has_gpus) if self._has_gpus[name] == has]
            for has in (False, True)
        )
        if gpus:
            return [*having, *plain]
        return [*plain, *without, *having] if has_image else [*without, *plain, *having]

    def class_for(self, job: ClassAd) -> WorkerClass | None:
        """The smallest class that would run the job, if any would."""
        owner, image = job.text("Owner"), job.text(RESOLVED_IMAGE)
        for size in self._sizes(job):
            for model in self.models(bool(size.gpus), bool(image)):
                if self.share(job, kind := WorkerClass(owner, image, model, size)):
                    return kind
        return None

    def share(self, job: ClassAd, kind: WorkerClass) -> Mapping[str, int] | None:
        """What the job would take of such a worker, if that would run it."""
        if (job.text("Owner"), job.text(RESOLVED_IMAGE)) != (kind.owner, kind.image):
            return None
        if "RequireGPUs" in job:
            if (seen := self._seen.get(kind.model.group)) and not _suit(seen, job):
                return None
            job = ClassAd({"RequireGPUs": True}, job)  # the estimate's GPUs have no properties
        slot = self.slot(kind)
        if slot is None or job.number("RequestDisk", 0, slot) > max(kind.total.disk, SMALL_DISK):
            return None
        suits = all(need.holds(job, slot) for need in needs_of(job)) and matches(job, slot)
        share = share_of(job, slot) if suits else None
        return share.amounts if share else None

    def slot(self, kind: WorkerClass) -> ClassAd | None:
        """The ad of such a worker when it is idle, unless the spec no longer allows it."""
        group, arch = kind.model
        if group and group not in self._spec.workers:
            return None
        seen = self._seen.get(group)
        return self._slot(kind, seen.text("Arch") if seen else ARCHITECTURES.get(arch, ""))

    def layers(self, kind: WorkerClass) -> list[Layer]:
        """The last is the worker's own, which its pod's arguments give it."""
        knobs = kind.knobs(self._spec.on_demand.drain_timeout)
        if kind.image:
            # Else it would tell of its image's system, and might not match what it was made for.
            system = {n: unparse(v) for n, v in self._facts.items() if n.lower() in SYSTEM_FACTS}
            knobs |= system | {"SYSTEM_STARTD_ATTRS": " ".join(["$(SYSTEM_STARTD_ATTRS)", *system])}
        knobs |= self._volume_knobs(kind)
        return [
            *self._shared,
            *self._groups.get(kind.model.group, []),
            Layer("its size", knobs=knobs),
        ]

    def _volume_knobs(self, kind: WorkerClass) -> dict[str, str]:
        """A pod with an image has the config of its group, but not the volumes."""
        spec, group = self._spec, self._spec.workers.get(kind.model.group)
        own = PodRole.model_construct(pod_template=spec.on_demand.pod_template)
        roles = [group, own] if group and not kind.image else [own]
        mounted = mounted_volumes(spec, *roles)
        if not group and not spec.shared_volumes:
            return {}
        if group and not kind.image and mounted == mounted_volumes(spec, group):
            return {}
        return {volumes.KNOB: volumes.format_volumes(mounted)}

    def _new_slot(self, kind: WorkerClass, arch: str) -> ClassAd | None:
        total, facts = kind.total, self._facts | ({"Arch": arch} if arch else {})
        # A real one offers what its node has free.
        disk = Layer("its size", knobs={"DISK": str(UNKNOWN_DISK + total.disk)})
        try:
            config = config_of([*self.layers(kind), disk], "STARTD")
            slot, *_ = new_worker_slots(config, total.gpus, facts=facts)
        except Error:
            return None
        return ClassAd(slot | JUST_STARTED | {"WorkerGroup": kind.model.group or ON_DEMAND})

    def _sizes(self, job: ClassAd) -> Iterator[Size]:
        """What it requests; then each group's size, for `Requirements` such as `Memory > 8000`."""
        usual = ClassAd({"Cpus": 1, "Memory": MEMORY_FOR_A_CPU, "Disk": SMALL_DISK})
        cpus, memory, disk, gpus = (
            max(0, ceil(min(job.number(f"Request{name}", 0, usual), 2 * most)))
            for name, most in zip(("Cpus", "Memory", "Disk", "GPUs"), LARGEST, strict=True)
        )
        cpus = max(1, cpus)
        for_a_cpu = 0 if states_memory(job) else MEMORY_FOR_A_CPU
        memory = max(memory, cpus * for_a_cpu)
        asked = Size(cpus, _rounded(memory, 128), _rounded(disk, 1) * (disk > SMALL_DISK), gpus)
        if all(map(int.__le__, asked, LARGEST)):
            yield asked
            for shape in sorted(map(shape_of, self._spec.workers.values()), key=lambda s: s.memory):
                yield asked._replace(
                    cpus=max(cpus, shape.cpus),
                    memory=max(asked.memory, shape.memory, shape.cpus * for_a_cpu),
                )


def _suit(slot: ClassAd, job: ClassAd) -> bool:
    """Whether the slot's GPUs are of a kind that the job takes."""
    least: Attrs = {f"Request{name}": 1 for name in ("Cpus", "Memory", "Disk", "GPUs")}
    return share_of(ClassAd(least, job), slot) is not None


def _rounded(amount: int, least_step: int) -> int:
    """Up by at most an eighth, or to `least_step`."""
    step = max(least_step, 1 << max(0, amount.bit_length() - 4))
    return max(step, -(-amount // step) * step)
