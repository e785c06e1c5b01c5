"""Expressions taken apart: the names they use, their clauses, and their comparisons."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from condorpool.classad import tree
from condorpool.classad.ad import ClassAd
from condorpool.classad.expr import Expr, References
from condorpool.classad.printing import EXACT
from condorpool.classad.scopes import SCOPE_NAMES

_COMPARISONS: Final = {"<", "<=", "==", "!=", ">=", ">", "=?=", "=!="}
_SIDES: Final = {"my": "my", "self": "my", "target": "target", "other": "target"}


class Reference(NamedTuple):
    """A name as spelled, and its `scope`: "my", "target" or "bare"."""

    scope: str
    name: str


class Comparison(NamedTuple):
    left: Expr
    operator: str
    right: Expr


def references(node: tree.Node) -> References:
    found = list(references_in(node))
    return References._make(
        frozenset(each.name.lower() for each in found if each.scope == scope)
        for scope in References._fields
    )


def references_in(node: tree.Node) -> Iterator[Reference]:
    """Each use of a name, in order, but for those that a nested ad answers by itself."""
    if reference := as_reference(node):
        yield reference
        return
    own = {name.lower() for name, _ in node.attributes} if isinstance(node, tree.Record) else ()
    for child in tree.children(node):
        for each in references_in(child):
            if each.scope == "target" or each.name.lower() not in own:
                yield each


def reference(expr: Expr) -> Reference | None:
    """The attribute that an expression names, if that is all it does."""
    return as_reference(tree.without_parens(expr.tree))


def clauses(expr: Expr, follow: ClassAd | None = None) -> list[Expr]:
    """The distinct parts that `&&` joins at the top: the expression holds if all of them do.

    A part that only names an expression of the ad `follow` is replaced by the clauses of that.
    """
    found: dict[Expr, None] = {}
    followed: set[Expr] = set()
    pending = [expr.tree]
    while pending:
        node = tree.without_parens(pending.pop())
        named = _named_expression(node, follow)
        if isinstance(node, tree.Chain) and node.operators[0] == "&&":
            pending.extend(reversed(node.operands))
        elif named is not None and named not in followed:
            followed.add(named)
            pending.append(named.tree)
        else:
            found[_expr(node)] = None
    return list(found)


def comparison(expr: Expr, follow: ClassAd | None = None) -> Comparison | None:
    """The sides of an expression that is one comparison, or names one in the ad `follow`."""
    match [tree.without_parens(clause.tree) for clause in clauses(expr, follow)]:
        case [tree.Chain((left, right), (operator,))] if operator in _COMPARISONS:
            return Comparison(_expr(left), operator, _expr(right))
    return None


def as_reference(node: tree.Node) -> Reference | None:
    match node:
        case tree.Name(name, absolute) if name.lower() not in SCOPE_NAMES:
            return Reference("my" if absolute else "bare", name)
        case tree.Select(tree.Name(scope), name) | tree.Subscript(
            tree.Name(scope), tree.Literal(str(name))
        ) if scope.lower() in SCOPE_NAMES:
            return Reference(_SIDES.get(scope.lower(), "bare"), name)
    return None


def _named_expression(node: tree.Node, ad: ClassAd | None) -> Expr | None:
    reference = as_reference(node)
    if ad is None or reference is None or reference.scope == "target":
        return None
    stored = ad.get(reference.name)
    return stored if isinstance(stored, Expr) else None


def _expr(node: tree.Node) -> Expr:
    return Expr(EXACT.node(tree.without_parens(node)).strip())
