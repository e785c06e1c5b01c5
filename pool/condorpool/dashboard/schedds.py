"""What the dashboard knows of one schedd, and how far that can be trusted."""

from msgspec import Struct

from condorpool.client.pool import Pool
from condorpool.dashboard.follower import MAX_FINISHED, Follower
from condorpool.dashboard.index import Index
from condorpool.dashboard.readings import read_totals
from condorpool.dashboard.source import Source
from condorpool.wire.errors import Unreachable


class Coverage(Struct):
    """Whether a list has all of one schedd's jobs as they are now, and if not, why."""

    schedd: str
    is_current: bool
    is_silent: bool
    error: str
    as_of: float | None
    """None until they have all been read."""
    known: int
    only_last: int
    """How many jobs of the history are known, if it has more."""


class Schedd:
    """Its totals, which are quick to get and so show whether it answers, and its jobs."""

    def __init__(self, pool: Pool) -> None:
        self.name, self._pool = pool.schedd, pool
        self.follower = Follower(pool)
        self.totals = Source(self.name, lambda: read_totals(pool))
        self._jobs = Source(self.name, self.follower.catch_up)

    @property
    def index(self) -> Index:
        return self.follower.index

    @property
    def pool(self) -> Pool:
        """For a page's own questions, which need not wait for a schedd that is known to hang."""
        if self.totals.silence:
            raise Unreachable(f"{self.name} does not answer")
        return self._pool

    def coverage(self) -> Coverage:
        is_silent, behind, as_of = (
            bool(self.totals.silence),
            self._jobs.silence,
            self.follower.as_of,
        )
        return Coverage(
            self.name,
            bool(as_of) and not (is_silent or behind),
            is_silent,
            behind.error if behind else "",
            as_of,
            len(self.index),
            MAX_FINISHED if self.index.is_cut_short else 0,
        )

    def stop(self) -> None:
        self.totals.stop()
        self._jobs.stop()
