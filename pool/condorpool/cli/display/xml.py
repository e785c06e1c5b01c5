"""Whole ads in HTCondor's XML."""

import re
from collections.abc import Iterable, Iterator, Mapping
from html import escape

from condorpool.classad import Expr, Stored, tree
from condorpool.classad.printing import NEW
from condorpool.classad.values import readable

_NOT_IN_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"


def as_xml(ads: Iterable[Mapping[str, Stored]]) -> Iterator[str]:
    yield '<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n'
    for ad in ads:
        lines = (f"    {_attribute(name, _tree(ad[name]))}\n" for name in sorted(ad, key=str.lower))
        yield f"<c>\n{''.join(lines)}</c>\n"
    yield "</classads>\n"


def _tree(value: Stored) -> tree.Node:
    return value.tree if isinstance(value, Expr) else tree.Literal(value)


def _attribute(name: str, node: tree.Node) -> str:
    return f'<a n="{_text(name, quote=True)}">{_element(node)}</a>'


def _element(node: tree.Node) -> str:
    match node:
        case tree.Literal(None):
            return "<un/>"
        case tree.Literal(bool(truth)):
            return f'<b v="{"t" if truth else "f"}"/>'
        case tree.Literal(int(number)):
            return f"<i>{number}</i>"
        case tree.Literal(float(real)):
            return f"<r>{real:.15E}</r>"
        case tree.Literal(str(text)):
            return f"<s>{_text(text)}</s>"
        case tree.List(items):
            return f"<l>{''.join(map(_element, items))}</l>"
        case tree.Record(attributes):
            return f"<c>{''.join(_attribute(name, value) for name, value in attributes)}</c>"
    return f"<e>{_text(NEW.node(node))}</e>"


def _text(text: str, quote: bool = False) -> str:
    return escape(re.sub(_NOT_IN_XML, " ", readable(text)), quote)
