"""HTCondor-style high-throughput computing.

    import condorpool

    pool = condorpool.connect()
    for event in pool.submit("job.sub").events():
        print(event.job, event.kind)

Each name is imported when first used, since every command and daemon passes through here.
"""

TYPE_CHECKING = False  # as in `typing`, which is itself slow to import
if TYPE_CHECKING:
    from condorpool.classad import ClassAd, Expr
    from condorpool.client.executor import Executor, JobFailed
    from condorpool.client.pool import Pool, connect
    from condorpool.client.submission import Submission
    from condorpool.errors import Error
    from condorpool.job import Status
    from condorpool.job.events import EventKind
    from condorpool.submit import Description
    from condorpool.userlog.reader import JobEvent, follow

__all__ = [
    "ClassAd",
    "Description",
    "Error",
    "EventKind",
    "Executor",
    "Expr",
    "JobEvent",
    "JobFailed",
    "Pool",
    "Status",
    "Submission",
    "connect",
    "follow",
]

_MODULES = {
    "ClassAd": "classad",
    "Description": "submit",
    "Error": "errors",
    "EventKind": "job.events",
    "Executor": "client.executor",
    "Expr": "classad",
    "JobEvent": "userlog.reader",
    "JobFailed": "client.executor",
    "Pool": "client.pool",
    "Status": "job",
    "Submission": "client.submission",
    "connect": "client.pool",
    "follow": "userlog.reader",
}

if not TYPE_CHECKING:  # so that a type checker still finds a misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(f"{__name__}.{_MODULES[name]}", fromlist=[name]), name)
