"""The share of a daemon's time that costly expressions may take, divided among their owners."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Final

from condorpool.classad.ad import ClassAd
from condorpool.classad.budget import METER, STEP_SECONDS
from condorpool.classad.expr import Expr

SHARE: Final = 0.2
BURST: Final = 0.05
"""Seconds of pause that may be owed before any is taken."""
STRIKES: Final = 20
"""How many of an owner's evaluations may run out of steps before the jobs are held.

Such evaluations decide nothing, so with each further one the owner's share of them shrinks."""
MOST_STRIKES: Final = 20 * STRIKES
FORGIVEN_AFTER: Final = 60.0
TOO_COSTLY: Final = 1
"""The `HoldReasonSubCode` of such jobs."""
_MAX_SHOWN: Final = 200


class Allowance:
    """One owner's costly evaluations: each is followed by a pause in proportion to its steps."""

    def __init__(self, sharers: set["Allowance"]) -> None:
        """`sharers` is one set for all that divide a share. It holds those that owe a pause."""
        self._sharers = sharers
        self._paid_at = -FORGIVEN_AFTER
        self._strikes = 0

    def charge(self, steps: int, exhausted: int, now: float) -> None:
        self._strikes = exhausted + (0 if self.is_forgiven(now) else self._strikes)
        self._sharers -= {each for each in self._sharers if each._paid_at < now}
        self._sharers.add(self)
        share = SHARE / len(self._sharers)
        if exhausted and self.keeps_on:
            share *= STRIKES / min(self._strikes, MOST_STRIKES)
        self._paid_at = max(self._paid_at, now) + steps * STEP_SECONDS / share

    def pause(self, now: float) -> float:
        """Seconds until the next costly evaluation."""
        return max(0.0, self._paid_at - BURST - now)

    def is_forgiven(self, now: float) -> bool:
        return now >= self._paid_at + FORGIVEN_AFTER

    @property
    def keeps_on(self) -> bool:
        return self._strikes >= STRIKES


class Allowances:
    """The allowance of each owner who has had a costly evaluation, for one kind of work."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._by_owner = defaultdict[str, Allowance](partial(Allowance, set()))

    def __getitem__(self, owner: str) -> Allowance:
        return self._by_owner[owner]

    def charge(self, owner: str, steps: int) -> float:
        """Returns the pause that is then due."""
        self[owner].charge(steps, 0, self._clock())
        return self.pause(owner)

    def pause(self, owner: str) -> float:
        allowance = self._by_owner.get(owner)
        return allowance.pause(self._clock()) if allowance else 0.0


def why_too_costly(name: str, expr: Expr, job: ClassAd, slot: ClassAd | None = None) -> str:
    """The reason to hold a job, if this attribute or clause of one runs out of steps."""
    before = METER.exhausted
    expr.evaluate(job, slot)
    if METER.exhausted == before:
        return ""
    return (
        f"The job attribute {name} takes too long to evaluate: '{expr.text[:_MAX_SHOWN]}'. "
        "Simplify it with condor_qedit, and release the job"
    )
