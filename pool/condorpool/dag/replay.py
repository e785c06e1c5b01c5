"""Rebuilds a DAG's state from the facts in its journal.

When a restored queue runs a node again, that node's files change under its descendants. So the DAG
goes back in time too: it waits for that node once more, and then runs all that depends on it.
"""

from condorpool.dag.facts import Fact, JobChanged, Placed, Requeued, ScriptEnded, Unplaceable
from condorpool.dag.graph import Dag, dependencies_by_parent
from condorpool.dag.plan import Plan
from condorpool.dag.scheduler import Scheduler


def replay(plan: Plan, facts: list[Fact]) -> Scheduler:
    scheduler = Scheduler(plan.dag, plan.limits)
    for fact in in_force(plan.dag, facts):
        scheduler.apply(fact)
    return scheduler


def in_force(dag: Dag, facts: list[Fact]) -> list[Fact]:
    """The facts that no `Requeued` has taken back."""
    kept: list[Fact] = []
    for fact in facts:
        if isinstance(fact, Requeued):
            kept = _without_ends(dag, kept, set(fact.clusters))
        else:
            kept.append(fact)
    return kept


def _without_ends(dag: Dag, facts: list[Fact], clusters: set[int]) -> list[Fact]:
    nodes = {fact.node for fact in facts if isinstance(fact, Placed) and fact.cluster in clusters}
    final = {node.name for node in dag.nodes.values() if node.kind == "final"}
    undone = _descendants(dag, nodes) | (final if nodes - final else set())
    kept: list[Fact] = []
    for fact in facts:
        if isinstance(fact, JobChanged) and fact.cluster in clusters:
            continue
        if isinstance(fact, Placed | Unplaceable | ScriptEnded) and fact.node in undone:
            continue
        if isinstance(fact, Placed) and fact.cluster in clusters:
            undone.add(fact.node)
            if dag.nodes[fact.node].dag_file:
                continue  # its journal went when it ended, so it has to be submitted anew
        kept.append(fact)
    return kept


def _descendants(dag: Dag, nodes: set[str]) -> set[str]:
    by_parent = dependencies_by_parent(dag)
    found: set[str] = set()
    followed: set[int] = set()
    parents = list(nodes)
    while parents:
        for index in set(by_parent[parents.pop()]) - followed:
            followed.add(index)
            parents += set(dag.dependencies[index].children) - found
            found.update(dag.dependencies[index].children)
    return found
