"""The syntax of a queue statement, and of the rows of its item list. No file is read here.

queue [COUNT]
queue [COUNT] [NAMES] in [SLICE] ITEMS
queue [COUNT] [NAMES] matching [files | dirs] [SLICE] PATTERNS
queue [COUNT] [NAMES] from [table] [SLICE] FILE | COMMAND "|" | (ROWS)
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from condorpool.errors import Error
from condorpool.submit import values
from condorpool.util.patterns import lazy_pattern

_STATEMENT = re.compile(r"queue(?:\s+|$)(.*)", re.I | re.S)
_KEYWORD = re.compile(r"(?<![^\s,])(in|from|matching)(?=[\s(\[]|$)", re.I)
_QUALIFIER = r"(?i)(files|dirs|any|table)(?:\s+|$|(?=[(\[]))"
_SLICE = r"\[([-+\d\s]*+|[^\]:]*+:[^\]]*+)\](?:\s+|$|(?=\())"
_NAME = r"(?a)[A-Za-z_][\w.]*"
_WORD = lazy_pattern(r"[^\s,]+")
_FIELD_END = lazy_pattern(r"[ \t]*,[ \t]*|[ \t]+")
_UNIT_SEPARATOR = "\x1f"


class Queue(NamedTuple):
    """A parsed queue statement."""

    repeats: int
    """How many jobs each item makes."""
    names: list[str]
    keyword: str = ""
    qualifier: str = ""
    selection: slice = slice(None)
    source: str = ""
    """The text after the keyword, if it is not in parentheses."""
    lines: list[str] | None = None
    """What is in the parentheses."""


def queue_arguments(line: str) -> str | None:
    """What follows the word `queue`, if this line is a queue statement."""
    statement = _STATEMENT.fullmatch(line.strip())
    return statement[1] if statement else None


def parse_queue(arguments: str, next_line: Callable[[], str | None]) -> Queue:
    """`next_line` is asked for the lines of a list that opens on this one."""
    keyword = _KEYWORD.search(arguments)
    if not keyword:
        return Queue(_count(arguments), [])
    count, names = _count_and_names(arguments[: keyword.start()])
    queue = Queue(_count(count), names, keyword[1].lower())
    rest = arguments[keyword.end() :].strip()
    if queue.keyword != "in" and (qualifier := re.match(_QUALIFIER, rest)):
        queue, rest = queue._replace(qualifier=qualifier[1].lower()), rest[qualifier.end() :]
        if (queue.qualifier == "table") != (queue.keyword == "from"):
            raise Error(f"{queue.qualifier!r} cannot follow {queue.keyword!r}")
    if selection := re.match(_SLICE, rest):
        queue, rest = queue._replace(selection=_slice(selection[1])), rest[selection.end() :]
    if not rest:
        raise Error(f"nothing follows {queue.keyword!r}")
    if not rest.startswith("("):
        return queue._replace(source=rest)
    if rest.endswith(")"):
        return queue._replace(lines=[rest[1:-1]])
    return queue._replace(lines=[rest[1:], *_lines_to_parenthesis(next_line)])


def rows_in(lines: list[str]) -> list[str]:
    """The lines of an item list, joined where they continue, and without empty ones."""
    text = "\n".join(map(str.strip, lines)) + "\n"
    rows = map(str.strip, text.replace("\\\n", "").split("\n"))
    return [row for row in rows if row.strip(",")]


def words_in(lines: list[str]) -> list[str]:
    return [word for line in rows_in(lines) for word in _WORD.findall(line)]


def fields_of(rows: list[str], names: list[str], *, commas_only: bool) -> dict[str, list[str]]:
    """Each variable's value in each row. The last variable takes the rest of the row."""
    if len(names) == 1:
        return {names[0]: rows}
    padding = [""] * len(names)
    table = [_split(row, len(names) - 1, commas_only) + padding for row in rows]
    return {name: [fields[index] for fields in table] for index, name in enumerate(names)}


def names_in(header: str) -> list[str]:
    """The variables that the first row of a table names."""
    names = [name.strip() for name in header.split(",")]
    for name in names:
        if not re.fullmatch(_NAME, name):
            raise Error(f"the heading {name!r} cannot be the name of a variable")
    return names


def _split(row: str, cuts: int, commas_only: bool) -> list[str]:
    if _UNIT_SEPARATOR in row:
        return [field.strip() for field in row.split(_UNIT_SEPARATOR, cuts)]
    if commas_only:
        return [field.strip() for field in row.split(",", cuts)]
    return _FIELD_END.split(row, cuts)


def _count_and_names(head: str) -> tuple[str, list[str]]:
    names: list[str] = []
    for word in reversed(list(_WORD.finditer(head))):
        if not re.fullmatch(_NAME, word[0]):
            return head[: word.end()], names[::-1]
        names.append(word[0])
    return "", names[::-1]


def _count(text: str) -> int:
    if not text.strip():
        return 1
    try:
        count = values.integer(text.strip())
    except Error:
        raise Error(
            f"{text.strip()!r} is neither a number of jobs, nor variables before in, from or "
            "matching"
        ) from None
    if count < 0:
        raise Error("the number of jobs must not be negative")
    return count


def _slice(text: str) -> slice:
    try:
        bounds = [int(bound) if bound.strip() else None for bound in text.split(":")]
        start, stop, step = bounds + [None] * (3 - len(bounds))
    except ValueError:
        raise Error(f"[{text[:80]}] is not a slice, as in [start:stop:step]") from None
    if step is not None and step < 1:
        raise Error("the step of a slice must be 1 or more")
    return slice(start, stop, step)


def _lines_to_parenthesis(next_line: Callable[[], str | None]) -> list[str]:
    lines: list[str] = []
    while (line := next_line()) is not None:
        if line.lstrip().startswith(")"):
            return lines
        if not line.lstrip().startswith("#"):
            lines.append(line)
    raise Error("the list is never closed: it needs a line that begins with )")
