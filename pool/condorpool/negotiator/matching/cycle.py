"""The negotiation cycle: one round that gives free slots to idle jobs, in fair-share order.

`negotiate` depends on its arguments alone. It enters each proposal in the pool as it makes it, so
no share of a slot, no limit and no quota is given twice; the worker still has the last word.
"""

from collections import defaultdict
from collections.abc import Iterator
from heapq import merge
from typing import NamedTuple

from condorpool.negotiator.accounting.accountant import Consumer
from condorpool.negotiator.accounting.shares import ShareTree
from condorpool.negotiator.slots.index import Search, Work
from condorpool.negotiator.slots.matcher import Fit
from condorpool.negotiator.state.demand import Autocluster, Place, Schedd
from condorpool.negotiator.state.pool import Pool, Reservation
from condorpool.wire.messages.negotiator import Proposal

SPARES = 8
"""How many more workers are asked at once for a job that a slow one has kept waiting."""
ROUND_SIZE = 1000
"""A round ends after so many matches, so that the next can allow for what has changed."""


class Match(NamedTuple):
    want: Autocluster
    proposal: Proposal


class _Queue:
    """One submitter's autoclusters during a round, read only as far as the round gets."""

    def __init__(self, lines: list[Iterator[Place]]) -> None:
        self._rest = (want for *_, want in merge(*lines))
        self.advance()

    def advance(self) -> None:
        self.first = next(self._rest, None)


def negotiate(pool: Pool, now: float) -> Iterator[Match | None]:
    """Run one round. None marks where the caller may pause, though not change the pool."""
    queues = _queues(pool) if pool.inventory.has_free_slots else {}
    if not (queues or pool.reservations):
        return
    shares = pool.shares(now)
    for reservation in list(pool.reservations.values()):
        yield from _fill_reservation(pool, shares, reservation, now)
    shares.line_up(queues)
    matches = 0
    while matches < ROUND_SIZE and pool.inventory.has_free_slots:
        if (submitter := shares.first_in_line()) is None:
            break
        if (want := queues[submitter].first) is None:
            shares.dismiss(submitter)
            continue
        fit, owner = None, pool.owners[want.owner]
        if want.unmet > 0 and not (
            want.schedd.is_busy
            or pool.accountant.spent_limit(want.consumer)
            or owner.must_wait(want, now)
        ):
            fit = yield from owner.metered(want, _best_fit(pool, want), now)
        if fit and _is_allowed(pool, shares, want, fit, now):
            shares.shift(submitter, fit.weight)
            yield Match(want, pool.propose(want, fit, now))
            if want.id in want.schedd.delayed:
                want.schedd.delayed.remove(want.id)
                yield from _hedge(pool, shares, want, fit, now)
            shares.wait_again(submitter)
            matches += 1
        else:
            queues[submitter].advance()
            yield None


def _queues(pool: Pool) -> dict[str, _Queue]:
    """By submitter, for those who have a job that may be given a slot."""

    def unmet(schedd: Schedd, consumer: Consumer) -> Iterator[Place]:
        for place in schedd.active.lines[consumer]:
            if schedd.is_busy or schedd.silent or pool.accountant.spent_limit(consumer):
                return
            if place[-1].unmet > 0:
                yield place

    lines: defaultdict[str, list[Iterator[Place]]] = defaultdict(list)
    for schedd in pool.schedds.values():
        for consumer in schedd.active.lines:
            lines[consumer.submitter].append(unmet(schedd, consumer))
    return {name: queue for name, own in lines.items() if (queue := _Queue(own)).first}


def _best_fit(pool: Pool, want: Autocluster) -> Work[Fit | None]:
    """The owner's on-demand workers come first, as they serve nobody else."""
    avoided = want.schedd.avoided(want.id)
    if (own := pool.own_search(want)) and (fit := (yield from own.best(avoided))):
        return fit
    fit = yield from pool.search(want).best(avoided)
    if fit is None:
        pool.found_no_slot(want)
    return fit


def _is_allowed(pool: Pool, shares: ShareTree, want: Autocluster, fit: Fit, now: float) -> bool:
    if want.consumer.limits and not pool.are_limits_known(now):
        return False
    spent = pool.accountant.spent_limit(want.consumer)
    reached = shares.reached_fixed_cap if fit.free_slot.owner else shares.reached_cap
    return not spent and not reached(want.submitter, fit.weight)


def _fill_reservation(
    pool: Pool, shares: ShareTree, reservation: Reservation, now: float
) -> Iterator[Match]:
    """Give reserved room to its jobs as soon as they fit, and release what they no longer need."""
    want, slot = reservation.want, reservation.slot
    listed = pool.inventory.slots.get(slot.name) is slot
    usable = listed and not pool.inventory.health.is_barred(slot.machine)
    while usable and slot.promised and want.unmet > 0:
        fit = pool.search(want).matcher.fit(slot.free())
        if fit is None:
            return
        if not _is_allowed(pool, shares, want, fit, now):
            break
        slot.promised.pop()
        shares.shift(want.submitter, fit.weight)
        yield Match(want, pool.propose(want, fit, now))
    pool.end_reservation(slot)


def _hedge(
    pool: Pool, shares: ShareTree, want: Autocluster, first: Fit, now: float
) -> Iterator[Match | None]:
    """Ask several workers at once, lest the job wait for one frozen worker after another."""
    if len(want.schedd.awaited) > SPARES:
        return  # these will show soon enough who answers
    usual = pool.search(want)
    search = Search(usual.ranking, usual.matcher)
    asked = {first.free_slot.slot.machine, *want.schedd.avoided(want.id)}
    for _ in range(SPARES):
        fit = yield from search.best(asked)
        if not (fit and _is_allowed(pool, shares, want, fit, now)):
            break
        asked.add(fit.free_slot.slot.machine)
        shares.shift(want.submitter, fit.weight)
        yield Match(want, pool.propose(want, fit, now, spare=True))
