"""A courier's state folder, through which tools start it and learn how far it has come.

    id            names its mailbox on the schedd
    busy          jobs may be outstanding: any tool that finds no courier starts one
    courier.lock  held while a courier runs, but for the pauses of one that is cut off
    paused.lock   shared during those pauses
    submit.lock   shared during each submit, and claimed by a courier that wants to exit
    unlogged/N    cluster N is queued, and its submit events may not be in its log yet
    dags/N        DAG N needs a runner, which holds a lock on this file and finally deletes it

Because of `submit.lock`, a courier that decides to exit has seen every finished submit, and every
later one finds `courier.lock` free.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from condorpool.client import locks
from condorpool.client.profile import Profile, environment_for
from condorpool.durable import replace_file, sync_folder
from condorpool.errors import Error


class Post:
    def __init__(self, profile: Profile, schedd: str) -> None:
        self.profile = profile
        self.schedd = schedd
        self.folder = os.path.join(profile.state, schedd)

    def path(self, *names: str) -> str:
        return os.path.join(self.folder, *names)

    def entries(self, folder: str) -> list[str]:
        try:
            return [entry.path for entry in os.scandir(self.path(folder))]
        except FileNotFoundError:
            return []

    def mailbox(self) -> str:
        """The name of the courier's mailbox. The first call makes the folder."""
        try:
            if not os.path.exists(self.path("id")):
                self._create()
            with open(self.path("id"), encoding="ascii") as file:
                return file.read()
        except OSError as error:
            raise Error(
                f"cannot keep the courier's state in {self.folder}: {error.strerror}. "
                "Set XDG_STATE_HOME to a folder that you can write to"
            ) from error

    @contextmanager
    def submitting(self, cluster: int) -> Iterator[None]:
        """Surrounds the request that queues jobs. Afterwards a courier runs, come what may."""
        with locks.share(self.path("submit.lock")):
            if not os.path.exists(self.path("busy")):
                self.mark("busy")
            try:
                yield
                with suppress(OSError):  # the jobs are queued, whatever the state of this disk
                    touch(self.path("unlogged", str(cluster)))
            finally:
                self.start_courier()

    def mark(self, *names: str) -> None:
        """Make an empty file that outlasts a power cut."""
        touch(path := self.path(*names))
        sync_folder(os.path.dirname(path))

    def is_paused(self) -> bool:
        with locks.claim(self.path("paused.lock")) as lock:
            return lock is None

    def start_courier(self) -> None:
        with locks.claim(self.path("courier.lock")) as lock:
            if lock is not None:
                self.detach(lock, "condorpool.client.courier", self.schedd, str(lock))

    def detach(self, lock: int, module: str, *arguments: str) -> None:
        """Run a module in the background. Of our descriptors, it inherits only `lock`."""
        import subprocess

        # The shell exits at once, so that this process has no child to wait for.
        command = ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-Pm", module, *arguments]
        with open(self.path("courier.log"), "ab") as log:
            subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
                cwd="/",
                env=_with_absolute_imports(environment_for(self.profile)),
                check=False,
            )

    def _create(self) -> None:
        os.makedirs(self.profile.state, mode=0o700, exist_ok=True)
        for folder in ("unlogged", "dags"):
            os.makedirs(self.path(folder), exist_ok=True)
        draft = self.path(f"id.{os.urandom(8).hex()}")
        replace_file(draft, os.urandom(16).hex().encode())
        with suppress(FileExistsError):  # of several first submits, one wins
            os.link(draft, self.path("id"))
        os.unlink(draft)


def posts(profile: Profile) -> list[Post]:
    """One for each schedd that this user has submitted to from here."""
    try:
        return [Post(profile, entry.name) for entry in os.scandir(profile.state) if entry.is_dir()]
    except OSError:
        return []


def revive_couriers(profile: Profile, *, waiting: bool = False) -> None:
    """Start each courier that has work left and does not run, as after a reboot.

    One that is cut off is replaced, but not by a tool that has been `waiting`, whose login is old.
    """
    for post in posts(profile):
        if os.path.exists(post.path("busy")) and not profile.gone:
            with suppress(OSError):  # a tool that only asks must work on a full disk too
                if not (waiting and post.is_paused()):
                    post.start_courier()


def touch(path: str) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))


def _with_absolute_imports(environment: dict[str, str]) -> dict[str, str]:
    if paths := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return environment
