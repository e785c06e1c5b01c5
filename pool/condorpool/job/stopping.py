"""What a job's ad says of stopping it: with which signal, and after how long."""

from signal import SIGTERM, Signals

from condorpool.classad import ClassAd
from condorpool.job import HoldCode


def kill_signal(job: ClassAd, why: str) -> int:
    """The signal to stop the job with, which its ad gives by name or number."""
    special = {"hold": "HoldKillSig", "remove": "RemoveKillSig"}.get(why, "KillSig")
    for name in (special, "KillSig"):
        given = str(job.evaluate(name)).upper().removeprefix("SIG")
        for signal in Signals:
            if given in (signal.name.removeprefix("SIG"), str(signal.value)):
                return signal
    return SIGTERM


def vacate_time(job: ClassAd, default: float) -> float:
    """The seconds that it asks for between that signal and SIGKILL."""
    return job.number("JobMaxVacateTime", job.number("KillSigTimeout", default))


def overdue(job: ClassAd, in_all: float, executing: float) -> tuple[str, HoldCode] | None:
    """The reason and code of a hold, if after so many seconds it is past an allowed duration."""
    for kind, elapsed, code in (
        ("job", in_all, HoldCode.JOB_DURATION_EXCEEDED),
        ("execute", executing, HoldCode.EXECUTE_DURATION_EXCEEDED),
    ):
        allowed = job.integer(f"Allowed{kind}Duration")
        if 0 < allowed < elapsed:
            return f"The job exceeded allowed {kind} duration of {_duration(allowed)}", code
    return None


def _duration(seconds: int) -> str:
    minutes, second = divmod(seconds, 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return f"{f'{days}+' if days else ''}{hour:02}:{minute:02}:{second:02}"
