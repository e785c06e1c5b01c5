"""The workers that a schedd deals with, and its claims on them."""

from dataclasses import dataclass, field
from typing import Literal

from condorpool.classad import Attrs, ClassAd
from condorpool.job.images import WANT_OWN_WORKER
from condorpool.schedd.state.jobs import Cluster, Job
from condorpool.schedd.state.journal import Link
from condorpool.wire.messages.files import Attempt

StopReason = Literal["vacate", "hold", "remove"]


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
    attempts: dict[Attempt, "Claim"] = field(default_factory=dict)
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
    """When it was proposed or, once active, when its current job was sent."""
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
    job: Job | None = None
    attempt: Attempt | None = None
    lease: float = 0.0
    shared: Cluster | None = None
    """The cluster whose ad the worker has for this claim."""
    shared_inputs: str = ""
    """The manifest whose files came with that."""
    stop: tuple[StopReason, bool] | None = None
    """Why its job was asked to stop, and whether at once; repeated after a reconnection."""

    @property
    def running(self) -> Job | None:
        """Its job, unless that was forced out of the queue."""
        return self.job if self.job and self.job.run else None
