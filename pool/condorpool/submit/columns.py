"""The ads of many jobs, held by attribute and not by job.

A column has one entry for each job, or a single entry that all jobs share. So what is the same
for 100,000 jobs is worked out once, and the rest in tight loops.
"""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import TypeVar

from condorpool.classad import Attrs, Stored

T = TypeVar("T")


def spread(column: Sequence[T], size: int) -> Iterator[T]:
    """A column as a list with an entry for each job."""
    return iter(column) if len(column) == size else repeat(column[0], size)


class Columns:
    """Job ads stored by attribute. Names ignore case, and None stands for a missing value."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._columns: dict[str, Sequence[Stored]] = {}
        self._spellings: dict[str, str] = {}
        self._forced: set[str] = set()

    def names(self) -> list[str]:
        return list(self._spellings.values())

    def get(self, name: str) -> Sequence[Stored]:
        return self._columns.get(name.lower(), (None,))

    def put(self, name: str, column: Sequence[Stored]) -> None:
        """Set an attribute, for those jobs whose entry is not None."""
        key = name.lower()
        if key in self._forced:
            return
        if key in self._columns and None in column:
            size = max(len(column), len(self._columns[key]))
            pairs = zip(spread(column, size), spread(self._columns[key], size), strict=True)
            column = [old if new is None else new for new, old in pairs]
        self._columns[key] = column
        self._spellings.setdefault(key, name)

    def put_all(self, attrs: Attrs) -> None:
        for name, value in attrs.items():
            self.put(name, (value,))

    def put_defaults(self, attrs: Attrs) -> None:
        self.put_all({name: attrs[name] for name in attrs if name.lower() not in self._columns})

    def force(self, name: str, column: Sequence[Stored]) -> None:
        """Set an attribute for good: a later `put` leaves it alone."""
        self.put(name, column)
        self._forced.add(name.lower())

    def compact(self, *names: str) -> None:
        """Hold each of these attributes once, if all jobs have the same text for it."""
        for key in self._columns.keys() & map(str.lower, names):
            first, *_ = column = self._columns[key]
            if isinstance(first, str | None) and column.count(first) == len(column):
                self._columns[key] = (first,)

    def first_ad(self) -> Attrs:
        firsts = {self._spellings[key]: column[0] for key, column in self._columns.items()}
        return {name: value for name, value in firsts.items() if value is not None}

    def differences_from(self, ad: Attrs) -> list[Attrs]:
        """For each job, what it has otherwise than `ad`. None hides an attribute of `ad`."""
        spellings = self._spellings | {name.lower(): name for name in ad}
        procs: list[Attrs] = [{} for _ in range(self.size)]
        for key, name in spellings.items():
            column, common = self.get(key), ad.get(name)
            kind = type(common)  # To Python, 1, 1.0 and True are equal.
            if len(column) == 1 and column[0] == common and type(column[0]) is kind:
                continue
            for proc, value in zip(procs, spread(column, self.size), strict=True):
                if value != common or type(value) is not kind:
                    proc[name] = value
        return procs
