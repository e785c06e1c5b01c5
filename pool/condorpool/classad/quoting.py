"""A job's arguments and environment, in HTCondor's two syntaxes.

Neither is the shell's. In the old one, white space parts arguments and `;` parts variables, and
nothing groups. In the new one, single quotes group, and two of them within a group stand for one.
A submit file marks the new one by double quotes around the whole value; a job ad by the attribute:
`Args` and `Env` are old, `Arguments` and `Environment` are new.

`split(join(words)) == words` for any words.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from condorpool.errors import Error
from condorpool.util.patterns import lazy_pattern

if TYPE_CHECKING:
    from condorpool.classad import ClassAd

_BARE_WORD = lazy_pattern(r"[^ \t\r\n]+")
_GROUP = lazy_pattern(r"'((?:[^']++|'')*+)'")
_WORD = lazy_pattern(r"(?:[^ \t\r\n']++|'(?:[^']++|'')*+')++")
_NEEDS_GROUP = lazy_pattern(r"[ \t\r\n']")
_DOUBLE_QUOTED = lazy_pattern(r'"((?:[^"]++|"")*+)"')
_BARE_DOUBLE_QUOTE = lazy_pattern(r'(?<!\\)"')


class QuotingError(Error):
    """Arguments or an environment that neither syntax can read."""


def argv_of(ad: ClassAd) -> list[str]:
    """The job's arguments, without the program."""
    if arguments := ad.text("Arguments"):
        return split(arguments)
    return _BARE_WORD.findall(ad.text("Args"))


def environment_of(ad: ClassAd) -> dict[str, str]:
    """The variables that the job asks for."""
    if environment := ad.text("Environment"):
        return _variables(split(environment))
    return _old_variables(ad.text("Env"))


def split(text: str) -> list[str]:
    """The words of an ad's `Arguments` or `Environment`."""
    if "'" not in text:
        return _BARE_WORD.findall(text)
    _check_groups(text)
    return [_GROUP.sub(_ungroup, word) for word in _WORD.findall(text)]


def join(words: Iterable[str]) -> str:
    """The text of an ad's `Arguments`."""
    return " ".join(map(_group, words))


def join_environment(variables: Mapping[str, str]) -> str:
    """The text of an ad's `Environment`."""
    return " ".join(
        f"{_group(name)}={value and _group(value)}" for name, value in variables.items()
    )


def quote_arguments(words: Iterable[str]) -> str:
    """The value of a submit file's `arguments` that gives exactly these words."""
    return _double_quote(join(words))


def quote_environment(variables: Mapping[str, str]) -> str:
    """The value of a submit file's `environment` that gives exactly these variables."""
    return _double_quote(join_environment(variables))


def is_new_syntax(value: str) -> bool:
    """Whether a submit file's `arguments` or `environment` is in the new syntax."""
    return value.startswith('"')


def read_arguments(value: str) -> list[str]:
    """The words of a submit file's `arguments`."""
    if is_new_syntax(value):
        return split(without_double_quotes(value))
    if _BARE_DOUBLE_QUOTE.search(value):
        raise QuotingError(
            "quoting here is not the shell's: put double quotes around the whole value and single "
            """quotes around a word with spaces, as in "--when '1 May'"; or write \\" for a quote"""
        )
    return _BARE_WORD.findall(value.replace('\\"', '"'))


def read_environment(value: str) -> dict[str, str]:
    """The variables of a submit file's `environment`."""
    if is_new_syntax(value):
        return _variables(split(without_double_quotes(value)))
    return _old_variables(value)


def without_double_quotes(value: str) -> str:
    """A submit file's value in the new syntax, checked, as an ad holds it."""
    quoted = _DOUBLE_QUOTED.match(value)
    if not quoted:
        raise QuotingError("the opening double quote is never closed")
    if rest := value[quoted.end() :].strip():
        raise QuotingError(
            f"{rest[:80]!r} follows the closing double quote; one pair goes around the whole "
            'value, single quotes group words, and "" stands for a double quote'
        )
    _check_groups(value)
    return quoted[1].replace('""', '"')


def _group(word: str) -> str:
    if word and not _NEEDS_GROUP.search(word):
        return word
    return "'" + word.replace("'", "''") + "'"


def _ungroup(group: re.Match[str]) -> str:
    return group[1].replace("''", "'")


def _double_quote(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _check_groups(text: str) -> None:
    if text.count("'") % 2:
        raise QuotingError("a single quote is never closed; inside single quotes, write '' for one")


def _old_variables(text: str) -> dict[str, str]:
    # A leading bar chooses the separator that Windows users have.
    separator = "|" if text.startswith("|") else ";"
    entries = (entry.lstrip() for entry in text.replace("\n", separator).split(separator))
    return _variables(filter(None, entries))


def _variables(entries: Iterable[str]) -> dict[str, str]:
    variables = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not (name and equals):
            raise QuotingError(f"{entry!r} is not NAME=value")
        variables[name] = value
    return variables
