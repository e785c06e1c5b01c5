"""The schedule that a job's `cron_*` commands give. Its times are in this process's time zone."""

import re
import time
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from condorpool.errors import Error

FIELDS = {
    "CronMinute": range(60),
    "CronHour": range(24),
    "CronDayOfMonth": range(1, 32),
    "CronMonth": range(1, 13),
    "CronDayOfWeek": range(8),
}
"""Each attribute, and the values that it may have. Sunday is 0 or 7."""

MAX_LENGTH = 1000
_ITEM = r"(?a)(\d{1,2})|(?:\*|(\d{1,2})-(\d{1,2}))(?:/([1-9]\d?))?"
_LONGEST_GAP = 8 * 366
"""Days from one 29th of February to the next."""
_LONGEST_SHIFT = 2 * 3600
"""Seconds by which a time zone puts its clocks forward."""


class Crontab(NamedTuple):
    """The values of each field, in order."""

    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: tuple[int, ...]
    months: tuple[int, ...]
    weekdays: tuple[int, ...]

    def includes(self, day: date) -> bool:
        """If both the days of the month and those of the week are limited, either will do."""
        weekdays = {each % 7 for each in self.weekdays}
        by_day, by_weekday = day.day in self.days, day.isoweekday() % 7 in weekdays
        is_either = len(self.days) < 31 and len(weekdays) < 7
        return day.month in self.months and (any if is_either else all)((by_day, by_weekday))


def values_of(attribute: str, text: str) -> tuple[int, ...]:
    """Read one field. As in HTCondor, and unlike in cron, a step keeps its own multiples."""
    allowed, values = FIELDS[attribute], set[int]()
    if len(text) > MAX_LENGTH:
        raise Error(f"this may have at most {MAX_LENGTH} characters")
    for item in "".join(text.split()).split(","):
        if not (found := re.fullmatch(_ITEM, item)):
            raise Error("this must be a list of items such as 5, 1-5, *, */10 and 0-30/5")
        first, last = int(found[1] or found[2] or allowed[0]), int(found[1] or found[3] or -1)
        last = allowed[-1] if last < 0 else last
        if first not in allowed or last not in allowed:
            raise Error(f"the values must be from {allowed[0]} to {allowed[-1]}")
        chosen = [each for each in range(first, last + 1) if each % int(found[4] or 1) == 0]
        if not chosen:
            raise Error(f"{item} has no value")
        values.update(chosen)
    return tuple(sorted(values))


@lru_cache(256)
def read_crontab(*texts: str) -> Crontab:
    """From a text for each of `FIELDS`."""
    fields = []
    for attribute, text in zip(FIELDS, texts, strict=True):
        try:
            fields.append(values_of(attribute, text))
        except Error as error:
            raise Error(f"{attribute} is {text[:40]!r}: {error}") from None
    crontab, leap_year = Crontab(*fields), date(2000, 1, 1)
    if not any(crontab.includes(leap_year + timedelta(days)) for days in range(366)):
        raise Error("none of the schedule's months has any of its days")
    return crontab


def next_time(crontab: Crontab, after: int) -> int:
    """The first of its times that is later than `after`."""
    return _next_time(crontab, after - after % 60, time.tzname)


@lru_cache(1024)
def _next_time(crontab: Crontab, after: int, _zone: tuple[str, str]) -> int:
    """`_zone` is for the cache. A local time that summer time repeats or skips comes once.

    `datetime` takes the first of a repeated time, and puts a skipped one after the gap. `mktime`'s
    choice depends on its earlier calls.
    """
    start = time.localtime(after - _LONGEST_SHIFT)[:5]
    days = (date(*start[:3]) + timedelta(days) for days in range(_LONGEST_GAP))
    local_times = (
        (day.year, day.month, day.day, hour, minute)
        for day in filter(crontab.includes, days)
        for hour in crontab.hours
        for minute in crontab.minutes
    )
    times = (int(datetime(*each).timestamp()) for each in local_times if each > start)
    return next(each for each in times if each > after)
