"""From a batch's commands to its jobs' ads.

In rising order of precedence: defaults, the attribute that each command gives, the derivations,
the pool's `SUBMIT_ATTRS`, and `+Attribute`.
"""

import re

from condorpool.classad import Attrs
from condorpool.config.knobs.submit import ATTRIBUTE_LISTS
from condorpool.submit import containers, direct, in_place, policy, program, resources
from condorpool.submit.batch import Batch
from condorpool.submit.commands import is_custom_attribute
from condorpool.submit.context import Context
from condorpool.submit.notes import Notes, SubmitError
from condorpool.submit.values import expression
from condorpool.util.patterns import lazy_pattern

NULL_FILE = "/dev/null"

_ATTRIBUTE = lazy_pattern(r"[A-Za-z_]\w*", re.A)
_SET_BY_THE_SCHEDD = {"clusterid", "procid"}

_NEW_JOB: Attrs = {
    "MyType": "Job",
    "TargetType": "Machine",
    "In": NULL_FILE,
    "Out": NULL_FILE,
    "Err": NULL_FILE,
    "JobPrio": 0,
    "LeaveJobInQueue": False,
    "ExitBySignal": False,
    **dict.fromkeys(("MinHosts", "MaxHosts"), 1),
    **dict.fromkeys(("NumJobStarts", "NumJobCompletions", "NumRestarts", "NumSystemHolds"), 0),
    **dict.fromkeys(("CommittedTime", "CumulativeSuspensionTime"), 0),
    **dict.fromkeys(("RemoteWallClockTime", "RemoteUserCpu", "RemoteSysCpu"), 0.0),
}

_DERIVATIONS = (
    program.universe,
    program.shared_inputs,
    program.executable,
    program.directory,
    containers.image,
    direct.plugins,
    direct.credential_files,
    program.user_log,
    program.inherited_environment,
    program.transfer_mode,
    policy.status,
    policy.retries,
    policy.checkpoints,
    policy.accounting,
    policy.concurrency,
    policy.deferral,
    resources.gpus,
    resources.memory_retries,
    resources.disk_retries,
    resources.rank,
)
"""Each may read the attributes that those before it give."""


def fill_in(batch: Batch, notes: Notes) -> None:
    """Put all attributes of the batch's jobs in its columns."""
    columns, config = batch.columns, batch.context.config
    columns.put_all(_NEW_JOB | _defaults(batch.context))
    for setting in batch.settings:
        attribute = setting.command.attribute
        if attribute is None:
            continue
        if not _ATTRIBUTE.fullmatch(attribute) or attribute.lower() in _SET_BY_THE_SCHEDD:
            raise SubmitError(f"{setting.place}: a job cannot set an attribute {attribute!r}")
        if is_custom_attribute(setting.name):
            columns.force(attribute, setting.values)
        else:
            columns.put(attribute, setting.values)
    for name in (word.lstrip("+") for knob in ATTRIBUTE_LISTS for word in config.words(knob)):
        if config.lenient_expr(name):
            columns.force(name, (expression(config.text(name)),))
    for derivation in _DERIVATIONS:
        batch.derive(derivation)
    in_place.settle(batch, notes)
    batch.derive(resources.requirements)


def _defaults(context: Context) -> Attrs:
    """Default requests stay expressions. By that a worker knows that the user promised nothing."""
    config = context.config
    return {
        "FileSystemDomain": context.filesystem_domain,
        "ShouldTransferFiles": config.text("SUBMIT_DEFAULT_SHOULD_TRANSFER_FILES").upper(),
        "RequestCpus": expression(config.text("JOB_DEFAULT_REQUESTCPUS") or "1"),
        "RequestMemory": config.expr("JOB_DEFAULT_REQUESTMEMORY"),
        "RequestDisk": config.expr("JOB_DEFAULT_REQUESTDISK"),
    }
