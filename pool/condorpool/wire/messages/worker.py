"""What a schedd and a worker say to each other, on the one link between them.

The worker makes the link, when its broker asks, and again by itself for as long as it holds
attempts or results of that schedd. It closes any older link to that schedd first, and opens with
`WorkerHello`. When a link is lost, both sides forget the claims that have no attempt.

Leases. A worker stops an attempt `lease` seconds after it *sent* the last `WorkerHello` or `Renew`
that was answered, and spawns none whose lease would be near its end. The schedd waits longer than
that after it last *received* one, and closes the link before it requeues anything.

Pipelining. While a claim's jobs are short, the schedd sends further ones ahead, and they wait in
the claim's queue. The worker answers each with `JobDequeued` or `JobsReturned`. It drops those that
still wait when their link is lost, and leaves them out of its next hello.
"""

from typing import Literal

from msgspec.structs import replace

from condorpool.job import HoldCode, JobId
from condorpool.wire.identity import USER_ROLES, Role
from condorpool.wire.message import Message, Record, Request, only
from condorpool.wire.messages.attrs import Attrs
from condorpool.wire.messages.files import Attempt, File

HEARTBEAT = 3.0
"""Seconds between the worker's pings. They keep a quiet link open, also through a NAT."""
_WORKER, _SCHEDD = only(Role.WORKER), only(Role.SCHEDD)


class WorkerHello(Message):
    roles = _WORKER
    name: str
    """As in its ads' `Machine`."""
    token: str
    """The secret of this incarnation. Its ads show `wire.incarnation.incarnation(token)`."""
    instance: str = ""
    """The UID of its pod, if it has one."""
    attempts: list[Attempt] = []
    """Every attempt that it holds, running or ended. The schedd requeues any other."""
    cleared: list[str] = []
    """Tokens of predecessors on this disk, whose processes are all gone."""


class Welcome(Message):
    """Answers the hello. The worker then repeats `JobStarted` and `JobEnded` where they apply."""

    roles = _SCHEDD
    discard: list[Attempt] = []
    """Stale: kill and forget these, and end their claims."""


class Renew(Message):
    roles = _WORKER
    sent: float
    """On the worker's clock; `Renewed` hands it back."""


class Renewed(Message):
    roles = _SCHEDD
    sent: float


class RequestClaim(Message):
    roles = _SCHEDD
    claim: str
    job: Attrs
    """One job of the autocluster, with all that matching can see of it."""
    slot: str = ""
    """The slot that the negotiator chose."""


class ClaimGranted(Message):
    roles = _WORKER
    claim: str
    slot: Attrs
    """The claimed slot's own attributes, with Name, Cpus, Memory, Disk and SlotWeight."""
    machine: Attrs | None = None
    """What all slots of this worker share, if this link has not had it, or it has changed."""
    max_queued: int = 0
    """How many jobs may be sent ahead on the claim."""


class ClaimEnded(Message):
    """The worker refuses a claim, or will start nothing more on it. A running attempt goes on."""

    roles = _WORKER
    claim: str
    reason: str = ""


class ReleaseClaim(Message):
    """Sent only for a claim with nothing running. Its last result may still be waiting."""

    roles = _SCHEDD
    claim: str


class SharedJob(Record):
    """What the jobs of a cluster have in common."""

    ad: Attrs
    inputs: list[File] = []


class StartJob(Message):
    roles = _SCHEDD
    claim: str
    attempt: Attempt
    lease: float
    ad: Attrs
    """What differs from the cluster's ad."""
    shared: SharedJob | None = None
    """None if it is the same as for the last job on this claim."""
    inputs: list[File] = []
    """Laid over the shared ones."""
    checkpoint: list[File] = []
    """Laid over all inputs."""
    delay: float = 0.0
    """Seconds from now until its deferral time, before which it is not spawned."""
    is_ahead: bool = False
    """Whether it is to wait for the claim's earlier jobs. It then has no `shared`."""


class JobDequeued(Message):
    """A job that was sent ahead has had its turn, and is now an attempt like any other."""

    roles = _WORKER
    attempt: Attempt


class JobsReturned(Message):
    """These jobs were sent ahead. The worker has done nothing for them, and has forgotten them."""

    roles = _WORKER
    attempts: list[Attempt]


class StopJob(Message):
    """Send the kill signal, and SIGKILL after the vacate time. `JobEnded` follows, as always."""

    roles = _SCHEDD
    attempt: Attempt
    why: Literal["vacate", "hold", "remove"]
    fast: bool = False


class JobStarted(Message):
    """It may be left out if the job ends within moments."""

    roles = _WORKER
    attempt: Attempt
    time: float


class JobUsage(Message):
    roles = _WORKER
    attempt: Attempt
    usage: Attrs
    """For this attempt so far: those of `job.events.USAGE` that were measured.

    Also `ContainerImageDigest`, where the worker knows it."""


class JobEnded(Message):
    """No process of the attempt is left, and its claim is free for the next job."""

    roles = _WORKER
    attempt: Attempt
    outcome: Literal["exited", "evicted", "held"]
    """`evicted` covers a stop that the schedd asked for, and a start that was refused."""
    started: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    reason: str = ""
    hold_code: int = 0
    hold_subcode: int = 0
    usage: Attrs = {}
    outputs: list[File] = []
    """Delivered whatever the outcome, so that a held job's stdout and stderr can be read."""
    duration: float | None = None
    """Seconds from its start on the claim to the end of its processes, however late this comes."""
    stderr: bytes | None = None
    """The end of it, if the job did not exit with its success code, and has an error file."""

    def without_outputs(self, cause: str, subcode: int) -> "JobEnded":
        """The same ending as a hold, as its outputs cannot be returned."""
        reason = f"Transfer output files failure: {cause}"
        if self.outcome == "held":
            return replace(self, outputs=[], reason=f"{self.reason.rstrip('.')}. {reason}")
        code = HoldCode.TRANSFER_OUTPUT_ERROR
        return replace(
            self, outcome="held", outputs=[], reason=reason, hold_code=code, hold_subcode=subcode
        )


class SendResult(Message):
    """The spool had no room for the attempt's outputs, and now has an answer: offer them again."""

    roles = _SCHEDD
    attempt: Attempt


class ResultStored(Message):
    """The `JobEnded` is on disk, or was stale. The worker forgets the attempt."""

    roles = _SCHEDD
    attempt: Attempt


class ListExecuting(Request[list[Attempt]]):
    """The attempts that have not ended. The schedd asks before its policy stops any."""

    roles = _SCHEDD


class Goodbye(Message):
    """The worker has stopped everything, and exits. What it did not report is requeued."""

    roles = _WORKER


class SaveCheckpoint(Request[None]):
    """Replace the job's checkpoint, which its later attempts start from."""

    roles = _WORKER
    attempt: Attempt
    files: list[File]


class StreamOutput(Request[None]):
    """A piece of stdout or stderr. It is refused while the courier is far behind: try later.

    `JobEnded` carries the whole stream all the same.
    """

    roles = _WORKER
    attempt: Attempt
    piece: File


class Inspect(Request[bytes]):
    """Look into a running job. The schedd passes this from the job's owner to its worker.

    The schedd reads neither the request nor the answer, which must come within 30 seconds.
    """

    roles = USER_ROLES | _SCHEDD
    job: JobId
    request: bytes
