"""Kubernetes quantities and durations, with the patterns that let the API server check them too."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

# A schema node with no `type`: the only way for a CRD to take both numbers and strings.
ANY_SCALAR = {"x-kubernetes-preserve-unknown-fields": True}
# A keyword of our own: what the reference page calls a type.
SHOWN_AS = "x-shown-as"

QUANTITY = (
    r"^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$"
)
DURATION = r"^(?:[0-9]{1,9}|(?:[0-9]{1,6}(?:\.[0-9]{1,3})?[smhd]){1,4})$"

_MULTIPLES = {
    "m": Decimal("0.001"),
    **{letter: Decimal(1000) ** power for power, letter in enumerate("kMGTPE", 1)},
    **{f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def amount(quantity: str) -> Decimal:
    """The value of a quantity such as `500m` or `2Gi`."""
    found = re.fullmatch(QUANTITY, quantity)
    if not found:
        raise ValueError(f"{quantity!r} is not a quantity such as 4, 500m or 2Gi")
    number, suffix = found.groups()
    return Decimal(number) * _MULTIPLES[suffix] if suffix in _MULTIPLES else Decimal(quantity)


def seconds(duration: object) -> int:
    """The length of a duration such as `90s` or `1h30m`. A bare number is seconds."""
    text = str(duration)
    if not re.fullmatch(DURATION, text):
        raise ValueError(f"{text!r} is not a duration such as 90s, 1h30m or 7d")
    parts = re.findall(r"([0-9.]+)([smhd]?)", text)
    return round(sum(float(number) * _SECONDS[unit or "s"] for number, unit in parts))


def _quantity(value: object) -> str:
    amount(str(value))
    return str(value)


Quantity = Annotated[
    str,
    BeforeValidator(_quantity),
    WithJsonSchema({**ANY_SCALAR, SHOWN_AS: "quantity", "pattern": QUANTITY, "minimum": 0}),
]
Size = Annotated[
    str,
    BeforeValidator(_quantity),
    WithJsonSchema({"type": "string", SHOWN_AS: "quantity", "pattern": QUANTITY, "maxLength": 32}),
]
Duration = Annotated[
    int,
    BeforeValidator(seconds),
    WithJsonSchema({**ANY_SCALAR, SHOWN_AS: "duration", "pattern": DURATION, "minimum": 0}),
]
