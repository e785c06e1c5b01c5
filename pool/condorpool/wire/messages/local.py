"""How an agent runs the jobs of the local and scheduler universes that its machine submitted.

Such a job can run nowhere else, so it has no lease: an attempt lasts until its agent reports
that it has ended, or leaves it out of a report. The schedd says when to run a job, but never what
to run.
"""

from condorpool.wire.identity import USER_ROLES
from condorpool.wire.message import Record, Request
from condorpool.wire.messages.attrs import Attrs
from condorpool.wire.messages.files import Attempt
from condorpool.wire.messages.worker import JobEnded, StopJob


class LocalStart(Record):
    attempt: Attempt
    ad: Attrs


class LocalOrders(Record):
    """What an agent is to do. All that it reported is on disk by now."""

    start: list[LocalStart] = []
    stop: list[StopJob] = []
    """Repeated until they have ended."""
    gone: list[int] = []
    """Those of the reported clusters that are not in the queue."""


class ReportLocalJobs(Request[LocalOrders]):
    """Every attempt that the agent has. The schedd requeues any other."""

    roles = USER_ROLES
    courier: str
    host: str
    running: list[tuple[Attempt, float | None]] = []
    """Each with the time at which its program started, if it has."""
    ended: list[JobEnded] = []
    clusters: list[int] = []
    """Those whose submissions the machine keeps."""
