"""Whether a job runs in its submit directory or in a sandbox.

This follows from the job's ad alone, never from the slot, so the submitter who uploads the inputs
and the worker that places them cannot disagree.
"""

from condorpool.classad import ClassAd
from condorpool.job.universe import runs_on_submitter

IN_PLACE_ATTRIBUTES = ("JobUniverse", "ShouldTransferFiles", "FileSystemDomain")
"""All that `runs_in_place` reads."""

SAME_DOMAIN = "(TARGET.FileSystemDomain == MY.FileSystemDomain)"
"""What the `Requirements` of a job that runs in place say, unless it names shared volumes."""

REMOTE_IWD = "RemoteIwd"
"""The directory in which the program starts. The job's files stay where they would be."""
TAKES_REMOTE_IWD = "HasRemoteIwd"
"""A worker without this is too old, and would start the program elsewhere."""


def runs_in_place(job: ClassAd) -> bool:
    """Whether the job works in its submit directory, so that none of its files is transferred."""
    mode = job.text("ShouldTransferFiles").upper()
    if mode == "NO" or (mode != "YES" and job.text("FileSystemDomain")):
        return True
    return runs_on_submitter(job)


def shares_file_system(job: ClassAd, slot: ClassAd) -> bool:
    """Whether the slot sees the job's submit directory. Like `SAME_DOMAIN`, it ignores case."""
    domain = job.text("FileSystemDomain").lower()
    return bool(domain) and domain == slot.text("FileSystemDomain").lower()
