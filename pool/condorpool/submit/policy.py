"""Derivations of a job's first state, its retries, its time to start, and whose share it uses."""

from condorpool.classad import Attrs, Expr, unparse
from condorpool.errors import Error
from condorpool.job import HoldCode, Status
from condorpool.job.universe import SCHEDULER_UNIVERSE
from condorpool.submit.batch import Job

_CRON = ("cron_minute", "cron_hour", "cron_day_of_month", "cron_month", "cron_day_of_week")


def status(job: Job) -> Attrs:
    if not job.get("hold"):
        return {"JobStatus": Status.IDLE.value}
    return {
        "JobStatus": Status.HELD.value,
        "HoldReason": "submitted on hold at user's request",
        "HoldReasonCode": HoldCode.SUBMITTED_ON_HOLD.value,
    }


def retries(job: Job) -> Attrs:
    """A job leaves the queue when it succeeds, is out of retries, or retrying is futile."""
    limit, success, futile = map(job.get, ("max_retries", "success_exit_code", "retry_until"))
    if limit is None and success is None and futile is None:
        return {}
    reasons = [
        "NumJobCompletions > JobMaxRetries",
        "ExitCode =?= " + ("0" if success is None else "JobSuccessExitCode"),
    ]
    if futile is not None:
        reasons.append(f"ExitCode =?= {futile}" if type(futile) is int else f"({unparse(futile)})")
    if (remove := job.get("on_exit_remove")) is not None:
        reasons.append(f"({unparse(remove)})")
    if limit is None:
        limit = job.context.config.integer("DEFAULT_JOB_MAX_RETRIES")
    return {
        "JobMaxRetries": limit,
        "OnExitRemove": Expr(" || ".join(reasons)),
        "OnExitHold": job.get("on_exit_hold") or False,
    }


def checkpoints(job: Job) -> Attrs:
    return {"WantFTOnCheckpoint": True} if job.has("checkpoint_exit_code") else {}


def accounting(job: Job) -> Attrs:
    attrs: Attrs = {}
    group, user = job.text("accounting_group"), job.text("accounting_group_user")
    if job.get("nice_user"):
        group = group or job.context.config.text("NICE_USER_ACCOUNTING_GROUP_NAME")
        attrs["MaxJobRetirementTime"] = job.get("max_job_retirement_time") or 0
    if group or user:
        user = user or job.context.owner
        attrs["AcctGroup"] = group or None
        attrs["AcctGroupUser"] = user
        attrs["AccountingGroup"] = f"{group}.{user}" if group else user
    return attrs


def concurrency(job: Job) -> Attrs:
    if job.has("concurrency_limits") and job.has("concurrency_limits_expr"):
        job.fail("concurrency_limits_expr", "concurrency_limits is given too; keep one of them")
    return {}


def deferral(job: Job) -> Attrs:
    if job.has("deferral_time") and job.attribute("JobUniverse") == SCHEDULER_UNIVERSE:
        job.fail("deferral_time", "the scheduler universe has no deferral; use the local universe")
    if any(map(job.has, _CRON)):
        from condorpool.job.crontab import FIELDS, read_crontab, values_of

        texts = [str(job.get(command) or "*") for command in _CRON]
        for command, attribute, text in zip(_CRON, FIELDS, texts, strict=True):
            try:
                values_of(attribute, text)
            except Error as error:
                job.fail(command, str(error))
        try:
            read_crontab(*texts)
        except Error as error:
            job.fail("cron_day_of_month", str(error))
    return {}
