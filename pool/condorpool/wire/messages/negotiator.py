"""What schedds and people say to the negotiator.

Each schedd connects to the negotiator, which so never waits on one. A new connection opens with a
`Demand` that is `whole`; later ones carry only what changed.
"""

from typing import Literal

from condorpool.wire.identity import USER_ROLES, Role
from condorpool.wire.message import Message, Record, Request, only
from condorpool.wire.messages.attrs import Attrs


class ResourceRequest(Record):
    """The idle jobs of one autocluster: jobs that no slot and no policy can tell apart."""

    id: int
    idle: int
    """Less those that a `pending` claim is about to serve. At 0, the negotiator forgets it."""
    priority: int = 0
    """The highest JobPrio among them."""
    since: float = 0.0
    """When the next job in line was queued."""
    ad: Attrs | None = None
    """The significant attributes, if the negotiator does not have them. Among them, where set, are
    Owner, User, AcctGroup, AcctGroupUser, AccountingGroup, ConcurrencyLimits and `Request*`."""


class ClaimStatus(Record):
    """A claim that a schedd holds or is asking for."""

    claim: str
    state: Literal["pending", "slow", "active"]
    """A claim is `slow` when its worker has not answered for half a second. Its job is then wanted
    again, and takes whichever claim comes first."""
    machine: str
    weight: float
    job: Attrs
    """Owner, User, AcctGroup, AcctGroupUser, AccountingGroup and ConcurrencyLimits, where set."""


class EndedClaim(Record):
    claim: str
    why: Literal["released", "refused", "unreachable"]


class Demand(Message):
    """A schedd's report of its idle jobs and its claims."""

    roles = only(Role.SCHEDD)
    schedd: str
    whole: bool = False
    seen: int = 0
    """The last `Proposals.serial` on this connection that these numbers allow for."""
    wants: list[ResourceRequest] = []
    grants: list[ClaimStatus] = []
    ended: list[EndedClaim] = []
    """Also each proposal that was of no use."""
    more: bool = False
    """A long report comes in parts. All but the last have this, and only the first is `whole`."""
    longest_lease: float = 0.0
    """No running job has a longer one, in seconds. 0 if that is not known."""


class Significant(Message):
    """The job attributes, in lower case, that slots and the negotiator's policy refer to."""

    roles = only(Role.NEGOTIATOR)
    names: list[str]
    whole: bool = False
    """Whether every slot has been heard, so that names from earlier messages no longer count."""


class Proposal(Record):
    """A match: a slot that the schedd should claim for an autocluster."""

    claim: str
    """A new id, unique for all time. A slot that is claimed under it shows it as `ClaimId`."""
    want: int
    slot: str
    machine: str
    incarnation: str
    shard: int
    """The worker's broker."""
    weight: float
    spare: bool = False
    """Ask for it even if no idle job needs it: one claim was slow, and so may the next be."""


class Proposals(Message):
    roles = only(Role.NEGOTIATOR)
    serial: int
    proposals: list[Proposal]


class RetireClaims(Message):
    """Give these claims back when their current job ends."""

    tag = "Recall"
    roles = only(Role.NEGOTIATOR)
    claims: list[str]
    preempt_after: float | None = None
    """If set, also vacate that job once it has run for so many seconds. The last recall counts."""


class HoldAutocluster(Message):
    """Hold these idle jobs: their expressions take too long to evaluate."""

    roles = only(Role.NEGOTIATOR)
    want: int
    reason: str


class QueryDemand(Request[list[ResourceRequest]]):
    """Asked of a schedd by the autoscaler: every autocluster with idle jobs, each with its ad."""

    roles = only(Role.ADMIN)
    only_on_demand: bool = False
    """Leave out those that no on-demand worker would run."""


class Bound(Record):
    """A concurrency limit, quota or ceiling that a job counts against."""

    name: str
    """The same for all jobs that share it."""
    room: float
    """What is unused, or would be in a pool of any size."""
    per_job: float | None = None
    """How much of it the job takes, if not one for each core."""


class QueryBounds(Request[list[list[Bound]]]):
    """Asked by the autoscaler: for each of these jobs, what more workers would not lift."""

    roles = only(Role.ADMIN)
    jobs: list[Attrs]
    """Owner, AccountingGroup and ConcurrencyLimits, where set."""


class Explain(Request[list[str]]):
    """Why this idle job is not running, in a few plain lines."""

    roles = USER_ROLES
    job: Attrs
    schedd: str = ""


MAX_CHECKED = 20


class CheckJobs(Request[list[str]]):
    """For each of the first `MAX_CHECKED` jobs, why nothing could ever run it, or else ""."""

    roles = USER_ROLES
    jobs: list[Attrs]


class FindUnknown(Request[list[str]]):
    """Which of these schedds and workers are not yet known: all, until each shard was heard."""

    roles = only(Role.ADMIN)
    names: list[str]


class Shares(Record):
    """Ads with the attribute names of HTCondor's Accounting ads."""

    submitters: list[Attrs] = []
    groups: list[Attrs] = []
    limits: list[Attrs] = []
    """Name, InUse and, if there is one, Limit."""
    unheard: list[str] = []
    """The schedds that the negotiator has no link to, or that do not answer it."""


class QueryShares(Request[Shares]):
    roles = USER_ROLES


AccountChange = Literal["factor", "priority", "floor", "ceiling", "usage", "reset", "delete"]


class EditAccount(Request[None]):
    """For admins. Answered once the change is on disk. A `reset` with no submitter is for all."""

    roles = USER_ROLES
    change: AccountChange
    submitter: str = ""
    value: float = 0.0
