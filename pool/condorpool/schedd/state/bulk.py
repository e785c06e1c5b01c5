"""When bulk work gives way to the submissions, starts and ends of jobs.

A job's steps follow each other within milliseconds, and each would queue behind bulk work in the
schedd, in its worker and on the link between them. All transfers wait for the schedd's answers.
So after each commit those are held back for a moment.

An owner with few jobs may be waiting for that very one. Each of their steps holds back all of the
others' bulk work for longer, out of a budget that no other owner's commits can use up.
"""

BULK = 1 << 20
"""Only the chunks past this offset of a blob wait."""
PAUSE, SHARE, BURST = 0.012, 1 / 3, 0.2
"""After any commit: the seconds, their most as a share of the time, and their most in a row."""
STEP_PAUSE, OWNER_SHARE, OWNER_BURST = 0.05, 1 / 3, 0.3
"""The same, after a step of an owner who has at most `FEW_JOBS`."""
FEW_JOBS = 16
TOTAL_SHARE = 1 / 2
RECHECK = 0.01
"""A pause may end early, so nothing waits longer than this before it asks again."""


class _Budget:
    """A pause that can be moved, and takes at most a share of the time."""

    def __init__(self, share: float, burst: float) -> None:
        self.until = self._settled = 0.0
        self._share, self._burst, self._credit = share, burst, burst

    def credit(self, now: float) -> float:
        paused = max(0.0, min(now, self.until) - self._settled)
        earned, self._settled = self._share * (now - self._settled), now
        self._credit = min(self._burst, self._credit + earned - paused)
        return self._credit

    def pause_for(self, seconds: float, now: float) -> None:
        self.until = now + max(0.0, min(seconds, self.credit(now)))


class BulkPauses:
    """The pauses that bulk work is in, and how much more of them it can be asked for."""

    def __init__(self) -> None:
        self._total = _Budget(TOTAL_SHARE, BURST + OWNER_BURST)
        self._commits = _Budget(SHARE, BURST)
        self._owners: dict[str, _Budget] = {}

    def committed(self, now: float) -> None:
        self._commits.pause_for(min(PAUSE, self._total.credit(now) - OWNER_BURST), now)
        self._total.pause_for(max(self._total.until, self._commits.until) - now, now)

    def stepped(self, owner: str, jobs: int, now: float) -> None:
        """`jobs` is how many the owner has in the queue, or on their way in."""
        if 0 < jobs <= FEW_JOBS:
            self._owners.setdefault(owner, _Budget(OWNER_SHARE, OWNER_BURST))
            self._owners[owner].pause_for(STEP_PAUSE, now)
        elif owner in self._owners and self._owners[owner].until > now:
            self._owners[owner].pause_for(0.0, now)
        else:
            return
        refilled = now - OWNER_BURST / OWNER_SHARE
        self._owners = {name: each for name, each in self._owners.items() if each.until > refilled}
        latest = max(each.until for each in (self._commits, *self._owners.values()))
        self._total.pause_for(latest - now, now)

    def of_work(self, owner: str, now: float) -> float:
        """Seconds for which an owner's bulk work waits before it asks again."""
        if self._total.until <= now:
            return 0.0
        until = max((each.until for name, each in self._owners.items() if name != owner), default=0)
        return max(0.0, min(until - now, self._total.until - now, RECHECK))

    def of_chunk(self, owner: str, offset: int, now: float) -> float:
        """The same for the chunk at this offset of a blob."""
        if offset < BULK:
            return 0.0
        return max(self.of_work(owner, now), min(self._commits.until, self._total.until) - now)
