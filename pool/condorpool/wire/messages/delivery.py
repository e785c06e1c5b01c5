"""How events and outputs reach a courier.

Each courier of each user has a mailbox on the schedd, which keeps every event until it is
acknowledged. A job that has exited is transferring output until its courier confirms that the files
of its terminated event are on disk. Only then is it completed, and may that event be logged.

The schedd takes an event back if its job is removed first, and an attempt's files once a later
attempt has ended. So a courier asks twice: before it puts files in place, and before it logs.
"""

from condorpool.job import JobId
from condorpool.job.events import EventKind
from condorpool.wire.identity import USER_ROLES
from condorpool.wire.message import Record, Request, Stream
from condorpool.wire.messages.attrs import Attrs
from condorpool.wire.messages.files import File
from condorpool.wire.messages.queue import Selection

FIRST_VERSION_WITH = {EventKind.GENERIC: 2, EventKind.ATTRIBUTE_UPDATE: 2}
"""The version of the protocol that added each kind of event. An older peer cannot read it."""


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
    serial: int = 0
    """Its number in the mailbox, if the schedd may yet take it or its files back."""
    number: int = 0
    """Its number in the mailbox in any case, by which it can be skipped. 0.1.0 sends none."""


class EventBatch(Record):
    queue: str
    """The queue's UUID. A cursor means nothing in another queue."""
    cursor: int
    """The serial of the last of these events. A later event has a higher one."""
    events: list[Event]
    outstanding: int
    """How many of this courier's jobs may yet have events, beyond those in the mailbox."""
    more: bool = False
    """Whether further events are already waiting."""
    dags: list[int] = []
    """In a connection's first batch, the courier's DAGs that have not ended. A restore may have
    brought some back."""
    local: bool = False
    """Whether local jobs of this courier's machine are running, or wait to be started."""


class FetchEvents(Request[EventBatch]):
    """The first unacknowledged events, in order. If there are none, wait up to `wait` seconds."""

    tag = "FetchMail"
    roles = USER_ROLES
    courier: str
    wait: float = 0.0
    skip: list[int] = []
    """The serials of events to leave out, whose files the courier is still fetching, and of the
    later events of their jobs."""


class CurrentOutputs(Request[list[int]]):
    """The serials of the events up to `cursor` whose files are still to be written."""

    roles = USER_ROLES
    courier: str
    cursor: int


class Acknowledge(Request[None]):
    """Drop the events up to `cursor`. Their files count as written, but for the `failures`."""

    roles = USER_ROLES
    courier: str
    queue: str
    cursor: int
    failures: list[tuple[JobId, str]] = []
    """Finished jobs whose outputs could not be written, and why. They are held, and their
    terminated event comes again when they are released."""
    skip: list[int] = []
    """The serials of events that stay in the mailbox, and whose files are still owed."""


class ConfirmOutputs(Request[list[int]]):
    """Report on the files as `receipt` does, and keep the events until they have been logged.

    The answer has the serials of those events that came with files, and were not taken back.
    """

    roles = USER_ROLES
    receipt: Acknowledge


class Undelivered(Stream[Event]):
    """The terminated events of the selected jobs whose outputs still wait in the spool."""

    roles = USER_ROLES
    selection: Selection


class Delivered(Request[None]):
    """These jobs' outputs were fetched by other means. Their courier still gets the event."""

    roles = USER_ROLES
    jobs: list[JobId]
    failures: list[tuple[JobId, str]] = []
    """Jobs whose outputs were not, and why. They are held only if the spool has lost those."""


class ExplainTransfer(Request[list[str]]):
    """Which transfer, or what room in the spool, a job waits for. Empty if it waits for none."""

    roles = USER_ROLES
    job: JobId
