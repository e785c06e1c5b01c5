"""Knobs of a worker."""

from condorpool.config.knob import Knob, lenient

ATTRIBUTE_LISTS = ("STARTD_ATTRS", "STARTD_EXPRS", "SYSTEM_STARTD_ATTRS")
ADVERTISED = {
    "START": "Start",
    "RANK": "Rank",
    "SLOT_WEIGHT": "SlotWeight",
    "MAXJOBRETIREMENTTIME": "MaxJobRetirementTime",
    "MACHINEMAXVACATETIME": "MachineMaxVacateTime",
    **{
        f"MODIFY_REQUEST_EXPR_REQUEST{n.upper()}": f"Consumption{n}"
        for n in ("Cpus", "Memory", "Disk")
    },
}
"""The attribute of a slot that each of these knobs becomes."""
EVICTION = ("PREEMPT", "WANT_HOLD", "WANT_HOLD_REASON", "WANT_HOLD_SUBCODE", "WANT_VACATE", "KILL")
FOR_EACH_SLOT = (*ADVERTISED, *EVICTION, *ATTRIBUTE_LISTS)
"""The knobs that may follow `SLOT1_` or `SLOT_TYPE_1_`."""

_THREAD_VARIABLES = (
    "CUBACORES GOMAXPROCS JULIA_NUM_THREADS MKL_NUM_THREADS NUMEXPR_NUM_THREADS OMP_NUM_THREADS"
    " OMP_THREAD_LIMIT OPENBLAS_NUM_THREADS PYTHON_CPU_COUNT ROOT_MAX_THREADS"
    " TF_LOOP_PARALLEL_ITERATIONS TF_NUM_THREADS"
)

KNOBS = (
    Knob(
        "NUM_CPUS",
        "int",
        "0",
        "Cores that a worker offers; 0 detects them.",
        restart=True,
        minimum=0,
    ),
    Knob(
        "MEMORY", "int", "0", "MiB that a worker offers; 0 detects them.", restart=True, minimum=0
    ),
    Knob(
        "DISK",
        "int",
        "0",
        "KiB of sandbox space that a worker offers; 0 detects them.",
        restart=True,
        minimum=0,
    ),
    Knob(
        "WORKER_OWNER",
        "text",
        "",
        "Whose jobs an on-demand worker runs. The operator sets it.",
        restart=True,
    ),
    Knob(
        "WORKER_IMAGE",
        "text",
        "",
        "The image that an on-demand worker's jobs name. The operator sets it.",
        restart=True,
    ),
    Knob(
        "SHARED_VOLUMES",
        "text",
        "",
        "The volumes that a worker shares with access points, as in `/data, /reference:ro`. "
        "The operator sets it for each group from `spec.sharedVolumes`.",
        restart=True,
    ),
    Knob("RESERVED_MEMORY", "int", "0", "MiB to take off MEMORY.", restart=True, minimum=0),
    Knob("RESERVED_DISK", "int", "0", "MiB to take off DISK.", restart=True, minimum=0),
    Knob(
        "NODE_EVICTION_THRESHOLD",
        "float",
        "15",
        "The percent of its node's disk that a worker leaves free, to avoid eviction.",
        restart=True,
        minimum=0,
        maximum=100,
    ),
    Knob(
        "JOB_TMP_DIRS",
        "list",
        "/dev/shm, /tmp",
        "The emptyDirs of a worker's pod from which it removes what ended jobs have left.",
        restart=True,
    ),
    Knob(
        "MOUNT_UNDER_SCRATCH",
        "list",
        "/tmp, /var/tmp",
        "Directories of which each sandboxed job has its own. In a pod, only these two can be.",
        restart=True,
    ),
    Knob(
        "MOUNT_PRIVATE_DEV_SHM",
        "bool",
        "true",
        "Whether such a job has its own `/dev/shm` too.",
        restart=True,
    ),
    Knob(
        "MACHINE_RESOURCE_*",
        "text",
        "",
        "A resource of your own: how many there are, or a list of their ids.",
        restart=True,
    ),
    Knob(
        "NUM_SLOTS",
        "int",
        "0",
        "Divide a worker evenly into so many static slots; 0 gives one partitionable slot.",
        restart=True,
        minimum=0,
        maximum=4096,
    ),
    Knob(
        "NUM_SLOTS_TYPE_*",
        "int",
        "0",
        "How many slots of this type a worker has.",
        restart=True,
        minimum=0,
        maximum=4096,
    ),
    Knob(
        "SLOT_TYPE_*_PARTITIONABLE",
        "bool",
        "false",
        "Whether slots of this type are partitionable.",
        restart=True,
    ),
    Knob(
        "SLOT_TYPE_*",
        "text",
        "",
        "The size of a slot of this type, such as `cpus=2, memory=25%` or `1/4`.",
        restart=True,
    ),
    Knob(
        "MODIFY_REQUEST_EXPR_REQUESTCPUS", "expr", "RequestCpus", "The cores that a job is given."
    ),
    Knob(
        "MODIFY_REQUEST_EXPR_REQUESTMEMORY",
        "expr",
        "quantize(RequestMemory, {128})",
        "The MiB that a job is given.",
    ),
    Knob(
        "MODIFY_REQUEST_EXPR_REQUESTDISK",
        "expr",
        "quantize(RequestDisk, {1024})",
        "The KiB that a job is given.",
    ),
    Knob("START", "expr", "true", "Whether a worker will start a job."),
    Knob("RANK", "expr", "0", "How much a worker prefers a job."),
    Knob(
        "PREEMPT",
        "expr",
        "false",
        "Whether a worker evicts a job, once it has had its retirement time.",
    ),
    lenient("WANT_HOLD", "expr", "false", "Whether a job that PREEMPT evicts is held."),
    lenient("WANT_HOLD_REASON", "expr", "", "That job's `HoldReason`."),
    lenient("WANT_HOLD_SUBCODE", "expr", "", "That job's `HoldReasonSubCode`."),
    lenient(
        "WANT_VACATE", "expr", "true", "If false, a job that PREEMPT evicts is killed at once."
    ),
    lenient("KILL", "expr", "false", "Whether to kill a job that is still vacating."),
    Knob("SLOT_WEIGHT", "expr", "Cpus", "What a slot counts for in fair share."),
    Knob("STARTD_ATTRS", "list", "", "Macros to advertise as attributes of every slot."),
    lenient("STARTD_EXPRS", "list", "", "More of the same."),
    lenient("SYSTEM_STARTD_ATTRS", "list", "", "More of the same."),
    lenient(
        "STARTD_SLOT_ATTRS",
        "list",
        "",
        "Attributes that slots see of each other, as `Slot2_State`.",
    ),
    lenient(
        "STARTD_JOB_ATTRS", "list", "", "Attributes of a running job that its slot advertises."
    ),
    lenient("STARTD_JOB_EXPRS", "list", "", "More of the same."),
    lenient(
        "STARTD_CRON_JOBLIST", "list", "", "Names of programs whose output joins the slots' ads."
    ),
    *(
        lenient(f"STARTD_CRON_*_{name}", "text", "", meaning)
        for name, meaning in (
            ("EXECUTABLE", "The program's path on the worker."),
            ("ARGS", "Its arguments, written as in a submit file."),
            ("ENV", "Variables to add to the worker's, written as in a submit file."),
            ("CWD", "Its working directory."),
            (
                "MODE",
                "`Periodic`, the default; `OneShot`; or `WaitForExit`, to restart it when it ends.",
            ),
            (
                "PERIOD",
                "The time between its starts, or before its restart: `30`, `30s`, `5m` or `1h`.",
            ),
            ("PREFIX", "Goes before the name of each attribute that it prints."),
            ("SLOTS", "The numbers of the slots that get its attributes; by default, all."),
            ("KILL", "If true, it is killed if it still runs when it is due again."),
            (
                "RECONFIG_RERUN",
                "If true, a `OneShot` runs again whenever the pool's settings change.",
            ),
        )
    ),
    Knob(
        "MAXJOBRETIREMENTTIME",
        "expr",
        "0",
        "Seconds that a job may run before it can be preempted.",
    ),
    Knob(
        "MACHINEMAXVACATETIME",
        "expr",
        "600",
        "The most seconds between a job's kill signal and SIGKILL.",
    ),
    Knob(
        "CLAIM_WORKLIFE",
        "int",
        "1200",
        "Seconds for which a claim takes further jobs; -1 is for ever.",
        minimum=-1,
    ),
    Knob(
        "DRAIN_TIMEOUT",
        "float",
        "3600",
        "Seconds that a draining worker lets its jobs run before it vacates them.",
        minimum=0,
    ),
    Knob(
        "SHUTDOWN_GRACEFUL_TIMEOUT",
        "float",
        "$(DRAIN_TIMEOUT) + 25",
        "Seconds that a worker has after SIGTERM. With less than the default, it vacates at once.",
        minimum=0,
    ),
    Knob(
        "UPDATE_INTERVAL",
        "float",
        "10",
        "Seconds between updates of load and usage figures. Changes of state are sent at once.",
        minimum=0.1,
    ),
    Knob(
        "STARTER_UPDATE_INTERVAL",
        "float",
        "10",
        "Seconds between reports of a running job's usage.",
        minimum=0.1,
    ),
    Knob(
        "STARTER_JOB_ENVIRONMENT",
        "text",
        "",
        "Variables for every job, written like `environment` in a submit file.",
    ),
    Knob(
        "STARTER_NUM_THREADS_ENV_VARS",
        "list",
        _THREAD_VARIABLES,
        "Variables that are set to a job's number of cores.",
    ),
    Knob(
        "JOB_INHERITS_STARTER_ENVIRONMENT",
        "list",
        "PATH, LD_LIBRARY_PATH, LANG",
        "Variables that jobs get from the worker: names, `*` patterns, `!` exceptions, or `true`.",
    ),
    Knob(
        "ENFORCE_MEMORY_LIMIT",
        "bool",
        "true",
        "Hold a job that uses more memory than its slot has.",
    ),
    Knob(
        "ENFORCE_DISK_LIMIT", "bool", "true", "Hold a job whose sandbox outgrows its slot's disk."
    ),
    Knob(
        "MAX_JOB_PROCESSES_PER_CPU",
        "int",
        "2000",
        "Hold a job with more processes and threads than this for each core; 0 is no limit.",
        minimum=0,
    ),
    Knob(
        "INPUT_CACHE_SIZE",
        "int",
        "2048",
        "MiB of input files that a worker keeps for later jobs.",
        minimum=0,
    ),
    Knob(
        "FILETRANSFER_PLUGINS",
        "list",
        "",
        "The full paths of file transfer plugins, for other URLs than file, http(s) and s3.",
        restart=True,
    ),
    Knob(
        "URL_TRANSFER_RETRY_TIME",
        "int",
        "300",
        "Seconds for which an upload, or a download from a busy server, is tried again.",
        minimum=0,
    ),
    Knob(
        "SHADOW_CHECKPROXY_INTERVAL",
        "int",
        "60",
        "Seconds between renewals of a running job's credentials.",
        minimum=1,
    ),
    Knob("ISOLATE_JOBS", "bool", "true", "Isolate jobs as far as the kernel allows.", restart=True),
    Knob(
        "REQUIRE_JOB_ISOLATION",
        "bool",
        "false",
        "A worker that cannot fully isolate jobs runs none.",
    ),
    Knob(
        "REQUIRE_LANDLOCK",
        "bool",
        "false",
        "A worker for all users runs no job without Landlock. True where `spec.users` has several.",
    ),
    Knob(
        "DOCKER",
        "text",
        "podman",
        "Podman's program, for jobs with an image outside Kubernetes. Empty turns it off.",
        restart=True,
    ),
    Knob(
        "SINGULARITY",
        "text",
        "apptainer",
        "Apptainer's program, for jobs with an image outside Kubernetes. Empty turns it off.",
        restart=True,
    ),
    Knob(
        "DOCKER_IMAGE_CACHE_SIZE",
        "int",
        "8",
        "How many images that no job uses a worker keeps, under Podman or Apptainer.",
        restart=True,
        minimum=0,
    ),
    Knob(
        "JOB_HIDDEN_PATHS",
        "text",
        "",
        "Further paths that jobs may not read, separated by commas.",
        restart=True,
    ),
)
