"""An agent's state directory, through which tools start it and learn how far it has come.

Each machine has its own for a schedd: `schedd-0` for the first, then `schedd-0.1` and so on.

    id            names its mailbox on the schedd
    machine       the machine that it belongs to
    busy          jobs may be outstanding: any tool that finds no agent starts one. It lists the
                  directories that their results are meant for
    courier.lock  held while an agent runs, but for the pauses of one that is cut off
    paused.lock   shared during those pauses
    submit.lock   shared during each submit, and claimed by an agent that wants to exit
    submit-dag.lock  held from the check that a DAG is not in the queue until it is
    unlogged/N    cluster N is queued, and its submit events may not be in its log yet
    dags/N        DAG N needs a runner, which holds a lock on this file and finally deletes it
    dag-events.N  the events of DAG N, for its runner
    submitted/    a copy of each cluster of local jobs, as it was submitted
    attempts/     a directory for each local job that runs, or whose result is not yet stored
    bin/          the tools, for those jobs
    credentials/  the paths of the credential files that the agent sends again when they change
    detached/     what is known of copies on the access point: see `client.detached.copy`
    retrievals/   a file for each of those whose results are still to come
    relay         the socket at which the agent lends its connections to tools: see `client.relay`
    journal       the batch that the courier is appending to logs and event files

Because of `submit.lock`, an agent that decides to exit has seen every finished submit, and every
later one finds `courier.lock` free.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count

from condorpool.client.agent_state import machine
from condorpool.client.profile import Profile, environment_for
from condorpool.errors import Error
from condorpool.job.runtime import SH
from condorpool.util import locks
from condorpool.util.durable import sync_directory

UMASK = 0o022
"""Of an agent and its DAG runners, which serve all of the user's shells."""
DAG_EVENTS = "dag-events."
_RECENT = 8192
"""A directory is not listed again if it is in so many of the last bytes of `busy`."""


class StateDir:
    """The state directory that this machine submits through, or else the one that is named."""

    def __init__(self, profile: Profile, schedd: str, directory: str = "") -> None:
        self.profile = profile
        self.schedd = schedd
        self._machine = machine.this_machine()
        self._named = bool(directory)
        if directory:
            self.directory = directory

    @cached_property
    def directory(self) -> str:
        """The path of the directory, which need not exist yet."""
        taken = set()
        for schedd, directory in all_directories(self.profile):
            with suppress(OSError):
                if schedd == self.schedd and self._may_submit_through(directory):
                    return directory
            taken.add(directory)
        first = os.path.join(self.profile.state, self.schedd)
        names = (f"{first}.{number}" if number else first for number in count())
        return next(name for name in names if name not in taken)

    def path(self, *names: str) -> str:
        return os.path.join(self.directory, *names)

    def entries(self, directory: str) -> list[str]:
        try:
            return [entry.path for entry in os.scandir(self.path(directory))]
        except FileNotFoundError:
            return []

    def mailbox(self) -> str:
        """The name of the courier's mailbox. The first call makes the directory."""
        try:
            if not self._named and not (os.path.exists(self.path("id")) and self._adopt()):
                self._create()
            with open(self.path("id"), encoding="utf-8") as file:
                return file.read()
        except OSError as error:
            raise Error(
                f"cannot keep the courier's state in {self.directory}: {error.strerror}. "
                "Set XDG_STATE_HOME to a directory that you can write to"
            ) from error

    @contextmanager
    def submitting(self, cluster: int, directories: Iterable[str] = ()) -> Iterator[None]:
        """Surrounds the request that queues jobs. Afterwards an agent runs, come what may.

        Their results are meant for `directories`. Only a DAG's runner submits through a named
        directory: that is its own agent's, whatever the host is called now, and it starts none.
        """
        with locks.share(self.path("submit.lock")):
            if not (self._named or self._adopt()):
                raise Error(f"another host has just taken over {self.directory}: submit again")
            self._mark_busy(directories)
            try:
                yield
                with suppress(OSError):  # the jobs are queued, whatever the state of this disk
                    touch(self.path("unlogged", str(cluster)))
            finally:
                if not self._named:
                    self.start_agent()

    def mark(self, *names: str) -> None:
        """Make an empty file that outlasts a power cut."""
        touch(path := self.path(*names))
        sync_directory(os.path.dirname(path))

    def is_paused(self) -> bool:
        with locks.claim(self.path("paused.lock")) as lock:
            return lock is None

    def is_ours(self) -> bool:
        """Whether it is this machine's, or was under another host name, or may become so."""
        recorded = machine.machine_of(self.directory)
        if recorded in (None, self._machine):
            return True
        if recorded.id != self._machine.id:
            return False
        with suppress(FileNotFoundError), open(self.path("busy"), "rb") as busy:
            return machine.sees_the_same(busy, self.directory)
        return False

    def start_agent(self) -> None:
        """Start the agent, unless one runs or the directory is another machine's."""
        with locks.claim(self.path("courier.lock")) as lock:
            if lock is not None and self._adopt():
                self.detach(lock, "condorpool.agent", self.schedd, self.directory, str(lock))

    def take_over(self) -> None:
        """Make it this machine's if it was under another host name, and no agent works in it."""
        if machine.machine_of(self.directory) in (None, self._machine):
            return
        path = self.path("courier.lock")
        with locks.claim(self.path("submit.lock")) as quiet, locks.claim(path) as lock:
            if quiet is not None and lock is not None and self.is_ours():
                machine.record(self.directory, self._machine)
                os.unlink(path)  # a paused agent of the other host must not get it back

    def detach(self, lock: int, module: str, *arguments: str) -> None:
        """Run a module in the background. Of our descriptors, it inherits only `lock`.

        Our umask and locale do not affect it.
        """
        import subprocess

        # The shell exits at once, so that this process has no child to wait for.
        command = [SH, "-c", '"$@" &', "sh", sys.executable, "-Pm", module, *arguments]
        with open(self.path("courier.log"), "ab") as log:
            subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
                cwd="/",
                umask=UMASK,
                env=_with_absolute_imports(environment_for(self.profile)) | {"PYTHONUTF8": "1"},
                check=False,
            )

    def _may_submit_through(self, directory: str) -> bool:
        if recorded := machine.machine_of(directory):
            return recorded == self._machine
        # Without a record, an agent that runs there may be on any host.
        return not locks.is_held(os.path.join(directory, "courier.lock"))

    def _adopt(self) -> bool:
        """Make it this machine's if it is nobody's, and tell whether it is."""
        if machine.machine_of(self.directory) is None:
            machine.adopt(self.directory, self._machine)
        return machine.machine_of(self.directory) == self._machine

    def _create(self) -> None:
        os.makedirs(self.profile.state, mode=0o700, exist_ok=True)
        for name in ("", "unlogged", "dags"):
            os.makedirs(self.path(name), mode=0o700, exist_ok=True)
        if self._adopt():
            machine.create_once(self.path("id"), os.urandom(16).hex().encode())
        else:  # another machine's first submit came just before
            del self.directory
            self._create()

    def _mark_busy(self, directories: Iterable[str]) -> None:
        lines = machine.describe(directories, self.directory)
        with open(self.path("busy"), "a+b") as busy:
            size = busy.tell()
            busy.seek(max(0, size - _RECENT))
            recent = busy.read()
            busy.write(b"".join(line for line in lines if line not in recent))
            if not size:
                busy.flush()
                os.fsync(busy.fileno())
                sync_directory(self.directory)


def state_dirs(profile: Profile) -> list[StateDir]:
    """This machine's state directories: one for each schedd used, or more after a rename."""
    return _ours(_existing(profile))


def mailboxes(profile: Profile, schedd: str) -> set[str]:
    """The names of this machine's mailboxes on the schedd. Nothing is made."""
    names = set()
    for state_dir in _ours(each for each in _existing(profile) if each.schedd == schedd):
        with suppress(OSError), open(state_dir.path("id"), encoding="ascii") as file:
            names.add(file.read())
    return names


def revive_agents(profile: Profile, *, waiting: bool = False) -> None:
    """Start each of this machine's agents that has work left and does not run, as after a reboot.

    One that is cut off is replaced, but not by a tool that has been `waiting`, whose login is old.
    """
    for state_dir in _ours(
        state_dir for state_dir in _existing(profile) if os.path.exists(state_dir.path("busy"))
    ):
        with suppress(OSError):  # a tool that only asks must work on a full disk too
            if not (profile.gone or (waiting and state_dir.is_paused())):
                profile.pin()  # for an agent that runs, if its own context has been renamed
                state_dir.take_over()
                state_dir.start_agent()


def start_agents(profile: Profile, schedd: str) -> None:
    """Start this machine's agents, even if they left no work: a restored queue may have some."""
    for state_dir in _ours(each for each in _existing(profile) if each.schedd == schedd):
        with suppress(OSError):
            state_dir.mark("busy")
    revive_agents(profile)


def _existing(profile: Profile) -> Iterator[StateDir]:
    return (StateDir(profile, schedd, directory) for schedd, directory in all_directories(profile))


def all_directories(profile: Profile) -> Iterator[tuple[str, str]]:
    """The state directories of every machine, each with its schedd."""
    for state in profile.states():
        try:
            names = sorted(entry.name for entry in os.scandir(state) if entry.is_dir())
        except OSError:
            continue
        for name in names:
            yield name.partition(".")[0], os.path.join(state, name)


def _ours(candidates: Iterable[StateDir]) -> list[StateDir]:
    found = []
    for state_dir in candidates:
        with suppress(OSError):
            if state_dir.is_ours():
                found.append(state_dir)
    return found


def dag_events_path(directory: str, cluster: int) -> str:
    """The event file of a DAG, in a state directory."""
    return os.path.join(directory, f"{DAG_EVENTS}{cluster}")


def touch(path: str) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))


def _with_absolute_imports(environment: dict[str, str]) -> dict[str, str]:
    if paths := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return environment
