"""The table of submit commands: for each, how its text is read and which attribute it becomes.

A command that this pool cannot carry out is in the table too, with what to tell the user.
"""

from typing import NamedTuple

from condorpool.classad import Stored
from condorpool.submit import values
from condorpool.submit.values import (
    KIB,
    MIB,
    Read,
    amount,
    boolean,
    expression,
    file_list,
    integer,
    one_of,
    signal,
    size_in,
    text,
    unquoted,
)


class Unsupported(NamedTuple):
    """Why a command has no effect here, and whether a job may run all the same."""

    reason: str
    harmless: bool = False


class Command(NamedTuple):
    """A submit command: its name, how its text is read, and the attribute that it sets."""

    name: str
    attribute: str | None
    """None where the command only takes part in a derivation."""
    read: Read
    aliases: str | None = None
    """Its other names, between spaces. By default, as in HTCondor, the attribute's name is one."""
    unsupported: Unsupported | None = None
    asks_nothing: Stored = False
    """The one value with which a lacking command is fulfilled."""

    def names(self) -> list[str]:
        """In lower case. If a description has several of them, the first counts."""
        aliases = (self.attribute or "") if self.aliases is None else self.aliases
        return f"{self.name} {aliases}".lower().split()


UNIVERSES = {
    "vanilla": 5,
    "docker": 5,
    "container": 5,
    "scheduler": 7,
    "grid": 9,
    "java": 10,
    "parallel": 11,
    "local": 12,
    "vm": 13,
}

_CREDENTIALS = Unsupported("this pool issues no tokens; name a token with scitokens_file")
_WRAPPER = Unsupported(
    "this is not supported here; call it from a script that also runs the program"
)
_UNSUPPORTED = Unsupported("this is not supported here")
_NO_EFFECT = Unsupported("this has no effect here", harmless=True)
_NO_MAIL = Unsupported("this has no effect: the pool sends no mail", harmless=True)
_ENCRYPTED = Unsupported("this has no effect: all files travel encrypted", harmless=True)
_PLAIN_LOG = Unsupported("this has no effect: the user log is plain text", harmless=True)
_ALWAYS_RUNS = Unsupported(
    "this has no effect: the job runs even if its outputs are up to date", harmless=True
)
_NOT_LOGGED = Unsupported(
    "this has no effect: the user log has the usual fields only", harmless=True
)

_universe = one_of({name: name for name in UNIVERSES}, "one of " + ", ".join(UNIVERSES))
_should_transfer = one_of(
    {"yes": "YES", "true": "YES", "no": "NO", "false": "NO", "if_needed": "IF_NEEDED"},
    "YES, NO or IF_NEEDED",
)
_when_to_transfer = one_of(
    {when.lower(): when for when in ("ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS")}
    | {"always": "ON_EXIT_OR_EVICT", "never": None},
    "ON_EXIT, ON_EXIT_OR_EVICT or ON_SUCCESS",
)
_notification = one_of(
    {"never": 0, "always": 1, "complete": 2, "error": 3, "start": 4},
    "Never, Always, Complete, Error or Start",
)


def _boolean_or_auto(value: str) -> Stored:
    return "auto" if value.lower() == "auto" else boolean(value)


_PROGRAM = (
    Command("initialdir", None, text, "Iwd initial_dir job_iwd"),
    Command("remote_initialdir", "RemoteIwd", text),
    Command("universe", None, _universe, "JobUniverse"),
    Command("executable", None, text, "Cmd"),
    Command("arguments", "Args", values.old_arguments),
    Command("arguments", "Arguments", values.new_arguments, "Args"),
    Command("shell", "Arguments", values.shell_arguments, ""),
    Command("environment", "Environment", values.environment, "Env"),
    Command("getenv", None, text, "get_env"),
    Command("input", "In", text, "stdin"),
    Command("output", "Out", text, "stdout"),
    Command("error", "Err", text, "stderr"),
    Command("log", None, text, "UserLog"),
    Command("batch_name", "JobBatchName", unquoted),
    Command("batch_id", "JobBatchId", unquoted),
    Command("description", "JobDescription", text),
    Command("project_name", "ProjectName", text),
    Command("submit_event_notes", "SubmitEventNotes", text),
    Command("submit_event_user_notes", "SubmitEventUserNotes", text),
)

_FILES = (
    Command("should_transfer_files", "ShouldTransferFiles", _should_transfer),
    Command("when_to_transfer_output", None, _when_to_transfer, "WhenToTransferOutput"),
    Command("transfer_executable", "TransferExecutable", values.unless_false),
    Command("transfer_input", "TransferIn", boolean),
    Command("transfer_output", "TransferOut", boolean),
    Command("transfer_error", "TransferErr", boolean),
    Command("transfer_input_files", "TransferInput", file_list, "TransferInputFiles"),
    Command("transfer_common_input", None, file_list, "CommonInputFiles"),
    Command("public_input_files", None, file_list, "PublicInputFiles"),
    Command("transfer_output_files", "TransferOutput", file_list, "TransferOutputFiles"),
    Command("transfer_output_remaps", "TransferOutputRemaps", unquoted),
    Command("output_directory", "OutputDirectory", text),
    Command("transfer_checkpoint_files", "TransferCheckpoint", text),
    Command("preserve_relative_paths", "PreserveRelativePaths", boolean),
    Command("stream_output", "StreamOut", boolean),
    Command("stream_error", "StreamErr", boolean),
    Command("checkpoint_exit_code", "SuccessCheckpointExitCode", integer),
    Command("max_transfer_input_mb", "MaxTransferInputMB", expression),
    Command("max_transfer_output_mb", "MaxTransferOutputMB", expression),
    Command("skip_filechecks", None, text),
)

_DIRECT = (
    Command("output_destination", "OutputDestination", unquoted),
    Command("checkpoint_destination", "CheckpointDestination", unquoted),
    Command("transfer_plugins", "TransferPlugins", unquoted),
    Command("aws_access_key_id_file", "EC2AccessKeyId", text, "s3_access_key_id_file"),
    Command("aws_secret_access_key_file", "EC2SecretAccessKey", text, "s3_secret_access_key_file"),
    Command("aws_region", "AWSRegion", text),
    Command("x509userproxy", None, text),
    Command("use_x509userproxy", None, boolean),
    Command("scitokens_file", None, text, "ScitokensFile"),
    Command("use_scitokens", None, _boolean_or_auto, "use_scitoken"),
)

_RESOURCES = (
    Command("requirements", None, expression),
    Command("rank", "Rank", expression, "preferences"),
    Command("request_cpus", "RequestCpus", amount),
    Command("request_memory", "RequestMemory", size_in(MIB)),
    Command("request_disk", "RequestDisk", size_in(KIB)),
    Command("request_gpus", "RequestGPUs", amount),
    Command("require_gpus", None, expression, "RequireGPUs"),
    Command("gpus_minimum_capability", None, expression, "GPUsMinCapability"),
    Command("gpus_maximum_capability", None, expression, "GPUsMaxCapability"),
    Command("gpus_minimum_memory", None, size_in(MIB), "GPUsMinMemory"),
    Command("gpus_minimum_runtime", None, values.runtime_version, "GPUsMinRuntime"),
    Command("retry_request_memory", None, text),
    Command("retry_request_memory_increase", None, text),
    Command("retry_request_memory_max", None, size_in(MIB)),
    Command("retry_request_disk", None, text),
    Command("image_size", "ImageSize", size_in(KIB)),
    Command("disk_usage", "DiskUsage", size_in(KIB)),
    Command("priority", "JobPrio", integer, "JobPrio prio"),
    Command("accounting_group", None, values.submitter_name, "AccountingGroup"),
    Command("accounting_group_user", None, values.submitter_name, "AcctGroupUser"),
    Command("nice_user", None, boolean, "NiceUser"),
    Command("concurrency_limits", "ConcurrencyLimits", values.concurrency_limits, ""),
    Command("max_idle", "JobMaterializeMaxIdle", integer, "materialize_max_idle"),
    Command("max_materialize", "JobMaterializeLimit", integer),
)

_POLICY = (
    Command("job_machine_attrs", "JobMachineAttrs", text),
    Command("job_machine_attrs_history_length", "JobMachineAttrsHistoryLength", integer),
    Command("noop_job", "IsNoopJob", expression),
    Command("noop_job_exit_code", "NoopJobExitCode", expression),
    Command("noop_job_exit_signal", "NoopJobExitSignal", expression),
    Command("hold", None, boolean),
    Command("periodic_hold", "PeriodicHold", expression),
    Command("periodic_hold_reason", "PeriodicHoldReason", expression),
    Command("periodic_hold_subcode", "PeriodicHoldSubCode", expression),
    Command("periodic_release", "PeriodicRelease", expression),
    Command("periodic_remove", "PeriodicRemove", expression),
    Command("periodic_vacate", "PeriodicVacate", expression),
    Command("on_exit_hold", "OnExitHold", expression),
    Command("on_exit_hold_reason", "OnExitHoldReason", expression),
    Command("on_exit_hold_subcode", "OnExitHoldSubCode", expression),
    Command("on_exit_remove", "OnExitRemove", expression),
    Command("max_retries", "JobMaxRetries", integer),
    Command("success_exit_code", "JobSuccessExitCode", integer),
    Command("retry_until", None, expression),
    Command("leave_in_queue", "LeaveJobInQueue", expression),
    Command("allowed_job_duration", "AllowedJobDuration", expression),
    Command("allowed_execute_duration", "AllowedExecuteDuration", expression),
    Command("job_lease_duration", "JobLeaseDuration", expression),
    Command("kill_sig", "KillSig", signal),
    Command("hold_kill_sig", "HoldKillSig", signal),
    Command("remove_kill_sig", "RemoveKillSig", signal),
    Command("kill_sig_timeout", "KillSigTimeout", integer),
    Command("job_max_vacate_time", "JobMaxVacateTime", expression),
    Command("max_job_retirement_time", "MaxJobRetirementTime", expression),
)

_TIMES = (
    Command("deferral_time", "DeferralTime", values.seconds),
    Command("deferral_window", "DeferralWindow", values.seconds),
    Command("deferral_prep_time", "DeferralPrepTime", values.seconds),
    Command("cron_window", "DeferralWindow", values.seconds, "CronWindow"),
    Command("cron_prep_time", "DeferralPrepTime", values.seconds, "CronPrepTime"),
    Command("cron_minute", "CronMinute", unquoted),
    Command("cron_hour", "CronHour", unquoted),
    Command("cron_day_of_month", "CronDayOfMonth", unquoted),
    Command("cron_month", "CronMonth", unquoted),
    Command("cron_day_of_week", "CronDayOfWeek", unquoted),
)

_SANDBOX_PATH = Unsupported(
    "this has no effect: the job starts in its sandbox, $_CONDOR_SCRATCH_DIR", harmless=True
)
_PULL_SECRET = Unsupported(
    "this has no effect: ask the pool's admin to add your pull secret", harmless=True
)
_CONTAINERS = (
    Command("container_image", "ContainerImage", unquoted),
    Command("docker_image", "DockerImage", unquoted),
    Command("docker_override_entrypoint", "DockerOverrideEntrypoint", boolean),
    Command("transfer_container", "TransferContainer", boolean),
    Command("run_as_owner", "RunAsOwner", boolean),
    Command("container_target_dir", "ContainerTargetDir", unquoted, unsupported=_SANDBOX_PATH),
    Command("docker_send_credentials", "DockerSendCredentials", boolean, unsupported=_PULL_SECRET),
)

_REFUSED = (
    Command(
        "use_oauth_services", "OAuthServicesNeeded", values.word_list, unsupported=_CREDENTIALS
    ),
    Command("vm_type", "JobVMType", text, unsupported=_UNSUPPORTED),
    Command("grid_resource", "GridResource", text, unsupported=_UNSUPPORTED),
    Command("concurrency_limits_expr", "ConcurrencyLimits", expression, "", _UNSUPPORTED),
    Command(
        "encrypt_execute_directory", "EncryptExecuteDirectory", boolean, unsupported=_UNSUPPORTED
    ),
    Command("primary_unix_group", "PrimaryUnixGroup", text, unsupported=_UNSUPPORTED),
    Command("want_io_proxy", "WantIOProxy", boolean),
    Command("tool_daemon_cmd", "ToolDaemonCmd", text, unsupported=_UNSUPPORTED),
    Command(
        "cuda_version", None, text, unsupported=Unsupported("use gpus_minimum_runtime instead")
    ),
)

_HARMLESS = (
    Command("notification", "JobNotification", _notification, unsupported=_NO_MAIL),
    Command("notify_user", "NotifyUser", text, unsupported=_NO_MAIL),
    Command("email_attributes", "EmailAttributes", values.word_list, unsupported=_NO_MAIL),
    Command("encrypt_input_files", "EncryptInputFiles", text, unsupported=_ENCRYPTED),
    Command("encrypt_output_files", "EncryptOutputFiles", text, unsupported=_ENCRYPTED),
    Command("dont_encrypt_input_files", "DontEncryptInputFiles", text, unsupported=_ENCRYPTED),
    Command("dont_encrypt_output_files", "DontEncryptOutputFiles", text, unsupported=_ENCRYPTED),
    Command("job_ad_information_attrs", "JobAdInformationAttrs", text),
    Command("ulog_execute_attrs", "UserLogExecuteEventAttrs", text, unsupported=_NOT_LOGGED),
    Command("submit_event_notes_attrs", "SubmitEventNotesAttrs", text, unsupported=_NOT_LOGGED),
    Command("log_xml", "UserLogUseXML", boolean, unsupported=_PLAIN_LOG),
    Command("skip_if_dataflow", "SkipIfDataflow", boolean, unsupported=_ALWAYS_RUNS),
    Command("machine_count", None, integer, "node_count NodeCount", _NO_EFFECT, 1),
    Command("want_graceful_removal", "WantGracefulRemoval", expression, None, _NO_EFFECT, True),
    Command("want_job_networking", "WantJobNetworking", boolean, None, _NO_EFFECT, True),
    Command(
        "erase_output_and_error_on_restart",
        "EraseOutputAndErrorOnRestart",
        boolean,
        unsupported=_NO_EFFECT,
        asks_nothing=True,
    ),
    *(
        Command(name, attribute, read, unsupported=_NO_EFFECT)
        for name, attribute, read in (
            ("manifest", "ManifestDesired", boolean),
            ("manifest_dir", "ManifestDir", text),
            ("on_evict_checks", None, text),
            ("stream_input", "StreamIn", boolean),
            ("coresize", "CoreSize", integer),
            ("stack_size", "StackSize", expression),
            ("load_profile", "LoadProfile", boolean),
            ("keep_claim_idle", "KeepClaimIdle", expression),
            ("next_job_start_delay", "NextJobStartDelay", expression),
            ("match_list_length", "LastMatchListLength", integer),
            ("jobset", "JobSetName", unquoted),
            ("dagman_log", None, text),
            ("starter_debug", "JobStarterDebug", unquoted),
            ("starter_log", "JobStarterLog", unquoted),
            ("rendezvousdir", None, text),
            ("copy_to_spool", None, boolean),
            ("jar_files", "JarFiles", text),
            ("docker_network_type", "DockerNetworkType", text),
            ("docker_pull_policy", "DockerPullPolicy", text),
            ("container_service_names", "ContainerServiceNames", text),
            ("container_is_common", "ContainerIsCommon", boolean),
            ("mount_under_scratch", "MountUnderScratch", unquoted),
        )
    ),
)

COMMANDS = (
    _PROGRAM + _FILES + _DIRECT + _RESOURCES + _POLICY + _TIMES + _CONTAINERS + _REFUSED + _HARMLESS
)
"""In the order in which they are read. Where two give the same attribute, the later wins."""

MISTAKEN = {
    "request_cpu": "request_cpus",
    "request_gpu": "request_gpus",
    "request_gpu_memory": "gpus_minimum_memory",
    "request_gpus_memory": "gpus_minimum_memory",
}
"""Common mistakes, which would otherwise ask for a custom resource that no worker has."""

_POSITIONS: dict[str, list[int]] = {}
for _position, _command in enumerate(COMMANDS):
    for _name in _command.names():
        _POSITIONS.setdefault(_name, []).append(_position)

_LACKING_ATTRIBUTES = {
    "precmd": Command("PreCmd", None, text, unsupported=_WRAPPER),
    "postcmd": Command("PostCmd", None, text, unsupported=_WRAPPER),
    **{c.attribute.lower(): c for c in _REFUSED if c.attribute and c.aliases != ""},
}


def commands_among(names: list[str]) -> list[Command]:
    """The commands that these macros are: from the table, custom resources, and `+Attribute`."""
    positions = {position for name in names for position in _POSITIONS.get(name.lower(), ())}
    custom = (_custom(name) for name in names if name.lower() not in _POSITIONS)
    return [*(COMMANDS[position] for position in sorted(positions)), *filter(None, custom)]


def is_custom_attribute(name: str) -> bool:
    return name[:3].lower() == "my."


def _custom(name: str) -> Command | None:
    if is_custom_attribute(name):
        command = Command(name, name[3:], expression, "")
        if lacking := _LACKING_ATTRIBUTES.get(name[3:].lower()):
            return command._replace(
                unsupported=lacking.unsupported, asks_nothing=lacking.asks_nothing
            )
        return command
    prefix, _, resource = name.partition("_")
    is_resource = prefix.lower() == "request" and len(resource) > 1 and resource[0] != "_"
    if is_resource and name.lower() not in MISTAKEN:
        return Command(name, "Request" + resource, amount, "")
    return None
