"""Finding jobs by word, id and state among the rows of the index. It does no I/O."""

import re
from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from condorpool.client.selection import WHOLE_CLUSTER, parse_job_id
from condorpool.dashboard.rows import Row

QUEUED = "queued"
"""Stands for any job that is in the queue, whatever its state."""

_NUMBER = re.compile(r"[0-9]{1,18}(\.[0-9]{1,18})?")


class Found(NamedTuple):
    rows: list[Row]
    """Those that the search names by id, and then the newest first."""
    counts: dict[str, int]
    """How many jobs the search finds in each state, whichever was asked for."""


def search(rows: list[Row], query: str, state: str = "") -> Found:
    """Rows that have every word, and either one of the numbers as an id, or all in their text."""
    terms = query.casefold().split()
    numbers = [term for term in terms if _NUMBER.fullmatch(term)]
    for word in set(terms).difference(numbers):
        rows = [row for row in rows if word in row.text]
    named: list[Row] = []
    if numbers:
        is_named = _naming(numbers)
        named = list(filter(is_named, rows))
        for number in numbers:  # whole, so that 3 does not find 30
            digits = re.escape(number)  # a pattern that begins with a literal is the quickest
            finds = re.compile(rf"{digits}(?![0-9])(?<![0-9]{digits})").search
            rows = [row for row in rows if number in row.text and finds(row.text)]
        rows = [row for row in rows if not is_named(row)]
    counts = Counter(map(attrgetter("state"), named + rows))
    counts[QUEUED] = sum(map(attrgetter("queued"), named + rows))
    return Found(_listed(named, state) + _listed(rows, state), counts)


def _naming(numbers: list[str]) -> Callable[[Row], bool]:
    ids = set(map(parse_job_id, numbers))
    clusters = {cluster for cluster, proc in ids if proc == WHOLE_CLUSTER}
    return lambda row: row.id[0] in clusters or row.id in ids


def _listed(rows: list[Row], state: str) -> list[Row]:
    if state == QUEUED:
        rows = [row for row in rows if row.queued]
    elif state:
        rows = [row for row in rows if row.state == state]
    return sorted(rows, key=attrgetter("order"))
