"""The negotiator's part of the API: submitters' usage and priorities."""

from collections.abc import Sequence
from typing import NamedTuple

from condorpool.classad import ClassAd
from condorpool.client.job_queue import JobQueue
from condorpool.client.links import NEGOTIATOR
from condorpool.errors import Error
from condorpool.wire.messages.negotiator import AccountChange, EditAccount, QueryShares


class Shares(NamedTuple):
    """Who holds how much of the pool, with the attribute names of HTCondor's Accounting ads."""

    submitters: list[ClassAd]
    groups: list[ClassAd]
    limits: list[ClassAd]
    """Concurrency limits: Name, InUse and, if there is one, Limit."""
    unheard: Sequence[str] = ()
    """The schedds that the negotiator hears nothing of. Their jobs may be counted wrongly."""


class Accountant:
    """The negotiator's accounts. Anyone may read them, and an admin may change them."""

    def __init__(self, pool: JobQueue) -> None:
        self._pool = pool

    def shares(self) -> Shares:
        found = self._pool._call(NEGOTIATOR, QueryShares())
        parts = found.submitters, found.groups, found.limits
        submitters, groups, limits = (list(map(ClassAd, ads)) for ads in parts)
        return Shares(submitters, groups, limits, found.unheard)

    def set_factor(self, user: str, factor: float) -> None:
        self._edit("factor", user, factor)

    def set_priority(self, user: str, priority: float) -> None:
        """Set the real priority, which the factor multiplies."""
        self._edit("priority", user, priority)

    def set_floor(self, user: str, cores: float) -> None:
        """Put a submitter first until they hold this much."""
        self._edit("floor", user, cores)

    def set_ceiling(self, user: str, cores: float) -> None:
        """Give a submitter no more than this. -1 lifts the ceiling."""
        self._edit("ceiling", user, cores)

    def set_usage(self, user: str, seconds: float) -> None:
        self._edit("usage", user, seconds)

    def reset_usage(self, user: str) -> None:
        self._edit("reset", user)

    def reset_all_usage(self) -> None:
        self._pool._call(NEGOTIATOR, EditAccount("reset"))

    def delete(self, user: str) -> None:
        """Forget a submitter's account."""
        self._edit("delete", user)

    def _edit(self, change: AccountChange, user: str, value: float = 0.0) -> None:
        if not user:  # to the negotiator, a reset of nobody is one of everybody
            raise Error("no user was named")
        self._pool._call(NEGOTIATOR, EditAccount(change, user, value))
