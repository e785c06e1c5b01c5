"""Submit descriptions: from HTCondor's submit language to job ads.

Reading a description talks to no pool, and changes no file. Patterns that few descriptions need
are compiled late, since compiling them at import would slow every `condor_submit`.
"""

from condorpool.submit.context import Context
from condorpool.submit.description import Description
from condorpool.submit.expansion import Cluster, Expansion
from condorpool.submit.notes import SubmitError
from condorpool.submit.printing import dry_run_text

__all__ = ["Cluster", "Context", "Description", "Expansion", "SubmitError", "dry_run_text"]
