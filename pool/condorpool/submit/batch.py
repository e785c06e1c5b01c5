"""The jobs of one queue statement: what each command says for each of them.

Only what differs between the jobs is worked out for each. A command that uses no per-job macro is
read once.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, NoReturn, TypeVar, cast

from condorpool.classad import Attrs, ClassAd, Expr, Stored
from condorpool.errors import Error
from condorpool.job import JobId
from condorpool.job.universe import runs_on_submitter
from condorpool.macros import Macros, Place
from condorpool.submit.columns import Columns, spread
from condorpool.submit.commands import Command, commands_among, is_custom_attribute
from condorpool.submit.context import Context
from condorpool.submit.items import Items
from condorpool.submit.notes import SubmitError, shortened
from condorpool.submit.typos import hint_for
from condorpool.submit.variables import Variables

T = TypeVar("T")

_SAMPLE = 1000
_SURROGATE = "[\ud800-\udfff]"
_UNDEFINED = Expr("undefined")
"""What `+Attribute =` gives: the attribute is there, which None would not say."""


class Setting(NamedTuple):
    """A command as a description gives it. Its texts and values are columns."""

    command: Command
    name: str
    place: Place
    texts: list[str]
    values: list[Stored]

    def line(self, text: str) -> str:
        return f"{self.name} = {shortened(text)}"

    def distinct(self) -> Iterator[tuple[str, Stored]]:
        """Each text that some job has, with its value."""
        pairs = dict(zip(self.texts, self.values, strict=True))
        return ((text, value) for text, value in pairs.items() if text)


class Batch:
    """The jobs of one queue statement, with each command's value for each job."""

    def __init__(
        self, macros: Macros, items: Items, first_job: JobId, place: Place, context: Context
    ) -> None:
        self.size = items.jobs
        self.place = place
        self.context = context
        self.columns = Columns(self.size)
        self._variables = Variables(macros, items, *first_job)
        given = [(d.name, d.place) for d in macros.definitions()]
        given += [(name, place) for name in items.variables]
        self._given = {name.lower(): (name, place) for name, place in given}

        commands = commands_among([name for name, _ in self._given.values()])
        self.settings = [self._read(command) for command in commands]
        self._by_name = {setting.command.name.lower(): setting for setting in self.settings}

    def setting(self, command: str) -> Setting | None:
        return self._by_name.get(command)

    @property
    def is_local(self) -> bool:
        """Whether it is of the local or scheduler universe."""
        return any(map(runs_on_submitter, self.distinct_ads(("JobUniverse",))))

    def distinct_ads(self, names: Sequence[str]) -> Iterator[ClassAd]:
        """These attributes of its jobs, once for each set of values that some job has."""
        columns = [self.columns.get(name) for name in names]
        size = max(map(len, columns))
        rows = dict.fromkeys(zip(*(spread(column, size) for column in columns), strict=True))
        return (ClassAd(dict(zip(names, row, strict=True))) for row in rows)

    def derive(self, derivation: Callable[["Job"], Attrs]) -> None:
        """Add attributes that follow from others: for each job only if those differ."""
        job = Job(self)
        first = derivation(job)
        if not job.is_particular:
            self.columns.put_all(first)
            return
        ads = [first]
        for job.row in range(1, self.size):
            ads.append(derivation(job))
        for name in dict.fromkeys(name for ad in ads for name in ad):
            self.columns.put(name, [ad.get(name) for ad in ads])

    def _read(self, command: Command) -> Setting:
        name, place = next(self._given[name] for name in command.names() if name in self._given)
        texts = self._variables.expand(name, place)
        joined = "".join(texts)
        if "\0" in joined or (not joined.isascii() and re.search(_SURROGATE, joined)):
            raise SubmitError(f"{place}: {name} has a NUL character, or bytes that are not UTF-8")
        if command.name == "initialdir":
            self._variables.enter(texts)
        values: list[Stored] = []
        read = command.read if _mostly_distinct(texts) else cache(command.read)
        try:
            for text in texts:
                values.append(read(text) if text else None)
        except Error as error:
            problem = f"{name} = {shortened(text)}: {error}{hint_for(name, text)}"
            raise SubmitError(f"{place}: {problem}") from None
        if is_custom_attribute(name):
            values = [_UNDEFINED if value is None else value for value in values]
        return Setting(command, name, place, texts, values)


def _mostly_distinct(texts: list[str]) -> bool:
    sample = texts[:_SAMPLE]
    return 2 * len(set(sample)) > len(sample)


class Job:
    """One job of a batch, as a derivation sees it. It records whether a value varies by job."""

    def __init__(self, batch: Batch) -> None:
        self.context = batch.context
        self.row = 0
        self.is_particular = False
        self._batch = batch
        self._known: dict[object, object] = {}

    def has(self, command: str) -> bool:
        """Whether the command is given for any job of the batch."""
        setting = self._batch.setting(command)
        return setting is not None and any(setting.texts)

    def once(self, work: Callable[[Batch], T]) -> T:
        """What holds for the whole batch. It is worked out once, though each job may ask."""
        if work not in self._known:
            self._known[work] = work(self._batch)
        return cast(T, self._known[work])

    def get(self, command: str) -> Stored:
        setting = self._batch.setting(command)
        return self._own(setting.values) if setting else None

    def text(self, command: str) -> str:
        """The command as it was typed, with macros expanded."""
        setting = self._batch.setting(command)
        return self._own(setting.texts) if setting else ""

    def attribute(self, name: str) -> Stored:
        return self._own(self._batch.columns.get(name))

    def ad(self, names: Iterable[str]) -> ClassAd:
        """These of its attributes, as they are so far."""
        return ClassAd({name: self.attribute(name) for name in names})

    def attribute_names(self) -> list[str]:
        return self._batch.columns.names()

    def fail(self, command: str, cause: str) -> NoReturn:
        """Blame the line of this command, or without one the queue statement."""
        if setting := self._batch.setting(command):
            raise SubmitError(f"{setting.place}: {setting.line(self.text(command))}: {cause}")
        raise SubmitError(f"{self._batch.place}: {cause}")

    def _own(self, column: Sequence[T]) -> T:
        if len(column) == 1:
            return column[0]
        self.is_particular = True
        return column[self.row]
