"""The page of one job, which is asked of its schedd each time."""

from msgspec import Struct
from msgspec.structs import replace

from condorpool.classad import ClassAd, unparse
from condorpool.classad.values import readable
from condorpool.client.pool import Pool
from condorpool.client.stories import Story
from condorpool.dashboard import rows
from condorpool.dashboard.absences import away_jobs
from condorpool.dashboard.rows import State, id_text
from condorpool.errors import Error
from condorpool.job import JobId
from condorpool.job.images import IMAGE_ATTRIBUTES
from condorpool.views.advice import advice_for
from condorpool.views.failures import cause_of

_RESOURCES = {"Cpus": 1, "Memory": 1, "Disk": 1 / 1024, "GPUs": 1}
"""With what turns each into a count, or into MiB."""
_FILES = {"Directory": "Iwd", "Output": "Out", "Error": "Err", "User log": "UserLog"}


class Resource(Struct):
    """What a job requested of something, and the most that it used."""

    name: str
    requested: float | None
    used: float | None


class JobPage(Struct):
    """All that the page shows, but for stderr and the answer to `why`. No text is cut short."""

    schedd: str
    id: str
    state: State
    queued: bool
    note: str
    owner: str
    accounting: str
    batch: str
    node: str
    is_dag: bool
    submitted: int
    host: str
    command: str
    places: dict[str, str]
    resources: list[Resource]
    advice: list[tuple[str, str]]
    story: Story
    attributes: str


def job_page(schedd: Pool, id: JobId) -> JobPage:
    queued = list(schedd.jobs(id))
    if not (found := queued or list(schedd.history(id))):
        raise Error(f"job {id_text(id)} is not in the queue or the history of {schedd.schedd}")
    ad, story = found[0], schedd.story(id)
    row = rows.row_of(ad, schedd.schedd, bool(queued), story.disconnected)
    if row.is_on_submitter and (away := away_jobs(schedd, [row]).get(id)):
        row, story = replace(row, state="disconnected"), replace(story, disconnected=away)
    places = {title: ad.text(name) for title, name in _FILES.items()}
    places["Image"] = next(filter(None, map(ad.text, IMAGE_ATTRIBUTES)), "")
    attributes = sorted(ad.flat().items(), key=lambda item: item[0].lower())
    return JobPage(
        schedd.schedd,
        id_text(id),
        row.state,
        row.queued,
        rows.note_of(ad, cause_of(ad)),
        row.batch.owner,
        ad.text("AccountingGroup"),
        rows.title_of(row),
        ad.text("DAGNodeName"),
        bool(row.nodes),
        row.submitted,
        row.host,
        f"{ad.text('Cmd')} {rows.arguments_of(ad)}".strip(),
        {title: place for title, place in places.items() if place not in ("", "/dev/null")},
        [] if row.nodes else _resources(ad),
        [(advice.verdict, str(advice)) for advice in advice_for([ad])],
        story,
        readable("\n".join(f"{name} = {unparse(value)}" for name, value in attributes)),
    )


def _resources(ad: ClassAd) -> list[Resource]:
    def amount(attribute: str, unit: float) -> float | None:
        return ad.number(attribute) * unit or None  # a short job may end before it is measured

    has_run = ad.integer("NumJobStarts") > 0  # before that, DiskUsage is the size of its inputs
    found = [
        Resource(
            name, amount(f"Request{name}", unit), amount(f"{name}Usage", unit) if has_run else None
        )
        for name, unit in _RESOURCES.items()
    ]
    return [each for each in found if each.requested or each.used]
