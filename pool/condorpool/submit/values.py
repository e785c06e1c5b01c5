"""Readers of a command's text. Each gives what the job ad holds, or raises an `Error`.

None is given an empty text, and each may return None for "as if the command were not there".
"""

import re
from collections.abc import Callable, Mapping

from condorpool.classad import Expr, Stored, parse, quoting
from condorpool.errors import Error
from condorpool.util.patterns import lazy_pattern

Read = Callable[[str], Stored]

KIB, MIB = 2**10, 2**20
MAX_INTEGER = 2**63 - 1

_QUANTITY = lazy_pattern(r"\+?(\d{0,18})(?:\.(\d*))?\s*(?:([kmgt])(?:i?b?))?", re.I | re.A)
_PLAIN_LITERAL = lazy_pattern(r'"([^"\\]{0,4096})"|0|[1-9][0-9]{0,17}')
_VERSION = r"(?a)(\d{1,9})(?:\.(\d\d?))?"
_LIMIT = r"(?a)[a-z_]\w*(\.[a-z_]\w*)?(:[\d.]+)?"
_LIST_WORD = lazy_pattern(r"[^\s,]+")

# The numbers are Linux's, since that is where the job runs, whatever the submitter's system.
_SIGNALS = """HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
    CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"""


def text(value: str) -> str:
    return value


def unquoted(value: str) -> str:
    """Text that may have double quotes around it."""
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] == '"' else value


def seconds(value: str) -> Stored:
    """A number of them, or an expression."""
    found = expression(value)
    plain = found.evaluate() if isinstance(found, Expr) else found
    if plain is not None and not (type(plain) is int and plain >= 0):
        raise Error("this must be a whole number of seconds, and not negative")
    return found


def expression(value: str) -> Stored:
    # The commonest values are worth not starting the parser for.
    if plain := _PLAIN_LITERAL.fullmatch(value):
        return int(value) if plain[1] is None else plain[1]
    if (word := value.lower()) in ("true", "false"):
        return word == "true"
    return parse(value, old=True)


def constant(value: str) -> object:
    """The value of an expression that needs no ad."""
    parsed = expression(value)
    return parsed.evaluate() if isinstance(parsed, Expr) else parsed


def boolean(value: str) -> bool:
    if isinstance(result := constant(value), int | float):
        return bool(result)
    raise Error("this must be true or false")


def unless_false(value: str) -> bool:
    """HTCondor reads `transfer_executable` so, and files that say `no` have come to rely on it."""
    return value[0] not in "fF"


def integer(value: str) -> int:
    if isinstance(result := constant(value), int | float) and abs(result) <= MAX_INTEGER:
        return int(result)
    raise Error("this must be a whole number")


def one_of(choices: Mapping[str, Stored], listed: str) -> Read:
    """A reader of a keyword, in any letter case. `listed` names the choices in a message."""

    def read(value: str) -> Stored:
        if value.lower() not in choices:
            raise Error(f"this must be {listed}")
        return choices[value.lower()]

    return read


def quantity(value: str, unit: int) -> int | None:
    """A size such as `1.5 GB` in whole units, rounded up. A bare number is in units already."""
    size = _QUANTITY.fullmatch(value.strip())
    if not size or not (size[1] or size[2]):
        return None
    thousandths = int(size[1] + (size[2] or "")[:3].ljust(3, "0"))
    scale = 1024 ** ("kmgt".index(size[3].lower()) + 1) if size[3] else unit
    units: int = -(-thousandths * scale // (1000 * unit))
    return min(units, MAX_INTEGER)


def size_in(unit: int) -> Read:
    """A reader of a size or an expression. Sizes after a comma are for retries, and left out."""

    def read(value: str) -> Stored:
        size = quantity(value.partition(",")[0], unit)
        return amount(value) if size is None else size

    return read


def amount(value: str) -> Stored:
    """How much of a resource: an expression, but no negative number."""
    parsed = expression(value)
    if isinstance(parsed, int | float) and parsed < 0:
        raise Error("this must not be negative")
    return parsed


def runtime_version(value: str) -> Stored:
    """A GPU runtime's version in NVIDIA's coding, in which 12.1 is 12010."""
    version = re.fullmatch(_VERSION, value)
    if not version:
        return expression(value)
    major, minor = int(version[1]), int(version[2] or 0)
    return major if major > 1000 else major * 1000 + minor * 10


def signal(value: str) -> str:
    names = ["SIG" + name for name in _SIGNALS.split()]
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    name = by_number.get(value, value.upper())
    if name not in names:
        raise Error("this must be a signal's name or number, such as SIGINT or 2")
    return name


def file_list(value: str) -> str:
    """Names between commas. Spaces within a name are part of it."""
    return ",".join(filter(None, map(str.strip, unquoted(value).split(","))))


def word_list(value: str) -> str:
    return ",".join(_LIST_WORD.findall(value))


def concurrency_limits(value: str) -> str:
    limits = sorted(_LIST_WORD.findall(value.lower()))
    for limit in limits:
        if not re.fullmatch(_LIMIT, limit):
            raise Error(f"{limit!r} is not NAME, NAME:COUNT or SET.NAME:COUNT")
    return ",".join(limits)


def submitter_name(value: str) -> str:
    if len(value.split()) > 1:
        raise Error("this name must have no spaces")
    return value


def old_arguments(value: str) -> str | None:
    if '"' not in value and "  " not in value and value.isprintable():
        return value
    return None if quoting.is_new_syntax(value) else " ".join(quoting.read_arguments(value))


def new_arguments(value: str) -> str | None:
    return quoting.without_double_quotes(value) if quoting.is_new_syntax(value) else None


def shell_arguments(value: str) -> str:
    return quoting.join(["-c", value])


def environment(value: str) -> str:
    return quoting.join_environment(quoting.read_environment(value))
