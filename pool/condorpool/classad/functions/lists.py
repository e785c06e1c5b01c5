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


def _numbers(values: Value) -> list[float]:
    """The items of a list that are defined, which must all be numbers."""
    numbers = [value for value in items(values) if isinstance(value, (int, float))]
    if len(numbers) + items(values).count(None) < len(items(values)):
        raise Unfit
    return numbers


@function("sum")
def _sum(values: Value) -> Value:
    if values is None:
        return None
    terms: list[Value] = [*_numbers(values)]
    return reduce(BINARY["+"], terms) if terms else 0


@function("avg")
def _avg(values: Value) -> Value:
    if values is None:
        return None
    count = len(_numbers(values))
    return BINARY["/"](_sum(values), float(count)) if count else 0


def _extreme(choose: Callable[[list[float]], float]) -> Callable[[Value], Value]:
    def extreme(values: Value) -> Value:
        numbers = [] if values is None else _numbers(values)
        if len(numbers) < 2:
            return numbers[0] if numbers else None
        best = choose(numbers)
        return float(best) if any(isinstance(number, float) for number in numbers) else int(best)

    return extreme


function("min")(_extreme(min))
function("max")(_extreme(max))
