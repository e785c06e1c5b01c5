"""The schedules of CronJobs, as Kubernetes reads them."""

import re
from datetime import date, timedelta
from functools import lru_cache
from itertools import pairwise

_DESCRIPTORS = {
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@hourly": "0 * * * *",
}
_FIELDS = (
    (0, 59, ""),
    (0, 23, ""),
    (1, 31, ""),
    (1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    (0, 6, "sun mon tue wed thu fri sat"),
)
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_AMOUNT = r"([0-9]+\.?[0-9]*|\.[0-9]+)(h|ms|m|s|us|ns)"
_DAY = 86400


@lru_cache(256)
def longest_gap(schedule: str) -> float | None:
    """The most seconds from one run to the next, in any time zone; 0 if it never runs.

    None if it is not a schedule.
    """
    if re.fullmatch(f"@every (?:{_AMOUNT})+", schedule):
        return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_AMOUNT, schedule))
    if len(fields := _DESCRIPTORS.get(schedule, schedule).lower().split()) != len(_FIELDS):
        return None
    values = [_values(field, *bounds) for field, bounds in zip(fields, _FIELDS, strict=True)]
    if not all(values):
        return None
    minutes, hours, days, months, weekdays = values
    # With both kinds of day given, either is enough.
    both = all if {"*", "?"} & {*fields[2].split(","), *fields[4].split(",")} else any
    calendar = (date(2024, 1, 1) + timedelta(n) for n in range(5 * 366))
    dates = [
        day
        for day in calendar
        if day.month in months and both((day.day in days, day.isoweekday() % 7 in weekdays))
    ]
    times = sorted(3600 * hour + 60 * minute for hour in hours for minute in minutes)
    overnight = ((b - a).days * _DAY - times[-1] + times[0] for a, b in pairwise(dates))
    return max((*overnight, *(b - a for a, b in pairwise(times)))) if len(dates) > 1 else 0


def _values(field: str, least: int, most: int, words: str) -> set[int]:
    """Empty if the field is malformed."""
    numbers = {word: number for number, word in enumerate(words.split(), least)}
    values: set[int] = set()
    for part in field.split(","):
        if not (found := re.fullmatch(r"(?:[*?]|(\w+)(?:-(\w+))?)(?:/(0*[1-9][0-9]*))?", part)):
            return set()
        ends = [int(e) if e.isdecimal() else numbers.get(e, -1) for e in found.groups()[:2] if e]
        if (order := [least, *ends, most]) != sorted(order):
            return set()
        first = ends[0] if ends else least
        last = ends[-1] if len(ends) == 2 or (ends and not found[3]) else most
        values.update(range(first, last + 1, int(found[3] or 1)))
    return values
