"""Pools on a real cluster, handled as their users and admins do: with kubectl and helm."""

import json
import os
import re
import subprocess
import textwrap
from functools import partial
from pathlib import Path

import pytest
import yaml

from condorpool.client.kube.discovery import find
from condorpool.client.kube.selection import Selection
from condorpool.spec import API_VERSION, KIND
from tests import harness

ROOT = Path(__file__).parent.parent
CHART = ROOT / "charts" / "condorpool"
RELEASE, OPERATOR_NAMESPACE = "condorpool", "condorpool-system"
TAG = os.environ.get("E2E_TAG", "")
DEADLINE = 180
FLAGS = "/var/lib/condorpool"
"""Where, in a worker's pod, a test makes files whose coming its jobs can see. None is cleared."""

needs_embedded = pytest.mark.needs_embedded
# Each try runs a program, so it goes slowly.
wait_for = partial(harness.wait_for, timeout=DEADLINE, longest_pause=1.5)


def run(*command, check=True, timeout=DEADLINE + 30, **options):
    command = list(map(str, command))
    done = subprocess.run(command, text=True, capture_output=True, timeout=timeout, **options)
    assert not (check and done.returncode), f"{' '.join(command)}: {done.stdout}{done.stderr}"
    return done


def install_chart(*options, release=RELEASE, namespace=OPERATOR_NAMESPACE, chart=CHART):
    """`helm upgrade --install`, and wait for the operator."""
    images = ("--set-string", f"image.tag={TAG},poolImage.tag={TAG}")
    place = (release, chart, "--namespace", namespace)
    run("helm", "upgrade", "--install", *place, *images, *options)
    run("kubectl", "-n", namespace, "rollout", "status", f"deployment/{release}-operator")


def workers(replicas=1, cpu=4, memory="1Gi", **fields):
    """The spec of a worker group that reserves next to nothing of the node."""
    resources = {
        "requests": {"cpu": "10m", "memory": "64Mi"},
        "limits": {"cpu": cpu, "memory": memory},
    }
    return {"replicas": replicas, "resources": resources, **fields}


class Namespace:
    """A namespace that admits only pods of the `restricted` Pod Security profile."""

    def __init__(self, name, work=None):
        self.name, self.work, self.spoilt_by = name, work, ""

    def create(self):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self.name, "labels": labels}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        return self

    def delete(self):
        # The pools go first, so that their workers skip the drain.
        self.kubectl("delete", "condorpools", "--all", "--wait=false")
        self.kubectl("delete", "namespace", self.name, "--wait=false")

    def kubectl(self, *arguments, **options):
        return run("kubectl", "--namespace", self.name, *arguments, **options)

    def apply(self, *objects, check=True):
        return self.kubectl("apply", "-f", "-", input=yaml.safe_dump_all(objects), check=check)

    def get(self, kind, name):
        """The object, or None."""
        text = self.kubectl("get", kind, name, "-o", "json", "--ignore-not-found").stdout
        return json.loads(text) if text else None

    def list(self, kinds, selector=""):
        return json.loads(self.kubectl("get", kinds, "-l", selector, "-o", "json").stdout)["items"]

    def events(self):
        return [f"{event['reason']}: {event.get('message')}" for event in self.list("events")]

    def pool(self, name="test", **spec):
        """Apply a pool, by default with one worker. `.ready()` waits for it."""
        spec = {"collector": {"shards": 1}, "workers": {"default": workers()}} | spec
        header = {"apiVersion": API_VERSION, "kind": KIND}
        self.apply({**header, "metadata": {"name": name}, "spec": spec})
        return Pool(self, name)

    def logs(self, *options):
        """By pod."""
        names = [pod["metadata"]["name"] for pod in self.list("pods")]
        return {name: self.kubectl("logs", name, *options, check=False).stdout for name in names}

    def dump(self):
        """All that may explain a failure."""
        pools = self.kubectl("get", "condorpools", "-o", "name", check=False).stdout.split()
        parts = [Pool(self, name.partition("/")[2]).dump() for name in pools[:1]]
        views = (
            ("get", "pods,statefulsets,services,pvc", "-o", "wide"),
            ("get", "condorpools", "-o", "jsonpath={range .items[:3]}{.status}{'\\n'}{end}"),
            ("get", "events", "--field-selector=type=Warning"),
        )
        parts += [self.kubectl(*view, check=False).stdout[-6000:] for view in views]
        for options in (("--tail=40",), ("--tail=15", "--previous")):
            logs = self.logs(*options).items()
            parts += [f"--- {pod} {' '.join(options)}\n{log}" for pod, log in logs if log]
        return "\n".join(parts)


class Pool:
    def __init__(self, namespace, name):
        self.namespace, self.name = namespace, name

    # As an admin.

    def resource(self):
        return self.namespace.get("condorpool", self.name)

    def status(self):
        return self.resource().get("status", {})

    def condition(self, kind):
        return next((one for one in self.status().get("conditions", []) if one["type"] == kind), {})

    def ready(self):
        condition = ("--for=condition=Ready", f"--timeout={DEADLINE}s")
        self.namespace.kubectl("wait", f"condorpool/{self.name}", *condition)
        return self

    def observed(self):
        """Wait until the operator has gone over the latest spec, and return the status."""
        generation = self.resource()["metadata"]["generation"]
        wait_for(lambda: self.status().get("observedGeneration", 0) >= generation)
        return self.status()

    def patch(self, check=True, **spec):
        """Merge these fields into the spec; None removes one."""
        patch = ("--type=merge", "--patch", json.dumps({"spec": spec}))
        return self.namespace.kubectl("patch", "condorpool", self.name, *patch, check=check)

    def pods(self, role=""):
        """By name."""
        selector = f"condorpool.dev/pool={self.name}" + (role and f",condorpool.dev/role={role}")
        return {pod["metadata"]["name"]: pod for pod in self.namespace.list("pods", selector)}

    def delete(self):
        self.namespace.kubectl("delete", "condorpool", self.name)

    def dump(self):
        """Its jobs, slots and groups, as far as its daemons answer."""
        views = (
            "q -allusers -limit 20 -af:jh JobStatus RequestCpus RemoteHost HoldReason",
            "status -limit 20 -af:h Name State Cpus Memory DrainedBy WorkerProblem",
            "status -subsystem WorkerGroup -af:h Name HardwareSeen Cpus Memory PendingReason",
        )
        shown = (run(*self.command(*view.split()), check=False) for view in views)
        return "\n".join(each.stdout + each.stderr for each in shown)

    # As a user.

    @property
    def work(self):
        """The submit directory."""
        return self.namespace.work

    def command(self, *arguments):
        """The words of `kubectl condor ...` for this pool."""
        selection = ("--namespace", self.namespace.name, "--pool", self.name)
        return ["kubectl", "condor", *selection, *map(str, arguments)]

    def condor(self, *arguments, **options):
        """`kubectl condor ...` in the submit directory; `--credential USER` may lead."""
        done = run(*self.command(*arguments), cwd=self.work, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def write(self, name, text, mode=0o644):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(mode)
        return path

    def submit(self, text, *arguments, user=None):
        """Submit a submit file's text, and return the id of its first cluster."""
        credential = ("--credential", user) if user else ()
        done = self.condor(*credential, "submit", *arguments, input=textwrap.dedent(text))
        return int(re.search(r"to cluster (\d+)", done.stdout)[1])

    def wait(self, log):
        """Until all the jobs in this user log have ended."""
        self.condor("wait", "-wait", DEADLINE, log)

    def hold_reason(self, cluster):
        """Wait until the job has left the queue or is held."""
        wait_for(lambda: self.table("q", cluster, "-af", "JobStatus") in ([], [["5"]]))
        return self.condor("q", cluster, "-af", "HoldReason").stdout

    def table(self, tool, *arguments):
        """Rows of words, as in `table("q", "-af", "ProcId", "JobStatus")`."""
        return [line.split() for line in self.condor(tool, *arguments).stdout.splitlines()]

    def machines(self):
        """The workers that the collector lists."""
        return {row[0] for row in self.table("status", "-af", "Machine")}

    # On the wire.

    def dial(self, role, name="", user=""):
        return find(Selection(self.name, self.namespace.name, credential=user)).dial(role, name)
