"""The built-in functions. A call to an unknown one, or with a wrong count, evaluates to error."""

from condorpool.classad import tree
from condorpool.classad.compiler import constant
from condorpool.classad.expr import Evaluator
from condorpool.classad.functions import (  # noqa: F401  (importing a module registers its functions)
    clock,
    context,
    jobs,
    lists,
    numbers,
    patterns,
    strings,
)
from condorpool.classad.functions.registry import FUNCTIONS
from condorpool.classad.values import ERROR


def compile_call(call: tree.Call) -> Evaluator:
    function = FUNCTIONS.get(call.function.lower())
    if function is None or len(call.arguments) not in function.arity:
        return constant(ERROR)
    return function.compile(*call.arguments)
