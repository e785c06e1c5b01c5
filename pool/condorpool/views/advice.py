"""The requests of memory, disk and CPUs that would have fitted some jobs, from what they used.

Any job can show that a request was too small. Only one that has succeeded, and has run long enough
to be measured, can show that it was wasteful, and then only if no job of its kind used much of it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import ceil
from os.path import basename
from typing import Literal, NamedTuple

from condorpool.classad import ClassAd
from condorpool.classad.values import MAX_INT
from condorpool.job import HoldCode, Status
from condorpool.views.failures import has_succeeded

LEAST_SECONDS = 10
"""A busy worker measures its jobs only so often."""
MARGIN = 1.25
STEP = 128
"""MiB to which requests of memory and disk are rounded up."""

Resource = Literal["memory", "disk", "cpus"]


class _Measure(NamedTuple):
    name: str
    """As it is spelt in attributes."""
    unit: float
    """MiB or cores in one unit of those."""
    hold_subcode: int | None
    least_waste: int


_MEASURES: dict[Resource, _Measure] = {
    "memory": _Measure("Memory", 1, 102, 256),
    "disk": _Measure("Disk", 1 / 1024, 104, 1024),
    "cpus": _Measure("Cpus", 1, None, 1),
}
_NAMES = ("Request{}", "{}Usage", "{}Provisioned")
ATTRIBUTES = (
    *(name.format(each.name) for each in _MEASURES.values() for name in _NAMES),
    *("JobSubmitFile", "Cmd", "NumJobStarts", "JobStatus", "HoldReasonCode", "HoldReasonSubCode"),
    *("ActivationExecutionDuration", "ExitBySignal", "ExitCode", "JobSuccessExitCode"),
)
"""Those that advice is made from."""


class Advice(NamedTuple):
    """A better request for the jobs of one submit file that asked the same. In MiB, or cores."""

    resource: Resource
    verdict: Literal["too small", "wasteful"]
    source: str
    """The name of their submit file or, without one, of their executable."""
    requested: int
    peak: float
    """The most that one used. For CPUs, it is the mean over that job's run."""
    fitting: int
    jobs: int
    """How many used more than they requested or, if it is wasteful, were measured."""
    was_stopped: bool = False
    """Whether one was held for it, so that what it needs is not known, and `fitting` is a guess."""

    @property
    def command(self) -> str:
        """The line for the submit file."""
        return f"request_{self.resource} = {self._amount(self.fitting).replace(' ', '')}"

    def __str__(self) -> str:
        used = f"{self.peak:.1f}" if self.resource == "cpus" else self._amount(self.peak)
        facts = (
            f"request_{self.resource} is {self.verdict}: {self.jobs:,} job(s) of {self.source} "
            f"requested {self._amount(self.requested)}, and"
        )
        if self.was_stopped:
            return f"{facts} got to {used} before being held. Try {self.command}"
        return f"{facts} used at most {used}. This would have fitted: {self.command}"

    def _amount(self, amount: float) -> str:
        whole = ceil(amount)
        if self.resource == "cpus":
            return str(whole)
        return f"{whole} MB" if whole % 1024 or not whole else f"{whole // 1024} GB"


@dataclass(slots=True)
class _Use:
    """What the jobs with one request have used."""

    peak: float = 0.0
    measured: int = 0
    over: int = 0
    stopped: int = 0


class Adviser:
    """Takes jobs one by one, each with its `ATTRIBUTES`."""

    def __init__(self) -> None:
        self._uses: dict[tuple[Resource, str, int], _Use] = {}

    def add(self, job: ClassAd) -> None:
        if not job.integer("NumJobStarts") or "MemoryUsage" not in job:
            return
        source = job.text("JobSubmitFile") or job.text("Cmd")
        is_long = job.integer("ActivationExecutionDuration") >= LEAST_SECONDS
        is_measured = is_long and has_succeeded(job)
        for resource, measure in _MEASURES.items():
            requested = job.number(f"Request{measure.name}")
            used = job.number(f"{measure.name}Usage", -1)
            if not (0 < requested <= MAX_INT and 0 <= used <= MAX_INT):
                continue
            use = self._uses.setdefault((resource, source, ceil(requested * measure.unit)), _Use())
            use.peak = max(use.peak, used * measure.unit)
            use.measured += is_measured
            if resource == "cpus":
                use.over += is_long and used > requested * MARGIN + 0.25
            else:
                was_stopped = _was_held_for(measure, job, requested)
                use.stopped += was_stopped
                use.over += was_stopped or used > requested

    def advice(self) -> list[Advice]:
        """What is too small comes first, and then what concerns most jobs."""
        return sorted(self._found(), key=lambda each: (each.verdict != "too small", -each.jobs))

    def _found(self) -> Iterator[Advice]:
        for (resource, path, requested), use in self._uses.items():
            source, fitting = basename(path), _fitting(resource, use.peak)
            if use.stopped:
                fitting = _rounded(2 * max(use.peak, requested))
            facts = source, requested, use.peak, fitting
            if use.over:
                yield Advice(resource, "too small", *facts, use.over, use.stopped > 0)
            elif use.measured and requested - fitting >= max(
                fitting, _MEASURES[resource].least_waste
            ):
                yield Advice(resource, "wasteful", *facts, use.measured)


def advice_for(jobs: Iterable[ClassAd]) -> list[Advice]:
    adviser = Adviser()
    for job in jobs:
        adviser.add(job)
    return adviser.advice()


def _was_held_for(measure: _Measure, job: ClassAd, requested: float) -> bool:
    """It no longer counts once the request has been raised."""
    return (
        job.integer("JobStatus") in (Status.HELD, Status.REMOVED)
        and job.integer("HoldReasonCode") == HoldCode.OUT_OF_RESOURCES
        and job.integer("HoldReasonSubCode") == measure.hold_subcode
        and requested <= job.number(f"{measure.name}Provisioned", requested)
    )


def _fitting(resource: Resource, peak: float) -> int:
    return max(1, ceil(peak - 0.1)) if resource == "cpus" else _rounded(peak * MARGIN)


def _rounded(mebibytes: float) -> int:
    step = STEP if mebibytes <= 4096 else 1024
    return max(1, ceil(mebibytes / step)) * step
