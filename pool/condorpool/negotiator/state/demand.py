"""A schedd's demand: its idle autoclusters, less the proposals that it has not yet seen."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from sortedcontainers import SortedList

from condorpool.classad import ClassAd
from condorpool.negotiator.accounting.accountant import Claim, Consumer, Origin
from condorpool.negotiator.policy import Policy
from condorpool.negotiator.slots.index import Search
from condorpool.negotiator.slots.matcher import Matcher
from condorpool.wire.messages.negotiator import Proposal, Proposals, ResourceRequest

TIMEOUT = 0.3
"""Seconds for which a schedd may leave proposals unanswered before it counts as silent."""
WINDOW = 250
"""How many claims a schedd may be asking for at once. More would only queue up until they all
seemed slow, and their jobs would then be wanted again on top of them."""
MAX_SLOW_WORKERS = 100
"""A slow claim leaves the window, lest a frozen worker fill it. But when so many workers are slow,
the schedd is likely behind with their connections, and more claims would only expire unanswered."""
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 10.0
_serials = count()


class Autocluster:
    """Idle jobs of one schedd that match alike. Variables of this type are called `want`."""

    def __init__(self, schedd: "Schedd", id: int, job: ClassAd, policy: Policy, now: float) -> None:
        self.schedd = schedd
        self.id = id
        self.job = job
        self.owner = job.text("Owner")
        self.assign(policy)
        self.idle = 0
        self.sort_key = (0, 0.0)
        """Among its submitter's autoclusters, the least goes first."""
        self.known_since = now
        self.matcher: Matcher | None = None
        self.search: Search | None = None
        self.own_search: Search | None = None
        """Among its owner's on-demand workers."""
        self.screened = -1
        """How many slots had left the pool when it was last screened."""
        self.last_review = 0.0
        self.pressure = 0
        """For how many reviews in a row claims were recalled for it."""

    def assign(self, policy: Policy) -> None:
        """Work out whom its jobs count for."""
        self.consumer = Consumer.of(self.job, policy)
        self.origin = Origin(self.schedd.name, self.consumer, self.id)

    @property
    def submitter(self) -> str:
        return self.consumer.submitter

    @property
    def unmet(self) -> int:
        if self.schedd.wants.get(self.id) is not self or self.schedd.silent:
            return 0
        return self.idle - self.schedd.unseen[self.id]


Place = tuple[tuple[int, float], int, Autocluster]
"""An autocluster's sort key, and a serial that breaks ties."""


class Active:
    """The autoclusters that the rounds look at, in order, in one line for each consumer.

    A round can thus pass over all that wait for one concurrency limit at the cost of one.
    """

    def __init__(self) -> None:
        self.lines: dict[Consumer, SortedList[Place]] = {}
        self._places: dict[Autocluster, tuple[Consumer, Place]] = {}

    def __contains__(self, want: Autocluster) -> bool:
        return want in self._places

    def __iter__(self) -> Iterator[Autocluster]:
        return iter(self._places)

    def add(self, want: Autocluster) -> None:
        """Put it in line, or move it to where its consumer and sort key now belong."""
        old = self._places.get(want)
        place = want.sort_key, old[1][1] if old else next(_serials), want
        if old != (want.consumer, place):
            self.discard(want)
            self._places[want] = want.consumer, place
            if want.consumer not in self.lines:
                self.lines[want.consumer] = SortedList()
            self.lines[want.consumer].add(place)

    def discard(self, want: Autocluster) -> None:
        if want in self._places:
            consumer, place = self._places.pop(want)
            self.lines[consumer].remove(place)
            if not self.lines[consumer]:
                del self.lines[consumer]


@dataclass
class Refusals:
    """The workers that lately refused an autocluster. They are left alone for ever longer."""

    machines: set[str] = field(default_factory=set)
    pause: float = FIRST_PAUSE
    until: float = 0.0

    def add(self, machine: str, now: float) -> None:
        if not self.machines:
            self.pause = min(2 * self.pause, LONGEST_PAUSE)
        self.machines.add(machine)
        self.until = now + self.pause


class Schedd:
    """One schedd as the negotiator knows it: its autoclusters, claims and open proposals."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.wants: dict[int, Autocluster] = {}
        self.active = Active()
        """Those that have passed screening: see `owners`."""
        self.claims: dict[str, Claim] = {}
        self.connected = False
        self.silent = True
        """It gets no proposals, but what it holds stays counted."""
        self.awaited: set[str] = set()
        """The claims that are proposed or pending."""
        self._slow: dict[str, set[str]] = {}
        """The slow claims, by machine."""
        self.unseen: Counter[int] = Counter()
        """By autocluster, the proposals that its numbers do not allow for."""
        self.unlisted: set[str] = set()
        """During a whole report, the claims that it has not named yet."""
        self.refusals: dict[int, Refusals] = {}
        self.delayed: set[int] = set()
        """The autoclusters that a slow worker has just kept waiting."""
        self._serial = 0
        self._unanswered: deque[Proposals] = deque()
        self._waiting_since = 0.0

    @property
    def is_busy(self) -> bool:
        return len(self.awaited) >= WINDOW or len(self._slow) >= MAX_SLOW_WORKERS

    def found_slow(self, claim: Claim) -> None:
        self.awaited.discard(claim.id)
        self._slow.setdefault(claim.machine, set()).add(claim.id)

    def stop_awaiting(self, claim: Claim) -> None:
        """It has been granted, or has ended."""
        self.awaited.discard(claim.id)
        if slow := self._slow.get(claim.machine):
            slow.discard(claim.id)
            if not slow:
                del self._slow[claim.machine]

    def update(self, want: ResourceRequest, policy: Policy, now: float) -> None:
        if want.idle <= 0:
            self.wants.pop(want.id, None)
            return
        known = self.wants.get(want.id)
        if want.ad is not None and (known is None or known.job.own() != want.ad):
            known = self.wants[want.id] = Autocluster(self, want.id, ClassAd(want.ad), policy, now)
        if known:
            known.idle, known.sort_key = want.idle, (-want.priority, want.since)
            if known in self.active:
                self.active.add(known)

    def issue(self, proposals: list[Proposal], now: float) -> Proposals:
        """Number a batch that is about to be sent."""
        self._serial += 1
        if not self._unanswered:
            self._waiting_since = now
        self._unanswered.append(Proposals(self._serial, proposals))
        return self._unanswered[-1]

    def acknowledge(self, seen: int, now: float) -> list[Proposal]:
        """The proposals that are now answered."""
        answered: list[Proposal] = []
        while self._unanswered and self._unanswered[0].serial <= seen:
            answered += self._unanswered.popleft().proposals
            self._waiting_since = now
        if answered:
            self.unseen -= Counter(each.want for each in answered if not each.spare)
        self.silent = self.silent and bool(self._unanswered)
        return answered

    def is_overdue(self, now: float) -> bool:
        return bool(self._unanswered) and now - self._waiting_since > TIMEOUT

    def unanswered(self) -> list[Proposal]:
        return [proposal for batch in self._unanswered for proposal in batch.proposals]

    def disconnect(self) -> None:
        self.connected, self.silent = False, True
        self._serial = 0
        self._unanswered.clear()
        self.awaited.clear()
        self._slow.clear()
        self.unseen.clear()
        self.refusals.clear()
        self.delayed.clear()

    def avoided(self, want: int) -> set[str]:
        return self.refusals[want].machines if want in self.refusals else set()

    def end_pauses(self, now: float) -> set[str]:
        """The machines that are worth another try."""
        machines: set[str] = set()
        for want, refusals in list(self.refusals.items()):
            if now >= refusals.until:
                machines |= refusals.machines
                refusals.machines = set()
            if now >= refusals.until + LONGEST_PAUSE:
                del self.refusals[want]
        return machines
