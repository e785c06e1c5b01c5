"""The table of functions, the decorators that fill it, and the checks that functions share.

A function takes as many arguments as its Python signature does. It raises `Unfit` to give error.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Final, NamedTuple, TypeVar

from condorpool.classad import tree
from condorpool.classad.ad import ClassAd
from condorpool.classad.budget import CHARACTERS_PER_STEP, Budget
from condorpool.classad.compiler import compile_tree
from condorpool.classad.expr import Evaluator
from condorpool.classad.values import ERROR, Value

_TAKES_ANY_NUMBER: Final = 0x04  # inspect.CO_VARARGS; that module is slow to import
_STEPS_PER_CALL: Final = 10

OnValues = TypeVar("OnValues", bound=Callable[..., Value])
OnTrees = TypeVar("OnTrees", bound=Callable[..., Evaluator])


class Unfit(Exception):
    """An argument is of the wrong type or out of range."""


class Function(NamedTuple):
    arity: range
    compile: Callable[..., Evaluator]


FUNCTIONS: Final[dict[str, Function]] = {}


def function(name: str, *, metered: bool = False) -> Callable[[OnValues], OnValues]:
    """Register a function of values. A `metered` one is first given the evaluation's budget."""

    def register(apply: OnValues) -> OnValues:
        def compile_call(*arguments: tree.Node) -> Evaluator:
            return _call(apply, [compile_tree(argument) for argument in arguments], metered)

        FUNCTIONS[name.lower()] = Function(_arity(apply, hidden=metered), compile_call)
        return apply

    return register


def special_form(name: str) -> Callable[[OnTrees], OnTrees]:
    """Register a function that compiles its own arguments, and so decides how they evaluate."""

    def register(compile_call: OnTrees) -> OnTrees:
        FUNCTIONS[name.lower()] = Function(_arity(compile_call), compile_call)
        return compile_call

    return register


def text(value: Value) -> str:
    if not isinstance(value, str):
        raise Unfit
    return value


def integer(value: Value) -> int:
    if type(value) is not int:
        raise Unfit
    return value


def items(value: Value) -> list[Value]:
    if not isinstance(value, list):
        raise Unfit
    return value


def any_undefined(*values: Value) -> bool:
    """Whether a value is undefined, for a function in which an error comes before that."""
    if ERROR in values:
        raise Unfit
    return None in values


def _arity(apply: Callable[..., object], hidden: int = 0) -> range:
    code = apply.__code__
    named = code.co_argcount - hidden
    most = sys.maxsize - 1 if code.co_flags & _TAKES_ANY_NUMBER else named
    return range(named - len(apply.__defaults__ or ()), most + 1)


def _call(apply: Callable[..., Value], arguments: list[Evaluator], metered: bool) -> Evaluator:
    def evaluate(my: ClassAd, target: ClassAd, budget: Budget) -> Value:
        values = [argument(my, target, budget) for argument in arguments]
        budget.spend(_STEPS_PER_CALL + _weight(values))
        try:
            return apply(budget, *values) if metered else apply(*values)
        except Unfit:
            return ERROR

    return evaluate


def _weight(values: Iterable[Value]) -> int:
    """The steps that reading these values takes."""
    steps = 0
    for value in values:
        if isinstance(value, str):
            steps += len(value) // CHARACTERS_PER_STEP
        elif isinstance(value, list):
            steps += 4 * len(value) + _weight(value)
    return steps
