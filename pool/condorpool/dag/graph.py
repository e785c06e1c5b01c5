"""What a DAG file says, with its splices and includes resolved."""

from typing import Literal

from msgspec import Struct, field

from condorpool.errors import Error

Kind = Literal["job", "subdag", "final", "service"]
When = Literal["PRE", "POST", "HOLD"]


class DagError(Error):
    """A DAG that cannot be run. The text names file, line and cause."""


class Script(Struct, frozen=True, omit_defaults=True):
    """A node's PRE, POST or HOLD script."""

    argv: list[str]
    defer_status: int | None = None
    """The exit code with which it asks to be run again, after `defer_seconds`."""
    defer_seconds: int = 0
    debug_file: str = ""
    debug_streams: str = ""
    """STDOUT, STDERR or ALL."""


class Node(Struct, omit_defaults=True):
    """One node, with all that the DAG file says of it."""

    name: str
    source: str
    """Its submit file or DAG file, or a key of `Dag.descriptions`."""
    kind: Kind = "job"
    directory: str = field(default="", name="folder")
    noop: bool = False
    done: bool = False
    prepended: dict[str, str] = {}
    appended: dict[str, str] = {}
    """Macros for its submit description, to be defined before and after that is read."""
    scripts: dict[When, Script] = {}
    pre_skip: int | None = None
    retries: int = 0
    unless_exit: int | None = None
    priority: int = 0
    category: str = ""
    abort_on: int | None = None
    abort_return: int | None = None

    @property
    def dag_file(self) -> str:
        """The DAG that it runs, as a sub-DAG or by that DAG's `FILE.condor.sub`, if any."""
        name = self.source.removesuffix(".condor.sub")
        return self.source if self.kind == "subdag" else name if name != self.source else ""


class Dependency(Struct, omit_defaults=True):
    """A PARENT ... CHILD statement. Kept whole, n by n nodes cost 2n and not n squared."""

    parents: list[str]
    children: list[str]
    place: str
    weak: bool = False
    """Whether a parent that failed is good enough."""


class Inline(Struct):
    """A submit description within a DAG file."""

    text: str
    place: str


class Dag(Struct):
    """A whole DAG: its nodes, their dependencies and its settings."""

    nodes: dict[str, Node] = {}
    dependencies: list[Dependency] = []
    descriptions: dict[str, Inline] = {}
    category_limits: dict[str, int] = {}
    job_attributes: dict[str, str] = {}
    environment: dict[str, str] = {}
    config_file: str = ""
    dot_file: str = ""
    status_file: str = ""
    status_interval: int = 60
    status_always: bool = False
    """Whether that file is written at each interval, even if nothing has changed."""


def check_acyclic(dag: Dag) -> None:
    """Raise a `DagError` that shows a cycle, at the last of the lines that make it."""
    blocked = _blocked(dag)
    if not blocked:
        return
    # Each blocked node has a blocked parent, so a walk towards parents comes round.
    step_to_parent: dict[str, tuple[str, int]] = {}
    for index, dependency in enumerate(dag.dependencies):
        if parent := next((name for name in dependency.parents if name in blocked), None):
            step_to_parent.update(dict.fromkeys(dependency.children, (parent, index)))
    walk: dict[str, int] = {}
    name = next(name for name in dag.nodes if name in blocked)
    while name not in walk:
        walk[name] = len(walk)
        name = step_to_parent[name][0]
    cycle = list(walk)[walk[name] :]
    last = max(step_to_parent[node][1] for node in cycle)
    names = [name, *reversed(cycle)]
    shown = " -> ".join(names if len(names) <= 12 else [*names[:6], "...", *names[-5:]])
    raise DagError(f"{dag.dependencies[last].place}: this closes a cycle: {shown}")


def dependencies_by_parent(dag: Dag) -> dict[str, list[int]]:
    """Where in `dag.dependencies` each node is a parent."""
    found: dict[str, list[int]] = {name: [] for name in dag.nodes}
    for index, dependency in enumerate(dag.dependencies):
        for parent in dependency.parents:
            found[parent].append(index)
    return found


class Countdown:
    """Tells which nodes become free, as their parents are passed one by one."""

    def __init__(self, dag: Dag) -> None:
        self._dependencies = dag.dependencies
        self._by_parent = dependencies_by_parent(dag)
        self._parents_left = [len(dependency.parents) for dependency in dag.dependencies]
        self._unmet = dict.fromkeys(dag.nodes, 0)
        self._broken: set[int] = set()
        for dependency in dag.dependencies:
            for child in dependency.children:
                self._unmet[child] += 1

    def roots(self) -> list[str]:
        return [name for name, unmet in self._unmet.items() if not unmet]

    def meet(self, parent: str, *, weak_only: bool = False) -> list[str]:
        """The children that waited for nothing but this parent."""
        freed = []
        for index in self._by_parent[parent]:
            if weak_only and not self._dependencies[index].weak:
                continue
            self._parents_left[index] -= 1
            for child in () if self._parents_left[index] else self._dependencies[index].children:
                self._unmet[child] -= 1
                if not self._unmet[child]:
                    freed.append(child)
        return freed

    def fail(self, parent: str, *, strong_only: bool = False) -> list[str]:
        """The children that now can never be free. Each dependency gives its own only once."""
        stranded = []
        for index in self._by_parent[parent]:
            dependency = self._dependencies[index]
            if index not in self._broken and not (strong_only and dependency.weak):
                self._broken.add(index)
                stranded += dependency.children
        return stranded


def _blocked(dag: Dag) -> set[str]:
    """The nodes that could never start, even if all others succeeded."""
    countdown = Countdown(dag)
    free = countdown.roots()
    for name in free:
        free += countdown.meet(name)
    return dag.nodes.keys() - free
