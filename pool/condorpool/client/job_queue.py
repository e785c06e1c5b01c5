"""The part of the API that queries and changes the jobs of one schedd. `Pool` adds the rest."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from condorpool.classad import ClassAd, Stored
from condorpool.client.links import Links
from condorpool.client.profile import Profile
from condorpool.client.selection import Which, select
from condorpool.errors import Error
from condorpool.wire.blocking import CALL_TIMEOUT
from condorpool.wire.message import Request, Stream
from condorpool.wire.messages import queue
from condorpool.wire.messages.queue import Action as Action
from condorpool.wire.messages.queue import ClusterSummary as ClusterSummary
from condorpool.wire.messages.queue import JobChanges as JobChanges
from condorpool.wire.messages.queue import Outcome as Outcome
from condorpool.wire.messages.queue import Result as Result
from condorpool.wire.settings import Settings

R = TypeVar("R")


class JobQueue:
    """One schedd's queue and history, as one user sees them.

    `_links`, `_call` and `_stream` are the wire protocol, and are private to the `client` package.
    """

    def __init__(self, links: Links, schedd: str = "", timeout: float = CALL_TIMEOUT) -> None:
        self._links, self._schedd, self._timeout = links, schedd, timeout

    @property
    def profile(self) -> Profile:
        """Which pool this is, how it is reached, and as whom."""
        return self._links.profile

    @property
    def user(self) -> str:
        return self._links.user

    @property
    def schedd(self) -> str:
        return self._schedd or self._links.home

    def settings(self, *, cached: bool = False) -> Settings:
        """The config and addresses now in force; with `cached`, as they were last seen."""
        return self._links.settings if cached else self._links.refresh()

    def jobs(
        self,
        *which: Which,
        constraint: str = "",
        attributes: Iterable[str] | None = None,
        limit: int | None = None,
    ) -> Iterator[ClassAd]:
        """The ads of jobs in the queue, in order of id."""
        request = queue.QueryJobs(select(which, constraint), listed(attributes), limit)
        for page in self._stream(self.schedd, request):
            yield from map(ClassAd, page)

    def history(
        self,
        *which: Which,
        constraint: str = "",
        attributes: Iterable[str] | None = None,
        limit: int | None = None,
        forwards: bool = False,
    ) -> Iterator[ClassAd]:
        """The ads of jobs that have left the queue, the latest first."""
        selection = select(which, constraint)
        request = queue.QueryHistory(selection, listed(attributes), limit, forwards)
        for page in self._stream(self.schedd, request):
            yield from map(ClassAd, page)

    def summaries(self, *which: Which, constraint: str = "") -> list[ClusterSummary]:
        """For each cluster in the queue, how many of its jobs have each status."""
        pages = self._stream(self.schedd, queue.SummarizeJobs(select(which, constraint)))
        return [summary for page in pages for summary in page]

    def totals(self) -> Counter[int]:
        """How many jobs of the whole queue have each status."""
        return Counter(self._call(self.schedd, queue.CountJobs()))

    def changes(self, since: JobChanges | None = None) -> JobChanges:
        """Which jobs have changed since an earlier answer, for keeping a copy of the queue."""
        request = queue.QueryChanges(since.instance, since.cursor) if since else None
        return self._call(self.schedd, request or queue.QueryChanges())

    def hold(
        self, *which: Which, constraint: str = "", reason: str = "", subcode: int = 0
    ) -> Outcome:
        """Keep jobs from running until they are released. `subcode` is their HoldReasonSubCode."""
        return self._act("hold", which, constraint, reason, subcode)

    def release(self, *which: Which, constraint: str = "", reason: str = "") -> Outcome:
        """Let held jobs run. Changed inputs are sent again: see `Outcome.warnings`."""
        from condorpool.client import resending

        request = queue.Act("release", named(which, constraint), reason)
        return resending.release(self._links, self.schedd, request)

    def remove(
        self, *which: Which, constraint: str = "", reason: str = "", force: bool = False
    ) -> Outcome:
        """Take jobs out of the queue. `force` drops those that were removed already, and linger."""
        return self._act("force-remove" if force else "remove", which, constraint, reason)

    def vacate(
        self, *which: Which, constraint: str = "", reason: str = "", fast: bool = False
    ) -> Outcome:
        """Stop running jobs, which become idle again. `fast` kills them without warning."""
        return self._act("vacate-fast" if fast else "vacate", which, constraint, reason)

    def edit(self, attrs: Mapping[str, Stored], *which: Which, constraint: str = "") -> Outcome:
        """Set attributes. A `str` is a ClassAd string: use `Expr` for an expression.

        An edit of a job's files takes effect, with any new inputs uploaded, or is refused.
        """
        from condorpool.job.inputs import INPUT_ATTRIBUTES

        request = queue.Edit(named(which, constraint), dict(attrs))
        if set(map(str.lower, attrs)).isdisjoint(map(str.lower, INPUT_ATTRIBUTES)):
            return self._call(self.schedd, request)
        from condorpool.client import resending

        return resending.edit(self._links, self.schedd, request)

    def adjust_priority(self, amount: int, *which: Which, constraint: str = "") -> Outcome:
        """Add to each job's own `JobPrio`. To set it, use `edit`."""
        return self._call(self.schedd, queue.Edit(named(which, constraint), {}, amount))

    def _act(
        self,
        action: Action,
        which: tuple[Which, ...],
        constraint: str,
        reason: str,
        subcode: int = 0,
    ) -> Outcome:
        request = queue.Act(action, named(which, constraint), reason, subcode)
        return self._call(self.schedd, request)

    def _call(self, peer: str, request: Request[R]) -> R:
        return self._links.call(peer, request, self._timeout)

    def _stream(self, peer: str, request: Stream[R]) -> Iterator[R]:
        return self._links.stream(peer, request, self._timeout)


def listed(attributes: Iterable[str] | None) -> list[str] | None:
    if isinstance(attributes, str):
        return [attributes]
    return None if attributes is None else list(attributes)


def named(which: tuple[Which, ...], constraint: str) -> queue.Selection:
    """The selection for a change, in which an empty list of ids must not mean every job."""
    if not (which or constraint):
        raise Error('no jobs were named; to act on all, pass constraint="true"')
    return select(which, constraint)
