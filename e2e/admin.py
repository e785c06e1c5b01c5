"""What the admin's scenarios share: jobs that run until they are told to end, and ways to look."""

import os
import secrets
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from condorpool.wire.messages.collector import QueryAds
from e2e.harness import FLAGS, run, wait_for


class HeldOpen:
    """Jobs that run until `release`. They show whether housekeeping ever restarted one."""

    def __init__(self, pool, count=1, more="", user=None):
        self.pool, self.count, self.flag = pool, count, f"{FLAGS}/go-{secrets.token_hex(4)}"
        self.log = f"{os.path.basename(self.flag)}.log"
        self.cluster = pool.submit(
            f"""
            shell = until [ -e {self.flag} ]; do sleep 0.3; done
            log = {self.log}
            {more}
            queue {count}
            """,
            user=user,
        )

    def machines(self):
        """Where they run, once all of them do."""

        def running():
            # A job's status changes when it is sent to its worker, before it has started.
            started = ("-constraint", "JobStatus == 2 && NumJobStarts > 0")
            rows = self.pool.table("q", self.cluster, "-allusers", *started, "-af", "RemoteHost")
            hosts = [host.partition("@")[2] for (host,) in rows]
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


def is_running(instance):
    """Whether this pod's daemon has a process on any node."""
    return run("pgrep", "-f", "--", f"--instance={instance}", check=False).returncode == 0


def group_status(pool, group="default"):
    return pool.status().get("workers", {}).get(group, {})


def replicas(pool, part):
    found = pool.namespace.get("statefulset", f"{pool.name}-{part}")
    return found["spec"]["replicas"] if found else 0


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


def rotated(pool):
    """Wait for the first rotation. Our short overlap can end before the plugin's cache does."""
    wait_for(lambda: pool.status()["certificates"]["rotation"] == 1)
    for mark in Path(os.environ["XDG_CACHE_HOME"]).rglob("read-at"):
        mark.unlink(missing_ok=True)


def shard_ads(pool):
    with pool.dial("collector") as collector:
        pages = collector.stream(QueryAds(["Collector"], "ShardIndex >= 0"))
        return [ad for page in pages for ad in page.ads]


def shard_ports(pool):
    selector = f"condorpool.dev/pool={pool.name},condorpool.dev/role=collector"
    ports = [
        port for each in pool.namespace.list("services", selector) for port in each["spec"]["ports"]
    ]
    return sorted({each["port"] for each in ports} - {9618})


@contextmanager
def guest(pool, module, *options):
    """Run a program of ours in a worker's pod, with that worker's credential. Gives its pid."""
    program = (
        *("env", "TMPDIR=/pod/tmp"),  # only jobs have a /tmp there
        *("python", "-m", module, "--credentials=/etc/condorpool/credentials"),
        *("--settings=/etc/condorpool/settings/settings.json", *options),
    )
    in_pod = ("exec", f"{pool.name}-worker-default-0", "--", "sh", "-c")
    command = ("kubectl", "-n", pool.namespace.name, *in_pod, 'echo $$; exec "$@" >&2', "-")
    with subprocess.Popen([*command, *program], stdout=subprocess.PIPE, text=True) as session:
        pid = int(session.stdout.readline())
        try:
            yield pid
        finally:
            pool.namespace.kubectl(*in_pod, f"kill -KILL {pid}", check=False)
            session.kill()


def leader(operator, release="condorpool"):
    """The name of the pod that holds the Lease, or None."""
    lease = operator.get("lease", f"{release}-operator")
    return lease and lease["spec"].get("holderIdentity")


def operator_metrics(operator, pod=None):
    """Each sample of the leader's /metrics, or of another pod's, by its name and labels."""
    path = f"/api/v1/namespaces/{operator.name}/pods/{pod or leader(operator)}:9090/proxy/metrics"
    lines = operator.kubectl("get", "--raw", path).stdout.splitlines()
    samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {name: float(value) for name, _, value in samples}


@contextmanager
def timed(what):
    """Print how long something took. A shared machine is no place to assert that."""
    started = time.monotonic()
    yield
    print(f"\n{what}: {time.monotonic() - started:.1f} s")
