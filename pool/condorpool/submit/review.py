"""Checks of commands that parse: which of them are refused, and which get a warning."""

from condorpool.job.in_place import IN_PLACE_ATTRIBUTES, runs_in_place
from condorpool.submit.batch import Batch, Setting
from condorpool.submit.containers import review_images
from condorpool.submit.direct import review_urls
from condorpool.submit.lint import warn_of_mistakes
from condorpool.submit.notes import Notes
from condorpool.submit.program import MOVING_OUTPUTS
from condorpool.submit.resources import GPU_COMMANDS
from condorpool.submit.typos import meant_command

_TINY = {"request_memory": (32, "MiB"), "request_disk": (1024, "KiB")}
"""Below these, a bare number was most likely meant in larger units."""

_TAKEN_AS_TYPED = {"input", "output", "error", "log", "arguments", "batch_name", "initialdir"}


def review(batch: Batch, notes: Notes) -> None:
    for setting in batch.settings:
        name = setting.command.name
        _lack(setting, notes)
        if name == "universe":
            _universe(setting, notes)
        elif name == "transfer_executable" and setting.texts[0].lower() in ("no", "0"):
            notes.warn(
                setting.place, f"{setting.line(setting.texts[0])} counts as true; write false"
            )
        elif name in _TINY:
            _tiny_request(setting, notes)
        elif name.lower().startswith("request_") and (meant := meant_command(name)):
            notes.warn(setting.place, f"{name} asks for a custom resource. Did you mean {meant}?")
        elif name in GPU_COMMANDS and not any(batch.columns.get("RequestGPUs")):
            notes.warn(setting.place, f"{setting.name} has no effect without request_gpus")
        if name in _TAKEN_AS_TYPED and " # " in setting.texts[0]:
            notes.warn(
                setting.place,
                f"{setting.line(setting.texts[0])}: the # and what follows are part of the value; "
                "a comment must be on a line of its own",
            )
    _overruled_by_shell(batch, notes)
    _lost_in_place(batch, notes)
    _dagman(batch, notes)
    review_images(batch, notes)
    review_urls(batch, notes)
    warn_of_mistakes(batch, notes)


def _lack(setting: Setting, notes: Notes) -> None:
    if unsupported := setting.command.unsupported:
        say = notes.warn if unsupported.harmless else notes.refuse
        for text, value in setting.distinct():
            if value != setting.command.asks_nothing:
                say(setting.place, f"{setting.line(text)}: {unsupported.reason}")
                return


def _universe(setting: Setting, notes: Notes) -> None:
    for text, name in setting.distinct():
        if name not in ("vanilla", "docker", "container", "local", "scheduler"):
            notes.refuse(
                setting.place,
                f"{setting.line(text)}: only the vanilla, container, docker, local and scheduler "
                "universes run here",
            )


def _dagman(batch: Batch, notes: Notes) -> None:
    """`condor_submit`, the bindings and DAGs start the DAG of such a file, and ignore this."""
    setting = batch.setting("executable")
    if setting and setting.texts[0].rpartition("/")[2] == "condor_dagman" and batch.is_local:
        notes.refuse(setting.place, "this describes a DAG: give the file to condor_submit")


def _tiny_request(setting: Setting, notes: Notes) -> None:
    least, unit = _TINY[setting.command.name]
    for text, value in setting.distinct():
        if text[-1].isdigit() and isinstance(value, int) and 0 < value < least:
            notes.warn(
                setting.place,
                f"{setting.line(text)} is only {value} {unit}. Give a unit, as in {text}GB",
            )


def _overruled_by_shell(batch: Batch, notes: Notes) -> None:
    shell = batch.setting("shell")
    for name in ("executable", "arguments") if shell and any(shell.texts) else ():
        if (setting := batch.setting(name)) and any(setting.texts):
            notes.warn(setting.place, f"{setting.name} has no effect, since shell is given")


def _lost_in_place(batch: Batch, notes: Notes) -> None:
    """No file travels for a job in its submit directory, so none gets another name or place."""
    if not any(map(runs_in_place, batch.distinct_ads(IN_PLACE_ATTRIBUTES))):
        return
    lost = [s for name in MOVING_OUTPUTS if (s := batch.setting(name)) and any(s.texts)]
    if inputs := batch.setting("transfer_input_files"):
        moving = "://" if any(batch.columns.get("PreserveRelativePaths")) else "/"
        lost += [inputs] if any(moving in text for text in inputs.texts) else []
    advice = "" if lost and batch.is_local else ". For a sandbox, add should_transfer_files = YES"
    for setting in lost:
        notes.warn(
            setting.place,
            f"{setting.name} has no effect, since the job runs in the submit directory{advice}",
        )
