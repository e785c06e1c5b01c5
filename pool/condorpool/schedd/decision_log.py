"""Writes the schedd's decisions to its log, at a rate that costs little and drowns nobody.

Each owner has an allowance of lines, and another for routine ones. So has the pool, for what is no
one's job. What is left out is counted in a later line. At the level `debug`, nothing is left out.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterable

from condorpool.schedd.state.journal import Decision

INTERVAL = 10.0
MAX_LINES, MAX_ROUTINE_LINES = 500, 100
"""For each owner in each interval."""

log = logging.getLogger(__name__)


class DecisionLog:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._began = clock, clock()
        self._counts: Counter[tuple[str, bool]] = Counter()
        self._left_out: Counter[str] = Counter()

    def write(self, decisions: Iterable[Decision]) -> None:
        self.tick()
        counts, shows_all = self._counts, log.isEnabledFor(logging.DEBUG)
        for owner, routine, template, values in decisions:
            counts[owner, routine] = count = counts[owner, routine] + 1
            if shows_all or count <= (MAX_ROUTINE_LINES if routine else MAX_LINES):
                log.info(template, *values)
            else:
                self._left_out[owner] += 1

    def tick(self) -> None:
        """Begin a new interval, if one is due."""
        if (now := self._clock()) - self._began < INTERVAL:
            return
        for owner, count in self._left_out.items():
            subject = f"the jobs and claims of {owner}" if owner else "workers"
            log.info("%d more decisions about %s were too many to log", count, subject)
        self._began = now
        self._counts.clear()
        self._left_out.clear()
