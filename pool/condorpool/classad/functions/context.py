"""Functions that decide whether, and in which ad, their arguments are evaluated."""

from collections.abc import Callable, Iterator

from condorpool.classad import scopes, tree
from condorpool.classad.ad import ClassAd
from condorpool.classad.budget import Budget
from condorpool.classad.compiler import compile_tree, conditional, constant
from condorpool.classad.expr import Evaluator, Expr
from condorpool.classad.functions.patterns import Pattern
from condorpool.classad.functions.registry import Unfit, special_form
from condorpool.classad.functions.strings import to_text
from condorpool.classad.printing import INDENTED, stored_of
from condorpool.classad.values import ERROR, Value, truth

_STEPS_TO_PARSE_A_CHARACTER = 20

Binder = Callable[[ClassAd, ClassAd, Budget], scopes.Binding | None]


@special_form("ifThenElse")
def _if_then_else(condition: tree.Node, then: tree.Node, otherwise: tree.Node) -> Evaluator:
    return conditional(compile_tree(condition), compile_tree(then), compile_tree(otherwise))


@special_form("debug")
def _debug(argument: tree.Node) -> Evaluator:
    return compile_tree(argument)


@special_form("eval")
def _eval(argument: tree.Node) -> Evaluator:
    source = compile_tree(argument)

    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        value = source(my, target, budget)
        if value is None or value is ERROR:
            return ERROR
        text = to_text(value)
        budget.spend(_STEPS_TO_PARSE_A_CHARACTER * len(text))
        return Expr(text).run(my, target, budget)

    return evaluate


@special_form("unparse")
def _unparse(attribute: tree.Node) -> Evaluator:
    if not isinstance(attribute, (tree.Name, tree.Select)):
        return constant(ERROR)
    if isinstance(attribute, tree.Select) or attribute.absolute:
        return constant("")
    name = attribute.name

    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        text = INDENTED.value(my[name]) if name in my else ""
        budget.spend(len(text))
        return text

    return evaluate


def _binder(node: tree.Node) -> Binder | None:
    """For a reference to an attribute: a way to find that attribute without evaluating it."""
    if isinstance(node, tree.Name):
        return lambda my, target, budget: scopes.bind(node.name.lower(), my, target)
    if not isinstance(node, tree.Select):
        return None
    base = compile_tree(node.base)

    def bind(my: ClassAd, target: ClassAd, budget: Budget) -> scopes.Binding | None:
        ad = base(my, target, budget)
        if not isinstance(ad, ClassAd):
            return None
        return scopes.bind_within(node.name.lower(), ad, scopes.target_of(ad, my, target))

    return bind


@special_form("unresolved")
def _unresolved(attribute: tree.Node, pattern: tree.Node | None = None) -> Evaluator:
    bind = _binder(attribute)
    if bind is None:
        return constant(ERROR)
    wanted = None if pattern is None else compile_tree(pattern)

    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        if (binding := bind(my, target, budget)) is None:
            return None
        names = _outside_names(binding, budget)
        if wanted is None:
            return ",".join(names)
        try:
            return any(map(Pattern(budget, wanted(my, target, budget), "i").found_in, names))
        except Unfit:
            return ERROR

    return evaluate


def _outside_names(binding: scopes.Binding, budget: Budget) -> list[str]:
    """The names that an attribute needs, directly or not, and that are not there."""
    from condorpool.classad.analysis import references_in

    outside: dict[str, str] = {}
    seen: set[Expr] = set()
    pending = [binding.stored]
    while pending:
        stored = pending.pop()
        if not isinstance(stored, Expr) or stored in seen:
            continue
        seen.add(stored)
        budget.spend(10 * len(stored.text))
        for scope, name in references_in(stored.tree):
            ad = binding.target if scope == "target" else binding.my
            if (found := scopes.bind_within(name.lower(), ad, binding.target)) is not None:
                pending.append(found.stored)
            elif name.lower() != "currenttime":
                outside.setdefault(name.lower(), name)
    return [outside[key] for key in sorted(outside)]


def _in_each_context(
    expression: tree.Node,
    contexts: tree.Node,
    gather: Callable[[Iterator[Value]], Value],
    of_none: Value,
) -> Evaluator:
    bind, written, ads = _binder(expression), stored_of(expression), compile_tree(contexts)

    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        binding = None if bind is None else bind(my, target, budget)
        stored = written if binding is None else binding.stored
        listed = ads(my, target, budget)
        if not isinstance(listed, list):
            return of_none if listed is None else ERROR

        def within(ad: Value) -> Value:
            if not isinstance(ad, ClassAd):
                return None if ad is None else ERROR
            budget.spend(10 + len(ad.cells))
            other = scopes.target_of(ad, my, target)
            if isinstance(ad, scopes.NestedAd):
                ad = scopes.NestedAd(ad, ad.enclosing, other, sees_target=True)
            return scopes.Binding(stored, ad, other).value(budget)

        return gather(map(within, listed))

    return evaluate


@special_form("evalInEachContext")
def _eval_in_each_context(expression: tree.Node, contexts: tree.Node) -> Evaluator:
    return _in_each_context(expression, contexts, list, of_none=None)


@special_form("countMatches")
def _count_matches(expression: tree.Node, contexts: tree.Node) -> Evaluator:
    def count(values: Iterator[Value]) -> Value:
        return sum(truth(value) is True for value in values)

    return _in_each_context(expression, contexts, count, of_none=0)
