"""Who submits, where and when: all that a description's jobs depend on, besides files."""

import os
import time
from collections.abc import Mapping
from typing import NamedTuple

from condorpool.config import Config
from condorpool.job.volumes import Volumes

_ARCHITECTURES = {"x86_64": "X86_64", "arm64": "aarch64"}


class Context(NamedTuple):
    """The submitter, directory, environment, time and config of one submit."""

    owner: str
    cwd: str
    environ: Mapping[str, str]
    filesystem_domain: str
    now: float
    config: Config
    allow_crlf_script: bool = False
    check_files: bool = True
    max_jobs: int | None = None
    """A lower limit than the pool's, as from `-maxjobs`."""
    shared_volumes: Volumes | None = None
    """All that this machine shares with workers; None if it does not say."""
    has_pool: bool = True
    """False where a description is only read, so that nothing is known of any worker."""


def predefined_macros(context: Context, submit_file: str) -> dict[str, str]:
    """What macros stand for where neither the description nor a queue statement sets them."""
    system = os.uname()
    today = time.localtime(context.now)
    return {
        "arch": _ARCHITECTURES.get(system.machine, system.machine),
        "opsys": "MACOS" if system.sysname == "Darwin" else system.sysname.upper(),
        "islinux": str(int(system.sysname == "Linux")),
        "iswindows": "0",
        "submit_file": submit_file,
        "submit_time": str(int(context.now)),
        "year": str(today.tm_year),
        "month": f"{today.tm_mon:02}",
        "day": f"{today.tm_mday:02}",
        "node": "",
        "jobid": "$(ClusterId).$(ProcId)",
        "joblistid": "$(ClusterId)",
        "request_cpus": "$(RequestCpus)",
        "request_memory": "$(RequestMemory)",
        **dict.fromkeys(("cluster", "clusterid"), "1"),
        **dict.fromkeys(("process", "procid", "step", "row", "itemindex"), "0"),
    }
