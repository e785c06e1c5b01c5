"""Whether a job fits an offer, at the cost of a few look-ups for most offers that it does not."""

from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from condorpool.classad import ClassAd, Expr
from condorpool.classad.analysis import clauses
from condorpool.job.resources import STANDARD, Share, share_of
from condorpool.negotiator.slots import Facts, Offer
from condorpool.negotiator.vocabulary import Reach, Vocabulary, from_job

MAX_VERDICTS = 256
"""Kinds of slot that a clause remembers. Past that they are too unlike for it to pay."""
SLOT_ACCEPTS = Expr("TARGET.Start =!= false")


class Fit(NamedTuple):
    offer: Offer
    share: Share
    weight: float


class Clause:
    """A condition in a job, which is evaluated once for all slots that are alike to it."""

    def __init__(self, expr: Expr, job: ClassAd, vocabulary: Vocabulary) -> None:
        self.expr = expr
        self.reach = vocabulary.reach(from_job(expr), job)
        self._job = job
        self._kind_of: Callable[[Facts], object] = itemgetter(*self.reach.slot or [""])
        self._verdicts: dict[object, bool] | None = None if self.reach.timed else {}

    def holds(self, offer: Offer) -> bool:
        if self._verdicts is None:
            return self.expr.holds(self._job, offer.ad)
        kind = self._kind_of(offer.facts)
        verdict = self._verdicts.get(kind)
        if verdict is None:
            verdict = self._verdicts[kind] = self.expr.holds(self._job, offer.ad)
            if len(self._verdicts) > MAX_VERDICTS:
                self._verdicts = None
        return verdict


class Fitter:
    """Tries one job against offers. It is good until the vocabulary's version rises."""

    def __init__(self, job: ClassAd, vocabulary: Vocabulary) -> None:
        self.job = job
        self.clauses = [Clause(expr, job, vocabulary) for expr in _requirements(job)]
        self.start = Clause(SLOT_ACCEPTS, job, vocabulary)
        self._screens = [*self.clauses, self.start]
        both = frozenset({"requirements"})
        self.timed = vocabulary.reach(Reach(both, both), job).timed
        self._cpus, self._memory, self._disk = (
            _least_request(job, name, vocabulary) for name in STANDARD
        )

    def may_fit(self, offer: Offer) -> bool:
        """The quick half of `fit`."""
        if offer.memory < self._memory or offer.cpus < self._cpus or offer.disk < self._disk:
            return False
        for clause in self._screens:  # noqa: SIM110 (a generator would double the cost)
            if not clause.holds(offer):
                return False
        return True

    def fit(self, offer: Offer | None) -> Fit | None:
        if offer is None or not (self.may_fit(offer) and offer.ad.holds("requirements", self.job)):
            return None
        share = share_of(self.job, offer.ad)
        return Fit(offer, share, offer.weight_of(share, self.job)) if share else None


def _requirements(job: ClassAd) -> list[Expr]:
    stored = job.get("Requirements")
    return _clauses(stored) if isinstance(stored, Expr) else [Expr(str(job.holds("Requirements")))]


_clauses = lru_cache(maxsize=1024)(clauses)


def _least_request(job: ClassAd, resource: str, vocabulary: Vocabulary) -> float:
    """A request that depends on the slot may be anything."""
    name = f"request{resource.lower()}"
    if isinstance(job.get(name), Expr):
        reach = vocabulary.reach(Reach(job=frozenset({name})), job)
        if any(each not in job or each not in reach.job for each in reach.slot):
            return 0
    return job.number(name)
