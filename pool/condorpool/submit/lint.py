"""Warnings about values that are valid, also in HTCondor, but seldom do what was meant.

The first job of a batch stands for all, since a mistake is made in the line and not in an item.
"""

from collections.abc import Callable

from condorpool.classad import Expr, Stored
from condorpool.submit.batch import Batch, Setting
from condorpool.submit.notes import Notes
from condorpool.util.patterns import lazy_pattern
from condorpool.util.suggest import nearest

_ESCAPED = lazy_pattern(r"\\.")
_SHELL_HOME = lazy_pattern(r"(?:^|[,=])\s*(?:~|\$HOME|\$\{HOME\})/")
_CLOSE = 0.9
"""Stricter than for commands, since many real attributes are much alike."""
_GAINED = """ExitCode ExitSignal HoldReason HoldReasonCode HoldReasonSubCode NumHolds MemoryUsage
    NumShadowStarts JobRunCount EnteredCurrentStatus JobStartDate JobCurrentStartDate CurrentTime
    ResidentSetSize DiskUsage QDate CompletionDate LastRemoteWallClockTime RequestGPUs"""
"""What policy mostly reads, of the attributes that a job gains once it is queued."""


def warn_of_mistakes(batch: Batch, notes: Notes) -> None:
    for setting in batch.settings:
        name, text = setting.command.name, setting.texts[0]
        doubts = [doubt(setting.values[0]) for doubt, names in _DOUBTS if name in names.split()]
        if name.startswith(("periodic_", "on_exit_", "retry_until", "leave_in_queue")):
            doubts.append(_misspelt_attribute(setting, batch))
        for doubt in filter(None, doubts if text else ()):
            notes.warn(setting.place, f"{setting.line(text)}: {doubt}")


def _quoted(value: Stored) -> str | None:
    return "in quotes this is only text; leave them out" if isinstance(value, str) else None


def _shell_home(value: Stored) -> str | None:
    return "no shell reads this; write $ENV(HOME)" if _SHELL_HOME.search(str(value)) else None


def _wildcard(value: Stored) -> str | None:
    return "a * is no wildcard here; name each file, or a directory" if "*" in str(value) else None


def _remaps(value: Stored) -> str | None:
    pairs = filter(str.strip, _ESCAPED.sub("", str(value)).split(";"))
    if any(pair.count("=") != 1 for pair in pairs):
        return 'the form is "NAME = NEW; NAME = NEW"'
    return None


def _yes_or_no(value: Stored) -> str | None:
    if str(value).lower() in ("yes", "no"):
        return "this names a variable; write true or false"
    return None


def _misspelt_attribute(setting: Setting, batch: Batch) -> str | None:
    value = setting.values[0]
    if not isinstance(value, Expr):
        return None
    known = [*_GAINED.split(), *batch.columns.names()]
    for name in sorted(frozenset().union(*value.references()) - set(map(str.lower, known))):
        if meant := nearest(name, known, _CLOSE):
            return f"a job has no attribute {name}. Did you mean {meant}?"
    return None


_DOUBTS: tuple[tuple[Callable[[Stored], str | None], str], ...] = (
    (_quoted, "request_cpus request_memory request_disk request_gpus requirements rank"),
    (_quoted, "periodic_hold periodic_release periodic_remove on_exit_hold on_exit_remove"),
    (_shell_home, "output error log output_directory transfer_output_remaps transfer_input_files"),
    (_wildcard, "transfer_input_files transfer_output_files transfer_checkpoint_files"),
    (_remaps, "transfer_output_remaps"),
    (_yes_or_no, "getenv"),
)
