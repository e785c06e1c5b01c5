"""What is said about access points, and to them.

An access point connects to the main collector with its owner's credential. The collector passes
each `Relay` to the access point of whoever sent it, so nobody can address another's. The questions
inside can be repeated safely, and so a session outlasts a lost connection.
"""

from enum import StrEnum

from condorpool.wire.identity import USER_ROLES, Role
from condorpool.wire.message import Record, Request, only
from condorpool.wire.messages.inspection import Question, ShellOutput
from condorpool.wire.settings import Settings

MAX_DATA = 1 << 20
"""The most bytes of a session's input, or of one of its outputs, in one message."""
SESSION_TIMEOUT = 60.0
"""A session that has heard nothing from its user for so long is hung up."""


class State(StrEnum):
    STOPPED = "Stopped"
    STARTING = "Starting"
    RUNNING = "Running"
    STOPPING = "Stopping"
    FAILED = "Failed"


class AccessPoint(Record):
    """One user's access point."""

    owner: str
    state: str = State.STOPPED
    reason: str = ""
    """Why it has not started."""
    image: str = ""
    """Empty for the pool's."""
    instance: str = ""
    """The UID of the pod that is connected, if one is."""
    busy: list[str] = []
    """What keeps it running, in words."""
    idle_for: float = 0.0
    wanted: bool = False
    """Whether its owner is waiting for it."""
    wanted_image: str | None = None


class ListAccessPoints(Request[list[AccessPoint]]):
    roles = USER_ROLES


class StartAccessPoint(Request[AccessPoint]):
    """Ask for one's own. It stays wanted only while this is repeated."""

    roles = USER_ROLES
    image: str | None = None
    """By default the one that it had last."""


class DescribeAccessPoints(Request[None]):
    """The operator's view of all of them: `state`, `reason` and `image`."""

    roles = only(Role.ADMIN)
    points: list[AccessPoint]


class RetireAccessPoint(Request[bool]):
    """Have it take no more sessions, if it is idle. Only after a yes may its pod be stopped."""

    roles = only(Role.ADMIN, Role.COLLECTOR)
    owner: str
    instance: str


class AccessPointStatus(Request[Settings | None]):
    """An access point's periodic report. The answer has the settings, if its own are older."""

    roles = USER_ROLES
    instance: str
    generation: int
    busy: list[str] = []
    idle_for: float = 0.0
    retired: bool = False


class Relay(Request[bytes]):
    """One of `AnyQuestion`, and its answer."""

    tag = "RelayToAccessPoint"
    roles = USER_ROLES | {Role.COLLECTOR}
    question: bytes


class Open(Question[None]):
    """Start a session. Its name is random, and chosen by the asker."""

    answer = type(None)
    session: str
    command: bytes = b""
    """For the shell's `-c`; if empty, a shell that reads its input."""
    terminal: str = ""
    size: tuple[int, int] = (24, 80)


class Write(Question[int]):
    """Write to a session's input. Answered with how many bytes it has taken in all."""

    answer = int
    session: str
    offset: int = 0
    data: bytes = b""
    close: bool = False
    size: tuple[int, int] | None = None


class Read(Question[ShellOutput]):
    answer = ShellOutput
    session: str
    serial: int
    """Counts from 1. The same number gets the same answer."""


class Close(Question[None]):
    answer = type(None)
    session: str


AnyQuestion = Open | Write | Read | Close
