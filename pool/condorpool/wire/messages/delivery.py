"""How events and outputs reach a courier.

Each courier of each user has a mailbox on the schedd, which keeps every event until it is
acknowledged. A finished job with outputs stays in the queue until then; one without leaves at once.
"""

from condorpool.job import JobId
from condorpool.job.events import EventKind
from condorpool.wire.identity import PEOPLE
from condorpool.wire.message import Record, Request, Stream
from condorpool.wire.messages.attrs import Attrs
from condorpool.wire.messages.files import File
from condorpool.wire.messages.queue import Selection


class Event(Record):
    kind: EventKind
    job: JobId
    time: float
    ad: Attrs
    """The job's attributes at that time: those that `job.events` lists for this kind."""
    files: list[File] = []
    """To be written before the event is logged."""
    count: int = 1
    """A submit event stands for this many jobs in a row."""


class Mail(Record):
    queue: str
    """The queue's UUID. A cursor means nothing in another queue."""
    cursor: int
    """Names the last of these events. It only ever rises."""
    events: list[Event]
    outstanding: int
    """How many of this courier's jobs may yet have events, beyond those in the mailbox."""
    more: bool = False
    """Whether further events are already waiting."""


class FetchMail(Request[Mail]):
    """The first unacknowledged events, in order. If there are none, wait up to `wait` seconds."""

    roles = PEOPLE
    courier: str
    wait: float = 0.0


class Acknowledge(Request[None]):
    """Drop the events up to `cursor`. Jobs whose outputs they carried leave the queue."""

    roles = PEOPLE
    courier: str
    queue: str
    cursor: int
    failures: list[tuple[JobId, str]] = []
    """Finished jobs whose outputs could not be written, and why. They are held with their outputs
    kept, and their terminated event comes again when they are released."""


class Undelivered(Stream[Event]):
    """The terminated events of the selected jobs whose outputs still wait in the spool."""

    roles = PEOPLE
    selection: Selection


class Delivered(Request[None]):
    """These jobs' outputs were fetched by other means. Their courier still gets the event."""

    roles = PEOPLE
    jobs: list[JobId]
