"""Which universe a job is of, and whether it is a DAG."""

from condorpool.classad import ClassAd

SCHEDULER_UNIVERSE, LOCAL_UNIVERSE = 7, 12

SUBMIT_ID = "LocalSubmitId"
"""Names the copy of a local job that its submitter kept, and from which it is run."""


def runs_on_submitter(job: ClassAd) -> bool:
    """Whether the job is of the local or scheduler universe, and so never meets a worker."""
    return job.integer("JobUniverse") in (SCHEDULER_UNIVERSE, LOCAL_UNIVERSE)


def is_dag(job: ClassAd) -> bool:
    """Whether the job stands for a DAG, whose nodes name it in `DAGManJobId`."""
    return job.integer("JobUniverse") == SCHEDULER_UNIVERSE and "DAG_NodesTotal" in job


def is_local(job: ClassAd) -> bool:
    """Whether it is a program that the submitter's agent runs, in either of those universes."""
    return runs_on_submitter(job) and not is_dag(job)
