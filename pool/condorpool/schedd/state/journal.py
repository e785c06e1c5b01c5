"""What the state machine wants done: writes to the queue file, and the messages that follow them.

Changes are taken in batches. A batch is committed whole, and only then are its messages sent, so no
peer ever hears of something that a crash could undo. An `Instruction` depends on no commit.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from condorpool.job import JobId
from condorpool.schedd.state.jobs import Cluster, Job, Mailbox
from condorpool.schedd.state.space import Kind
from condorpool.wire.message import Message
from condorpool.wire.messages.delivery import Event
from condorpool.wire.messages.files import File
from condorpool.wire.messages.negotiator import Proposal
from condorpool.wire.messages.queue import Act
from condorpool.wire.messages.stories import JobAttempt, StoryEvent
from condorpool.wire.messages.worker import StartJob


class Link(Protocol):
    """A connection to a worker. The state only names one; `effects` uses it."""

    serial: int
    """Higher for one that was made later."""

    @property
    def congested(self) -> bool: ...

    def send(self, message: Message) -> None: ...

    def close(self, reason: str) -> None: ...


class Manifest(NamedTuple):
    """A stored list of files. It keeps the blobs that it names in the spool."""

    owner: str
    kind: Kind
    files: list[File]


class PendingEvent(NamedTuple):
    """An event that waits in a courier's mailbox."""

    mailbox: Mailbox
    event: Event
    manifest: str = ""
    """The name of the manifest whose files go with the event, for as long as it exists."""


class StoryEntry(NamedTuple):
    """An event of a job's story. One that ends an attempt comes with that."""

    job: JobId
    owner: str
    event: StoryEvent
    attempt: JobAttempt | None
    stderr: bytes | None


class Decision(NamedTuple):
    """A line for the log, which is formatted only if it is written."""

    owner: str
    is_routine: bool
    template: str
    values: tuple[object, ...]


class Subject(NamedTuple):
    """Whose a counter is: a `user`'s, a `group`'s or, with neither kind nor name, the schedd's."""

    kind: str
    name: str


class DagAction(NamedTuple):
    """An action on a DAG, to be passed on to its nodes."""

    request: Act
    user: str
    clusters: list[int]
    """The nodes that it had at the time. A removal must spare the FINAL node that follows."""
    dag: tuple[str, int] = ("", 0)
    """Its owner and id, if nodes that were on their way in are meant too."""


class PendingStart(NamedTuple):
    """A `StartJob`, and the manifests whose files it gets when it is sent. Empty names are none."""

    start: StartJob
    shared: str
    own: str
    checkpoint: str
    superseded: Collection[str]
    """Inputs that have changed, whose old copies the checkpoint must not bring back."""

    def with_files(self, read: Callable[[str], list[File]]) -> StartJob:
        start = self.start
        if start.shared:
            start.shared.inputs = read(self.shared)
        if self.own:
            start.inputs = read(self.own)
        if self.checkpoint:
            start.checkpoint = [f for f in read(self.checkpoint) if f.name not in self.superseded]
        return start


class Send(NamedTuple):
    link: Link
    message: Message


class Close(NamedTuple):
    link: Link
    reason: str


Instruction = Send | Close | Proposal
"""A proposal stands for asking its worker to connect."""


class Changes:
    """One batch: what goes into one commit, and the messages that follow it."""

    def __init__(self, serial: int = 0) -> None:
        self.serial = serial
        self.reserved: list[tuple[int, str]] = []
        self.saved: dict[Job, None] = {}
        self.retired: list[Job] = []
        self.closed: list[Cluster] = []
        self.manifests: dict[str, Manifest | None] = {}
        self.events: list[PendingEvent] = []
        self.withdrawn: dict[str, int] = {}
        """The manifests whose events are taken back, and how many of `events` came before that."""
        self.acknowledged: list[tuple[Mailbox, int, Sequence[int]]] = []
        """Each with its cursor, and the serials before that which stay."""
        self.dag_actions: list[DagAction] = []
        self.dag_actions_applied = 0
        """How many of the oldest have reached their nodes."""
        self.stories: list[StoryEntry] = []
        self.decisions: list[Decision] = []
        self.counted: defaultdict[tuple[Subject, str], float] = defaultdict(float)
        """What is added to each counter."""
        self.counted_at = 0
        self.uncounted: list[Subject] = []
        self.messages: list[tuple[Link, Message | PendingStart]] = []
        self.followers: list[Callable[[], object]] = []
        """To be called after the commit."""

    def standing_events(self) -> list[PendingEvent]:
        """The new events, less those that were taken back since."""
        withdrawn = self.withdrawn
        return [e for n, e in enumerate(self.events) if n >= withdrawn.get(e.manifest, 0)]


class Journal:
    """The open batch, the one that is being committed, and the instructions that wait."""

    def __init__(self, wake: Callable[[], object]) -> None:
        """`wake` is called when there is something to take."""
        self._wake = wake
        self.on_instruction: Callable[[], object] = lambda: None
        self._instructions: list[Instruction] = []
        self._changes: Changes | None = None
        self._committing: Changes | None = None
        self._taken = 0
        self.released = 0
        """The serial of the last batch whose messages were sent."""
        self.error = ""
        """Why commits are failing, if they are."""
        self.holds_volume: Callable[[], bool] = lambda: True
        """While this is false, another schedd may have the queue: nothing is written or sent."""

    @property
    def changes(self) -> Changes:
        """The open batch, to add to."""
        if self._changes is None:
            self._changes = Changes(self._taken + 1)
            self._wake()
        return self._changes

    @property
    def latest(self) -> int:
        """The serial of the last batch that has anything in it."""
        return self._changes.serial if self._changes else self._taken

    def send(self, link: Link, message: Message | PendingStart) -> None:
        self.changes.messages.append((link, message))

    def instruct(self, instruction: Instruction) -> None:
        self._instructions.append(instruction)
        if len(self._instructions) == 1:
            self.on_instruction()

    def take_instructions(self) -> list[Instruction]:
        instructions, self._instructions = self._instructions, []
        return instructions

    def unstored_files(self, name: str) -> list[File] | None:
        """The files of a manifest whose latest state is not yet on disk; None for any other."""
        for changes in filter(None, (self._changes, self._committing)):
            if name in changes.manifests:
                return manifest.files if (manifest := changes.manifests[name]) else []
        return None

    def take(self) -> Changes:
        changes, self._changes = self.changes, None
        self._committing, self._taken = changes, changes.serial
        return changes

    def release(self, changes: Changes) -> None:
        """Call this once `changes` is on disk, and then send its messages."""
        self._committing, self.released = None, changes.serial
