"""The idle jobs that only groups without Landlock would run, which on-demand workers take over."""

from collections.abc import Iterable, Mapping

from condorpool.classad import ClassAd, Expr, matches, unparse
from condorpool.job.images import is_ordinary
from condorpool.job.resources import share_of
from condorpool_operator.decide.groups import Group
from condorpool_operator.decide.offers import Offer
from condorpool_operator.view import Backlog


def stranded(
    groups: Iterable[Group], offers: Mapping[str, Offer], backlogs: Iterable[Backlog]
) -> list[str]:
    """A constraint for the jobs of each such autocluster."""
    refusing: list[Offer] = []
    others: list[Offer] = []
    for group in groups:
        if group.spec and (group.replicas or group.spec.autoscale):
            (refusing if group.lacks_landlock else others).append(offers[group.name])
    constraints = []
    for backlog in backlogs if refusing else ():
        job = ClassAd(backlog.want.ad or {})
        if is_ordinary(job) and _suits(job, refusing) and not _suits(job, others):
            constraints.append(_alike(job))
    return constraints


def _suits(job: ClassAd, offers: Iterable[Offer]) -> bool:
    any_gpus = ClassAd({"RequireGPUs": True}, job) if "RequireGPUs" in job else job
    return any(
        matches(asking := job if offer.seen else any_gpus, slot) and share_of(asking, slot)
        for offer in offers
        for slot in offer.slots
    )


def _alike(job: ClassAd) -> str:
    texts = (f"unparse('{name}')" for name in job if name.isidentifier())
    return " && ".join(f"{text} =?= {unparse(Expr(text).evaluate(job))}" for text in texts)
