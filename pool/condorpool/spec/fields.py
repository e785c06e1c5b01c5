"""The base of every model, and the field types that need more than pydantic's own.

Each check here comes with the schema that lets the API server make it too, where a schema can.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    JsonValue,
    StringConstraints,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel
from pydantic.config import JsonDict

from condorpool.spec.units import ANY_SCALAR, SHOWN_AS

MAX_SHARDS = 64
MAX_LABEL = 40
LABEL = "^[a-z]([-a-z0-9]*[a-z0-9])?$"
KNOB_NAME = "^[A-Za-z_][A-Za-z0-9_.]*$"


class Model(BaseModel):
    """Fields are snake_case here and camelCase in YAML; their docstrings are the manual."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, use_attribute_docstrings=True
    )


def rules(messages: Mapping[str, str]) -> JsonDict:
    """Schema for CEL rules, given as the message for each rule."""
    return {
        "x-kubernetes-validations": [
            {"rule": rule, "message": message} for rule, message in messages.items()
        ]
    }


def keyed_by(key: str) -> JsonDict:
    """Schema for a list in which no two entries have the same `key`."""
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


def _label(name: str) -> str:
    if not re.fullmatch(LABEL, name):
        raise ValueError(f"{name!r} must be lower-case letters, digits and '-', led by a letter")
    return name


def _knob_name(name: str) -> str:
    if not re.fullmatch(KNOB_NAME, name):
        raise ValueError(f"{name!r} is not a knob's name: use letters, digits, '_' and '.'")
    return name


def _knob_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise ValueError("must be text, a number or a boolean; put a list in one quoted string")
    return str(value).strip()


def _shards(value: object) -> object:
    if value != "auto" and not (type(value) is int and 1 <= value <= MAX_SHARDS):
        raise ValueError(f"must be auto, or a number from 1 to {MAX_SHARDS}")
    return value


def _tuning(value: object) -> object:
    # YAML reads a bare `Off` as false, and so kubectl sends that.
    return "Off" if value is False else value


Label = Annotated[
    str,
    AfterValidator(_label),
    WithJsonSchema({"type": "string", "pattern": LABEL, "maxLength": MAX_LABEL}),
]
Text = Annotated[str, StringConstraints(min_length=1, max_length=512)]
Knobs = dict[
    Annotated[str, AfterValidator(_knob_name)],
    Annotated[str, BeforeValidator(_knob_text), WithJsonSchema({**ANY_SCALAR, SHOWN_AS: "value"})],
]
Shards = Annotated[
    int | Literal["auto"],
    BeforeValidator(_shards),
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            SHOWN_AS: f"auto, or 1 to {MAX_SHARDS}",
            **rules(
                {
                    f"type(self) == string ? self == 'auto' : self >= 1 && self <= {MAX_SHARDS}": (
                        f"must be auto, or a number from 1 to {MAX_SHARDS}"
                    )
                }
            ),
        }
    ),
]
Tuning = Annotated[
    Literal["Auto", "Advise", "Off"],
    BeforeValidator(_tuning),
    WithJsonSchema({**ANY_SCALAR, "enum": ["Auto", "Advise", "Off", False]}),
]
FreeForm = Annotated[dict[str, JsonValue], WithJsonSchema({"type": "object", **ANY_SCALAR})]
