"""Derivations of what a job needs from a worker, down to its `Requirements`."""

from itertools import pairwise

from condorpool.classad import Attrs, ClassAd, Expr, Stored, unparse
from condorpool.errors import Error
from condorpool.job.in_place import (
    IN_PLACE_ATTRIBUTES,
    REMOTE_IWD,
    SAME_DOMAIN,
    TAKES_REMOTE_IWD,
    runs_in_place,
)
from condorpool.job.universe import runs_on_submitter
from condorpool.job.volumes import REQUIRED, volume_clauses
from condorpool.submit.batch import Job
from condorpool.submit.containers import NEEDS_RUNTIME, has_image
from condorpool.submit.direct import worker_clauses
from condorpool.submit.values import KIB, MIB, expression, quantity

MAX_MEMORY_RETRIES = 100

_STANDARD_RESOURCES = ("Cpus", "Memory", "Disk")
_GPU_BOUNDS = (
    ("gpus_minimum_capability", "Capability", ">=", "GPUsMinCapability"),
    ("gpus_maximum_capability", "Capability", "<=", "GPUsMaxCapability"),
    ("gpus_minimum_memory", "GlobalMemoryMb", ">=", "GPUsMinMemory"),
    ("gpus_minimum_runtime", "MaxSupportedVersion", ">=", "GPUsMinRuntime"),
)
GPU_COMMANDS = ("require_gpus", *(bound[0] for bound in _GPU_BOUNDS))


def gpus(job: Job) -> Attrs:
    """A bound on a GPU property gives way to a `require_gpus` that speaks of that property."""
    if not any(map(job.has, GPU_COMMANDS)) or job.attribute("RequestGPUs") is None:
        return {}
    given = job.get("require_gpus")
    attrs: Attrs = {"RequireGPUs": given}
    clauses = []
    for command, quality, comparison, attribute in _GPU_BOUNDS:
        attrs[attribute] = job.get(command)
        if attrs[attribute] is not None and quality.lower() not in _mentioned(given):
            clauses.append(f"{quality} {comparison} {attribute}")
    if clauses:
        attrs["RequireGPUs"] = Expr(" && ".join([*_as_clause(given), *clauses]))
    return attrs


def memory_retries(job: Job) -> Attrs:
    """Every way to ask for more memory after running out becomes one list of rising sizes."""
    first, _, further = job.text("request_memory").partition(",")
    if further and quantity(first, MIB) is not None:
        sizes = _listed_sizes(job, "request_memory", further, MIB)
    elif listed := job.text("retry_request_memory"):
        sizes = _listed_sizes(job, "retry_request_memory", listed, MIB)
    elif job.text("retry_request_memory_increase"):
        sizes = _increasing_sizes(job)
    elif largest := job.text("retry_request_memory_max"):
        sizes = _listed_sizes(job, "retry_request_memory_max", largest, MIB)
    else:
        return {}
    return {"RetryRequestMemory": _list_of(sizes)}


def disk_retries(job: Job) -> Attrs:
    first, _, further = job.text("request_disk").partition(",")
    if further and quantity(first, KIB) is not None:
        sizes = _listed_sizes(job, "request_disk", further, KIB)
    elif listed := job.text("retry_request_disk"):
        sizes = _listed_sizes(job, "retry_request_disk", listed, KIB)
    else:
        return {}
    return {"RetryRequestDisk": _list_of(sizes)}


def _list_of(sizes: list[Stored]) -> Expr:
    return Expr("{" + ",".join(map(unparse, sizes)) + "}")


def _listed_sizes(job: Job, command: str, text: str, unit: int) -> list[Stored]:
    """Sizes between commas. The last may be an expression, which is evaluated at each retry."""
    parts = text.rstrip(", ").split(",")
    sizes: list[int] = []
    for part in parts:
        if (size := quantity(part, unit)) is None:
            break
        sizes.append(size)
    if any(size >= following for size, following in pairwise(sizes)):
        job.fail(command, "each size must be larger than the one before")
    rest = ",".join(parts[len(sizes) :]).strip()
    return [*sizes, *([_expression(job, command, rest)] if rest else [])]


def _increasing_sizes(job: Job) -> list[Stored]:
    command = "retry_request_memory_increase"
    step = quantity(job.text(command), MIB)
    increase = _expression(job, command, f"RequestMemory + {step}" if step else job.text(command))
    largest = job.get("retry_request_memory_max") or 0
    if not isinstance(largest, int):
        job.fail("retry_request_memory_max", "this must be a size, such as 16GB")
    sizes: list[Stored] = []
    ad = ClassAd({"RequestMemory": job.attribute("RequestMemory"), "Next": increase})
    while True:
        if len(sizes) == MAX_MEMORY_RETRIES:
            job.fail(command, f"this makes more than {MAX_MEMORY_RETRIES} retries")
        size = ad.integer("Next")
        if size <= ad.integer("RequestMemory"):
            job.fail(command, "this must be a size, or an expression that raises RequestMemory")
        if size >= largest:
            return [*sizes, largest or size]
        sizes.append(size)
        ad["RequestMemory"] = size


def _expression(job: Job, command: str, text: str) -> Stored:
    try:
        return expression(text)
    except Error as error:
        job.fail(command, str(error))


def _for_vanilla(job: Job, special: str, general: str) -> Expr | None:
    return job.context.config.lenient_expr(special) or job.context.config.expr(general)


def rank(job: Job) -> Attrs:
    given = job.get("rank")
    own = _for_vanilla(job, "DEFAULT_RANK_VANILLA", "DEFAULT_RANK") if given is None else given
    appended = _for_vanilla(job, "APPEND_RANK_VANILLA", "APPEND_RANK")
    if own is None or appended is None:
        return {"Rank": own or appended or 0.0}
    return {"Rank": Expr(f"({unparse(own)}) + ({appended.text})")}


def requirements(job: Job) -> Attrs:
    """The user's own, then the pool's, then a clause for each thing that the job requests.

    Unlike HTCondor's they say nothing of the submitter's system: it may well be a laptop.
    """
    given = job.get("requirements")
    if "requirements" in _mentioned(given):
        job.fail("requirements", "this refers to itself. Did you mean $(requirements)?")
    if runs_on_submitter(job.ad(["JobUniverse"])):
        return {"Requirements": True if given is None else given}
    clauses = [
        *_as_clause(given),
        *_as_clause(_for_vanilla(job, "APPEND_REQ_VANILLA", "APPEND_REQUIREMENTS")),
        *(f"(TARGET.{name} >= Request{name})" for name in _STANDARD_RESOURCES),
        *filter(None, (_resource_clause(job, name) for name in _other_resources(job))),
    ]
    if job.attribute("DeferralPrepTime"):
        clauses.append("TARGET.HasJobDeferral")
    if has_image(job):
        clauses.append(NEEDS_RUNTIME)
    clauses += job.once(worker_clauses)
    if job.attribute(REMOTE_IWD):
        clauses.append(f"(TARGET.{TAKES_REMOTE_IWD})")
    if isinstance(volumes := job.attribute(REQUIRED), str) and volumes:
        clauses += volume_clauses(volumes)
    elif runs_in_place(job.ad(IN_PLACE_ATTRIBUTES)):
        clauses.append(SAME_DOMAIN)
    return {"Requirements": Expr(" && ".join(clauses))}


def _other_resources(job: Job) -> list[str]:
    requests = (name for name in job.attribute_names() if name.lower().startswith("request"))
    names = (request[len("request") :] for request in requests)
    return [
        name
        for name in names
        if len(name) > 1 and name[0] != "_" and name.capitalize() not in _STANDARD_RESOURCES
    ]


def _resource_clause(job: Job, name: str) -> str | None:
    request = job.attribute("Request" + name)
    if not request or isinstance(request, bool):
        return None
    if isinstance(request, str):
        return f"regexp(Request{name}, TARGET.{name})"
    if job.attribute("Require" + name) is not None:
        return f"(countMatches(MY.Require{name}, TARGET.Available{name}) >= Request{name})"
    return f"(TARGET.{name} >= Request{name})"


def _as_clause(given: Stored) -> list[str]:
    return [] if given is None else [f"({unparse(given)})"]


def _mentioned(given: Stored) -> frozenset[str]:
    return frozenset().union(*given.references()) if isinstance(given, Expr) else frozenset()
