"""Whole ads as text: the long form (`-l`), the new form (`-l:new`), and JSON.

In JSON, an expression is the string "\\/Expr(TEXT)\\/", as in HTCondor.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Final, Literal

from condorpool.classad import tree
from condorpool.classad.ad import ClassAd
from condorpool.classad.convert import parse
from condorpool.classad.expr import Attrs, Expr, Stored
from condorpool.classad.parser import MAX_NESTING, parse_expression, parse_records
from condorpool.classad.printing import NEW, OLD, in_htcondor_order, stored_of
from condorpool.classad.values import MAX_INT, MIN_INT, ParseError, readable

Form = Literal["long", "new", "json", "jsonl"]

_ENCODER: Final = json.JSONEncoder(ensure_ascii=False)
_ATTRIBUTE: Final = r"\s*+([A-Za-z_]\w*+|'[^']++')\s*+=(?![=?!])(.*)"
_JSON_START: Final = r'\s*+(?:\[\s*+\{|\{\s*+")'
_NEW_START: Final = r"\s*+(?:[\[{]|/[/*])"
_JSON_EXPRESSION: Final = r"(?s)/Expr\((.*)\)/"


def long_form(attrs: Mapping[str, Stored]) -> str:
    """A line for each attribute, in alphabetical order and the old syntax."""
    return "".join([long_line(name, value) for name, value in _alphabetical(attrs)])


def long_line(name: str, value: Stored) -> str:
    return f"{OLD.name(name)} = {OLD.value(value)}\n"


def new_form(attrs: Mapping[str, Stored]) -> str:
    pairs = (f"{NEW.name(name)} = {NEW.value(value)}" for name, value in _alphabetical(attrs))
    return f"[ {'; '.join(pairs)} ]"


def json_form(attrs: Mapping[str, Stored], one_line: bool = False) -> str:
    trees = [
        (name, value.tree if isinstance(value, Expr) else tree.Literal(value))
        for name, value in _alphabetical(attrs)
    ]
    return _json_object(trees, "" if one_line else "\n")


def printed(ads: Iterable[Mapping[str, Stored]], form: Form = "long") -> Iterator[str]:
    """The pieces of a tool's whole output. With no ads there is none."""
    if form == "long":
        return (long_form(ad) + "\n" for ad in ads)
    if form == "jsonl":
        return (json_form(ad, one_line=True) + "\n" for ad in ads)
    if form == "json":
        return _enclosed("[", map(json_form, ads), "]")
    return _enclosed("{", map(new_form, ads), "}")


def read_ads(text: str, source: str = "") -> list[Attrs]:
    """The ads in a text of any of these forms. `source` names it in a `ParseError`."""
    text = text.removeprefix("\ufeff")
    try:
        if re.match(_JSON_START, text):
            return [_attrs(record) for record in _json_records(text)]
        if re.match(_NEW_START, text):
            return [_attrs(record) for record in parse_records(text)]
        return list(_long_ads(text))
    except ParseError as error:
        raise ParseError(f"{source}: {error}" if source else str(error)) from None


def _alphabetical(attrs: Mapping[str, Stored]) -> list[tuple[str, Stored]]:
    return sorted(ClassAd(attrs).own().items(), key=lambda pair: pair[0].lower())


def _enclosed(opener: str, ads: Iterable[str], closer: str) -> Iterator[str]:
    before = opener
    for ad in ads:
        yield f"{before}\n{ad}\n"
        before = ","
    if before == ",":
        yield closer + "\n"


def _json(node: tree.Node, newline: str) -> str:
    """`newline` holds the indentation too, and is empty when all goes on one line."""
    match node:
        case tree.Literal(str(text)):
            return _json_string(text)
        case tree.Literal(None):
            return "null"
        case tree.Literal(int() | float() as number) if math.isfinite(number):
            return OLD.value(number)
        case tree.List(items):
            return _json_block("[", [_json(item, _deeper(newline)) for item in items], "]", newline)
        case tree.Record(attributes):
            return _json_object(in_htcondor_order(attributes), newline)
    return f'"\\/Expr({_json_string(NEW.node(node))[1:-1]})\\/"'


def _json_object(attributes: Iterable[tuple[str, tree.Node]], newline: str) -> str:
    inner = _deeper(newline)
    members = [f"{_json_string(name)}: {_json(value, inner)}" for name, value in attributes]
    return _json_block("{", members, "}", newline)


def _json_block(opener: str, members: list[str], closer: str, newline: str) -> str:
    inner = _deeper(newline)
    return opener + ",".join(inner + member for member in members) + newline + closer


def _deeper(newline: str) -> str:
    return newline and newline + "  "


def _json_string(text: str) -> str:
    return _ENCODER.encode(readable(text))


def _attrs(record: tree.Record) -> Attrs:
    return ClassAd({name: stored_of(value) for name, value in record.attributes}).own()


def _json_records(text: str) -> Iterator[tree.Record]:
    """From one object, an array of them, or one after another."""
    decoder, space, position = json.JSONDecoder(), re.compile(r"\s*"), 0
    text = text.strip()
    while position < len(text):
        try:
            document, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise ParseError(f"this is not JSON: {error}") from None
        for each in document if isinstance(document, list) else [document]:
            if not isinstance(record := _from_json(each, 0), tree.Record):
                raise ParseError("an ad must be a JSON object")
            yield record
        position = gap.end() if (gap := space.match(text, end)) else end


def _from_json(value: object, depth: int) -> tree.Node:
    if depth > MAX_NESTING:
        raise ParseError(f"JSON may be nested at most {MAX_NESTING} deep")
    match value:
        case dict():
            return tree.Record(tuple((name, _from_json(value[name], depth + 1)) for name in value))
        case list():
            return tree.List(tuple(_from_json(item, depth + 1) for item in value))
        case str() if found := re.fullmatch(_JSON_EXPRESSION, value):
            return parse_expression(found[1])
        case str():
            return tree.Literal(value.encode(errors="replace").decode())
        case int() if not MIN_INT <= value <= MAX_INT:
            raise ParseError("an integer must fit in 64 bits")
        case int() | float():
            return tree.Literal(value)
    return tree.Literal(None)


def _long_ads(text: str) -> Iterator[Attrs]:
    """A blank line ends an ad, as does a history file's banner."""
    attrs: Attrs = {}
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        if found := re.fullmatch(_ATTRIBUTE, line, re.ASCII):
            try:
                attrs[found[1].strip("'")] = parse(found[2].strip(), old=True)
            except ParseError as error:
                raise ParseError(f"line {number}: {error}") from None
        elif not line.strip() or line.startswith(("***", "--")):
            if attrs:
                yield ClassAd(attrs).own()
            attrs = {}
        elif not line.lstrip().startswith("#"):
            raise ParseError(f"line {number}: expected NAME = value, found {line.strip()[:80]!r}")
