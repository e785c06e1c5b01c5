"""The macros defined so far, and their expansion.

A macro is expanded when it is used, except where a definition refers to itself: that takes the
earlier value at once. What a reference gives is never read for references again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Final, NamedTuple

from condorpool.macros.functions import call
from condorpool.macros.place import MacroError, Place
from condorpool.macros.template import (
    MAX_NESTING,
    NAME,
    Reference,
    Template,
    split_default,
    template_of,
    written,
)

MAX_LENGTH: Final = 1024 * 1024
MAX_REFERENCES: Final = 10_000
_TOO_LONG: Final = f"a macro may expand to at most {MAX_LENGTH:,} characters"


class Definition(NamedTuple):
    """A name as spelled, and its value before expansion."""

    name: str
    value: str
    place: Place


class Macros:
    """Definitions by name, whatever its letter case.

    `fallback` gives the value of a lower-case name that has no definition. With a `prefix`, a
    definition of `PREFIX.NAME` wins over one of `NAME`.
    """

    def __init__(
        self,
        environ: Mapping[str, str] = {},
        cwd: str = "",
        fallback: Callable[[str], str | None] = lambda name: None,
        prefix: str = "",
    ) -> None:
        self.environ = environ
        self.cwd = cwd
        self._fallback = fallback
        self._prefix = prefix.lower() + "." if prefix else ""
        self._definitions: dict[str, Definition] = {}

    def define(self, name: str, value: str, place: Place) -> None:
        """`+X` is short for `MY.X`."""
        name = "MY." + name[1:] if name.startswith("+") else name
        try:
            if "$" in value:
                value = self._with_earlier_value(name.lower(), template_of(value))
            if len(value) > MAX_LENGTH:
                raise MacroError(_TOO_LONG)
        except MacroError as error:
            raise error.at(place) from None
        self._definitions[name.lower()] = Definition(name, value, place)

    def get(self, name: str) -> Definition | None:
        key = name.lower()
        return self._definitions.get(self._prefix + key) or self._definitions.get(key)

    def raw(self, name: str) -> str | None:
        """The value before expansion, from a definition or else from the fallback."""
        definition = self.get(name)
        return self._fallback(name.lower()) if definition is None else definition.value

    def definitions(self) -> list[Definition]:
        """In the order in which the names were first defined."""
        return list(self._definitions.values())

    def copy(self) -> Macros:
        twin = object.__new__(type(self))  # as `copy.copy`, which is slow to import
        vars(twin).update(vars(self))
        twin._definitions = self._definitions.copy()
        return twin

    def expand(
        self, text: str, place: Place, live: Mapping[str, str] = {}, used: set[str] | None = None
    ) -> str:
        """Replace every reference in `text`.

        `live` holds values by lower-case name, which win over definitions. `used` gains the
        lower-case name of every macro that was looked up, and `RANDOM` if chance had a part.
        """
        if "$" not in text:
            return text
        try:
            return Expansion(self, live, set() if used is None else used).text(text)
        except MacroError as error:
            raise error.at(place) from None

    def _with_earlier_value(self, key: str, template: Template) -> str:
        bare = key.removeprefix(self._prefix)
        earlier = self._definitions.get(key) or self._definitions.get(bare)
        value = self._fallback(bare) if earlier is None else earlier.value
        pieces, length = [], 0
        for part in template:
            if isinstance(part, Reference):
                name, default = split_default(part.body)
                if not part.function and written(name).lower() in (key, bare):
                    part = value or written(default or ())
                else:
                    part = f"${part.function}({self._with_earlier_value(key, part.body)})"
            pieces.append(part)
            if (length := length + len(part)) > MAX_LENGTH:
                raise MacroError(_TOO_LONG)
        return "".join(pieces)


class Expansion:
    """One text being expanded, with the limits that apply to it as a whole."""

    def __init__(self, macros: Macros, live: Mapping[str, str], used: set[str]) -> None:
        self.macros = macros
        self.used = used
        self.environ, self.cwd = macros.environ, macros.cwd
        self._live = live
        self._active: list[str] = []
        self._depth = 0
        self._work = 0

    def text(self, text: str) -> str:
        return self._filled(template_of(text)) if "$" in text else text

    def value(self, name: str) -> str | None:
        """A macro's expanded value, or None if it is not defined."""
        key = name.lower()
        self.used.add(key)
        raw = self._live[key] if key in self._live else self.macros.raw(key)
        if raw is None or "$" not in raw:
            return raw
        if key in self._active:
            loop = [*self._active[self._active.index(key) :], key]
            raise MacroError("macros refer to each other in a loop: " + " -> ".join(loop))
        self._active.append(key)
        expanded = self.text(raw)
        self._active.pop()
        return expanded

    def _filled(self, template: Template) -> str:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise MacroError(f"macros may be nested at most {MAX_NESTING} deep")
        pieces, length = [], 0
        for part in template:
            piece = part if isinstance(part, str) else self._replacement(part)
            pieces.append(piece)
            if (length := length + len(piece)) > MAX_LENGTH:
                raise MacroError(_TOO_LONG)
        self._depth -= 1
        self._spend(length // 256)
        return "".join(pieces)

    def _replacement(self, reference: Reference) -> str:
        self._spend(1)
        if reference.function:
            return call(reference.function, self._filled(reference.body), self)
        written_name, default = split_default(reference.body)
        name = self._filled(written_name)
        if not NAME.fullmatch(name):
            # Not a macro, but perhaps the shell's, as in $(date +%s).
            return f"$({name})" if default is None else f"$({name}:{self._filled(default)})"
        if name.lower() == "dollar":
            return "$"
        return self.value(name) or ("" if default is None else self._filled(default))

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_REFERENCES:
            raise MacroError(f"a value may expand at most {MAX_REFERENCES:,} macros")
