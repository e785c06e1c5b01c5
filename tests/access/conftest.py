import os
import signal
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from condorpool.client.pool import connect
from condorpool.wire.identity import Identity, Role
from tests.harness import wait_for
from tests.prerequisites import require


def descendants(pid):
    children = [
        int(child)
        for listing in Path(f"/proc/{pid}/task").glob("*/children")
        for child in listing.read_text().split()
    ]
    return [*children, *(each for child in children for each in descendants(child))]


class AccessPoint:
    """The daemon of a user's access point, beside a local pool. The test is its operator."""

    def __init__(self, pool, user):
        self.pool, self.user, self.name = pool, user, f"access-{user}"
        self.home = pool.layout.dir / "homes" / user
        self.home.mkdir(parents=True, exist_ok=True)

    def start(self, home_size=""):
        layout, self.instance = self.pool.layout, str(uuid.uuid4())
        flags = {
            "name": self.name,
            "dir": self.pool.state(self.name),
            "credentials": layout.issue(Identity(Role.USER, self.user)),
            "settings": layout.settings_file,
            "instance": self.instance,
        }
        command = ["env", "-u", "XDG_STATE_HOME", f"HOME={self.home}", sys.executable, "-Pm"]
        if home_size:
            require(os.geteuid() == 0, "root, to mount a small file system")
            script = f'mount -t tmpfs -o size={home_size} tmpfs "$0" && exec "$@"'
            command = ["unshare", "--mount", "sh", "-c", script, str(self.home), *command]
        arguments = [f"--{flag}={value}" for flag, value in flags.items()]
        self.pool.processes.start(self.name, [*command, "condorpool.access", *arguments])
        wait_for(lambda: (seen := self.seen()) and seen.instance == self.instance)
        return self

    def seen(self):
        with connect(self.pool.profile(self.user), start_courier=False) as pool:
            return next((each for each in pool.access_points() if each.owner == self.user), None)

    def kill(self):
        """With all of its processes, as when its pod dies."""
        if self.name not in self.pool.processes.children:
            return
        self.pool.signal(self.name, signal.SIGSTOP)  # it adopts the orphans, and starts no more
        pid = self.pool.pid(self.name)
        wait_for(lambda: not self._kill_below(pid))
        self.pool.kill(self.name)

    def run(self, *command, **options):
        return self.pool.run("condorpool", "shell", "--", *command, user=self.user, **options)

    @staticmethod
    def _kill_below(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            found = descendants(pid)
            alive = [n for n in found if Path(f"/proc/{n}/stat").read_text().split()[2] != "Z"]
            for each in alive:
                os.kill(each, signal.SIGKILL)
            return alive
        return True


@pytest.fixture(scope="module")
def _alice(_default_pool):
    point = AccessPoint(_default_pool, "alice").start()
    yield point
    point.kill()


@pytest.fixture
def alice(_alice, pool):
    """Her access point, on the shared pool."""
    return _alice


@pytest.fixture
def carol(pool):
    """Her access point, whose home holds 2 MiB."""
    point = AccessPoint(pool, "carol").start(home_size="2m")
    yield point
    point.kill()
