"""`use CATEGORY : TEMPLATE`, HTCondor's names for ready-made pieces of configuration."""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from condorpool.macros import Command, MacroError
from condorpool.macros.place import excerpt


class Template(NamedTuple):
    """The knobs that a template sets, or else why it needs to set none."""

    knobs: dict[str, str] = {}
    needless_because: str = ""
    argument: str | None = None
    """What `$(1)` stands for in the knobs unless the line says; None if it takes no argument."""

    def given(self, argument: str) -> "Template":
        value = argument or self.argument or ""
        return self._replace(knobs={k: v.replace("$(1)", value) for k, v in self.knobs.items()})


_RUNTIME_LIMIT: Final = Template(
    {"PREEMPT": "$(ActivationTimer) > ($(1)) || ($(PREEMPT))"}, argument="86400"
)

TEMPLATES: Final = {
    "ROLE : *": Template(needless_because="the operator decides which daemons run where"),
    "SECURITY : *": Template(needless_because="every connection is mutual TLS with roles"),
    "FEATURE : GPUs": Template(needless_because="workers always discover their GPUs"),
    "FEATURE : GPUsMonitor": Template(needless_because="workers always discover their GPUs"),
    "FEATURE : PartitionableSlot": Template({"NUM_SLOTS": "0"}),
    "FEATURE : StaticSlots": Template(
        {"NUM_SLOTS": "($(NUM_CPUS)) ? ($(NUM_CPUS)) : $(DETECTED_CPUS)"}
    ),
    "POLICY : Always_Run_Jobs": Template({"START": "true", "PREEMPT": "false"}),
    "POLICY : Limit_Job_Runtimes": _RUNTIME_LIMIT,
    "POLICY : Preempt_If_Runtime_Exceeds": _RUNTIME_LIMIT,
    "POLICY : Preempt_If": Template({"PREEMPT": "($($(1))) || ($(PREEMPT))"}, argument=""),
    "POLICY : Hold_If_Memory_Exceeded": Template({"ENFORCE_MEMORY_LIMIT": "true"}),
    "POLICY : Hold_If_Disk_Exceeded": Template({"ENFORCE_DISK_LIMIT": "true"}),
}
_BY_KEY: Final = {name.lower(): template for name, template in TEMPLATES.items()}
_USE: Final = r"(?i)@?use\s+(\w+)\s*:\s*(\w.*)"
_CALL: Final = r"(\w++)\s*+(\((?:[^()]|\([^()]*+\))*+\))?"
_WHOLE_WORKER: Final = r"(?i)PartitionableSlot\(\s*\d+\s*(,\s*100%\s*)?\)"
"""These arguments only spell out the default."""


def templates_used(line: Command) -> Iterator[tuple[str, Template]]:
    """The templates that a `use` line names. Any other line is refused."""
    found = re.fullmatch(_USE, line.text)
    if found is None:
        raise MacroError(f"expected NAME = value, found {excerpt(line.text)}", line.place)
    category = found[1].upper()
    for option, arguments in re.findall(_CALL, found[2]):
        name = f"{category} : {option}"
        template, argument = _BY_KEY.get(name.lower()), arguments[1:-1].strip()
        if template and template.argument is not None:
            template = template.given(argument)
        elif argument and not re.fullmatch(_WHOLE_WORKER, option + arguments):
            template = None
        template = template or _BY_KEY.get(f"{category.lower()} : *")
        if template is None:
            cause = f"'use {name}{arguments}' is not supported; set the knobs themselves"
            raise MacroError(cause, line.place)
        yield f"use {name}", template
