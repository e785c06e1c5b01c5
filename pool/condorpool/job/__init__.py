"""A job's statuses, hold codes and other shared constants. The numbers are HTCondor's."""

from enum import IntEnum

JobId = tuple[int, int]
"""Cluster and process number."""

STDOUT, STDERR = "_condor_stdout", "_condor_stderr"
"""The names under which a job's standard streams travel among its outputs."""

SPOOL_OUTPUT = "WantSpoolOutput"
"""The attribute of a job whose outputs wait for `condor_transfer_data`, as `-spool` asks."""


class Status(IntEnum):
    """The values of `JobStatus`."""

    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    TRANSFERRING_OUTPUT = 6


def counted_as(status: int) -> int:
    """The status under which totals count a job: one that transfers output is still running."""
    return Status.RUNNING if status == Status.TRANSFERRING_OUTPUT else status


class HoldCode(IntEnum):
    """The values of `HoldReasonCode`."""

    USER_REQUEST = 1
    JOB_POLICY = 3
    JOB_POLICY_UNDEFINED = 5
    FAILED_TO_CREATE_PROCESS = 6
    UNABLE_TO_OPEN_OUTPUT = 7
    UNABLE_TO_OPEN_INPUT = 8
    TRANSFER_OUTPUT_ERROR = 12
    TRANSFER_INPUT_ERROR = 13
    IWD_ERROR = 14
    SUBMITTED_ON_HOLD = 15
    MISSED_DEFERRED_EXECUTION_TIME = 20
    STARTD_HELD_JOB = 21
    INVALID_CRON_SETTINGS = 25
    SYSTEM_POLICY = 26
    OUT_OF_RESOURCES = 34
    INVALID_DOCKER_IMAGE = 35
    FAILED_TO_CHECKPOINT = 36
    JOB_DURATION_EXCEEDED = 46
    EXECUTE_DURATION_EXCEEDED = 47


class VacateCode(IntEnum):
    """The values of `VacateReasonCode`, which may also be a `HoldCode`."""

    JOB_NOT_STARTED = 1003
    JOB_SHOULD_REQUEUE = 1005
    RECONNECT_FAILED = 1008
    STARTD_PREEMPT_EXPRESSION = 1011
    STARTD_SHUTDOWN = 1013
    STARTD_DRAINING = 1014
    SCHEDD_VACATE = 1022
