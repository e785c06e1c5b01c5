"""Why a job fits none of some slots even when they are empty, and what would."""

from collections.abc import Sequence
from difflib import get_close_matches

from condorpool.classad import ClassAd, Expr, Value, unparse
from condorpool.classad.analysis import clauses, comparison, reference
from condorpool.job.resources import resource_names, share_of
from condorpool.negotiator.fitting import Clause, Fitter, requirements_of
from condorpool.negotiator.market import STRIDE, Work
from condorpool.negotiator.slots import Offer
from condorpool.negotiator.vocabulary import Vocabulary

MAX_SHOWN = 5
MAX_VALUES = 1000
"""How many unlike values are searched for the nearest."""
MAX_TEXT = 200
_UNITS = {"memory": " MiB", "disk": " KiB"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def could_run(fitter: Fitter, offer: Offer) -> bool:
    """Whether the job suits the slot, whatever keeps that from taking jobs just now."""
    accepted = fitter.may_fit(offer) and _starts(fitter.job, offer)
    return accepted and share_of(fitter.job, offer.ad) is not None


def mismatch(job: ClassAd, offers: Sequence[Offer], vocabulary: Vocabulary) -> Work[list[str]]:
    """The first clause that leaves no slot, and the nearest value that would leave one."""
    left, narrowed_by = offers, list[Clause]()
    for expr in requirements_of(job):
        clause = Clause(expr, job, vocabulary)
        passing = yield from _meeting(clause, left)
        if not passing:
            elsewhere = yield from _meeting(clause, offers)
            return (yield from _unmet(job, clause, left, narrowed_by if elsewhere else []))
        if len(passing) < len(left):
            narrowed_by.append(clause)
        left = passing
    for offer in left:
        if _starts(job, offer):
            return [_too_small(job, offer.ad)]
        yield
    return [_refused(job, left[0].ad)]


def _starts(job: ClassAd, offer: Offer) -> bool:
    return offer.ad.holds("Start" if "Start" in offer.ad else "Requirements", job)


def _meeting(clause: Clause, offers: Sequence[Offer]) -> Work[list[Offer]]:
    passing: list[Offer] = []
    for start in range(0, len(offers), STRIDE):
        passing += filter(clause.holds, offers[start : start + STRIDE])
        yield
    return passing


def _unmet(
    job: ClassAd, clause: Clause, offers: Sequence[Offer], others: list[Clause]
) -> Work[list[str]]:
    together = " and ".join(_shown(other.expr) for other in others[:MAX_SHOWN])
    subject = f"No worker that meets {together} also" if others else "No worker"
    lines = [f"{subject} meets the requirement {_shown(clause.expr)}."]
    if hint := (yield from _nearest(job, clause.expr, offers)):
        lines.append(hint)
    return lines


def _nearest(job: ClassAd, clause: Expr, offers: Sequence[Offer]) -> Work[str]:
    sides = comparison(clause, job)
    if sides is None:
        return _unknown_name(job, clause, offers[0].ad)
    offered, operator, asked = sides
    if not _slot_names(job, offered):
        offered, operator, asked = asked, _MIRRORED.get(operator, operator), offered
    wanted = asked.evaluate(job, offers[0].ad)
    values: dict[str, Value] = {}
    for offer in offers:
        value = offered.evaluate(job, offer.ad)
        if _is_number(value) and _is_number(wanted):
            best = values.setdefault("", value)
            if _distance(value, wanted) < _distance(best, wanted):
                values[""] = value
        elif value is not None and len(values) < MAX_VALUES:
            values[unparse(value)] = value
        yield
    if not values:
        return _unknown_name(job, clause, offers[0].ad)
    named = reference(offered)
    name = named.name if named else _shown(offered)
    if "" in values:
        return _nearest_number(name, operator, wanted, values[""])
    close = get_close_matches(unparse(wanted), values, MAX_SHOWN, cutoff=0)
    more = ", and others" if len(values) > len(close) else ""
    return f"Workers have {name} = {', '.join(map(_shown, close))}{more}."


def _nearest_number(name: str, operator: str, wanted: Value, nearest: Value) -> str:
    if name.startswith("countMatches"):
        name = "suitable devices"
    unit = _UNITS.get(name.lower(), "")
    extreme = {">": "most", "<": "least"}.get(operator[0], "nearest")
    return (
        f"{name}: the job asks for {unparse(wanted)}{unit}, "
        f"and the {extreme} on offer is {unparse(nearest)}{unit}."
    )


def _is_number(value: Value) -> bool:
    return type(value) in (int, float)


def _distance(a: Value, b: Value) -> float:
    return abs(a - b) if isinstance(a, int | float) and isinstance(b, int | float) else 0


def _slot_names(job: ClassAd, expr: Expr) -> list[str]:
    _, target, bare = expr.references()
    return sorted(target | {name for name in bare if name not in job})


def _unknown_name(job: ClassAd, clause: Expr, slot: ClassAd) -> str:
    spellings = {name.lower(): name for name in slot}
    for name in _slot_names(job, clause):
        if name not in spellings:
            start = clause.text.lower().find(name)
            close = get_close_matches(name, spellings, 1, cutoff=0.8)
            hint = f" Did you mean {spellings[close[0]]}?" if close else ""
            return f"Workers have no attribute {clause.text[start : start + len(name)]}.{hint}"
    return ""


def _too_small(job: ClassAd, slot: ClassAd) -> str:
    for name in resource_names(slot):
        asked, has = job.number(f"Request{name}", 0, slot), slot.integer(name)
        if asked > has:
            return f"The job asks for {asked:g} of {name}, and a worker that it suits has {has}."
    return "No worker has devices of the kind and number that the job requires."


def _refused(job: ClassAd, slot: ClassAd) -> str:
    start = slot.get("Start", slot.get("Requirements"))
    parts = clauses(start, slot) if isinstance(start, Expr) else []
    failing = next((part.text for part in parts if not part.holds(slot, job)), unparse(start))
    return f"Every worker that the job accepts refuses it. Their START needs {_shown(failing)}."


def _shown(text: Expr | str) -> str:
    whole = text if isinstance(text, str) else unparse(text, old=True)
    return whole if len(whole) <= MAX_TEXT else whole[:MAX_TEXT] + "..."
