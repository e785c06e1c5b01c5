"""Functions of lists."""

from collections.abc import Callable
from functools import reduce
from typing import Final

from condorpool.classad.ad import ClassAd
from condorpool.classad.budget import Budget
from condorpool.classad.functions.registry import Unfit, function, items, text
from condorpool.classad.operators import BINARY, ORDERS, identical
from condorpool.classad.values import ERROR, Value, to_bytes

_COMPARISONS: Final = {
    **{symbol: BINARY[symbol] for symbol in ORDERS},
    "is": BINARY["=?="],
    "isnt": BINARY["=!="],
}


@function("size")
def _size(value: Value) -> Value:
    if isinstance(value, (list, ClassAd)):
        return len(value)
    return None if value is None else len(to_bytes(text(value)))


@function("member", metered=True)
def _member(budget: Budget, value: Value, among: Value) -> Value:
    if value is None or among is None:
        return None
    if value is ERROR or isinstance(value, (list, ClassAd)):
        raise Unfit
    return any(BINARY["=="](item, value) is True for item in _compared(budget, among, value))


@function("identicalMember")
def _identical_member(value: Value, among: Value) -> Value:
    if among is None:
        return None
    if isinstance(value, (list, ClassAd)):
        raise Unfit
    return any(identical(item, value) is True for item in items(among))


def _compared(budget: Budget, among: Value, value: Value) -> list[Value]:
    """The items of a list, after paying for comparing each of them with `value`."""
    if isinstance(value, str):
        budget.spend_on_text(len(value) * len(items(among)))
    return items(among)


def _quantifier(decisive: bool) -> Callable[[Budget, Value, Value, Value], Value]:
    def compare(budget: Budget, symbol: Value, among: Value, value: Value) -> Value:
        if symbol is None:
            return None
        if (comparison := _COMPARISONS.get(text(symbol))) is None:
            raise Unfit
        if among is None:
            return None
        for item in _compared(budget, among, value):
            result = comparison(item, value)
            if result is decisive or result is ERROR:
                return result
            if result is None:
                return False
        return not decisive

    return compare


function("anyCompare", metered=True)(_quantifier(decisive=True))
function("allCompare", metered=True)(_quantifier(decisive=False))


def _numbers(values: Value) -> list[Value]:
    defined: list[Value] = [value for value in items(values) if value is not None]
    if not all(isinstance(value, (int, float)) for value in defined):
        raise Unfit
    return defined


@function("sum")
def _sum(values: Value) -> Value:
    return None if values is None else reduce(BINARY["+"], _numbers(values) or [0])


@function("avg")
def _avg(values: Value) -> Value:
    if values is None:
        return None
    count = len(_numbers(values))
    return BINARY["/"](_sum(values), float(count)) if count else 0


def _extreme(symbol: str) -> Callable[[Value], Value]:
    def better(best: Value, value: Value) -> Value:
        return value if best is None or BINARY[symbol](value, best) is True else best

    return lambda values: None if values is None else reduce(better, _numbers(values), None)


function("min")(_extreme("<"))
function("max")(_extreme(">"))
