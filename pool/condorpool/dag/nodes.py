"""The jobs of a node: its submit description, with what the DAG adds to it."""

import os
from collections import defaultdict

from msgspec.structs import replace

from condorpool.classad import ClassAd
from condorpool.classad.quoting import argv_of
from condorpool.dag.graph import Dag, DagError, Node
from condorpool.dag.plan import Options, Plan
from condorpool.dag.submit_file import options_from
from condorpool.job.detached import DETACHED
from condorpool.submit import Context, Description, Expansion

MAX_PARENT_NAMES = 100
"""A node with more parents is not told their names."""

_INHERITED = ("accounting_group", "accounting_group_user", f"+{DETACHED}")


class NodeJobs:
    """Makes the jobs of a DAG's nodes from their submit descriptions."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._parents = _parents(plan.dag)
        lines = (line.partition("=") for line in plan.options.append)
        commands = {name.strip().lower(): value.strip() for name, _, value in lines}
        self._inherited = {n: commands[n.lower()] for n in _INHERITED if n.lower() in commands}

    def context_for(self, node: Node, context: Context) -> Context:
        cwd = os.path.join(self._plan.cwd, node.directory) if node.directory else self._plan.cwd
        return context._replace(cwd=cwd, environ=self._plan.environ)

    def expand(
        self, node: Node, macros: dict[str, str], context: Context, cluster: int
    ) -> Expansion:
        """The submit file is read only now, since an earlier node or script may have written it."""
        context = self.context_for(node, context)
        defaults = {
            "JOB": node.name,
            "DAGManJobId": str(self._plan.cluster),
            "DAG_PARENT_NAMES": self._parent_names(node),
            "priority": str(self._plan.options.priority + node.priority),
            **macros,
            **self._inherited,
        }
        description = description_of(node, self._plan.dag, context.cwd)
        description = description.defaulting(defaults).defaulting(node.prepended)
        description = description.setting(node.appended)._replace(is_node=True)
        if self._plan.suppress_job_logs:
            description = description.setting({"log": ""})
        if description.is_dags:
            unchecked = description.setting({"transfer_executable": "false"})
            return Expansion(unchecked.expand(context, lambda: cluster).clusters, [], [])
        expansion = description.expand(context, lambda: cluster)
        if self._plan.prohibit_multi_jobs and any(len(c.procs) > 1 for c in expansion.clusters):
            raise DagError(
                f"{description.name} has several jobs, against DAGMAN_PROHIBIT_MULTI_JOBS"
            )
        return expansion

    def options_of_subdag(self, node: Node) -> Options:
        outer = self._plan.options
        return Options(
            files=[node.source],
            force=outer.force,
            use_dag_dir=outer.use_dag_dir,
            batch_name=self._plan.batch_name,
            priority=outer.priority + node.priority,
            append=[f"{name} = {value}" for name, value in self._inherited.items()],
            auto_rescue=None if outer.auto_rescue else False,
        )

    def options_in(self, job: ClassAd) -> Options:
        """Those of a node whose submit file is a `FILE.condor.sub`, and which has this job."""
        options = options_from(argv_of(job))
        inherited = [f"{name} = {value}" for name, value in self._inherited.items()]
        return replace(
            options,
            batch_name=options.batch_name or self._plan.batch_name,
            priority=options.priority + job.integer("JobPrio"),
            append=inherited + options.append,
        )

    def marks(self, node: Node) -> dict[str, str | int]:
        """The attributes that make jobs this node's."""
        return {
            "DAGManJobId": self._plan.cluster,
            "DAGNodeName": node.name,
            "DAGParentNodeNames": self._parent_names(node),
            "DAGManNodesLog": self._plan.paths.nodes_log,
            "JobBatchId": f"{self._plan.cluster}.0",
        }

    def _parent_names(self, node: Node) -> str:
        groups = self._parents.get(node.name, [])
        if sum(map(len, groups)) > MAX_PARENT_NAMES:
            return ""
        return ",".join(dict.fromkeys(name for group in groups for name in group))


def description_of(node: Node, dag: Dag, cwd: str) -> Description:
    if inline := dag.descriptions.get(node.source):
        return Description.parse(inline.text, f"the description below {inline.place}")
    return Description.read(os.path.join(cwd, node.source))


def _parents(dag: Dag) -> dict[str, list[list[str]]]:
    parents = defaultdict(list)
    for dependency in dag.dependencies:
        for child in dependency.children:
            parents[child].append(dependency.parents)
    return parents
