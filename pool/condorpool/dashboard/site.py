"""The dashboard's routes: the page's static files, and its questions about the pool.

A request that is malformed is refused. What the pool cannot answer is an ordinary reply with an
`error`, which is `final` unless a daemon was silent.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from condorpool.client.selection import parse_job_id
from condorpool.dashboard.batch_page import batch_of, batch_page
from condorpool.dashboard.graph import drawn
from condorpool.dashboard.job_page import job_page
from condorpool.dashboard.lists import batch_list, coverage_of, job_list
from condorpool.dashboard.recorder import Recorder
from condorpool.dashboard.rows import Row
from condorpool.dashboard.server import Content, Route
from condorpool.errors import Error
from condorpool.job import JobId
from condorpool.wire.errors import Refused, Unreachable

MAX_QUERY = 200
LATEST_BATCHES = 7

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


class Asked(NamedTuple):
    """The parameters of a request. Each route reads some."""

    query: str
    state: str
    cause: str
    page: int
    schedd: str
    named_job: JobId | None

    @classmethod
    def of(cls, given: Mapping[str, str]) -> "Asked":
        if len(query := given.get("query", "")) > MAX_QUERY:
            raise Error(f"a search may have at most {MAX_QUERY} characters")
        if not (page := given.get("page", "1")[:9]).isdecimal():
            raise Error("the page must be a whole number")
        job = parse_job_id(given["job"]) if "job" in given else None
        state, cause, schedd = (given.get(name, "") for name in ("state", "cause", "schedd"))
        return cls(query, state, cause, int(page), schedd, job and (job[0], max(job[1], 0)))

    @property
    def job(self) -> JobId:
        if not self.named_job:
            raise Error("the address names no job")
        return self.named_job


def routes(recorder: Recorder) -> dict[str, Route]:
    questions = {
        "status": _status,
        "overview": _overview,
        "jobs": _jobs,
        "batches": _batches,
        "latest-batches": _latest_batches,
        "job": _job,
        "why": _why,
        "stderr": _stderr,
        "batch": _batch,
        "graph": _graph,
    }
    files = Path(__file__).with_name("static").iterdir()
    return {
        **{path.name.removesuffix("index.html"): partial(_file, path) for path in files},
        **{name: partial(_json, answer, recorder) for name, answer in questions.items()},
    }


def _file(path: Path, _: Mapping[str, str]) -> Content:
    return Content(f"{_TYPES[path.suffix]}; charset=utf-8", path.read_bytes())


def _json(
    answer: Callable[[Recorder, Asked], object], recorder: Recorder, given: Mapping[str, str]
) -> Content:
    asked = Asked.of(given)
    try:
        value = answer(recorder, asked)
    except Error as error:
        value = {"error": str(error), "final": not isinstance(error, Unreachable)}
    return Content("application/json", msgspec.json.encode(value))


def _status(recorder: Recorder, _: Asked) -> object:
    return recorder.status()


def _overview(recorder: Recorder, _: Asked) -> object:
    return {"now": recorder.overview(), "timeline": recorder.timeline}


def _jobs(recorder: Recorder, asked: Asked) -> object:
    """All, or those in the batch of the job that is named."""
    rows: list[Row]
    if asked.named_job:
        schedd = recorder.schedd(asked.schedd)
        sources, rows = coverage_of([schedd]), batch_of(schedd, asked.job).rows
    else:
        schedds = recorder.schedds.values()
        sources, rows = coverage_of(schedds), [row for one in schedds for row in one.index.rows()]
    if asked.cause:
        rows = [row for row in rows if row.cause == asked.cause]
    return job_list(rows, sources, asked.query, asked.state, asked.page)


def _batches(recorder: Recorder, asked: Asked) -> object:
    return batch_list(list(recorder.schedds.values()), asked.query, asked.page)


def _latest_batches(recorder: Recorder, _: Asked) -> object:
    return batch_list(list(recorder.schedds.values()), "", 1, LATEST_BATCHES)


def _job(recorder: Recorder, asked: Asked) -> object:
    return job_page(recorder.schedd(asked.schedd).pool, asked.job)


def _why(recorder: Recorder, asked: Asked) -> object:
    answers = recorder.schedd(asked.schedd).pool.explain(asked.job)
    return {"lines": [line for lines in answers for line in lines]}


def _stderr(recorder: Recorder, asked: Asked) -> object:
    try:
        return recorder.schedd(asked.schedd).pool.stderr_tail(asked.job)
    except Refused as error:
        return {"missing": str(error)}


def _batch(recorder: Recorder, asked: Asked) -> object:
    return batch_page(recorder.schedd(asked.schedd), asked.job)


def _graph(recorder: Recorder, asked: Asked) -> object:
    schedd = recorder.schedd(asked.schedd)
    if not (graph := schedd.pool.dag_graph(batch_of(schedd, asked.job).id.cluster)):
        raise Error(f"{schedd.name} has no graph of this DAG: its runner has sent none")
    return drawn(graph)
