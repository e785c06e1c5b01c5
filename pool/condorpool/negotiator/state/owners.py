"""What one owner's idle jobs may cost the negotiator.

Each owner's first few autoclusters enter the rounds at once. Further ones wait for
`matching.screening`, and those that fit no slot are parked, where no round looks at them.
"""

import re
from collections import OrderedDict
from collections.abc import Generator
from functools import lru_cache
from typing import TypeVar

from condorpool.classad import Stored
from condorpool.classad.allowance import Allowance
from condorpool.classad.budget import METER
from condorpool.negotiator.state.demand import Autocluster

UNSCREENED = 16
MAX_COSTLY_SHAPES = 4
"""With so many, all of an owner's jobs wait during a pause, not only those of these shapes."""
_LITERAL = re.compile(r'"[^"]*"|\d+')

T = TypeVar("T")
Y = TypeVar("Y")


class Owner:
    """One owner's autoclusters, over all schedds, and their allowance for costly expressions."""

    def __init__(self, sharers: set[Allowance]) -> None:
        self.allowance = Allowance(sharers)
        self.waiting: OrderedDict[str, OrderedDict[Autocluster, None]] = OrderedDict()
        """By shape, those that are to be screened."""
        self.parked: OrderedDict[Autocluster, tuple[int, float]] = OrderedDict()
        """Each with the inventory's revision and the time at which it fitted no slot."""
        self._sorted_at = 0
        self.next_recheck = 0.0
        self.exhausting: OrderedDict[Autocluster, None] = OrderedDict()
        """Those for which an evaluation ran out of steps."""
        self.active = 0
        """How many are in the rounds."""
        self._costly_shapes: set[str] = set()

    def add(self, want: Autocluster) -> None:
        if self.active < UNSCREENED:
            self.activate(want)
        else:
            self.enqueue(want)

    def remove(self, want: Autocluster) -> None:
        self._unlist(want)
        self._deactivate(want)
        self.exhausting.pop(want, None)

    def enqueue(self, want: Autocluster) -> None:
        self.waiting.setdefault(shape_of(want), OrderedDict())[want] = None

    def activate(self, want: Autocluster) -> None:
        self._unlist(want)
        self.active += want not in want.schedd.active
        want.schedd.active.add(want)

    def sort_parked(self, revision: int) -> None:
        """When a slot has joined, line them up by priority. A pass that is under way ends first."""
        oldest, _ = next(iter(self.parked.values()))
        if self._sorted_at <= oldest < revision:
            self._sorted_at, parked = revision, self.parked
            for want in sorted(
                parked, key=lambda want: (parked[want][0] == revision, want.sort_key)
            ):
                parked[want] = parked.pop(want)

    def park(self, want: Autocluster, revision: int, now: float) -> None:
        self._unlist(want)
        self._deactivate(want)
        self.parked[want], want.search, want.own_search = (revision, now), None, None

    def is_idle(self, now: float) -> bool:
        has_jobs = self.active or self.waiting or self.parked
        return not has_jobs and self.allowance.is_forgiven(now)

    def must_wait(self, want: Autocluster, now: float) -> bool:
        """Whether jobs like these have used up the owner's allowance for now."""
        shapes = self._costly_shapes
        if not (shapes and self.allowance.pause(now)):
            return False
        return len(shapes) >= MAX_COSTLY_SHAPES or shape_of(want) in shapes

    def metered(
        self, want: Autocluster, work: Generator[Y, None, T], now: float
    ) -> Generator[Y, None, T | None]:
        """Charge the owner for work on an autocluster. If that must wait, drop it and give None."""
        while True:
            steps, exhausted, began = METER.steps, METER.exhausted, METER.clock()
            try:
                item = next(work)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                if is_costly := METER.steps != steps:
                    cost = METER.cost_since(steps, began)
                    self._charge(want, cost, METER.exhausted - exhausted, now)
            yield item
            if is_costly and self.must_wait(want, now):
                return None

    def _charge(self, want: Autocluster, steps: int, exhausted: int, now: float) -> None:
        if self.allowance.is_forgiven(now):
            self._costly_shapes.clear()
        if len(self._costly_shapes) < MAX_COSTLY_SHAPES:
            self._costly_shapes.add(shape_of(want))
        self.allowance.charge(steps, exhausted, now)
        if exhausted:
            self.exhausting[want] = None

    def _deactivate(self, want: Autocluster) -> None:
        self.active -= want in want.schedd.active
        want.schedd.active.discard(want)

    def _unlist(self, want: Autocluster) -> None:
        self.parked.pop(want, None)
        if self.waiting and want in self.waiting.get(shape := shape_of(want), ()):
            del self.waiting[shape][want]
            if not self.waiting[shape]:
                del self.waiting[shape]


def shape_of(want: Autocluster) -> str:
    """Its Requirements and Rank without their literals: the same for one submit file's jobs."""
    return _shape(want.job.get("requirements"), want.job.get("rank"))


@lru_cache(maxsize=1024)
def _shape(requirements: Stored, rank: Stored) -> str:
    return _LITERAL.sub("", f"{requirements};{rank}")
