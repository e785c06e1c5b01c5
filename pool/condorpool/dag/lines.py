"""The statements of a DAG file: its lines, joined where they continue, without comments."""

import re
from collections.abc import Iterator
from typing import NoReturn

from condorpool.dag.graph import DagError, Inline

_WORD = re.compile(r'\s*(?:"([^"]*)"(?!\S)|(\S+))')
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_OPENS_DESCRIPTION = re.compile(
    r"((?:job|node|final|service|submit[-_]description)\s+\S+)\s+(\{|@=\w+)", re.I
)


class Statement:
    """One statement, which is read word by word. A word may be in double quotes."""

    def __init__(self, text: str, place: str, inline: Inline | None = None) -> None:
        self.place = place
        self.inline = inline
        self._text = text
        self._position = 0
        self.keyword = self.word("a keyword").upper().replace("_", "-")

    def fail(self, cause: str) -> NoReturn:
        raise DagError(f"{self.place}: {cause}")

    def has_more(self) -> bool:
        return self._position < len(self._text)

    def word(self, what: str) -> str:
        found = _WORD.match(self._text, self._position)
        if not found:
            self.fail(f"{what} is missing")
        self._position = found.end()
        return found[2] or found[1]

    def words(self) -> Iterator[str]:
        while self.has_more():
            yield self.word("a word")

    def accept(self, keyword: str) -> bool:
        """Pass over the next word if it is this one, in any letter case."""
        found = _WORD.match(self._text, self._position)
        if not found or (found[2] or "").upper() != keyword:
            return False
        self._position = found.end()
        return True

    def choice(self, *keywords: str) -> str:
        listed = f"{', '.join(keywords[:-1])} or {keywords[-1]}".removeprefix(" or ")
        word = self.word(listed)
        if word.upper() not in keywords:
            self.fail(f"expected {listed}, not {word!r}")
        return word.upper()

    def integer(self, what: str, least: int | None = None) -> int:
        word = self.word(what)
        if not _INTEGER.fullmatch(word):
            self.fail(f"{what} must be a whole number, not {word!r}")
        if least is not None and int(word) < least:
            self.fail(f"{what} must be {least} or more")
        return int(word)

    def rest(self) -> str:
        rest, self._position = self._text[self._position :], len(self._text)
        return rest.strip()

    def end(self) -> None:
        if rest := self.rest():
            hint = "; a comment must be on a line of its own" if rest[0] == "#" else ""
            self.fail(f"{rest[:80]!r} does not belong in {self.keyword}{hint}")


def statements(text: str, file: str) -> Iterator[Statement]:
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    for number, line in lines:
        if not line or line[0] == "#":
            continue
        place, line = f"{file}, line {number}", _continued(line, lines)
        if "\0" in line:
            raise DagError(f"{place}: this is not text: it has a NUL character; save it as UTF-8")
        if opening := _OPENS_DESCRIPTION.fullmatch(line):
            body, after = _description(lines, opening[2], place)
            yield Statement(f"{opening[1]} {after}".strip(), place, Inline(body, place))
        elif line:
            yield Statement(line, place)


def _continued(line: str, lines: Iterator[tuple[int, str]]) -> str:
    parts = [line]
    while parts[-1].endswith("\\"):
        parts[-1] = parts[-1][:-1]
        parts.append(next((line for _, line in lines if not line.startswith("#")), ""))
    return "".join(parts).strip()


def _description(lines: Iterator[tuple[int, str]], opener: str, place: str) -> tuple[str, str]:
    """The lines of an inline description, and what follows its end on the same line."""
    closer = "}" if opener == "{" else "@" + opener[2:]
    body: list[str] = []
    for _, line in lines:
        if line.split(maxsplit=1)[:1] == [closer]:
            return "\n".join(body), line[len(closer) :]
        body.append(line)
    raise DagError(f"{place}: the description is never closed: it needs a line with {closer}")
