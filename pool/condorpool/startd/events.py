"""What happens to a worker (events), and what it then does (instructions).

The life of an attempt is a dialogue between the two:

    Stage -> Staged -> Spawn -> Spawned -> Exited -> Collect -> Collected -> Report -> Forget
               ^                             |
               +------- Checkpoint <---------+

`Stage`, `Spawn` and `Checkpoint` may be answered with `Failed` instead. `Signal` is answered with
`Exited` once no process is left; where there is none, it interrupts the work in hand.
"""

from enum import Enum, auto
from typing import Literal, NamedTuple

from msgspec import Struct

from condorpool.classad import Attrs, ClassAd
from condorpool.config import Config
from condorpool.wire.message import Message
from condorpool.wire.messages.collector import Drain
from condorpool.wire.messages.files import Attempt, File
from condorpool.wire.messages.worker import JobEnded


class Key(NamedTuple):
    """The name of an attempt among those of all schedds."""

    schedd: str
    attempt: Attempt


class Verdict(NamedTuple):
    """Why an attempt ends otherwise than by the job's own exit."""

    outcome: Literal["evicted", "held"]
    reason: str
    code: int = 0
    subcode: int = 0


DISK_PRESSURE = Verdict("evicted", "The worker's disk no longer has room for the job's inputs")


class Usage(Struct):
    """The resource usage of all an attempt's processes, in seconds and KiB."""

    user_cpu: float = 0.0
    system_cpu: float = 0.0
    memory: int = 0
    peak_memory: int = 0
    disk: int = 0
    received: int = 0
    """Bytes of input."""
    files: int = 0
    digest: str = ""
    """Of the image that Podman or Apptainer has pulled for it."""
    threads: int = 0
    """Of all its processes. Each takes a process id."""


class Shortage(NamedTuple):
    """What must be freed, in KiB and inodes, lest the kernel or the kubelet end the worker."""

    memory: int = 0
    disk: int = 0
    inodes: int = 0


class Wanted(Enum):
    """Which of a sandbox's files go back to the schedd."""

    NOTHING = auto()
    STREAMS = auto()
    OUTPUTS = auto()
    CHECKPOINT = auto()


class Linked(Struct):
    schedd: str


class Unlinked(Struct):
    schedd: str


class Heard(Struct):
    schedd: str
    message: Message


class Progress(Struct):
    """An answer to an instruction about an attempt."""

    key: Key


class Staged(Progress):
    pass


class Spawned(Progress):
    pass


class Failed(Progress):
    verdict: Verdict


class Exited(Progress):
    """No process of the attempt is left."""

    code: int | None = None
    signal: int | None = None
    usage: Usage | None = None
    lapsed: bool = False
    """Whether the watchdog killed it."""
    stderr: bytes | None = None
    """The end of it, if the job has failed."""


class Collected(Progress):
    files: list[File] = []
    failure: Verdict | None = None
    disk: int = 0
    """KiB in the sandbox at the end."""


class Measured(Struct):
    usage: dict[Key, Usage]
    shortage: Shortage = Shortage()


class StatusUpdated(Struct):
    """New measurements of the worker as a whole."""

    stats: Attrs | None = None
    """To advertise, such as its load."""
    disk_full: bool = False
    host_load: float = 0.0
    """The load average that its slots share. It is 0 in a pod, whose cores are its own."""


class ImageStatus(Struct):
    """What is now known of the image of the worker's pod."""

    digest: str
    outdated: bool = False


class CronOutput(Struct):
    """An ad that a `STARTD_CRON` job has printed. It replaces that job's last with the same tag."""

    job: str
    tag: str | None
    """None withdraws all of the job's ads."""
    attrs: Attrs = {}
    slots: list[str] = []
    """The numbers of the slots that it is for, if not all."""


class Reconfigured(Struct):
    config: Config
    facts: Attrs = {}
    """What has been found out about the host since the worker started."""


class Shutdown(Struct):
    """Drain and exit or, `at_once`, kill the jobs and exit."""

    at_once: bool = False
    to_restart: bool = False
    """Its host stays, so `SHUTDOWN_GRACEFUL_TIMEOUT` does not apply."""


class Tick(Struct):
    """The timer event, a few times a second."""


Event = (
    Linked
    | Unlinked
    | Heard
    | Progress
    | Measured
    | StatusUpdated
    | ImageStatus
    | CronOutput
    | Reconfigured
    | Drain
    | Shutdown
    | Tick
)


class Send(Struct):
    schedd: str
    message: Message
    is_urgent: bool = True


class Stage(Struct):
    key: Key
    claim: str
    job: ClassAd
    slot: ClassAd
    inputs: list[File]
    """In order: a later one replaces an earlier one of its name."""
    checkpoint: list[File]


class Spawn(Struct):
    key: Key
    deadline: float
    """When the watchdog is to kill it, unless `Extend` says otherwise."""


class Extend(Struct):
    key: Key
    deadline: float


class Signal(Struct):
    """Signal a job. SIGKILL goes to all its processes; any other to the first, as in HTCondor."""

    key: Key
    signal: int


class Checkpoint(Struct):
    key: Key


class Collect(Struct):
    key: Key
    wanted: Wanted


class Abandon(Struct):
    """Give up saving the checkpoint that `Collect` wanted."""

    key: Key


class Report(Struct):
    """Upload the outputs on the present link, then send this."""

    key: Key
    ended: JobEnded
    is_urgent: bool = True


class Forget(Struct):
    key: Key


class Release(Struct):
    """The claim is over, and nothing runs on it."""

    claim: str


class Advertise(Struct):
    ad: Attrs
    parent: str = ""


class Withdraw(Struct):
    name: str


class Exit(Struct):
    pass


Instruction = (
    Send
    | Stage
    | Spawn
    | Extend
    | Signal
    | Checkpoint
    | Collect
    | Abandon
    | Report
    | Forget
    | Release
    | Advertise
    | Withdraw
    | Exit
)
