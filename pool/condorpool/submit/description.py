"""A submit description, with what a command line or a program adds to it."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, NoReturn, Self

from condorpool.macros import MacroError, Place, Reader, read_file
from condorpool.macros.template import NAME
from condorpool.submit.context import Context
from condorpool.submit.expansion import Expander, Expansion
from condorpool.submit.items import Items, given_items
from condorpool.submit.notes import SubmitError
from condorpool.submit.queue import queue_arguments

UNREAD = "a node's description ends at its first queue statement, so the lines below are not read"

_INTERACTIVE = {
    "universe": "vanilla",
    "shell": "",
    "executable": "/bin/sleep",
    "arguments": "86400",
    "transfer_executable": "false",
    "description": "interactive job",
    "MY.InteractiveJob": "true",
}
_DAGMAN = r"(?im)^[ \t]*executable[ \t]*=[ \t]*(.*/)?condor_dagman\s*$"


class Description(NamedTuple):
    """A submit description. It is immutable: each method that adds something returns a new one."""

    text: str
    name: str
    """What messages call it."""
    path: str = ""
    defaults: tuple[tuple[str, str], ...] = ()
    first_lines: tuple[str, ...] = ()
    last_lines: tuple[str, ...] = ()
    commands: tuple[tuple[str, str], ...] = ()
    queue: str | Items | None = None
    is_interactive: bool = False
    is_node: bool = False
    """Whether it is a DAG node's. As in DAGMan, that ends at its first queue statement."""

    @classmethod
    def read(cls, path: str) -> Self:
        try:
            return cls(read_file(path), str(path), str(path))
        except MacroError as error:
            raise SubmitError(str(error)) from None

    @classmethod
    def parse(cls, text: str, name: str = "the description") -> Self:
        return cls(text, name)

    @classmethod
    def of(cls, commands: Mapping[str, str]) -> Self:
        """Each value is taken whole: a line break in it starts no new command."""
        return cls.parse("").setting(commands)

    @property
    def is_dags(self) -> bool:
        """Whether it is a `FILE.condor.sub`, which describes a DAG's own job."""
        return "condor_dagman" in self.text and bool(re.search(_DAGMAN, self.text))

    def defaulting(self, macros: Mapping[str, str]) -> Self:
        """With these macros, which any line may use or replace."""
        return self._replace(defaults=(*self.defaults, *macros.items()))

    def defining(self, lines: Iterable[str]) -> Self:
        """With these `name=value` lines before the first."""
        return self._replace(first_lines=(*self.first_lines, *lines))

    def appending(self, lines: Iterable[str]) -> Self:
        """With these lines before each queue statement. One of them may be a queue statement."""
        description = self
        for line in lines:
            if (arguments := queue_arguments(line)) is not None:
                description = description.queueing(arguments)
            else:
                description = description._replace(last_lines=(*description.last_lines, line))
        return description

    def setting(self, commands: Mapping[str, str]) -> Self:
        """With these commands, which win over all lines."""
        given = ((name, str(value).strip()) for name, value in commands.items())
        return self._replace(commands=(*self.commands, *given))

    def queueing(self, arguments: str) -> Self:
        """With a queue statement at the end. The text must have none."""
        return self._replace(queue=arguments)

    def for_each(self, items: Iterable[str | Mapping[str, str]], count: int = 1) -> Self:
        """With `count` jobs for each item: a value of `$(Item)`, or values by macro name."""
        return self._replace(queue=given_items(items, count))

    def interactive(self) -> Self:
        """As one job that waits for its owner's shell, in place of the program."""
        return self.setting(_INTERACTIVE)._replace(is_interactive=True)

    def expand(self, context: Context, new_cluster: Callable[[], int]) -> Expansion:
        """The jobs. `new_cluster` is asked for an id each time that a cluster begins."""
        try:
            return _Reading(self, Expander(context, self.path, new_cluster)).run()
        except MacroError as error:
            raise SubmitError(str(error)) from None


class _Reading:
    """Gives the expander the parts of a description in their order."""

    def __init__(self, description: Description, expander: Expander) -> None:
        self._description = description
        self._expander = expander
        self._has_queued = False

    def run(self) -> Expansion:
        description, expander = self._description, self._expander
        self._define(description.defaults)
        expander.read("\n".join(description.first_lines), "the command line", _refuse_queue)
        expander.read(description.text, description.name, self._queue_statement)
        if not self._has_queued:
            self._queue_at_end()
        return expander.finish({name.lower() for name, _ in description.defaults})

    def _queue_statement(self, arguments: str, place: Place, reader: Reader) -> bool:
        if self._description.queue is not None:
            raise SubmitError(f"{place}: the jobs to queue are also given outside this file")
        self._add_commands()
        self._queue(self._expander.items(arguments, place, reader.raw_line), place)
        if not self._description.is_node:
            return True
        rest = filter(None, map(str.strip, iter(reader.raw_line, None)))
        if any(line[0] != "#" and line.lower() not in ("endif", "else") for line in rest):
            self._expander.notes.warn(place, UNREAD)
        return False

    def _queue_at_end(self) -> None:
        """Without any queue statement, a description makes one job."""
        queue, text = self._description.queue, self._description.text
        place = Place(self._description.name, len(text.rstrip().splitlines()))
        self._add_commands()
        if not isinstance(queue, Items):
            first, *rest = (queue or "").split("\n")
            lines = iter(rest)
            queue = self._expander.items(first, place, lambda: next(lines, None))
        self._queue(queue, place)

    def _add_commands(self) -> None:
        self._expander.read("\n".join(self._description.last_lines), "-append", _refuse_queue)
        self._define(self._description.commands)

    def _define(self, macros: Iterable[tuple[str, str]]) -> None:
        for name, value in macros:
            if not NAME.fullmatch(name.removeprefix("+")):
                raise SubmitError(f"{name!r} cannot be the name of a submit command")
            self._expander.macros.define(name, value, Place(self._description.name))

    def _queue(self, items: Items, place: Place) -> None:
        if not self._description.is_interactive:
            self._expander.queue(items, place)
        elif not self._has_queued:
            first = {name: column[:1] for name, column in items.variables.items()}
            self._expander.queue(Items(1, items.indexes[:1], first), place)
        self._has_queued = True


def _refuse_queue(arguments: str, place: Place, reader: Reader) -> NoReturn:
    raise SubmitError(f"{place}: a queue statement cannot be given here")
