"""What a constraint says of clusters and ids, so that no other job is looked at."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from condorpool.classad import Expr, tree, unparse
from condorpool.classad.analysis import as_reference, clauses
from condorpool.job import JobId
from condorpool.schedd.state.jobs import Cluster
from condorpool.wire.messages.queue import WHOLE_CLUSTER, Selection

_ANY = WHOLE_CLUSTER
_NO_JOB = (0, WHOLE_CLUSTER)
_MAX_PAIRS = 100_000


class _Named(NamedTuple):
    """The only jobs for which an expression can hold. Either part of an id may be `_ANY`."""

    ids: set[JobId]
    is_exact: bool
    """Whether it holds for all of them."""


_UNKNOWN = _Named({(_ANY, _ANY)}, False)


def narrowed(selection: Selection) -> Selection:
    """A selection of the same jobs, by id if its constraint allows."""
    if selection.jobs or not selection.constraint:
        return selection
    ids, is_exact = _named(Expr(selection.constraint).tree)
    if any(cluster == _ANY for cluster, _ in ids):
        return selection
    owners = " || ".join(f"Owner =?= {unparse(owner)}" for owner in selection.owners)
    if owners and not is_exact:
        rest = f"({owners}) && ({selection.constraint}\n)"
    else:
        rest = owners if is_exact else selection.constraint
    return replace(selection, jobs=sorted(ids) or [_NO_JOB], owners=[], constraint=rest)


def cluster_filter(constraint: str) -> Callable[[Cluster], bool]:
    """A test that is false only for clusters of which no job meets the constraint."""
    required = list(_required(constraint))

    def may_match(cluster: Cluster) -> bool:
        for name, value in required:
            own = cluster.ad.get(name)
            differs = type(own) is type(value) and str(own).lower() != str(value).lower()
            if (own is None or differs) and name not in cluster.state.varying:
                return False
        return True

    return may_match


def _required(constraint: str) -> Iterator[tuple[str, int | str]]:
    """The values that attributes must have, of those that nobody can edit."""
    for clause in _clauses(constraint):
        match clause:
            case tree.Chain((left, tree.Literal(int() | str() as value)), ("==" | "=?=",)):
                if (name := _own_name(left)) in ("owner", "jobuniverse", "dagmanjobid"):
                    yield name, value


def least_cluster(constraint: str) -> int:
    """No job of a lower cluster meets it. This knows `ClusterId > N`, alone or within `&&`."""
    least = 0
    for clause in _clauses(constraint):
        match clause:
            case tree.Chain((left, right), (">",)) if named := _one_of(left, (right,)):
                least = max(least, *(cluster + 1 for cluster, _ in named.ids))
    return least


def _clauses(constraint: str) -> list[tree.Node]:
    return [each.tree for each in clauses(Expr(constraint))] if constraint else []


def _named(node: tree.Node) -> _Named:
    match tree.without_parens(node):
        case tree.Chain(operands, ("||", *_)):
            parts = list(map(_named, operands))
            ids = {id for part in parts for id in part.ids}
            return _Named(ids, all(part.is_exact for part in parts))
        case tree.Chain(operands, ("&&", *_)):
            found = _Named({(_ANY, _ANY)}, True)
            for operand in operands:
                found = _both(found, _named(operand))
            return found
        case tree.Chain((left, right), ("==" | "=?=",)):
            return _one_of(left, (right,)) or _one_of(right, (left,)) or _UNKNOWN
        case tree.Call(function, (item, tree.List(items))) if function.lower() == "member":
            return _one_of(item, items) or _UNKNOWN
    return _UNKNOWN


def _own_name(node: tree.Node) -> str:
    reference = as_reference(tree.without_parens(node))
    return reference.name.lower() if reference and reference.scope != "target" else ""


def _one_of(attribute: tree.Node, values: tuple[tree.Node, ...]) -> _Named | None:
    name = _own_name(attribute)
    numbers = [
        each.value
        for each in map(tree.without_parens, values)
        if isinstance(each, tree.Literal) and type(each.value) is int and each.value >= 0
    ]
    if name not in ("clusterid", "procid") or len(numbers) < len(values):
        return None
    return _Named({(n, _ANY) if name == "clusterid" else (_ANY, n) for n in numbers}, True)


def _both(one: _Named, other: _Named) -> _Named:
    if len(one.ids) * len(other.ids) > _MAX_PAIRS:
        return _Named(one.ids, False)
    ids = {
        (max(a[0], b[0]), max(a[1], b[1]))
        for a in one.ids
        for b in other.ids
        if all(x == y or _ANY in (x, y) for x, y in zip(a, b, strict=True))
    }
    return _Named(ids, one.is_exact and other.is_exact)
