"""What a schedd tells of one job's past, and of the workers that it has lost touch with.

Times are seconds since 1970, by the schedd's clock. Anyone who may see a job may see its story.
Only its owner and admins may read its stderr.
"""

from typing import Literal

from condorpool.job import JobId
from condorpool.wire.identity import USER_ROLES
from condorpool.wire.message import Record, Request, Stream

STDERR_TAIL = 2048
"""The bytes of a job's stderr that are kept, or read while it runs."""

AttemptOutcome = Literal["running", "disconnected", "exited", "evicted", "held", "removed", "lost"]


class JobAttempt(Record):
    """One try at running a job."""

    number: int
    """From 1."""
    slot: str
    """As in `RemoteHost`."""
    started: float
    """When it was sent to its worker."""
    outcome: AttemptOutcome
    ended: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    """The two are set only if it ended by itself."""
    reason: str = ""
    """Why it was stopped or lost."""
    cpu_seconds: float | None = None
    memory: int | None = None
    """Its peak in MiB."""
    disk: int | None = None
    """KiB."""

    @property
    def worker(self) -> str:
        return self.slot.split("@", 1)[-1]


class StoryEvent(Record):
    """One thing that happened to a job."""

    time: float
    kind: str
    """submitted, started, ended, requeued, vacating, disconnected, reconnected, held, released,
    edited, removed or completed. Later releases may add others."""
    text: str
    """For people. It may hold anything that a user wrote."""
    attempt: int = 0
    """The number of the attempt that it concerns, if any."""


class DisconnectedJob(Record):
    """A job that was sent to a worker which the schedd now has no link to. It may still run."""

    job: JobId
    owner: str
    worker: str
    since: float
    """When the link was lost, or the schedd last started."""
    lease_ends: float
    """When the schedd gives the attempt up, unless the worker is back or proved dead by then."""
    reruns: bool
    """Whether the job then runs again: not if it is held or removed."""


class LostWorker(Record):
    """A worker that has jobs of a schedd, and no link to it."""

    name: str
    schedd: str
    since: float
    jobs: list[DisconnectedJob]


class Story(Record):
    """All that a schedd knows of what has happened to a job."""

    job: JobId
    schedd: str
    owner: str
    status: int | None
    """Its `JobStatus`, or None if the history no longer has the job."""
    attempts: list[JobAttempt]
    events: list[StoryEvent]
    """Both begin with the oldest."""
    gaps: list[str] = []
    """A sentence for each thing that the story is known to lack."""
    disconnected: DisconnectedJob | None = None


class StderrTail(Record):
    """The end of what one attempt wrote to its stderr."""

    attempt: int
    text: str
    """Of at most `STDERR_TAIL` bytes. It may hold any character."""
    is_running: bool = False


class TellStory(Request[Story]):
    """Refused if the schedd knows nothing of the job."""

    roles = USER_ROLES
    job: JobId


class ReadStderr(Request[StderrTail]):
    """Of the running attempt, or else the last that failed. A refusal says why there is none."""

    roles = USER_ROLES
    job: JobId


class QueryLostWorkers(Stream[list[LostWorker]]):
    roles = USER_ROLES
