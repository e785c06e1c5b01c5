"""What the admin's scenarios share: jobs that run until they are told to end, and ways to look."""

import secrets
import time
from contextlib import contextmanager

from e2e.harness import wait_for


class HeldOpen:
    """Jobs that run until `release`. They show whether housekeeping ever restarted one."""

    def __init__(self, pool, count=1, more="", user=None):
        self.pool, self.count, self.flag = pool, count, f"/tmp/go-{secrets.token_hex(4)}"
        self.cluster = pool.submit(
            f"""
            shell = until [ -e {self.flag} ]; do sleep 0.3; done
            log = {self.flag[5:]}.log
            {more}
            queue {count}
            """,
            user=user,
        )

    def machines(self):
        """Where they run, once all of them do."""

        def running():
            rows = self.pool.table("q", self.cluster, "-allusers", "-af", "JobStatus", "RemoteHost")
            hosts = [host.partition("@")[2] for status, host in rows if status == "2"]
            return len(hosts) == self.count and sorted(hosts)

        return wait_for(running)

    def release(self):
        for machine in set(self.machines()):
            self.pool.namespace.kubectl("exec", machine, "--", "touch", self.flag)

    def finish(self):
        """End them, and return how often each was started."""
        self.release()
        return starts(self.pool, self.cluster, self.count)


def starts(pool, cluster, count):
    """How often each job was started, once all have completed with exit code 0."""

    def history():
        rows = pool.table("history", cluster, "-af", "ExitCode", "NumJobStarts")
        return len(rows) == count and rows

    rows = wait_for(history)
    assert {code for code, _ in rows} == {"0"}
    return [int(started) for _, started in rows]


def lives(pool, role=""):
    """By pod, what changes when it is replaced or its container restarts."""
    return {
        name: (
            pod["metadata"]["uid"],
            sum(each["restartCount"] for each in pod["status"].get("containerStatuses", [])),
        )
        for name, pod in pool.pods(role).items()
    }


def group_status(pool, group="default"):
    return pool.status().get("workers", {}).get(group, {})


def replicas(pool, part):
    return pool.namespace.get("statefulset", f"{pool.name}-{part}")["spec"]["replicas"]


def settled(pool):
    """Wait until the operator has taken the latest spec, and all conditions hold."""

    def done():
        resource = pool.resource()
        status = resource.get("status", {})
        seen = status.get("observedGeneration") == resource["metadata"]["generation"]
        failing = {
            each["type"]: each for each in status.get("conditions", []) if each["status"] != "True"
        }
        assert not (seen and "Valid" in failing), failing["Valid"]["message"]
        return seen and not failing and status

    return wait_for(done)


def operator_metrics(operator):
    """Each sample of the operator's /metrics, by its name and labels."""
    (pod,) = operator.list("pods", "app.kubernetes.io/name=condorpool-operator")
    path = f"/api/v1/namespaces/{operator.name}/pods/{pod['metadata']['name']}:9090/proxy/metrics"
    lines = operator.kubectl("get", "--raw", path).stdout.splitlines()
    samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {name: float(value) for name, _, value in samples}


@contextmanager
def timed(what):
    """Print how long something took. A shared machine is no place to assert that."""
    started = time.monotonic()
    yield
    print(f"\n{what}: {time.monotonic() - started:.1f} s")
