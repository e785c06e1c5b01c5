"""When an idle job with a `deferral_time`, or with `cron_*` commands, may start."""

from typing import NamedTuple

from condorpool.classad import ClassAd, Stored, unparse
from condorpool.classad.times import as_of
from condorpool.errors import Error
from condorpool.job import VacateCode
from condorpool.job.crontab import FIELDS, next_time, read_crontab
from condorpool.job.universe import runs_on_submitter

TIME, WINDOW, PREP_TIME = "DeferralTime", "DeferralWindow", "DeferralPrepTime"
TIMES = (TIME, *FIELDS)
"""A job that has any of these starts at a set time."""

DEFAULT_WINDOW = 300
"""HTCondor gives a job so long to find a slot before its time. Here it has as long afterwards."""
LATEST_TIME = 2**35


class Deferral(NamedTuple):
    """The times of a job's next start."""

    time: int
    earliest: int
    """From when it may hold a slot."""
    latest: int
    is_cron: bool


def has_deferral(job: ClassAd) -> bool:
    return any(job.get(name) is not None for name in TIMES)


def deferral_of(job: ClassAd, now: int) -> Deferral:
    """Raises `Error` if the job's attributes give no time.

    Expressions see the moment at which the job became idle, so `time() + 60` does not move.
    """
    since = job.integer("EnteredCurrentStatus", now)
    with as_of(since):
        window, prep_time = (max(0, job.integer(name)) for name in (WINDOW, PREP_TIME))
        given = job.evaluate(TIME)
    fields = [job.get(name) for name in FIELDS]
    if is_cron := any(each is not None for each in fields):
        window = window or DEFAULT_WINDOW
        if job.get("VacateReasonCode") == VacateCode.JOB_NOT_STARTED and isinstance(given, int):
            since = min(since, given - 1)  # it has not had that turn
        crontab = read_crontab(*map(_field_text, fields))
        start = next_time(crontab, max(since, now - window - 1))
    elif isinstance(given, int | float) and 0 <= given < LATEST_TIME:
        start = int(given)
        if not window and job.integer("QDate") <= start and not job.integer("NumJobStarts"):
            window = DEFAULT_WINDOW
    else:
        raise Error(f"{TIME} must be a number of seconds since 1970")
    earliest = start if runs_on_submitter(job) else start - prep_time
    return Deferral(start, earliest, start + window, is_cron)


def _field_text(value: Stored) -> str:
    """An expression is not evaluated: the schedule has to stand still."""
    return "*" if value is None else value if isinstance(value, str) else unparse(value)
