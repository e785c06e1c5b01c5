"""`if`, `elif`, `else` and `endif`: which lines count."""

import operator
import re
from typing import Final, NamedTuple

from condorpool.macros.place import MacroError, Place, excerpt
from condorpool.macros.table import Macros
from condorpool.macros.template import MAX_NESTING, NAME

# The release of HTCondor whose language this is, for `if version >= 9.0`.
HTCONDOR_VERSION: Final = (25, 7, 2)

TRUTH: Final = {"true": True, "yes": True, "t": True, "false": False, "no": False, "f": False}
_NUMBER: Final = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_VERSION: Final = r"version\s*([<>=!]=|[<>=])\s*v?(\d{1,9}\.\d{1,9}(?:\.\d{1,9})?)"
_ORDERS: Final = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


class _Block(NamedTuple):
    opened: Place
    active: bool
    settled: bool
    had_else: bool = False


class Conditions:
    """The `if` blocks that are open in one file."""

    def __init__(self, macros: Macros) -> None:
        self._macros = macros
        self._blocks: list[_Block] = []

    @property
    def active(self) -> bool:
        return not self._blocks or self._blocks[-1].active

    def follow(self, keyword: str, condition: str, place: Place) -> None:
        if keyword == "if":
            if len(self._blocks) == MAX_NESTING:
                raise MacroError(f"'if' may be nested at most {MAX_NESTING} deep", place)
            block = _Block(place, active=False, settled=not self.active)
        elif self._blocks:
            block = self._blocks.pop()
        else:
            raise MacroError(f"'{keyword}' without 'if'", place)
        if keyword in ("else", "endif") and condition and not condition.startswith("#"):
            raise MacroError(f"nothing may follow '{keyword}' on its line", place)
        if keyword == "endif":
            return
        if block.had_else:
            raise MacroError(f"'{keyword}' after 'else'", place)
        is_else = keyword == "else"
        active = not block.settled and (is_else or self._holds(condition, place))
        self._blocks.append(_Block(block.opened, active, block.settled or active, is_else))

    def finish(self) -> None:
        if self._blocks:
            raise MacroError("this 'if' has no 'endif'", self._blocks[-1].opened)

    def _holds(self, written: str, place: Place) -> bool:
        if not written:
            raise MacroError("the condition is missing", place)
        text = self._macros.expand(written, place).strip().lower()
        holds = self._test(text.removeprefix("!").strip())
        if holds is None:
            raise MacroError(
                f"{excerpt(text)} is not a condition: use true, false, a number, 'defined NAME' or "
                "'version >= 9.0'; for a comparison, put it in a macro and use $INT(NAME)",
                place,
            )
        return holds != text.startswith("!")

    def _test(self, text: str) -> bool | None:
        match text.split():
            case [] | ["defined"]:
                return False
            case [word] if word in TRUTH:
                return TRUTH[word]
            case [word] if len(word) < 100 and re.fullmatch(_NUMBER, word):
                return float(word) != 0
            case ["defined", word] if NAME.fullmatch(word):
                return bool(self._macros.raw(word)) or self._test(word) is not None
        if found := re.fullmatch(_VERSION, text):
            wanted = tuple(map(int, found[2].split(".")))
            return bool(_ORDERS[found[1]](HTCONDOR_VERSION[: len(wanted)], wanted))
        return None
