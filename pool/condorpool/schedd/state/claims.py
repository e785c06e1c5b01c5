"""The workers that a schedd deals with, and its claims on them."""

from dataclasses import dataclass, field
from typing import Literal

from condorpool.classad import Attrs, ClassAd
from condorpool.job.images import WANT_OWN_WORKER
from condorpool.schedd.state.jobs import Cluster, Job
from condorpool.schedd.state.journal import Link
from condorpool.wire.messages.files import MAX_INLINE_TOTAL, Attempt, blobs_of, inline_size
from condorpool.wire.messages.worker import JobEnded

StopReason = Literal["vacate", "hold", "remove"]
PIPELINE_TIME = 0.2
"""Seconds of work that are sent ahead on a claim, to cover a round trip and a commit."""


@dataclass(eq=False, slots=True)
class Worker:
    """One incarnation of a worker."""

    incarnation: str
    name: str
    heard: float
    """When it last renewed its leases; or when this schedd started, if that is later."""
    unlinked: float = 0.0
    """When it last lost its link, or else when this schedd first knew of it."""
    instance: str = ""
    link: Link | None = None
    owner: str = ""
    """Whose jobs alone it may have, if the certificate on its link is an on-demand worker's."""
    last_serial: int = 0
    """Of the latest link that it has greeted us on."""
    welcomed_in: int = 0
    """The batch of changes that carries its `Welcome`."""
    shortest_lease: float = float("inf")
    machine: ClassAd = field(default_factory=ClassAd)
    claims: dict[str, "Claim"] = field(default_factory=dict)
    attempts: dict[Attempt, "Activation"] = field(default_factory=dict)
    suspects: dict["Claim", int] = field(default_factory=dict)
    """The claims that run a suspect or were made for one, each with that job's limit."""

    def may_have(self, job: Job) -> bool:
        """Whether the certificate on its link allows it this job, whatever its slots say."""
        if self.owner:
            return job.cluster.owner == self.owner
        return not job.ad.holds(WANT_OWN_WORKER)


@dataclass(eq=False, slots=True)
class Claim:
    """The right to run jobs in one slot, one after another.

    Its state goes `pending` ─▶ `slow` ─▶ `active`. It may skip the second, and end in any.
    """

    id: str
    worker: Worker
    state: Literal["pending", "slow", "active"]
    since: float
    """When it was proposed or, once active, when its current job had its turn."""
    weight: float
    accounting: Attrs
    claim_key: bytes = b""
    """That of the autoclusters whose jobs it may run."""
    want: int = 0
    slot_name: str = ""
    slot: ClassAd | None = None
    """Its ad, once the worker has granted it."""
    is_retiring: bool = False
    """Whether it takes no further job."""
    suits: dict[int, bool] = field(default_factory=dict)
    """Whether the slot matches an autocluster, by id."""
    activations: list["Activation"] = field(default_factory=list)
    """In the order in which they were sent."""
    max_queued: int = 0
    window: int = 0
    """How many jobs are to wait on the worker, behind the one that runs."""
    shared: Cluster | None = None
    """The cluster whose ad the worker has for this claim."""
    shared_inputs: str = ""
    """The manifest whose files came with that."""

    @property
    def is_busy(self) -> bool:
        return any(activation.holds_slot for activation in self.activations)

    def shares_with(self, job: Job) -> bool:
        """Whether the worker has what the job has in common with others."""
        return self.shared is job.cluster and self.shared_inputs == job.input_manifests[0]

    def adjust_window(self, result: JobEnded) -> None:
        """It grows by one with each short job, and so doubles in a round trip.

        Outputs could pile up on a slow link. So none that are sent apart from their results are
        made ahead, and of the others no more than one result may carry.
        """
        duration = result.duration
        if result.outcome != "exited" or duration is None or any(blobs_of(result.outputs)):
            self.window = 0
        else:
            covering = int(PIPELINE_TIME / duration) if duration > 0.001 else self.max_queued
            fitting = MAX_INLINE_TOTAL // (inline_size(result.outputs) or 1)
            self.window = min(self.window + 1, covering, fitting, self.max_queued)


@dataclass(eq=False, slots=True)
class Activation:
    """An attempt that was sent on a claim, until its result comes or it is given back."""

    claim: Claim
    job: Job
    attempt: Attempt
    lease: float
    since: float
    """When it was sent."""
    holds_slot: bool = True
    """It does not while its outputs wait for room in the spool."""
    stop: tuple[StopReason, bool] | None = None
    """Why its job was asked to stop, and whether at once; repeated after a reconnection."""

    @property
    def running(self) -> Job | None:
        """Its job, unless that was forced out of the queue or still waits for its turn."""
        return self.job if self.job.run and self.job.run.ahead is None else None
