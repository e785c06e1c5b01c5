"""What users do to jobs: which action suits which status, and what an edit may touch."""

from condorpool.classad import Attrs
from condorpool.errors import Error
from condorpool.job import HoldCode, Status
from condorpool.job.images import PLACEMENT
from condorpool.job.universe import SUBMIT_ID
from condorpool.schedd.state.admission import MAX_AD, PROTECTED, check_values
from condorpool.schedd.state.file_edits import FileEdit
from condorpool.schedd.state.jobs import DEFERRED, FINAL, Job
from condorpool.schedd.state.journal import DagAction
from condorpool.schedd.state.queue import Queue
from condorpool.wire.codec import pack
from condorpool.wire.messages.queue import Act, Action, Edit, Result

_SUITS: dict[Action, tuple[int, ...]] = {
    "hold": (DEFERRED, Status.IDLE, Status.RUNNING),
    "release": (Status.HELD,),
    "remove": (DEFERRED, *(status for status in Status if status is not Status.REMOVED)),
    "force-remove": (Status.REMOVED,),
    "vacate": (Status.RUNNING,),
    "vacate-fast": (Status.RUNNING,),
}
_LEADS_TO: dict[Action, Status] = {"hold": Status.HELD, "remove": Status.REMOVED}
_TOOLS: dict[Action, str] = {"hold": "hold", "release": "release", "remove": "rm"}
FIXED = PROTECTED | {"jobuniverse", "dagmanjobid", "dagnodename", SUBMIT_ID.lower()}


def unsuited(job: Job, action: Action) -> Result | None:
    """Why the action does not apply to the job, if it does not."""
    if job.status in _SUITS[action]:
        return None
    return "already" if job.status == _LEADS_TO.get(action) else "wrong-status"


def cause(request: Act, user: str) -> tuple[str, HoldCode]:
    if request.image_failed and request.action == "hold":
        return request.reason, HoldCode.INVALID_DOCKER_IMAGE
    return reason_for(request, user), HoldCode.USER_REQUEST


def reason_for(request: Act, user: str) -> str:
    reason = request.reason or f"via condor_{_TOOLS.get(request.action, 'vacate_job')}"
    return f"{reason} (by user {user})"


def passed_to_nodes(queue: Queue, job: Job, request: Act, user: str) -> DagAction | None:
    """What the nodes of a DAG are due, once this has been done to its own job."""
    if not (job.cluster.is_dag and job.proc == 0 and request.action in _TOOLS):
        return None
    dag = job.cluster.owner, job.cluster.id
    if request.action == "remove":
        return DagAction(request, user, sorted(queue.nodes.get(dag, ())))
    return DagAction(request, user, [], dag)


def check_edit(attrs: Attrs) -> None:
    check_values(attrs)
    for name in attrs:
        if name.lower() in FIXED:
            raise Error(f"{name} is kept by the schedd, and cannot be edited")


def check_size(job: Job, attrs: Attrs) -> None:
    if len(pack(job.own() | attrs)) > 2 * MAX_AD:
        raise Error(f"the edit would make the ad of job {job} larger than {MAX_AD >> 9} KiB")


def edit(queue: Queue, job: Job, request: Edit, has_inputs: bool = False) -> Result:
    """`has_inputs` says that the job has just been given the inputs that the edit names."""
    attrs: Attrs = dict(request.attrs)
    if request.raise_priority:
        priority = job.ad.integer("JobPrio") + request.raise_priority
        attrs["JobPrio"] = max(-(2**31), min(priority, 2**31 - 1))
    check_size(job, attrs)
    if (files := FileEdit(job, attrs)).changed:
        if files.refusal(has_inputs):
            return "wrong-status"
        queue.outdate_run(job)
    elif not attrs.keys().isdisjoint(PLACEMENT):
        queue.outdate_run(job)
    elif job.is_ahead and attrs.keys() != {"JobPrio"}:
        queue.outdate_run(job)  # it shows as idle, so its user expects it to run as edited
    queue.update(job, attrs)
    if job.status in FINAL:
        queue.settle(job)
    elif not job.run:
        job.repack()
    return "done"
