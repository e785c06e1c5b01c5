"""A pool backs itself up to a claim, and a new one is restored from there by its spec."""

import re

import pytest

from e2e.admin import operator_metrics
from e2e.harness import DEADLINE, wait_for, workers

pytestmark = pytest.mark.together


def test_a_new_pool_has_the_jobs_of_a_backup(namespace, operator):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    header = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    namespace.apply({**header, "metadata": {"name": "backups"}, "spec": claim})
    old = namespace.pool("old", backup={"claimName": "backups", "schedule": "@yearly"})
    restore = {"claimName": "backups", "pool": "old"}
    old.ready().submit("executable = /bin/true\nlog = log\nqueue")
    old.submit("executable = /bin/true\nhold = true\nqueue 2")
    old.wait("log")

    namespace.kubectl("create", "job", "now", "--from=cronjob/old-backup")
    namespace.kubectl("wait", "job/now", "--for=condition=Complete", f"--timeout={DEADLINE}s")
    printed = namespace.kubectl("logs", "job/now").stdout
    name = re.search(rf"/{namespace.name}/old/(\S+)/schedd-0.tar: 2 jobs", printed)[1]
    labels = f'namespace="{namespace.name}",pool="old"'
    succeeded = f'namespace="{namespace.name}",outcome="succeeded",pool="old",schedd="schedd-0"'
    finished = f"condorpool_jobs_finished_total{{{succeeded}}}"
    backed_up = f"condorpool_backup_last_success_timestamp_seconds{{{labels}}}"
    samples = wait_for(
        lambda: backed_up in (now := operator_metrics(operator)) and now.get(finished) and now
    )
    due = samples[f"condorpool_backup_due_timestamp_seconds{{{labels}}}"]
    assert (samples[finished], due - samples[backed_up]) == (1, 366 * 86400)
    old.delete()

    # A restore that cannot be done says why, and goes on once the spec is put right.
    wrong = restore | {"backup": "20000101T000000Z-000000"}
    new = namespace.pool("new", restore=wrong, workers={"default": workers(0)})
    wait_for(lambda: f"the newest are {name}" in new.condition("Ready").get("message", ""))
    new.patch(restore={"backup": None})
    wait_for(
        lambda: (
            (pod := new.pods("schedd").get("new-schedd-0"))
            and "initContainers" not in pod["spec"]
            and new.condition("PodsCurrent").get("status") == "True"
        )
    )
    new.ready()
    assert new.table("q", "-af", "ClusterId", "JobStatus") == [["2", "5"], ["2", "5"]]
    assert new.table("history", "-af", "ClusterId", "ExitCode") == [["1", "0"]]
