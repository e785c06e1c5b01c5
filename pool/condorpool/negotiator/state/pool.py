"""The negotiator's whole state, and how each event changes it. It has no I/O and no clock."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from condorpool.classad import ClassAd
from condorpool.negotiator.accounting.accountant import Accountant, Claim, Consumer, Origin
from condorpool.negotiator.accounting.shares import ShareTree
from condorpool.negotiator.policy import Policy
from condorpool.negotiator.slots.index import Search, Work
from condorpool.negotiator.slots.inventory import Inventory
from condorpool.negotiator.slots.matcher import Fit, Matcher
from condorpool.negotiator.slots.slot import Slot
from condorpool.negotiator.state.demand import Autocluster, Refusals, Schedd
from condorpool.negotiator.state.owners import UNSCREENED, Owner
from condorpool.wire.messages.negotiator import ClaimStatus, Demand, EndedClaim, Proposal

GONE_AFTER = 2.0
"""Seconds for which a worker must lack a claim that it had shown: its ads come one by one."""
LEASE_MARGIN = 15.0
"""Seconds for which a schedd that was being replaced may have gone on renewing leases."""


@dataclass(eq=False)
class Reservation:
    """Room that is kept for some jobs of one autocluster, while other claims leave its slot."""

    want: Autocluster
    slot: Slot
    weight: float
    """Of each job. The slot's `promised` shares say how many there are."""
    leaving: dict[str, float | None] = field(default_factory=dict)
    """The claims that make room, each with its job's retirement time if that is to be preempted."""


class Pool:
    """The slots, accounts, schedds and reservations. Events may change it only between rounds."""

    def __init__(self, policy: Policy, epoch: str) -> None:
        """`epoch` is unique to this process, and makes its claim ids so."""
        self.inventory = Inventory(self._shown, self._is_on)
        self.accountant = Accountant(policy)
        self.schedds: dict[str, Schedd] = {}
        self.owners: defaultdict[str, Owner] = defaultdict(partial(Owner, set()))
        self.has_unscreened = False
        """Whether an owner's last turn at screening ended with more to do."""
        self.reservations: dict[str, Reservation] = {}
        """By slot."""
        self.preempted: set[Claim] = set()
        self.limits_wait_until = 0.0
        """Until then, no concurrency limit is granted unless every schedd has said what it has."""
        self._reported: set[str] = set()
        self._named: set[str] = set()
        self._claim_ids = (f"{epoch}.{number}" for number in count(1))
        self._retired: set[str] = set()
        """Schedds that the settings named once, and no longer do."""
        self._searched_under = 0
        self._refreshed = 0.0

    @property
    def policy(self) -> Policy:
        return self.accountant.policy

    def wants(self) -> Iterator[Autocluster]:
        """The autoclusters whose jobs still need a slot, and whose schedd is ready for one."""
        for schedd in self.schedds.values():
            if not schedd.is_busy:
                yield from (want for want in schedd.active if want.unmet > 0)

    def are_limits_known(self, now: float) -> bool:
        return now >= self.limits_wait_until or self._named <= self._reported

    def shares(self, now: float) -> ShareTree:
        return ShareTree(self.accountant, self.inventory.weight, now)

    def matcher(self, want: Autocluster) -> Matcher:
        if self._searched_under != self.inventory.significant_attrs.version:
            self._forget_searches()
        if want.matcher is None:
            want.matcher = Matcher(want.job, self.inventory.significant_attrs)
        return want.matcher

    def search(self, want: Autocluster) -> Search:
        matcher = self.matcher(want)
        if want.search is None:
            want.search = self.inventory.index.search(matcher, self.policy)
        return want.search

    def own_search(self, want: Autocluster) -> Search | None:
        """The search of its owner's on-demand workers, if any has room."""
        index = self.inventory.own_indexes.get(want.owner)
        if not (index and index.free_slots):
            return None
        matcher = self.matcher(want)
        if want.own_search is None:
            want.own_search = index.search(matcher, self.policy)
        return want.own_search

    def schedd(self, name: str) -> Schedd:
        if name not in self.schedds:
            self.schedds[name] = Schedd(name)
        return self.schedds[name]

    # Decisions.

    def propose(self, want: Autocluster, fit: Fit, now: float, spare: bool = False) -> Proposal:
        slot = fit.free_slot.slot
        claim = Claim(next(self._claim_ids), want.origin, slot.machine, fit.weight, want.job, now)
        self.add_claim(claim, now)
        self.inventory.hold(slot, claim.id, fit.share, now)
        want.schedd.awaited.add(claim.id)
        if not spare:
            want.schedd.unseen[want.id] += 1
        incarnation = slot.ad.text("WorkerIncarnation")
        return Proposal(
            claim.id, want.id, slot.name, slot.machine, incarnation, slot.shard, fit.weight, spare
        )

    def reserve(self, want: Autocluster, fit: Fit, leaving: Mapping[str, float | None]) -> None:
        """Keep a share back for one job. A slot is reserved for one autocluster at a time."""
        slot = fit.free_slot.slot
        reservation = self.reservations.setdefault(slot.name, Reservation(want, slot, fit.weight))
        reservation.leaving.update(leaving)
        slot.promised.append(fit.share)
        self.inventory.relist(slot)

    def found_no_slot(self, want: Autocluster) -> None:
        """Have it screened again, if the slots that it fitted may have left."""
        owner = self.owners[want.owner]
        if owner.active > UNSCREENED and want.screened != self.inventory.departures:
            owner.enqueue(want)

    def end_reservation(self, slot: Slot) -> None:
        del self.reservations[slot.name]
        slot.promised.clear()
        self.inventory.relist(slot)

    # Events.

    def configure(self, policy: Policy, schedds: Collection[str], now: float) -> None:
        """Take a new policy, and forget what schedds held that are no longer part of the pool."""
        for submitter in self.accountant.accounts:
            self.accountant.account(submitter, now)
        earlier, self.accountant.policy = self.policy, policy
        if vars(earlier.submitters) != vars(policy.submitters):
            self._reassign(now)
        self._forget_searches()
        self._named = set(schedds)
        self._retired = (self._retired | self.schedds.keys()).difference(schedds)
        for name in self._retired:
            self.disconnect(name, now)

    def add_claim(self, claim: Claim, now: float) -> None:
        self.schedd(claim.origin.schedd).claims[claim.id] = claim
        self.accountant.add(claim, now)
        if slot := self.inventory.showing(claim.id, claim.machine):
            self._shown(claim.id, slot)

    def report(self, demand: Demand, now: float) -> Work[None]:
        schedd = self.schedd(demand.schedd)
        schedd.connected, self.accountant.leases[schedd.name] = True, demand.longest_lease
        if demand.whole:
            self._forget_wants(schedd)
            schedd.unlisted = schedd.claims.keys() - {each.claim for each in schedd.unanswered()}
        for want in demand.wants:
            old = schedd.wants.get(want.id)
            schedd.update(want, self.policy, now)
            if (new := schedd.wants.get(want.id)) is not old:
                if old:
                    self.owners[old.owner].remove(old)
                if new:
                    self.owners[new.owner].add(new)
            yield
        for grant in demand.grants:
            self._granted(schedd, grant, now)
            yield
        for ended in demand.ended:
            self._ended(schedd, ended, now)
            yield
        if not demand.more:
            answered = [each.claim for each in schedd.acknowledge(demand.seen, now)]
            for id in (*answered, *schedd.unlisted):
                claim = schedd.claims.get(id)
                if claim and (claim.state == "proposed" or id in schedd.unlisted):
                    self._drop(claim, now)
                yield
            schedd.unlisted = set()
            self._reported.add(schedd.name)

    def disconnect(self, name: str, now: float) -> None:
        """Unless it has left the pool, its claims stay counted for as long as they may run jobs."""
        schedd = self.schedd(name)
        self._fall_silent(schedd)
        self._forget_wants(schedd)
        schedd.disconnect()
        for claim in schedd.claims.values():
            claim.recalled, claim.preempt_after, claim.missing_since = False, None, None
            self._stop_waiting(claim, now)
        if name in self._retired:
            for claim in list(schedd.claims.values()):
                self._drop(claim, now)
            del self.schedds[name]
            self.accountant.leases.pop(name, None)

    def advance(self, now: float) -> None:
        """Let time pass."""
        self.inventory.advance(now)
        for schedd in self.schedds.values():
            if not schedd.silent and schedd.is_overdue(now):
                self._fall_silent(schedd)
            for machine in schedd.end_pauses(now):
                self.inventory.relist_machine(machine)
        if abs(now - self._refreshed) >= self.policy.interval:
            self._refreshed = now
            self._forget_timed_searches()

    def expire_claims(self, synced: bool, now: float) -> Work[None]:
        """Stop counting the claims of absent schedds that can no longer be running a job.

        A worker shows a claim until its job has ended or lost its lease. Of a worker that is gone
        too nothing is known, so the longest lease must pass. Unless every shard is `synced`,
        nothing is known of any.
        """
        for schedd in self.schedds.values():
            if schedd.connected or not schedd.claims:
                continue
            lease = self.accountant.leases.get(schedd.name) or self.policy.default_lease
            has_stored = any(not claim.machine for claim in schedd.claims.values())
            is_active = has_stored and (yield from self.inventory.shows_claims_of(schedd.name))
            for claim in list(schedd.claims.values()):
                is_shown = claim.id in self.inventory.slot_of_claim if claim.machine else is_active
                if is_shown or not synced:
                    claim.missing_since = None
                elif claim.missing_since is None:
                    claim.missing_since = now
                elif now - claim.missing_since >= self._wait_for(claim, lease):
                    self._drop(claim, now)
                yield

    def _wait_for(self, claim: Claim, lease: float) -> float:
        slot = claim.shown_by and self.inventory.slots.get(claim.shown_by[0])
        return GONE_AFTER if slot and _witness(slot) == claim.shown_by else lease + LEASE_MARGIN

    def _shown(self, id: str, slot: Slot) -> None:
        if claim := self.accountant.claims.get(id):
            claim.shown_by, claim.missing_since = _witness(slot), None

    def _is_on(self, id: str, machine: str) -> bool:
        claim = self.accountant.claims.get(id)
        return claim is not None and claim.machine == machine

    def _reassign(self, now: float) -> None:
        """Count jobs and claims for the submitters that the policy now gives them to."""
        for want in self._all_wants():
            want.assign(self.policy)
            if want in want.schedd.active:
                want.schedd.active.add(want)
        for claim in list(self.accountant.claims.values()):
            if "Owner" in claim.job:
                self.accountant.remove(claim, now)
                claim.origin = claim.origin._replace(consumer=Consumer.of(claim.job, self.policy))
                self.accountant.add(claim, now)

    def _granted(self, schedd: Schedd, grant: ClaimStatus, now: float) -> None:
        schedd.unlisted.discard(grant.claim)
        claim = self.accountant.claims.get(grant.claim)
        if claim is None:
            job = ClassAd(grant.job)
            origin = Origin(schedd.name, Consumer.of(job, self.policy))
            claim = Claim(grant.claim, origin, grant.machine, grant.weight, job, now)
            self.add_claim(claim, now)
        elif claim.weight != grant.weight:
            self.accountant.remove(claim, now)
            claim.weight = grant.weight
            self.accountant.add(claim, now)
        if claim.state == grant.state:
            return
        claim.state = grant.state
        if grant.state == "active":
            schedd.stop_awaiting(claim)
            self.inventory.mark_reachable(claim.machine)
        elif grant.state == "slow":
            schedd.found_slow(claim)
            self._stalled(schedd, claim)

    def _stalled(self, schedd: Schedd, claim: Claim) -> None:
        was_barred = self.inventory.health.is_barred(claim.machine)
        self.inventory.health.stalled(claim.machine, claim.id)
        if not was_barred:
            self.inventory.relist_machine(claim.machine)
        if claim.origin.want is not None:
            schedd.delayed.add(claim.origin.want)

    def _ended(self, schedd: Schedd, ended: EndedClaim, now: float) -> None:
        claim = schedd.claims.get(ended.claim)
        if claim is None:
            return
        if ended.why == "unreachable":
            claim.state = "slow"
            self._stalled(schedd, claim)
        elif claim.state != "proposed":
            self.inventory.mark_reachable(claim.machine)
        if ended.why == "refused" and claim.origin.want is not None:
            schedd.refusals.setdefault(claim.origin.want, Refusals()).add(claim.machine, now)
        self._drop(claim, now)

    def _drop(self, claim: Claim, now: float) -> None:
        schedd = self.schedds[claim.origin.schedd]
        del schedd.claims[claim.id]
        schedd.stop_awaiting(claim)
        self.accountant.remove(claim, now)
        self.preempted.discard(claim)
        self._stop_waiting(claim, now)
        self.inventory.release(claim.id)

    def _stop_waiting(self, claim: Claim, now: float) -> None:
        """No word will come of a slow claim, so it must not bar its worker for good."""
        if claim.state == "slow" and claim.machine in self.inventory.health.outages:
            self.inventory.health.failed(claim.machine, claim.id, now)

    def _fall_silent(self, schedd: Schedd) -> None:
        schedd.silent = True
        for proposal in schedd.unanswered():
            self.inventory.release(proposal.claim)

    def _forget_wants(self, schedd: Schedd) -> None:
        while schedd.wants:
            _, want = schedd.wants.popitem()
            self.owners[want.owner].remove(want)

    def _all_wants(self) -> Iterator[Autocluster]:
        return (want for schedd in self.schedds.values() for want in schedd.wants.values())

    def _forget_searches(self) -> None:
        self._searched_under = self.inventory.significant_attrs.version
        self.inventory.revision += 1
        for want in self._all_wants():
            want.matcher = want.search = want.own_search = None
        for index in (self.inventory.index, *self.inventory.own_indexes.values()):
            index.keep_rankings((), spare=0)

    def _forget_timed_searches(self) -> None:
        for want in self._all_wants():
            if (want.matcher and want.matcher.timed) or (want.search and want.search.ranking.timed):
                want.matcher = want.search = None
            want.own_search = None  # what an on-demand worker's ad depends on is not known
        for index in self.inventory.own_indexes.values():
            index.keep_rankings((), spare=0)
        in_use = {want.search.ranking for want in self._all_wants() if want.search}
        self.inventory.index.keep_rankings(in_use)


def _witness(slot: Slot) -> tuple[str, str]:
    return slot.name, slot.ad.text("WorkerIncarnation")
