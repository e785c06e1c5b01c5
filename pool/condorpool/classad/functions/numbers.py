"""Tests of type, conversions to numbers and booleans, and mathematics."""

import math
import re
from collections.abc import Callable
from typing import Final

from condorpool.classad.ad import ClassAd
from condorpool.classad.functions.registry import Unfit, function
from condorpool.classad.operators import quotient
from condorpool.classad.values import (
    AbsTime,
    ErrorValue,
    RelTime,
    Value,
    truncated,
    truth,
    wrapped,
)

_LEADING_NUMBER: Final = (
    r"\s*+(?:(?P<hex>[+-]?0x(?:[\da-f]{1,99}\.?|\.(?=[\da-f]))[\da-f]{0,99}(?:p[+-]?\d{1,2})?)"
    r"|(?P<decimal>[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|nan)))"
)
_TYPES: Final[dict[str, type]] = {
    "isUndefined": type(None),
    "isError": ErrorValue,
    "isBoolean": bool,
    "isReal": float,
    "isString": str,
    "isList": list,
    "isClassAd": ClassAd,
    "isAbsTime": AbsTime,
    "isRelTime": RelTime,
}
_ROUNDINGS: Final[dict[str, Callable[[float], int]]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "round": round,
}


def to_real(value: Value) -> float:
    """A string is read as far as it looks like a number, as C does."""
    if isinstance(value, (int, float)):
        return float(value)
    if isinstance(value, (AbsTime, RelTime)):
        return float(int(value.seconds))
    if isinstance(value, str) and (found := re.match(_LEADING_NUMBER, value, re.A | re.I)):
        return float.fromhex(found["hex"]) if found["hex"] else float(found["decimal"])
    raise Unfit


def to_integer(value: Value) -> int:
    return int(value) if isinstance(value, int) else truncated(to_real(value))


def _type_test(kind: type) -> Callable[[Value], Value]:
    return lambda value: isinstance(value, kind)


def _rounding(to_whole: Callable[[float], int]) -> Callable[[Value], Value]:
    def rounded(value: Value) -> Value:
        if type(value) is int:
            return value
        number = to_real(value)
        return truncated(to_whole(number) if math.isfinite(number) else number)

    return rounded


for _name, _kind in _TYPES.items():
    function(_name)(_type_test(_kind))
for _name, _to_whole in _ROUNDINGS.items():
    function(_name)(_rounding(_to_whole))


@function("isInteger")
def _is_integer(value: Value) -> Value:
    return type(value) is int


@function("int")
def _int(value: Value) -> Value:
    return None if value is None else to_integer(value)


@function("real")
def _real(value: Value) -> Value:
    return None if value is None else to_real(value)


@function("bool")
def _bool(value: Value) -> Value:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower())
    return truth(int(value.seconds) if isinstance(value, RelTime) else value)


@function("pow")
def _pow(base: Value, exponent: Value) -> Value:
    power = _real_power(to_real(base), to_real(exponent))
    if type(base) is int and type(exponent) is int and exponent >= 0:
        # HTCondor rounds by adding a half, so that a negative power comes out one too high.
        return truncated(power + 0.5)
    return power


def _real_power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and not exponent.is_integer():
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


@function("quantize")
def _quantize(value: Value, step: Value) -> Value:
    number = to_real(value)
    if isinstance(step, list):
        for choice in step:
            if to_real(choice) >= number:
                return choice
        step = step[-1] if step else 0
    size = to_real(step)
    if abs(size) <= 1e-8:
        return value
    if type(value) is int and type(step) is int:
        return wrapped(quotient(wrapped(value + step - 1), step) * step)
    steps = number / size
    return (math.copysign(math.ceil(steps), steps) if math.isfinite(steps) else steps) * size


@function("random")
def _random(bound: Value = 1.0) -> Value:
    import random

    if type(bound) is int and bound > 0:
        return random.randrange(bound)
    if isinstance(bound, float) and bound > 0:
        return random.random() * bound
    raise Unfit
