"""The environment that the user gave this process."""

import os
from collections.abc import Mapping
from contextlib import suppress

LOCAL_JOB = "CONDORPOOL_LOCAL_JOB"
"""Marks the processes of a local job, which are killed when it ends."""

_COERCED = ("C.UTF-8", "C.utf8", "UTF-8")
"""What Python sets `LC_CTYPE` to when it starts in the C locale (PEP 538)."""


def own_environment() -> dict[str, str]:
    """`os.environ`, for what is not to end with a local job that this process may be part of."""
    return {name: value for name, value in os.environ.items() if name != LOCAL_JOB}


def users_environment() -> Mapping[str, str]:
    """`own_environment`, without Python's change. Only Linux shows what was there before."""
    environ = own_environment()
    if environ.get("LC_CTYPE") in _COERCED:
        with suppress(OSError), open("/proc/self/environ", "rb") as file:
            pairs = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
            given = {name: value for name, _, value in pairs if name == "LC_CTYPE"}
            return {name: value for name, value in environ.items() if name != "LC_CTYPE"} | given
    return environ
