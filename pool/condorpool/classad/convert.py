"""Between text, values, and what an attribute stores.

HTCondor has two syntaxes. They differ in strings: the new one has C's escapes, and in the old one
(of submit files, config, command lines and `-long` output) a backslash is plain except before a
quote. Only the new one can hold every string, so it is the default, and what an `Expr` keeps.
"""

from condorpool.classad.expr import Expr, Stored
from condorpool.classad.values import Value


def parse(text: str, *, old: bool = False) -> Stored:
    """Check an expression now, raising `ParseError`. A literal gives its plain value."""
    from condorpool.classad.lexer import from_old_syntax
    from condorpool.classad.parser import parse_expression
    from condorpool.classad.tree import Literal

    text = (from_old_syntax(text) if old else text).strip()
    tree = parse_expression(text)
    return store(tree.value) if isinstance(tree, Literal) else Expr(text)


def unparse(value: Value | Stored, *, old: bool = False) -> str:
    """A value or an expression as HTCondor prints it."""
    from condorpool.classad.printing import NEW, OLD

    return (OLD if old else NEW).value(value)


def store(value: Value) -> Stored:
    """What an attribute must hold to give exactly this value."""
    if value is None or isinstance(value, (int, float)):
        return value
    if isinstance(value, str) and (value.isascii() or _is_unicode(value)):
        return value
    from condorpool.classad.printing import EXACT

    return Expr(EXACT.value(value))


def _is_unicode(text: str) -> bool:
    """Stray bytes cannot be sent as text, but can as escapes in an expression."""
    return text.encode(errors="ignore").decode() == text
