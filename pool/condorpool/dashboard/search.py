"""The job list. The schedds do the searching, and send no more jobs than are shown."""

import os
import re
from contextlib import suppress

from msgspec import Struct

from condorpool.classad import ClassAd, unparse
from condorpool.client.pool import Pool
from condorpool.client.selection import select
from condorpool.errors import Error
from condorpool.job import Status
from condorpool.text import printable
from condorpool.wire.errors import Unreachable
from condorpool.wire.messages.queue import Selection

MAX_JOBS = 1000
MAX_QUERY = 200
MAX_TEXT = 500
"""Of a command or a reason, as shown."""

FINISHED = "finished"
_STATES = {status.name.lower(): status for status in Status}
_SEARCHED = (
    *("Owner", "JobBatchName", "DAGNodeName", "Cmd"),
    *("Args", "Arguments", "HoldReason", "RemoteHost"),
)
_SHOWN = (*_SEARCHED, "ClusterId", "ProcId", "JobStatus", "QDate", "ExitCode")


class Job(Struct):
    schedd: str
    id: str
    owner: str
    batch: str
    state: str
    submitted: int
    command: str
    note: str


class Found(Struct):
    jobs: list[Job] = []
    more: bool = False


def search(pool: Pool, query: str, state: str, limit: int) -> Found:
    """Jobs with this id, or with every word of the query, in any schedd that answers."""
    selection, limit = _selection(query, state), min(limit, MAX_JOBS)
    jobs: list[Job] = []
    for schedd in map(pool.at, pool.schedds):
        ask = schedd.history if state == FINISHED else schedd.jobs
        with suppress(Unreachable):  # the overview names it
            ads = ask(selection, attributes=_SHOWN, limit=limit + 1 - len(jobs))
            jobs += (_job(schedd.schedd, ad) for ad in ads)
    return Found(jobs[:limit], len(jobs) > limit)


def _selection(query: str, state: str) -> Selection:
    if len(query) > MAX_QUERY:
        raise Error(f"a search may have at most {MAX_QUERY} characters")
    terms = printable(query).split()
    ids = [word for word in terms if re.fullmatch(r"[0-9]{1,18}(\.[0-9]{0,18})?", word)]
    clauses = [f"JobStatus == {_STATES[state]:d}"] if state in _STATES else []
    if words := [word for word in terms if word not in ids]:
        text = ', " ", '.join(f'{name} ?: ""' for name in _SEARCHED)
        pattern = "^" + "".join(f"(?=.*{re.escape(word)})" for word in words)
        clauses.append(f'regexp({unparse(pattern)}, strcat({text}), "is")')
    return select(ids, " && ".join(clauses))


def _job(schedd: str, ad: ClassAd) -> Job:
    state = next((name for name in _STATES if _STATES[name] == ad.integer("JobStatus")), "")
    notes = {
        "held": ad.text("HoldReason"),
        "running": ad.text("RemoteHost"),
        "completed": f"exit code {ad.integer('ExitCode')}" if "ExitCode" in ad else "",
    }
    command = f"{os.path.basename(ad.text('Cmd'))} {ad.text('Arguments') or ad.text('Args')}"
    return Job(
        schedd,
        f"{ad.integer('ClusterId')}.{ad.integer('ProcId')}",
        ad.text("Owner"),
        (ad.text("DAGNodeName") or ad.text("JobBatchName"))[:MAX_TEXT],
        state,
        ad.integer("QDate"),
        command[:MAX_TEXT],
        notes.get(state, "")[:MAX_TEXT],
    )
