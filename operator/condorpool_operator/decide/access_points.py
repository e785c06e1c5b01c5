"""Which users' access points run.

One stops only after it has itself agreed that it is idle, or if it never ran. Whatever is unknown
counts as busy.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from condorpool.job.image_names import is_allowed
from condorpool.spec import PoolSpec
from condorpool.wire.messages.access import AccessPoint, State
from condorpool_operator.kube.objects import Pod

LEAST_CALM = 10
"""Seconds for which an idle one stays even if it is outdated, or its place is wanted."""


class Seen(NamedTuple):
    """One user's access point, as Kubernetes and the collector show it."""

    point: AccessPoint
    is_on: bool = False
    """Whether its StatefulSet asks for a pod."""
    image: str = ""
    may_have_work: bool = False
    """It has run since it last agreed that it was idle."""
    pod: Pod | None = None
    is_outdated: bool = False
    refusal: str = ""
    """Why it has no pod, or why that waits, where the pod's status does not say."""

    @property
    def is_connected(self) -> bool:
        return bool(self.pod and self.pod.uid == self.point.instance)

    @property
    def is_idle(self) -> bool:
        return self.is_connected and not self.point.busy

    @property
    def wanted_image(self) -> str:
        return self.image if self.point.wanted_image is None else self.point.wanted_image

    @property
    def problem(self) -> str:
        return self.refusal or (self.pod.problem if self.pod else "")


class Step(Enum):
    STAY = auto()
    START = auto()
    RETIRE = auto()
    """Stop it, if it agrees that it is idle."""
    STOP = auto()
    NO_ROOM = auto()
    FORBIDDEN = auto()
    """Its image is not allowed."""


def steps(spec: PoolSpec, seen: Sequence[Seen]) -> dict[str, Step]:
    """What to do with each, by owner."""
    found, room = {}, spec.access_points.max - sum(each.is_on for each in seen)
    for each in sorted(seen, key=lambda each: not each.may_have_work):
        step = _step(spec, each)
        if step is Step.START:
            room -= 1
            step = step if room >= 0 else Step.NO_ROOM
        found[each.point.owner] = step
    room += sum(step in (Step.RETIRE, Step.STOP) for step in found.values())
    idle = [
        each.point
        for each in seen
        if each.is_on and found[each.point.owner] is Step.STAY
        if each.is_idle and each.point.idle_for >= LEAST_CALM
    ]
    idle.sort(key=lambda point: -point.idle_for)
    return found | {point.owner: Step.RETIRE for point in idle[: max(0, -room)]}


def described(spec: PoolSpec, each: Seen, step: Step) -> AccessPoint:
    """What users are told of it, unless the collector knows that it runs."""
    state, reason, image = State.STARTING, each.problem, each.image
    if step is Step.FORBIDDEN:
        image = each.wanted_image
        state, reason = State.FAILED, f"spec.onDemand.images does not allow its image {image}"
    elif step is Step.NO_ROOM:
        reason = f"all {spec.access_points.max} of spec.accessPoints.max are busy"
    elif not each.is_on and step is not Step.START:
        state, reason = State.STOPPING if each.pod else State.STOPPED, ""
    elif each.wanted_image != each.image:
        reason = ""
    elif each.pod and each.pod.image_error and not (each.is_outdated or each.pod.terminating):
        state, reason = State.FAILED, each.pod.image_error
    return AccessPoint(each.point.owner, state, reason, image)


def _step(spec: PoolSpec, each: Seen) -> Step:
    point, wants_another = each.point, each.wanted_image != each.image
    if not each.is_on:
        if each.pod or not (point.wanted or each.may_have_work):
            return Step.STAY
        is_fit = not each.wanted_image or is_allowed(each.wanted_image, spec.on_demand.images)
        return Step.START if is_fit else Step.FORBIDDEN
    if each.is_idle:
        calm = spec.access_points.calm_period
        calm = min(calm, LEAST_CALM) if each.is_outdated else calm
        is_over = point.idle_for >= calm and not point.wanted
        return Step.RETIRE if wants_another or is_over else Step.STAY
    if each.is_connected or (each.pod and not each.pod.stopped):
        return Step.STAY
    if wants_another and (each.problem or not each.may_have_work):
        return Step.STOP
    return Step.STOP if each.problem and not (point.wanted or each.may_have_work) else Step.STAY
