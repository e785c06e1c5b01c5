"""What evaluation gives. Python's own types stand for ClassAd's, and None for `undefined`."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias, Union

from condorpool.errors import Error

if TYPE_CHECKING:
    from condorpool.classad.ad import ClassAd

MIN_INT: Final = -(2**63)
MAX_INT: Final = 2**63 - 1


class ParseError(Error):
    """Text that is not a ClassAd or an expression."""


class ErrorValue(enum.Enum):
    """The type of ClassAd's `error`."""

    ERROR = "error"

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "ERROR"


ERROR: Final = ErrorValue.ERROR


class AbsTime(NamedTuple):
    """An instant, and the seconds east of Greenwich at which it is shown."""

    seconds: int
    offset: int


class RelTime(NamedTuple):
    """A length of time."""

    seconds: float


Scalar: TypeAlias = bool | int | float | str | ErrorValue | AbsTime | RelTime | None
Value: TypeAlias = Union[Scalar, list["Value"], "ClassAd"]


def truth(value: Value) -> bool | ErrorValue | None:
    """A value as a condition: numbers count, undefined stays, and all else is an error."""
    if isinstance(value, (int, float)):
        return value != 0
    return None if value is None else ERROR


def wrapped(number: int) -> int:
    """Integers are 64 bits wide, and wrap around."""
    return number if MIN_INT <= number <= MAX_INT else (number - MIN_INT) % 2**64 + MIN_INT


def truncated(number: float) -> int:
    """A real as an integer. One that does not fit gives the least integer, as in HTCondor."""
    return int(number) if MIN_INT <= number <= MAX_INT else MIN_INT


def to_bytes(text: str) -> bytes:
    """ClassAd strings are measured, cut and ordered as UTF-8 bytes."""
    return text.encode(errors="surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def readable(text: str) -> str:
    """Text fit to print or send: a stray byte, such as half a letter, becomes U+FFFD."""
    return text if text.isascii() else to_bytes(text).decode(errors="replace")


def folded(text: str) -> bytes:
    """A string with letter case removed, which ClassAds know for ASCII only."""
    return text.encode(errors="surrogateescape").lower()
