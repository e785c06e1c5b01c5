"""Knobs of the schedd."""

from collections.abc import Iterator

from condorpool.config.knob import Knob, lenient


def _periodic(verb: str, effect: str) -> Iterator[Knob]:
    name = f"SYSTEM_PERIODIC_{verb}"
    yield Knob(name, "expr", "", f"Jobs for which this is true are {effect}.")
    yield Knob(f"{name}_NAMES", "list", "", f"Tags of more such rules, each in `{name}_TAG`.")
    yield Knob(
        f"{name}_*", "expr", "", "A tagged rule; or, ending in `REASON` or `SUBCODE`, a rule's."
    )


KNOBS = (
    Knob(
        "JOB_DEFAULT_LEASE_DURATION",
        "int",
        "1200",
        "Seconds that a job runs on while its worker cannot reach the schedd.",
        minimum=5,
    ),
    Knob(
        "MAX_JOBS_PER_OWNER",
        "int",
        "2000000",
        "The most jobs that one user may have in a schedd's queue.",
        minimum=1,
    ),
    Knob(
        "MAX_JOBS_RUNNING",
        "int",
        "1000000",
        "The most jobs that a schedd runs at once. Lowering it stops none; at 0, none starts.",
        minimum=0,
    ),
    *(
        Knob(
            f"START_{universe.upper()}_UNIVERSE",
            "expr",
            f"Total{universe.title()}JobsRunning < {most}",
            f"Whether a job of the {universe} universe may start. TARGET is the job, and the total "
            "is that of its owner on the machine that submitted it.",
        )
        for universe, most in (("local", 200), ("scheduler", 500))
    ),
    Knob(
        "MAX_HISTORY_JOBS",
        "int",
        "1000000",
        "How many of the latest finished jobs a schedd remembers. While its queue file takes "
        "over half of its volume, it forgets the oldest, down to 1,000.",
        minimum=1,
    ),
    Knob(
        "UNFETCHED_EVENT_LIFETIME",
        "int",
        "2592000",
        "Seconds for which events wait for a courier that has no job left in the queue.",
        minimum=1,
    ),
    Knob(
        "SCHEDD_RESERVED_DISK",
        "int",
        "64",
        "MiB of the schedd's volume that the spool leaves free for the queue.",
        minimum=0,
    ),
    Knob(
        "SPOOL_OWNER_QUOTA",
        "float",
        "0.75",
        "The share that one user may take of the spool's room that other users leave.",
        minimum=0.01,
        maximum=1,
    ),
    Knob(
        "PERIODIC_EXPR_INTERVAL",
        "int",
        "2",
        "Seconds between evaluations of periodic expressions, or more in a long queue; 0 is never.",
        minimum=0,
    ),
    lenient("JOB_TRANSFORM_NAMES", "list", "", "The transforms that edit each new job, in order."),
    lenient("JOB_TRANSFORM_*", "text", "", "A transform's commands."),
    lenient("SUBMIT_REQUIREMENT_NAMES", "list", "", "The rules that each new job must then meet."),
    lenient("SUBMIT_REQUIREMENT_*", "expr", "", "A rule. TARGET is the job."),
    lenient("SUBMIT_REQUIREMENT_*_REASON", "expr", "", "What the user is told if a job breaks it."),
    lenient("SUBMIT_REQUIREMENT_*_IS_WARNING", "bool", "", "If true, the rule only warns."),
    *_periodic("HOLD", "held"),
    *_periodic("RELEASE", "released, unless a person held them"),
    *_periodic("REMOVE", "removed"),
    *_periodic("VACATE", "stopped and queued again"),
)
