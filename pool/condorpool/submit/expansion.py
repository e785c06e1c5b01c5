"""Read a description from top to bottom, and collect the jobs that its queue statements make."""

from collections.abc import Callable
from typing import NamedTuple

from condorpool.classad import Attrs
from condorpool.config.predefined import SYSTEM_FACTS
from condorpool.errors import Error
from condorpool.macros import Macros, Place, Reader
from condorpool.submit import ads, files, typos
from condorpool.submit.batch import Batch
from condorpool.submit.context import Context, predefined_macros
from condorpool.submit.items import Items, load_items
from condorpool.submit.notes import Notes, SubmitError, shortened
from condorpool.submit.outputs import check_outputs
from condorpool.submit.queue import parse_queue, queue_arguments
from condorpool.submit.review import review
from condorpool.util.suggest import nearest

_DAG_WORDS = {"job", "parent", "splice", "subdag"}


class Cluster(NamedTuple):
    """A cluster's id and common ad, and what each of its jobs adds to that."""

    id: int
    ad: Attrs
    procs: list[Attrs]
    """What each job has otherwise than `ad`, in the order of `ProcId`, which is left out."""


class Expansion(NamedTuple):
    """The clusters that a description gives, with the warnings and refusals about it."""

    clusters: list[Cluster]
    warnings: list[str]
    refusals: list[str]
    """Why these jobs may be shown but not submitted."""

    def require_runnable(self) -> None:
        if self.refusals:
            raise SubmitError("\n".join(self.refusals))


class _WatchedMacros(Macros):
    """Knows which names were asked for, so that a line without any effect can be pointed out."""

    def __init__(self, context: Context, predefined: dict[str, str]) -> None:
        def fallback(name: str) -> str | None:
            return SYSTEM_FACTS[name]() if name in SYSTEM_FACTS else predefined.get(name)

        super().__init__(context.environ, context.cwd, fallback)
        self.used: set[str] = set()

    def raw(self, name: str) -> str | None:
        self.used.add(name.lower())
        return super().raw(name)


class Expander:
    """The state of one reading of a description."""

    def __init__(self, context: Context, submit_file: str, new_cluster: Callable[[], int]) -> None:
        self._context = context
        self._submit_file = submit_file
        self._new_cluster = new_cluster
        self._predefined = predefined_macros(context, submit_file)
        self.macros = _WatchedMacros(context, self._predefined)
        self.notes = Notes()
        self._variables: set[str] = set()
        self._clusters: list[Cluster] = []
        self._executable = ""
        self._sizes: Attrs = {}
        """Those of the cluster's first job, which stand for all, as in HTCondor."""

    def read(self, text: str, source: str, on_queue: Callable[[str, Place, Reader], bool]) -> None:
        """Define the macros in `text`, and pass on the arguments of each queue statement.

        `on_queue` says whether to read on.
        """
        reader = Reader(self.macros, text, source)
        for line, place in reader:
            arguments = queue_arguments(line)
            if arguments is None:
                raise SubmitError(f"{place}: {_why_unreadable(line)}")
            if not on_queue(arguments, place, reader):
                break
        self.notes.warnings += reader.warnings
        if mistake := self.macros.get("queue"):
            raise SubmitError(f"{mistake.place}: a queue statement has no equals sign")

    def items(self, arguments: str, place: Place, next_line: Callable[[], str | None]) -> Items:
        expanded = self.macros.expand(arguments, place)
        try:
            return load_items(parse_queue(expanded, next_line), self._context, self.notes, place)
        except Error as error:
            raise SubmitError(f"{place}: queue {shortened(expanded)}: {error}") from None

    def queue(self, items: Items, place: Place) -> None:
        """Make jobs from the macros as they now stand."""
        if not items.jobs:
            return
        self._check_count(items.jobs, place)
        cluster = self._cluster()
        first_job = (cluster.id, len(cluster.procs))
        batch = Batch(self.macros, items, first_job, place, self._context)
        self._variables |= {name.lower() for name in items.variables}
        ads.fill_in(batch, self.notes)
        review(batch, self.notes)
        files.check_files(batch, self.notes)
        check_outputs(batch, self.notes)
        batch.columns.put_all({"ClusterId": cluster.id, "JobSubmitFile": self._submit_file or None})
        if not cluster.procs:
            self._sizes = files.sizes(batch.columns.first_ad())
        batch.columns.put_defaults(self._sizes)
        if not cluster.procs:
            cluster.ad.update(batch.columns.first_ad())
        cluster.procs.extend(batch.columns.differences_from(cluster.ad))

    def finish(self, unused_is_fine: set[str]) -> Expansion:
        if self._clusters:
            definitions = self.macros.definitions()
            known = {d.name.lower() for d in definitions} | self._variables | set(self._predefined)
            typos.warn_of_unused(definitions, self.macros.used | unused_is_fine, self.notes)
            typos.warn_of_undefined(definitions, self.macros.used, known, self.notes)
        return Expansion(self._clusters, self.notes.warnings, self.notes.refusals)

    def _cluster(self) -> Cluster:
        """A new `executable` line begins a new cluster."""
        definition = self.macros.get("executable")
        executable = definition.value if definition else ""
        if not self._clusters or executable != self._executable:
            self._clusters.append(Cluster(self._new_cluster(), {}, []))
            self._executable = executable
        return self._clusters[-1]

    def _check_count(self, more: int, place: Place) -> None:
        total = more + sum(len(cluster.procs) for cluster in self._clusters)
        limit, name = self._context.config.integer("MAX_JOBS_PER_SUBMISSION"), "the pool's limit"
        if self._context.max_jobs and 0 < self._context.max_jobs < limit:
            limit, name = self._context.max_jobs, "-maxjobs"
        if total > limit:
            raise SubmitError(f"{place}: this makes {total} jobs, and {name} is {limit}")


def _why_unreadable(line: str) -> str:
    word = line.split()[0]
    problem = f"{shortened(line)!r} is neither NAME = VALUE nor a queue statement"
    if word.lower() in _DAG_WORDS:
        return f"{problem}. If this is a DAG, use condor_submit_dag"
    return f"{problem}. Did you mean queue?" if nearest(word, ["queue"]) else problem
