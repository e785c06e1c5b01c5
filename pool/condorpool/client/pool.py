"""The Python API: `connect`, and the `Pool` that it returns. The tools are built on the same.

Every command imports this module, so each method imports what only it needs.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Self

from condorpool.classad import ClassAd, Stored
from condorpool.client.agent_state.state_dir import revive_agents, state_dirs
from condorpool.client.job_queue import JobQueue, listed, named
from condorpool.client.links import COLLECTOR, NEGOTIATOR, Links
from condorpool.client.locating import find_profile
from condorpool.client.profile import Profile
from condorpool.client.selection import Which, select
from condorpool.errors import Error
from condorpool.job import JobId
from condorpool.util.durable import replacing
from condorpool.util.knob_variables import knob_variables
from condorpool.wire.messages.queue import Backup

if TYPE_CHECKING:
    from condorpool.client.access_point import OwnAccessPoint
    from condorpool.client.accountant import Accountant
    from condorpool.client.collector import AdGroup
    from condorpool.client.dags import DagGraph
    from condorpool.client.running_job import RunningJob
    from condorpool.client.stories import LostWorker, StderrTail, Story
    from condorpool.client.submission import Submission
    from condorpool.submit import Description
    from condorpool.wire.messages.access import AccessPoint
    from condorpool.wire.messages.collector import DrainState


def connect(
    profile: str | os.PathLike[str] | Profile | None = None,
    *,
    schedd: str | None = None,
    start_courier: bool = True,
) -> Pool:
    """The pool of this profile directory, or else the one that the tools would use here.

    Nothing is dialled until it is needed. Jobs are those of `schedd`; by default, the user's home.
    A courier that died with results to deliver is started again, unless `start_courier` is false.
    """
    found = profile if isinstance(profile, Profile) else find_profile(profile)
    if start_courier:
        revive_agents(found)
    pool = Pool(links := Links(found))
    if profile is None and not schedd:
        knobs = knob_variables()
        name = knobs.get("SCHEDD_NAME")  # which, as in HTCondor, never makes a tool fail
        schedd = knobs.get("SCHEDD_HOST") or (name if name and links.has_schedd(name) else None)
    return pool.at(schedd) if schedd else pool


def pools_of(profile: Profile | None) -> list[Pool]:
    """A `Pool` for each schedd whose events a courier writes on this machine."""
    if not profile or not (schedds := [state_dir.schedd for state_dir in state_dirs(profile)]):
        return []
    links = Links(profile)
    return [Pool(links, schedd) for schedd in schedds]


class Pool(JobQueue):
    """One pool as one user sees it: the jobs of one schedd, the collector and the negotiator.

    Threads may share one. What goes wrong raises `condorpool.Error`.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections. Jobs go on, and their results still arrive."""
        self._links.close()

    @property
    def schedds(self) -> list[str]:
        return self._links.schedds

    def at(self, schedd: str) -> Pool:
        """The same pool, with the jobs of another schedd."""
        if not self._links.has_schedd(schedd):
            raise Error(f"the pool has no schedd {schedd!r}; it has {', '.join(self.schedds)}")
        return Pool(self._links, schedd, self._timeout)

    def with_timeout(self, seconds: float) -> Pool:
        """The same pool, whose queries wait this long for each answer."""
        return Pool(self._links, self._schedd, seconds)

    def ping(self, daemon: str) -> None:
        """Raise unless `collector`, `negotiator` or the schedd of this name takes a connection."""
        self._links.connect(daemon, timeout=0).close()

    def preconnect(self) -> None:
        """Start to open, in the background, the connections that a submit needs."""
        self._links.preconnect(NEGOTIATOR, optional=True)
        self._links.preconnect(self.schedd)

    def submit(
        self,
        description: str | os.PathLike[str] | Mapping[str, str] | Description,
        *,
        count: int | None = None,
        items: Iterable[str | Mapping[str, str]] | None = None,
    ) -> Submission:
        """Queue the jobs of a submit file, or of a mapping of submit commands: all, or none.

        `count` and `items` take the place of a `queue` line: `count` jobs for each item.
        """
        from condorpool.client.submission import describe, submit

        return submit(self, describe(description, count, items))

    def explain(self, *which: Which, constraint: str = "") -> list[list[str]]:
        """Why jobs are not running: `condor_why`'s lines, for each job that stands for others."""
        from condorpool.client.explaining import explain

        return explain(self, select(which, constraint))

    def story(self, job: int | JobId | str) -> Story:
        """A job's attempts and events, also after its end, and whether it is disconnected."""
        from condorpool.client.stories import story

        return story(self, job)

    def stderr_tail(self, job: int | JobId | str) -> StderrTail:
        """The end of the stderr of a running job, or of its last failed attempt.

        For its owner and admins. If there is none, the error says why.
        """
        from condorpool.client.stories import stderr_tail

        return stderr_tail(self, job)

    def lost_workers(self) -> list[LostWorker]:
        """The workers that have jobs of this schedd and no link to it, each with those jobs."""
        from condorpool.client.stories import lost_workers

        return lost_workers(self)

    def dag_graph(self, cluster: int, *, only_failed: bool = False) -> DagGraph | None:
        """The graph of a DAG in the queue or the history, once its runner has sent it."""
        from condorpool.client.dags import graph_of

        return graph_of(self, cluster, only_failed)

    def running_job(self, job: int | JobId | str) -> RunningJob:
        """Access to a job's sandbox while it runs. A cluster stands for its first job."""
        from condorpool.client.running_job import RunningJob
        from condorpool.client.stories import one_job

        return RunningJob(self, one_job(job))

    def fetch_outputs(
        self,
        *which: Which,
        constraint: str = "",
        directory: str | os.PathLike[str] = "",
        progress: Callable[[int, int], None] = lambda *_: None,
    ) -> dict[JobId, str]:
        """Fetch outputs that wait in the spool. For each job: "", or why they were not fetched.

        They go below `directory`, if one is given. `progress` is told the bytes so far, and in all.
        """
        from condorpool.client.outputs.retrieval import fetch_outputs

        return fetch_outputs(self, named(which, constraint), os.fspath(directory), progress)

    @property
    def access_point(self) -> OwnAccessPoint:
        """The user's own pod in the cluster, on which commands can be run."""
        from condorpool.client.access_point import OwnAccessPoint

        return OwnAccessPoint(self._links)

    def access_points(self) -> list[AccessPoint]:
        """Everyone's: its `owner`, `state`, `image`, what keeps it `busy`, and any `reason`."""
        from condorpool.wire.messages.access import ListAccessPoints

        return self._call(COLLECTOR, ListAccessPoints())

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write the schedd's queue, history and spool to a tar archive. For admins."""
        with replacing(os.fspath(path)) as file:
            file.writelines(self._stream(self.schedd, Backup()))

    def ads(
        self,
        *types: str,
        constraint: str = "",
        attributes: Iterable[str] | None = None,
        limit: int | None = None,
    ) -> Iterator[ClassAd]:
        """The collector's ads of these types, such as `Machine` for slots, in no order.

        If a shard is silent, `PartialAnswer` is raised after the last ad of the others.
        """
        from condorpool.client import collector

        return collector.query(self, list(types), constraint, listed(attributes), limit)

    def count_ads(
        self,
        *types: str,
        constraint: str = "",
        group_by: Sequence[str] = (),
        sums: Sequence[str] = (),
    ) -> Iterator[AdGroup]:
        """Count ads, and add up attributes, without fetching them. It raises as `ads` does."""
        from condorpool.client import collector

        return collector.count(
            self, list(types), constraint, listed(group_by) or [], listed(sums) or []
        )

    def advertise(self, ads: Iterable[ClassAd | Mapping[str, Stored]]) -> None:
        """Add or replace ads in the collector. Each needs a MyType and a Name. For admins."""
        from condorpool.client import collector

        collector.advertise(self, ads)

    def invalidate(self, my_type: str, *names: str, constraint: str = "") -> int:
        """Remove ads of one type, by name or by constraint, and return how many. For admins."""
        from condorpool.client import collector

        return collector.invalidate(self, my_type, list(names), constraint)

    def drain(
        self,
        worker: str,
        *,
        vacate_after: float | None = None,
        fast: bool = False,
        resume: bool = False,
        reason: str | None = None,
    ) -> DrainState:
        """Have a worker take no more jobs. For admins. Repeat it to learn whether it is `empty`.

        Jobs are vacated after `vacate_after` seconds, by default the group's `drainTimeout`; `fast`
        kills them now. With `resume`, the worker takes jobs again once it is empty.
        """
        from condorpool.wire.messages.collector import Drain

        request = Drain(
            machine=worker,
            by="admin",
            vacate_after=0.0 if fast else vacate_after,
            fast=fast,
            resume=resume,
            reason=f"by {self.user}" if reason is None else reason,
        )
        return self._call(COLLECTOR, request)

    def cancel_drain(self, worker: str) -> DrainState:
        """End an admin's drain. The worker may still be `draining` for the operator."""
        from condorpool.wire.messages.collector import Drain

        return self._call(COLLECTOR, Drain(machine=worker, by="admin", cancel=True))

    @property
    def accountant(self) -> Accountant:
        """Users' priorities and usage, as `condor_userprio` shows and sets them."""
        from condorpool.client.accountant import Accountant

        return Accountant(self)
