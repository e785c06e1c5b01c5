"""Knobs of the collector, and of how daemons reach it."""

from condorpool.config.knob import Knob

KNOBS = (
    Knob(
        "UPDATE_COLLECTOR_WITH_TCP",
        "bool",
        "true",
        "If false, an update that fits one datagram goes by UDP. Losses are repaired over TCP.",
    ),
    Knob(
        "WANT_UDP_COMMAND_SOCKET",
        "bool",
        "true",
        "If false, shards open no UDP socket, and their addresses say `noUDP`.",
    ),
    Knob(
        "COLLECTOR_HOST",
        "text",
        "",
        "The pool supplies the address. If this ends in `?noUDP`, updates always go by TCP.",
    ),
    Knob(
        "CCB_HEARTBEAT_INTERVAL",
        "float",
        "5",
        "Seconds between heartbeats to a shard. Keep it well below any NAT's idle time-out. "
        "After three are missed, the daemon's ads are removed.",
        minimum=0.1,
    ),
    Knob(
        "CLASSAD_LIFETIME",
        "int",
        "900",
        "Seconds that an ad from `condor_advertise` lasts, unless it sets `ClassAdLifetime`.",
        minimum=1,
    ),
)
