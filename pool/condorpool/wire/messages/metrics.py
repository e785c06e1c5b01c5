"""What a schedd tells the operator for Prometheus."""

from typing import Literal

from condorpool.wire.identity import Role
from condorpool.wire.message import Record, Request, only

Outcome = Literal["succeeded", "failed", "killed", "removed"]
"""`failed` is by an exit code other than the job's `success_exit_code`; `killed`, by a signal."""

WAIT_BUCKETS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)
"""Seconds. They are stored by value, so never change one."""
OTHERS = "<others>"
"""Stands for the users or groups beyond those that are counted by name."""

Figures = dict[str, float]
"""By a name, to which a colon may add a label's value, as in `finished:failed`. Absent is 0.

Counters: `finished:OUTCOME`, `started`, `wait_seconds`, `allocated_cpu_seconds` and
`used_cpu_seconds`; and only for the whole schedd `wait:BUCKET`, `dags:OUTCOME`, `held:CODE` and
`requeued`. Gauges: `cpus`; for a user `jobs:STATUS` and `spool`; for the schedd `spool:KIND`.
"""


class ScheddMetrics(Record):
    """The counters are stored with the queue, and begin again only when that is restored."""

    total: Figures
    users: dict[str, Figures]
    groups: dict[str, Figures]
    memory: int
    memory_limit: int
    volume_size: int
    volume_free: int
    spool_available: int
    """Bytes of jobs and inputs that a user who has none could submit."""
    paused_users: int
    can_write: bool


class QueryMetrics(Request[ScheddMetrics]):
    roles = only(Role.ADMIN)
