"""Knobs that every daemon reads."""

from condorpool.config.knob import Knob

KNOBS = (
    Knob(
        "UID_DOMAIN", "text", "condorpool", "The domain in users' full names, as in `ann@DOMAIN`."
    ),
    Knob(
        "FILESYSTEM_DOMAIN",
        "text",
        "",
        "Names a file system that workers share with submitters. A job with "
        "`should_transfer_files = NO` runs in place there, as do all jobs of a submitter that sets "
        "`_CONDOR_FILESYSTEM_DOMAIN`.",
    ),
    Knob(
        "LOG_LEVEL",
        "text",
        "info",
        "The least severe events that a daemon logs.",
        choices=("debug", "info", "warning", "error"),
    ),
    Knob("LOG_JSON", "bool", "false", "Log each event as a JSON object."),
    Knob(
        "MAX_FILE_DESCRIPTORS",
        "int",
        "0",
        "The most files and sockets that a daemon may have open; 0 is the system's hard limit.",
        minimum=0,
    ),
    Knob(
        "*_MAX_FILE_DESCRIPTORS",
        "int",
        "0",
        "The same for one kind of daemon, as in `COLLECTOR_MAX_FILE_DESCRIPTORS`.",
        minimum=0,
    ),
)
