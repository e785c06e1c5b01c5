"""The syntax tree. It keeps parentheses and spelling, so that it prints as it was written."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from condorpool.classad.values import Scalar, Value


class Literal(NamedTuple):
    value: Scalar


class Name(NamedTuple):
    """`name`, or `.name` when looked up in the outermost ad."""

    name: str
    absolute: bool = False


class Select(NamedTuple):
    """`base.name`"""

    base: Node
    name: str


class Subscript(NamedTuple):
    """`base[key]`"""

    base: Node
    key: Node


class Parens(NamedTuple):
    inner: Node


class Unary(NamedTuple):
    operator: str
    operand: Node


class Chain(NamedTuple):
    """Operands joined from the left by operators of one precedence: flat, however many."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]


class Conditional(NamedTuple):
    condition: Node
    then: Node
    otherwise: Node


class Call(NamedTuple):
    function: str
    arguments: tuple[Node, ...]


class List(NamedTuple):
    items: tuple[Node, ...]


class Record(NamedTuple):
    """`[name = value; ...]`"""

    attributes: tuple[tuple[str, Node], ...]


Node: TypeAlias = (
    Literal
    | Name
    | Select
    | Subscript
    | Parens
    | Unary
    | Chain
    | Conditional
    | Call
    | List
    | Record
)


class WrittenList(list[Value]):
    """The value of a `List`. HTCondor prints such a value as written, not as evaluated."""

    __slots__ = ("source",)
    source: List


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Select(child, _) | Parens(child) | Unary(_, child):
            return (child,)
        case Subscript() | Conditional():
            return tuple(node)
        case Chain(nodes, _) | Call(_, nodes) | List(nodes):
            return nodes
        case Record(attributes):
            return tuple(value for _, value in attributes)
    return ()


def height(node: Node) -> int:
    levels, level = 0, [node]
    while level:
        levels, level = levels + 1, [child for parent in level for child in children(parent)]
    return levels


def without_parens(node: Node) -> Node:
    while isinstance(node, Parens):
        node = node.inner
    return node
