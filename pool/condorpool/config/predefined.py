"""The macros that HTCondor's config files expect to exist without being defined."""

import os
from collections.abc import Callable
from typing import Final

CONSTANTS: Final = {
    "minute": "60",
    "hour": "(60 * $(MINUTE))",
    "statetimer": "(time() - EnteredCurrentState)",
    "activitytimer": "(time() - EnteredCurrentActivity)",
    "activationtimer": "ifThenElse(JobStart =!= undefined, (time() - JobStart), 0)",
    "opsys": "LINUX",
    "islinux": "true",
    "iswindows": "false",
}


def _cpus() -> str:
    return str(os.cpu_count() or 1)


def _memory() -> str:
    return str(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20)


# These differ from one daemon to the next, and are read where the value is used.
HOST_FACTS: Final[dict[str, Callable[[], str]]] = {
    "full_hostname": lambda: os.uname().nodename,
    "hostname": lambda: os.uname().nodename.partition(".")[0],
    "arch": lambda: os.uname().machine.replace("x86_64", "X86_64"),
    "detected_cpus": _cpus,
    "detected_cores": _cpus,
    "detected_cpus_limit": _cpus,
    "detected_memory": _memory,
}
