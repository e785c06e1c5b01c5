"""Backing off from workers that do not answer the schedds.

One gets no proposals while a claim on it is slow, nor for a pause after each that failed. Then it
is tried again, but only when no other slot fits, until it answers or the matter is forgotten.
"""

from dataclasses import dataclass, field
from heapq import heappop, heappush

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 8.0
FORGET_AFTER = 30.0


@dataclass
class Outage:
    """One worker's slow claims, and the pause after its last failed one."""

    slow: set[str] = field(default_factory=set)
    pause: float = FIRST_PAUSE / 2
    until: float = 0.0
    pausing: bool = False


class Health:
    """The workers that are unreachable now, or were lately."""

    def __init__(self) -> None:
        self.outages: dict[str, Outage] = {}
        """By machine."""
        self._deadlines: list[tuple[float, str]] = []
        """A heap of the times at which to look at a machine's outage again, if it still has one."""

    def is_barred(self, machine: str) -> bool:
        outage = self.outages.get(machine)
        return outage is not None and (outage.pausing or bool(outage.slow))

    def stalled(self, machine: str, claim: str) -> None:
        self.outages.setdefault(machine, Outage()).slow.add(claim)

    def failed(self, machine: str, claim: str, now: float) -> None:
        outage = self.outages.setdefault(machine, Outage())
        outage.slow.discard(claim)
        if not outage.pausing:
            outage.pause = min(2 * outage.pause, LONGEST_PAUSE)
            outage.pausing, outage.until = True, now + outage.pause
            heappush(self._deadlines, (outage.until, machine))

    def mark_reachable(self, machine: str) -> bool:
        """End a worker's outage. Return whether it had one."""
        return self.outages.pop(machine, None) is not None

    def advance(self, now: float) -> set[str]:
        """The machines whose standing has got better."""
        changed = set()
        while self._deadlines and self._deadlines[0][0] <= now:
            _, machine = heappop(self._deadlines)
            if (outage := self.outages.get(machine)) is None:
                continue
            if outage.pausing and now >= outage.until:
                outage.pausing = False
                heappush(self._deadlines, (outage.until + FORGET_AFTER, machine))
                changed.add(machine)
            elif not outage.slow and now >= outage.until + FORGET_AFTER:
                del self.outages[machine]
                changed.add(machine)
        return changed
