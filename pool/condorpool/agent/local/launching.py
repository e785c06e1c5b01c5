"""What to run for a local job, worked out from this machine's own copy of it."""

import os

from condorpool.agent.local.attempt import Launch
from condorpool.classad import ClassAd
from condorpool.classad.quoting import argv_of, environment_of
from condorpool.client.agent_state.submitted import Submitted
from condorpool.client.profile import KUBE_VARIABLE, VARIABLE
from condorpool.job.credentials import PROXY, TOKEN, credential_files
from condorpool.job.in_place import REMOTE_IWD
from condorpool.job.universe import SCHEDULER_UNIVERSE
from condorpool.wire.messages.local import LocalStart

_CREDENTIALS = {PROXY: "X509_USER_PROXY", TOKEN: "BEARER_TOKEN_FILE"}


def plan_launch(submitted: Submitted, start: LocalStart, pool: str, tools: str) -> Launch:
    """`pool` selects the job's own pool, and `tools` is the directory that has `condor_submit`."""
    cluster, proc, number = start.attempt
    job = ClassAd(submitted.procs[proc] | {"ProcId": proc}, ClassAd(submitted.ad))
    directory = files = job.text("Iwd")
    if remote := job.text(REMOTE_IWD):
        directory = os.path.join(files, remote)
    paths = credential_files(job)
    environment = {
        **{name: value.decode(errors="replace") for name, value in submitted.environment.items()},
        **environment_of(job),
        **{variable: paths[name] for name, variable in _CREDENTIALS.items() if name in paths},
        VARIABLE: pool,
        "BATCH_SYSTEM": "HTCondor",
        "CONDOR_ID": f"{cluster}.{proc}",
        "PWD": directory,
        "_CONDOR_JOB_IWD": directory,
    }
    environment.pop(KUBE_VARIABLE, None)
    environment["PATH"] = os.pathsep.join((tools, environment.get("PATH") or os.defpath))
    stdin, stdout, stderr = (
        os.path.join(files, job.text(name) or os.devnull) for name in ("In", "Out", "Err")
    )
    return Launch(
        argv=[os.path.join(directory, job.text("Cmd")), *argv_of(job)],
        environment=environment,
        directory=directory,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        appends=number > 1 and job.integer("JobUniverse") == SCHEDULER_UNIVERSE,
        umask=submitted.umask,
        ad=start.ad,
    )
