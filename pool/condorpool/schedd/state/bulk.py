"""When large files give way to the starts and ends of jobs.

A job's steps follow each other within milliseconds, and each would queue behind chunks in the
schedd, in its worker and on the link between them. All transfers wait for the schedd's answers.
So after each commit those are held back for a moment, for at most a third of the time.
"""

BULK = 1 << 20
"""Only the chunks past this offset of a blob wait."""
PAUSE, SHARE, BURST = 0.012, 1 / 3, 0.2


class BulkPauses:
    """The pause that large transfers are in, and how much more of it they can be asked for."""

    def __init__(self) -> None:
        self._until = self._credited = 0.0
        self._credit = BURST

    def committed(self, now: float) -> None:
        self._credit = min(BURST, self._credit + SHARE * (now - self._credited))
        self._credited, start = now, max(now, self._until)
        longer = min(self._credit, now + PAUSE - start)
        self._until, self._credit = start + longer, self._credit - longer

    def pause(self, offset: int, now: float) -> float:
        """Seconds for which the chunk at this offset waits."""
        return max(0.0, self._until - now) if offset >= BULK else 0.0
