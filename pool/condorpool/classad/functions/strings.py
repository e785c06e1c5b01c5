"""Functions of strings, of versions, and of lists that are written as one string."""

import re
from collections.abc import Callable
from typing import Final

from condorpool.classad.budget import Budget
from condorpool.classad.functions.numbers import to_real
from condorpool.classad.functions.registry import Unfit, any_undefined, function, integer, text
from condorpool.classad.operators import ORDERS, three_way
from condorpool.classad.printing import NEW
from condorpool.classad.times import abs_time_text, rel_time_text
from condorpool.classad.values import (
    ERROR,
    AbsTime,
    RelTime,
    Value,
    folded,
    from_bytes,
    to_bytes,
    truncated,
)

_SPACE: Final = " \t\n\r\v\f"
_MEMBER_DELIMITERS: Final = ", \t\r\n"
_DIGITS: Final = b"0123456789"


def to_text(value: Value) -> str:
    if isinstance(value, str):
        return value
    if value is None or value is ERROR:
        raise Unfit
    if isinstance(value, AbsTime):
        return abs_time_text(value)
    if isinstance(value, RelTime):
        return rel_time_text(value)
    return NEW.value(value)


@function("string")
def _string(value: Value) -> Value:
    return None if value is None else to_text(value)


@function("strcat", metered=True)
def _strcat(budget: Budget, *values: Value) -> Value:
    pieces = []
    for value in values:
        if value is None:
            return None
        pieces.append(to_text(value))
        budget.spend_on_text(len(pieces[-1]))
    return "".join(pieces)


@function("join", metered=True)
def _join(budget: Budget, *values: Value) -> Value:
    match values:
        case ():
            return ""
        case (list(listed),):
            separator: Value = ""
        case (separator, list(listed)):
            pass
        case _:
            separator, *listed = values
    between = "" if separator is None else to_text(separator)
    pieces: list[str] = []
    for value in listed:
        # As in HTCondor, empty strings at the front leave no separator behind.
        if value is not None and ((piece := to_text(value)) or pieces):
            budget.spend_on_text(len(between) + len(piece))
            pieces.append(piece)
    if (separator is None or listed) and all(value is None for value in listed):
        return None
    return between.join(pieces)


@function("toUpper")
def _to_upper(value: Value) -> Value:
    return None if value is None else from_bytes(to_bytes(to_text(value)).upper())


@function("toLower")
def _to_lower(value: Value) -> Value:
    return None if value is None else from_bytes(folded(to_text(value)))


@function("substr")
def _substr(whole: Value, offset: Value, length: Value = 2**31 - 1) -> Value:
    if None in (whole, offset, length):
        return None
    return from_bytes(to_bytes(text(whole))[integer(offset) :][: integer(length)])


@function("strcmp")
def _strcmp(a: Value, b: Value) -> Value:
    return None if None in (a, b) else three_way(to_bytes(to_text(a)), to_bytes(to_text(b)))


@function("stricmp")
def _stricmp(a: Value, b: Value) -> Value:
    return None if None in (a, b) else three_way(folded(to_text(a)), folded(to_text(b)))


def version_order(left: Value, right: Value) -> int:
    """Less than, equal to or more than zero. Runs of digits compare as numbers."""
    a, b = to_bytes(to_text(left)) + b"\0", to_bytes(to_text(right)) + b"\0"
    if a == b:
        return 0
    shared = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), 0)
    by_character = a[shared] - b[shared]
    start = len(a[:shared].rstrip(_DIGITS))
    x, y = (rest[: len(rest) - len(rest.lstrip(_DIGITS))] for rest in (a[start:], b[start:]))
    if not x or not y:
        return by_character
    zeros_x, zeros_y = (len(run) - max(len(run.lstrip(b"0")), 1) for run in (x, y))
    if zeros_x or zeros_y:
        return zeros_y - zeros_x or by_character
    return len(x) - len(y) or by_character


@function("versioncmp")
def _versioncmp(a: Value, b: Value) -> Value:
    return None if None in (a, b) else version_order(a, b)


def _version_test(symbol: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: None if None in (a, b) else ORDERS[symbol](version_order(a, b), 0)


for _suffix, _symbol in {"LT": "<", "LE": "<=", "EQ": "==", "GE": ">=", "GT": ">"}.items():
    function("version" + _suffix)(_version_test(_symbol))


@function("version_in_range")
def _version_in_range(version: Value, low: Value, high: Value) -> Value:
    if None in (low, high):
        return None
    return max(version_order(low, version), version_order(version, high)) <= 0


@function("split", metered=True)
def _split(budget: Budget, whole: Value, separators: Value = ", \t") -> Value:
    """Blanks run together, but a separator that repeats leaves an empty string."""
    rest, between = text(whole), set(text(separators))
    budget.spend(len(rest))
    pieces: list[Value] = []
    start, last_separator = 0, ""
    for position, character in enumerate(rest):
        if character in between:
            if position > start or character == last_separator:
                pieces.append(rest[start:position])
            if character not in _SPACE:
                last_separator = character
            start = position + 1
    return [*pieces, rest[start:]] if start < len(rest) else pieces


@function("splitUserName")
def _split_user_name(name: Value) -> Value:
    user, _, domain = text(name).partition("@")
    return [user, domain]


@function("splitSlotName")
def _split_slot_name(name: Value) -> Value:
    slot, at, machine = text(name).partition("@")
    return [slot, machine] if at else ["", slot]


def _pieces(whole: Value, delimiters: Value) -> list[str]:
    to_break = dict.fromkeys(map(ord, text(delimiters)), "\0")
    return [piece for piece in text(whole).translate(to_break).split("\0") if piece]


def listed_words(whole: Value, delimiters: Value) -> list[str]:
    return [word for piece in _pieces(whole, delimiters) if (word := piece.strip(_SPACE))]


@function("stringListSize")
def _list_size(whole: Value, delimiters: Value = ", ") -> Value:
    return len(listed_words(whole, delimiters))


def _summary(summarize: Callable[[list[float]], float], of_none: Value) -> Callable[..., Value]:
    def summary(budget: Budget, whole: Value, delimiters: Value = ", ") -> Value:
        words = listed_words(whole, delimiters)
        budget.spend(20 * len(words))
        if not words:
            return of_none
        result = summarize([to_real(word) for word in words])
        return truncated(result) if re.fullmatch("[-+0-9]*", "".join(words)) else result

    return summary


function("stringListSum", metered=True)(_summary(sum, 0.0))
function("stringListAvg", metered=True)(_summary(lambda all: sum(all) / len(all), 0.0))
function("stringListMin", metered=True)(_summary(min, None))
function("stringListMax", metered=True)(_summary(max, None))


def _membership(key: Callable[[str], bytes], subset: bool) -> Callable[..., Value]:
    def test(wanted: Value, whole: Value, delimiters: Value = None) -> Value:
        between = _MEMBER_DELIMITERS if delimiters is None else delimiters
        words = set(map(key, listed_words("" if whole is None else whole, between)))
        if wanted is None:
            return None if whole is None else subset
        if not subset:
            return key(text(wanted)) in words
        sought = set(map(key, listed_words(wanted, between)))
        return sought <= words if sought else wanted == ""

    return test


function("stringListMember")(_membership(to_bytes, subset=False))
function("stringListIMember")(_membership(folded, subset=False))
function("stringListSubsetMatch")(_membership(to_bytes, subset=True))
function("stringListISubsetMatch")(_membership(folded, subset=True))


@function("stringListsIntersect")
def _lists_intersect(a: Value, b: Value, delimiters: Value = "") -> Value:
    if any_undefined(a, b, delimiters):
        return None
    between = text(delimiters) or ", "
    return not set(_pieces(a, between)).isdisjoint(_pieces(b, between))
