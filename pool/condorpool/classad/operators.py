"""What each operator gives for its operands' values.

Except for `=?=` and `=!=`, an error operand gives error, and otherwise an undefined one gives
undefined. The operators that may skip an operand (`&&`, `||`, `?:`) are in the compiler.
"""

import math
import operator
from collections.abc import Callable
from typing import Final, TypeAlias

from condorpool.classad.ad import ClassAd
from condorpool.classad.times import abs_time, rel_time
from condorpool.classad.values import (
    ERROR,
    MAX_INT,
    AbsTime,
    RelTime,
    Value,
    folded,
    truth,
    wrapped,
)

Binary: TypeAlias = Callable[[Value, Value], Value]
Order: TypeAlias = Callable[[float, float], bool]

ORDERS: Final[dict[str, Order]] = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


def _unfit(a: Value, b: Value) -> Value:
    """The result for operands that an operator has no meaning for."""
    return None if (a is None or b is None) and a is not ERROR and b is not ERROR else ERROR


def three_way(a: bytes, b: bytes) -> int:
    return (a > b) - (a < b)


def _comparison(order: Order) -> Binary:
    def compare(a: Value, b: Value) -> Value:
        if isinstance(a, str) and isinstance(b, str):
            return order(three_way(folded(a), folded(b)), 0)
        if isinstance(a, int) and isinstance(b, int):
            return order(a, b)
        if isinstance(a, (int, float)) and isinstance(b, (int, float)):
            return order(float(a), float(b))
        if isinstance(a, (AbsTime, RelTime)) and isinstance(b, (AbsTime, RelTime)):
            return order(a.seconds, b.seconds) if type(a) is type(b) else ERROR
        return _unfit(a, b)

    return compare


def identical(a: Value, b: Value) -> Value:
    if isinstance(a, (list, ClassAd)):
        both = isinstance(b, list if isinstance(a, list) else ClassAd)
        return ERROR if both else False
    return type(a) is type(b) and a == b


def _not_identical(a: Value, b: Value) -> Value:
    same = identical(a, b)
    return same if same is ERROR else not same


def _arithmetic(
    on_integers: Callable[[int, int], int],
    on_reals: Callable[[float, float], float],
    on_times: Binary,
) -> Binary:
    def calculate(a: Value, b: Value) -> Value:
        try:
            if isinstance(a, int) and isinstance(b, int):
                return wrapped(on_integers(a, b))
            if isinstance(a, (int, float)) and isinstance(b, (int, float)):
                result = on_reals(a, b)
                # HTCondor takes only positive infinity for an overflow.
                return ERROR if result == math.inf else result
            return on_times(a, b)
        except ArithmeticError:
            return ERROR

    return calculate


def quotient(a: int, b: int) -> int:
    """Division that rounds towards zero."""
    return min(-(-a // b) if (a < 0) != (b < 0) else a // b, MAX_INT)


def _remainder(a: int, b: int) -> int:
    return -(-a % abs(b)) if a < 0 else a % abs(b)


def _real_quotient(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _no_real_remainder(a: float, b: float) -> float:
    raise ArithmeticError


def _add_times(a: Value, b: Value) -> Value:
    match a, b:
        case (AbsTime(seconds, offset), RelTime(more)) | (RelTime(more), AbsTime(seconds, offset)):
            return abs_time(seconds + int(more), offset)
        case RelTime(some), RelTime(more):
            return rel_time(some + more)
    return _unfit(a, b)


def _subtract_times(a: Value, b: Value) -> Value:
    if isinstance(a, AbsTime) and isinstance(b, AbsTime):
        return rel_time(a.seconds - b.seconds)
    if isinstance(a, (AbsTime, RelTime)) and isinstance(b, RelTime):
        return _add_times(a, RelTime(-b.seconds))
    return _unfit(a, b)


def _multiply_time(a: Value, b: Value) -> Value:
    duration, factor = (a, b) if isinstance(a, RelTime) else (b, a)
    if isinstance(duration, RelTime) and (type(factor) is int or type(factor) is float):
        return rel_time(duration.seconds * factor)
    return _unfit(a, b)


def _divide_time(a: Value, b: Value) -> Value:
    if isinstance(a, RelTime) and (type(b) is int or type(b) is float):
        return rel_time(a.seconds / b)
    return _unfit(a, b)


def _bitwise(combine: Callable[[int, int], int]) -> Binary:
    def calculate(a: Value, b: Value) -> Value:
        return wrapped(combine(a, b)) if type(a) is int and type(b) is int else _unfit(a, b)

    return calculate


def _shift_right(a: int, count: int) -> int:
    return a >> (count % 64 if a >= 0 else min(max(count, 0), 64))


def _shift_right_unsigned(a: int, count: int) -> int:
    return a >> count % 64 if a >= 0 else a % 2**64 >> 1 >> (count - 1) % 64


def _minus(a: Value) -> Value:
    if type(a) is int:
        return wrapped(-a)
    if isinstance(a, float):
        return -a
    return RelTime(-a.seconds) if isinstance(a, RelTime) else _unfit(a, a)


def _plus(a: Value) -> Value:
    return a if type(a) in (int, float, RelTime) else _unfit(a, a)


def _not(a: Value) -> Value:
    condition = truth(a)
    return not condition if isinstance(condition, bool) else condition


def _complement(a: Value) -> Value:
    return ~a if type(a) is int else _unfit(a, a)


UNARY: Final[dict[str, Callable[[Value], Value]]] = {
    "-": _minus,
    "+": _plus,
    "!": _not,
    "~": _complement,
}
BINARY: Final[dict[str, Binary]] = {
    **{symbol: _comparison(order) for symbol, order in ORDERS.items()},
    "=?=": identical,
    "=!=": _not_identical,
    "+": _arithmetic(operator.add, operator.add, _add_times),
    "-": _arithmetic(operator.sub, operator.sub, _subtract_times),
    "*": _arithmetic(operator.mul, operator.mul, _multiply_time),
    "/": _arithmetic(quotient, _real_quotient, _divide_time),
    "%": _arithmetic(_remainder, _no_real_remainder, _unfit),
    "&": _bitwise(operator.and_),
    "|": _bitwise(operator.or_),
    "^": _bitwise(operator.xor),
    "<<": _bitwise(lambda a, count: a << count % 64),
    ">>": _bitwise(_shift_right),
    ">>>": _bitwise(_shift_right_unsigned),
}
