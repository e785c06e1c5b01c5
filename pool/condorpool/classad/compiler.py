"""A syntax tree to nested closures, each of which evaluates one node.

This is the hot path of matching. The commonest shapes (an attribute that holds a plain value, a
comparison of integers or with a fixed string) are answered on the spot; all else goes on to the
general rules in `operators` and `scopes`. No source text is ever made or executed.
"""

from collections.abc import Callable, Sequence

from condorpool.classad import scopes, tree
from condorpool.classad.ad import ClassAd
from condorpool.classad.budget import Budget
from condorpool.classad.expr import Evaluator, Expr
from condorpool.classad.operators import BINARY, ORDERS, UNARY
from condorpool.classad.printing import in_htcondor_order, stored_of
from condorpool.classad.values import ERROR, Value, folded, truth


def compile_tree(node: tree.Node) -> Evaluator:
    match node:
        case tree.Literal(value):
            return constant(value)
        case tree.Parens(inner):
            return compile_tree(inner)
        case tree.Name(name, absolute):
            key = name.lower()
            return (
                _absolute_name(key)
                if absolute
                else _own_name(key, scopes.value_of_name, _target_name(key))
            )
        case tree.Select(base, name):
            return _selection(base, name.lower())
        case tree.Subscript(base, key):
            return _subscript(compile_tree(base), compile_tree(key))
        case tree.Unary(operator, operand):
            return _unary(operator, compile_tree(operand))
        case tree.Chain():
            return _chain(node)
        case tree.Conditional():
            return conditional(*map(compile_tree, node))
        case tree.List():
            return _list(node)
        case tree.Record():
            return _record(node)
        case tree.Call():
            from condorpool.classad.functions import compile_call

            return compile_call(node)


def constant(value: Value) -> Evaluator:
    return lambda my, target, budget: value


def conditional(condition: Evaluator, then: Evaluator, otherwise: Evaluator) -> Evaluator:
    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        choice = truth(condition(my, target, budget))
        if choice is True:
            return then(my, target, budget)
        return otherwise(my, target, budget) if choice is False else choice

    return evaluate


def _own_name(
    key: str, seek: Callable[[str, ClassAd, ClassAd, Budget], Value], otherwise: Evaluator
) -> Evaluator:
    """`seek` looks further, if the ad lacks the name. For most, that comes to `otherwise`."""
    is_ordinary = not scopes.is_built_in(key)

    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        ad: ClassAd | None = my
        while ad is not None:
            if key in ad.positions:
                stored = ad.cells[ad.positions[key]]
                return stored.run(my, target, budget) if type(stored) is Expr else stored
            ad = ad.parent
        if is_ordinary and type(my) is ClassAd:
            return otherwise(my, target, budget)
        return seek(key, my, target, budget)

    return evaluate


def _target_name(key: str) -> Evaluator:
    is_ordinary = not scopes.is_built_in(key)

    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        ad: ClassAd | None = target
        while ad is not None:
            if key in ad.positions:
                stored = ad.cells[ad.positions[key]]
                if type(stored) is Expr:
                    return stored.run(target, scopes.outermost(my), budget)
                return stored
            ad = ad.parent
        if is_ordinary and type(target) is ClassAd:
            return None
        return scopes.value_within(key, target, my, budget)

    return evaluate


def _absolute_name(key: str) -> Evaluator:
    return lambda my, target, budget: scopes.value_within(key, scopes.outermost(my), target, budget)


def _selection(base: tree.Node, key: str) -> Evaluator:
    scope = base.name.lower() if isinstance(base, tree.Name) else None
    if scope == "my":
        return _own_name(key, scopes.value_within, constant(None))
    if scope == "target":
        return _target_name(key)
    source = compile_tree(base)

    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        return scopes.selected(source(my, target, budget), key, my, target, budget)

    return evaluate


def _subscript(base: Evaluator, key: Evaluator) -> Evaluator:
    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        container = base(my, target, budget)
        return scopes.subscripted(container, key(my, target, budget), my, target, budget)

    return evaluate


def _unary(symbol: str, operand: Evaluator) -> Evaluator:
    apply = UNARY[symbol]
    return lambda my, target, budget: apply(operand(my, target, budget))


def _chain(node: tree.Chain) -> Evaluator:
    symbol = node.operators[0]
    operands = [compile_tree(operand) for operand in node.operands]
    if symbol in ("&&", "||"):
        return _logical(operands, decisive=symbol == "||")
    if symbol == "?:":
        return _first_defined(operands)
    match node.operands:
        case _, tree.Literal(None) if symbol in ("=?=", "=!="):
            return _is_undefined(operands[0], symbol == "=?=")
        case _, tree.Literal(str(text)) if symbol in ("==", "!="):
            return _comparison_with_text(symbol, operands[0], text)
        case _, _ if symbol in ORDERS:
            return _comparison(symbol, *operands)
    return _left_to_right(operands, node.operators)


def _is_undefined(operand: Evaluator, wanted: bool) -> Evaluator:
    return lambda my, target, budget: (operand(my, target, budget) is None) is wanted


def _logical(operands: Sequence[Evaluator], decisive: bool) -> Evaluator:
    """`&&` or `||`: the first operand that is `decisive` or an error ends it."""
    neutral = not decisive

    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        result: Value = neutral
        for operand in operands:
            value = operand(my, target, budget)
            if value is neutral:
                continue
            if value is decisive:
                return value
            value = truth(value)
            if value is decisive or value is ERROR:
                return value
            if value is None:
                result = None
        return result

    return evaluate


def _first_defined(operands: Sequence[Evaluator]) -> Evaluator:
    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        for operand in operands:
            if (value := operand(my, target, budget)) is not None:
                return value
        return None

    return evaluate


def _left_to_right(operands: Sequence[Evaluator], symbols: Sequence[str]) -> Evaluator:
    first, *rest = operands
    steps = [(BINARY[symbol], operand) for symbol, operand in zip(symbols, rest, strict=True)]

    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        value = first(my, target, budget)
        for apply, operand in steps:
            other = operand(my, target, budget)
            if type(value) is str and type(other) is str:
                budget.spend_on_text(len(value) + len(other))
            value = apply(value, other)
        return value

    return evaluate


def _comparison(symbol: str, left: Evaluator, right: Evaluator) -> Evaluator:
    order, compare = ORDERS[symbol], BINARY[symbol]

    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        a, b = left(my, target, budget), right(my, target, budget)
        if type(a) is int and type(b) is int:
            return order(a, b)
        if type(a) is str and type(b) is str:
            budget.spend_on_text(len(a) + len(b))
        return compare(a, b)

    return evaluate


def _comparison_with_text(symbol: str, left: Evaluator, text: str) -> Evaluator:
    when_equal, compare, lower = symbol == "==", BINARY[symbol], folded(text)

    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        value = left(my, target, budget)
        if value == text:
            return when_equal
        if type(value) is str:
            return (len(value) == len(text) and folded(value) == lower) is when_equal
        return compare(value, text)

    return evaluate


def _list(node: tree.List) -> Evaluator:
    items = [compile_tree(item) for item in node.items]

    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        values = tree.WrittenList([item(my, target, budget) for item in items])
        values.source = node
        return values

    return evaluate


def _record(node: tree.Record) -> Evaluator:
    attrs = ClassAd({name: stored_of(value) for name, value in in_htcondor_order(node.attributes)})
    return lambda my, target, budget: scopes.NestedAd(attrs, my, target)
