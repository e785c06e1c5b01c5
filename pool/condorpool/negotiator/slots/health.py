"""Backing off from workers that do not answer the schedds.

One gets no proposals while a claim on it is slow, nor for a pause after each that failed. Then it
is tried again, but only when no other slot fits, until it answers or the matter is forgotten.
"""

from dataclasses import dataclass, field
from heapq import heappop, heappush

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 8.0
FORGET_AFTER, FORGET_AFTER_EACH, LONGEST_MEMORY = 30.0, 0.5, 900.0
"""Many outages are remembered for longer. Or the first workers would be in front again before the
last had been tried, and those behind them, which answer, would never be."""


@dataclass
class Outage:
    """One worker's slow claims, and the pause after its last failed one."""

    slow: set[str] = field(default_factory=set)
    pause: float = FIRST_PAUSE / 2
    until: float = 0.0
    pausing: bool = False
    due: float = 0.0
    """When to look at it again."""


class Health:
    """The workers that are unreachable now, or were lately."""

    def __init__(self) -> None:
        self.outages: dict[str, Outage] = {}
        """By machine."""
        self._deadlines: list[tuple[float, str]] = []
        """A heap of each outage's `due` and machine, and of earlier ones that no longer count."""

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
            self._look_again(machine, outage.until)

    def mark_reachable(self, machine: str) -> bool:
        """End a worker's outage. Return whether it had one."""
        return self.outages.pop(machine, None) is not None

    def advance(self, now: float) -> set[str]:
        """The machines whose standing has got better."""
        changed = set()
        while self._deadlines and self._deadlines[0][0] <= now:
            due, machine = heappop(self._deadlines)
            if (outage := self.outages.get(machine)) is None or outage.due != due:
                continue
            memory = min(FORGET_AFTER_EACH * len(self.outages), LONGEST_MEMORY)
            if outage.pausing:
                outage.pausing = False
                self._look_again(machine, outage.until + FORGET_AFTER)
                changed.add(machine)
            elif now < outage.until + memory:
                self._look_again(machine, now + FORGET_AFTER)
            elif not outage.slow:
                del self.outages[machine]
                changed.add(machine)
        return changed

    def _look_again(self, machine: str, due: float) -> None:
        self.outages[machine].due = due
        heappush(self._deadlines, (due, machine))
