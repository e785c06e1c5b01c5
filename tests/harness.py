"""Real daemons for tests: a local pool whose processes start, stop and die when a test says so."""

import contextlib
import gc
import os
import pty
import re
import subprocess
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from signal import SIGKILL

from condorpool.cli.shims import write_shims
from condorpool.client.readiness import unknown_to_collector, unknown_to_negotiator
from condorpool.local.layout import Layout
from condorpool.local.processes import Processes
from condorpool.spec import API_VERSION, KIND, parse_pool
from condorpool.wire.address import Address
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.connection import Connection
from condorpool.wire.identity import Identity, Role, tls_context
from condorpool.wire.messages.collector import QueryAds
from condorpool.wire.messages.queue import Act, QueryHistory, QueryJobs, Selection
from condorpool.wire.settings import CLUSTER
from tests.prerequisites import require

DEADLINE = 120
"""Only a failing test waits this long. A loaded machine is ten times slower than an idle one."""


@contextlib.contextmanager
def no_cycles_of(kind):
    """Daemons seldom look for old garbage, so a cycle that they drop is a leak."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield
        gc.collect()
        assert not [each for each in gc.garbage if isinstance(each, kind)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def wait_for(condition, timeout=DEADLINE, longest_pause=0.2):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    pause = longest_pause / 20
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(pause := min(pause * 1.5, longest_pause))
    return value


def workers(replicas=1, cpu=4, memory="4Gi", **fields):
    """The spec of a worker group."""
    return {"replicas": replicas, "resources": {"limits": {"cpu": cpu, "memory": memory}}, **fields}


class Pool:
    """Keywords are fields of the pool's spec. Nothing runs until `start`, and nothing restarts."""

    def __init__(self, directory: Path, **spec):
        self.layout = Layout(directory / "pool")
        write_shims(self.layout.bin)
        self.processes = Processes(self.layout.dir)
        self.work = directory / "work"
        self.work.mkdir()
        self.env = os.environ | self.layout.environment()
        self._volumes = {}
        self.spec = {"workers": {"default": workers()}}
        self.apply(**spec)

    def apply(self, **spec):
        """Change fields of the spec. Running daemons see the new settings within a second."""
        self.spec |= spec
        header = {"apiVersion": API_VERSION, "kind": KIND}
        pool = parse_pool({**header, "metadata": {"name": "test"}, "spec": self.spec})
        self.layout.apply(pool)
        self.commands = self.layout.commands(pool)

    def mount_volume(self, name, size):
        """Give a daemon a tmpfs for its state, which outlasts its restarts. `state` leads to it."""
        require(os.geteuid() == 0, "root, to mount a small file system")
        (directory := self.state(name)).mkdir(parents=True)
        script = f'mount -t tmpfs -o size={size} tmpfs "$0" && echo mounted && exec cat'
        command = ["unshare", "--mount", "sh", "-c", script, directory]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._volumes[name] = holder
        assert holder.stdout.readline() == b"mounted\n"
        return self

    def start(self, *names, wait=True):
        """Start these daemons, or all that are not running, and wait until they are known."""
        self.processes.reap()
        names = names or [name for name in self.commands if name not in self.processes.children]
        for name in names:
            volume = self._volumes.get(name)
            enter = ["nsenter", f"--mount=/proc/{volume.pid}/ns/mnt"] if volume else []
            self.processes.start(name, [*enter, *self._command(name)])
        if wait:
            wait_for(lambda: self._known(names))
        return self

    def _command(self, name):
        """Workers try Podman and Apptainer only in tests that name them: it takes time."""
        command = self.commands[name]
        is_asked = "DOCKER" in self.spec.get("config", ()) or "--knobs" in str(command)
        if is_asked or not name.startswith("worker-"):
            return command
        return [*command, "--knobs", '{"DOCKER": "", "SINGULARITY": ""}']

    def _known(self, names):
        for name in names:
            assert self.processes.children[name].poll() is None, self.log(name)
        if not all((self.state(name) / "ready").exists() for name in names):
            return False
        running = self.processes.children
        return "collector" not in running or not (
            unknown_to_collector(self.layout.profile, self.layout.settings, names)
            or (
                "negotiator" in running
                and unknown_to_negotiator(self.layout.profile, self.layout.settings, names)
            )
        )

    def pid(self, name):
        return self.processes.children[name].pid

    def signal(self, name, number):
        self.processes.children[name].send_signal(number)

    def kill(self, name, number=SIGKILL):
        """Signal a daemon, wait until it has ended, and return its status."""
        child = self.processes.children.pop(name)
        child.send_signal(number)
        status = child.wait(DEADLINE)
        (self.state(name) / "ready").unlink(missing_ok=True)
        return status

    def clear(self):
        """Remove every job, and wait until the next test can meet nothing of them."""
        for name in self.layout.settings.networks[CLUSTER].schedds:
            wait_for(lambda name=name: self._emptied(name))
        wait_for(lambda: not self.ads("Machine", 'State == "Claimed"'))

    def _emptied(self, name):
        with self.connect(name) as schedd:
            schedd.call(Act("remove", Selection()))
            schedd.call(Act("force-remove", Selection()))  # some ignore signals, or ask to stay
        return not self.jobs(schedd=name)

    def state(self, name):
        directory, volume = self.layout.dir / "state" / name, self._volumes.get(name)
        return Path(f"/proc/{volume.pid}/root{directory}") if volume else directory

    def log(self, name):
        return self.processes.log(name).read_text(errors="replace")

    def close(self):
        """Stop the pool, and fail if a daemon logged a traceback."""
        self.processes.stop()
        self.layout.close()
        for holder in self._volumes.values():
            holder.kill()
            holder.communicate()
        logs = {path.name: path.read_text() for path in sorted(self.layout.dir.glob("log/*"))}
        for name, text in logs.items():
            print(f"--- {name}\n{text[-4000:]}")
        assert not [name for name, text in logs.items() if "Traceback" in text]

    # As a user.

    def run(self, *command, check=True, user=None, **options):
        """Run a tool in the work directory, as the admin or as the named plain user."""
        env = self.env | ({"CONDORPOOL_POOL": str(self.profile(user))} if user else {})
        options = {"cwd": self.work, "env": env, "timeout": 2 * DEADLINE} | options
        done = subprocess.run(list(map(str, command)), text=True, capture_output=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return done

    @contextmanager
    def on_terminal(self, *command):
        """Run a tool that is to succeed. Yields a function that reads until a text is drawn."""
        ours, theirs = pty.openpty()
        env, drawn = self.env | {"TERM": "xterm", "COLUMNS": "100"}, bytearray()
        tool = subprocess.Popen(list(map(str, command)), cwd=self.work, env=env, stdout=theirs)
        os.close(theirs)

        def shows(text):
            with suppress(OSError):  # once the tool has ended, and all has been read
                while text.encode() not in drawn:
                    drawn.extend(os.read(ours, 4096))
            assert text.encode() in drawn

        try:
            yield shows
            with suppress(OSError):
                while os.read(ours, 4096):
                    pass
            assert tool.wait(DEADLINE) == 0
        finally:
            tool.kill()
            os.close(ours)

    def write(self, name, text, mode=0o644):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(mode)
        return path

    def submit(self, text, *arguments, user=None):
        """Submit a submit file's text, and return the id of its first cluster."""
        done = self.run("condor_submit", *arguments, input=textwrap.dedent(text), user=user)
        return int(re.search(r"to cluster (\d+)", done.stdout)[1])

    def warning_of(self, text):
        """Submit until there is one: `condor_submit` does not wait long for the negotiator."""
        return wait_for(lambda: self.run("condor_submit", input=text).stderr)

    def profile(self, user):
        return self.layout.profile_for(Identity(Role.USER, user))

    # On the wire.

    def address(self, name):
        """Of `collector`, `collector-N`, `negotiator`, `schedd-N` or `shard-N`."""
        network = self.layout.settings.networks[CLUSTER]
        shards = {f"shard-{index}": address for index, address in enumerate(network.shards)}
        known = {"collector": network.collector, "negotiator": network.negotiator}
        pods = {f"collector-{pod}": address for pod, address in enumerate(network.collectors)}
        return Address.parse((known | pods | shards | network.schedds)[name])

    def tls(self, identity=None, server=False):
        directory = self.layout.issue(identity) if identity else self.layout.profile
        return tls_context(directory, server=server)

    def connect(self, name, identity=None):
        return BlockingConnection(self.address(name), self.tls(identity), _role(name))

    async def dial(self, name, identity=None, routes=None):
        return await Connection.open(self.address(name), self.tls(identity), _role(name), routes)

    def ads(self, my_type, constraint=""):
        """From a whole answer: a shard that is merely slow must not seem to have no ads."""

        def whole_answer():
            with self.connect("collector") as collector:
                pages = list(collector.stream(QueryAds([my_type], constraint)))
            return not any(page.missing for page in pages) and [pages]

        (pages,) = wait_for(whole_answer)
        return [ad for page in pages for ad in page.ads]

    def jobs(self, constraint="", schedd="schedd-0"):
        return self._query(schedd, QueryJobs(Selection(constraint=constraint)))

    def history(self, constraint="", schedd="schedd-0"):
        return self._query(schedd, QueryHistory(Selection(constraint=constraint), forwards=True))

    def job_when(self, cluster, condition):
        """Wait until the cluster's first job meets a condition in the queue, and return its ad."""
        return wait_for(lambda: self.jobs(f"ClusterId == {cluster} && ({condition})"))[0]

    def finished(self, cluster):
        """Wait until a job of the cluster is in the history, and return its ad."""
        return wait_for(lambda: self.history(f"ClusterId == {cluster}"))[0]

    def _query(self, schedd, query):
        with self.connect(schedd) as connection:
            return [ad for page in connection.stream(query) for ad in page]


def _role(name):
    return Role(name.partition("-")[0].replace("shard", "collector"))
