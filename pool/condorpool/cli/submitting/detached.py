"""A detached submit, on the access point: its jobs may need and make only what the copy holds.

A shared volume will do too, and for inputs whatever else the access point has.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from msgspec.structs import replace

from condorpool.classad import ClassAd, unparse
from condorpool.cli.options import Arguments, Given
from condorpool.client.detached.tree import lock_of
from condorpool.dag.nodes import NodeJobs
from condorpool.dag.plan import Plan
from condorpool.errors import Error
from condorpool.job.detached import DETACHED
from condorpool.job.inputs import sources_of
from condorpool.job.outputs import parse_remaps
from condorpool.job.volumes import volume_of
from condorpool.submit import Cluster, Context
from condorpool.util import locks

MAX_NODES = 200
"""Of a DAG's nodes that differ in their files, so many are looked at."""
_LEAVING = re.compile(r"(?:^|[,=;])\s*/|\.\.")


class NotCopied(Error):
    """A job names a place that its detached directory does not include."""

    def __init__(self, path: str, origin: str) -> None:
        is_inside = _is_in(path, origin)
        remedy = (
            "Name it by a relative path" if is_inside else "Move it in, or link to it from there"
        )
        super().__init__(
            f"{path} is not in the access point's copy of {origin}, "
            f"so nothing was submitted. {remedy}"
        )


@contextmanager
def submitting(arguments: Arguments) -> Iterator[Arguments]:
    """The arguments that mark the jobs. Until the block ends, the copy is not settled."""
    root, origin = os.getcwd(), arguments.value("detached-from")
    mark = Given("append", [f"+{DETACHED} = {unparse(root)}"], "")
    try:
        with locks.share(lock_of(root, "submit")):
            yield arguments._replace(flags=[*arguments.flags, mark])
    except NotCopied:
        raise
    except Error as error:
        if "/" not in str(error):
            raise
        raise Error(
            f"{error}\nThis ran on your access point, with a copy of only {origin}"
        ) from error


def check_jobs(clusters: list[Cluster], context: Context, origin: str) -> None:
    """A cluster's first job stands for those that differ from it in no path that leads away."""
    root, places, inputs = os.getcwd(), set[str](), set[str]()
    for cluster in clusters:
        leaving = (proc for proc in cluster.procs if any(map(_may_leave, proc.values())))
        for job in (ClassAd(cluster.ad | proc) for proc in (*cluster.procs[:1], *leaving)):
            places.update(_places_of(job))
            inputs.update(source.path for source in sources_of(job))
    for place in sorted(map(os.path.realpath, places)):
        if not _is_kept(place, root, context, origin):
            raise NotCopied(_as_named(place, root, origin), origin)
    _check_inputs(sorted(inputs), context, origin)


def _may_leave(value: object) -> bool:
    return isinstance(value, str) and bool(_LEAVING.search(value))


def _places_of(job: ClassAd) -> Iterator[str]:
    """The directories in which its results arrive."""
    top = os.path.join(job.text("Iwd"), job.text("OutputDirectory"))
    remaps = parse_remaps(job.text("TransferOutputRemaps")).values()
    yield top
    for path in (*remaps, *map(job.text, ("Out", "Err", "UserLog"))):
        if path not in ("", os.devnull) and "://" not in path:
            yield os.path.dirname(os.path.join(top, path))


def check_dag(plan: Plan, context: Context, origin: str) -> None:
    """Files that earlier nodes are to make are missing still, so only places are judged."""
    jobs, macros = NodeJobs(plan), dict.fromkeys(("RETRY", "DAG_STATUS", "FAILED_COUNT"), "0")
    distinct = {}
    for node in plan.dag.nodes.values():
        scripts = [each.argv for each in node.scripts.values()]
        words = [
            *node.prepended.values(),
            *node.appended.values(),
            *(w for s in scripts for w in s),
        ]
        for word in words:
            _require_no_mention(word, origin)
        leaving = tuple(word for word in words if word.startswith(("/", "..")))
        distinct[node.directory, node.source, leaving, tuple(s[0] for s in scripts)] = node
    for (*_, programs), node in islice(distinct.items(), MAX_NODES):
        top = os.path.join(plan.cwd, node.directory)
        files = [*programs, *([] if node.source in plan.dag.descriptions else [node.source])]
        _check_inputs([top, *(os.path.join(top, each) for each in files)], context, origin)
        if node.kind == "subdag" or node.noop or node.done:
            continue
        lenient = replace(node, appended=node.appended | {"skip_filechecks": "warn"})
        try:
            clusters = jobs.expand(lenient, macros, context._replace(check_files=False), 1).clusters
        except Error as error:
            _require_no_mention(str(error), origin)
        else:
            check_jobs(clusters, context, origin)


def _require_no_mention(text: str, origin: str) -> None:
    """Of the user's own directory. A longer path or a URL that contains its name is another."""
    if origin in text and (found := re.search(rf"(?<![\w./-]){re.escape(origin)}(/.*|$)", text)):
        raise NotCopied(found[0], origin)


def _check_inputs(paths: Iterable[str], context: Context, origin: str) -> None:
    root = os.getcwd()
    for path in (os.path.realpath(each) for each in paths if each.startswith("/")):
        is_at_home = _is_in(path, os.path.dirname(root)) or _is_in(path, origin)
        is_there = not is_at_home and os.path.exists(path)
        if not (is_there or _is_kept(path, root, context, origin)):
            raise NotCopied(_as_named(path, root, origin), origin)


def _is_kept(path: str, root: str, context: Context, origin: str) -> bool:
    """A shared volume may have the name of the user's own directory, and other files."""
    is_shared = bool(volume_of(path, context.shared_volumes or {}))
    return _is_in(path, root) or (is_shared and not _is_in(path, origin))


def _is_in(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{directory}/")


def _as_named(path: str, root: str, origin: str) -> str:
    """What `..` leads to from the user's own directory, and not from the copy."""
    if not _is_in(path, os.path.dirname(root)):
        return path
    return os.path.normpath(os.path.join(origin, os.path.relpath(path, root)))
