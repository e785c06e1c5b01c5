"""Facts: the records of what happens to a running DAG. Its whole state follows from them.

They are stored in journals: add fields with defaults, and rename nothing.
"""

from typing import Literal

from msgspec import Struct

from condorpool.dag.graph import When

JobState = Literal["idle", "running", "held", "exited", "removed"]


class _Fact(Struct, frozen=True, tag=True, array_like=True):
    pass


class EventsRead(_Fact, frozen=True, tag="LogsRead"):
    """The facts so far cover the DAG's event file up to `offset`.

    0.1.0 read the two user logs instead, and stored its offsets in them as the first two fields.
    """

    nodes_log: int = 0
    own_log: int = 0
    offset: int = 0


class DagChanged(_Fact, frozen=True):
    """The DAG's own job was held, released or removed."""

    state: Literal["held", "running", "removed"]


class Placed(_Fact, frozen=True):
    """A node's jobs get this cluster id. It is noted before they are sent."""

    node: str
    cluster: int
    jobs: int


class Unplaceable(_Fact, frozen=True):
    """A node's jobs could not be submitted."""

    node: str
    reason: str


class JobChanged(_Fact, frozen=True):
    """A node's job is in a new state."""

    cluster: int
    proc: int
    state: JobState
    code: int = 0
    """The exit code, or the negated signal."""


class Forgotten(_Fact, frozen=True):
    """The schedd does not have a node's jobs after all, as after a restore from backup."""

    cluster: int


class Requeued(_Fact, frozen=True):
    """A restored queue runs jobs of these clusters again. `replay` takes back what followed."""

    clusters: list[int]


class ScriptEnded(_Fact, frozen=True):
    """A node's PRE or POST script has exited."""

    node: str
    when: When
    code: int
    time: float
    error: str = ""
    """Why it could not be started."""


Fact = (
    EventsRead | DagChanged | Placed | Unplaceable | JobChanged | Forgotten | Requeued | ScriptEnded
)
