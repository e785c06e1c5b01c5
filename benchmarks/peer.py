"""Real HTCondor, as a throw-away pool to measure against.

    python -m benchmarks.peer [--prefix PREFIX] [--cpus 8] [--tuned] [-k KNOB=VALUE] -- CMD...

Nothing is installed. The programs are those under `--prefix` or `$CONDORPOOL_PEER`, which holds
bin/, sbin/ and libexec/condor/; or else Debian's, which are unpacked under ~/.cache on first use.
Root is needed for a private network namespace that has only loopback. The pool and CMD run in it as
`nobody`, in a new directory. Every connection needs a token, and is encrypted.
"""

import argparse
import ctypes
import fcntl
import multiprocessing
import os
import pwd
import secrets
import signal
import socket
import stat
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")

USER, DOMAIN = "nobody", "peer.test"
CONFIG = """\
LIBEXEC = $(RELEASE_DIR)/libexec/condor
ETC = $(LOCAL_DIR)
LOG = $(LOCAL_DIR)/log
RUN = $(LOG)
SPOOL = $(LOCAL_DIR)/spool
EXECUTE = $(LOCAL_DIR)/execute
LOCAL_DISK_LOCK_DIR = $(LOG)
LOCAL_CONFIG_FILE =
LOCAL_CONFIG_DIR =
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
ALL_DEBUG = D_SUB_SECOND
MEMORY = 2048 * $(NUM_CPUS)

CONDOR_HOST = 127.0.0.1
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
ENABLE_KERNEL_TUNING = false
BASE_CGROUP =
PREEN =
MAIL = /bin/true

TRUST_DOMAIN = $(UID_DOMAIN)
FILESYSTEM_DOMAIN = $(UID_DOMAIN)
TRUST_UID_DOMAIN = true
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_ENCRYPTION = REQUIRED
SEC_DEFAULT_INTEGRITY = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS
SEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS
SEC_TOKEN_DIRECTORY = $(SEC_TOKEN_SYSTEM_DIRECTORY)
COLLECTOR_BOOTSTRAP_SSL_CERTIFICATE = false
ALLOW_READ = *@$(UID_DOMAIN)
ALLOW_WRITE = $(ALLOW_READ)
ALLOW_DAEMON = $(ALLOW_READ)
ALLOW_NEGOTIATOR = $(ALLOW_READ)
ALLOW_ADMINISTRATOR = $(ALLOW_READ)
"""
TUNED = (
    "NEGOTIATOR_CYCLE_DELAY=1",
    "NEGOTIATOR_MIN_INTERVAL=1",
    "NEGOTIATOR_INTERVAL=1",
    "SCHEDD_MIN_INTERVAL=0",
    "NEGOTIATOR_CONSIDER_PREEMPTION=false",
    "NEGOTIATOR_RESOURCE_REQUEST_LIST_SIZE=1000",
    "NEGOTIATOR_TIMEOUT=2",
    "NEGOTIATOR_PREFETCH_REQUESTS_MAX_TIME=2",
    "NEGOTIATOR_DEBUG=",
    "CURB_MATCHMAKING=false",
    "MAX_CONCURRENT_UPLOADS_PER_USER=0",
    "MAX_JOBS_PER_SUBMISSION=1000000",
    "MAX_JOBS_PER_OWNER=1000000",
    "RUNBENCHMARKS=false",
    "STARTD_DETECT_GPUS=",
    "ENABLE_URL_TRANSFERS=false",
    "FILETRANSFER_PLUGINS=",
    "USE_SHARED_PORT=false",
    "JOB_EPOCH_HISTORY=",
    "STARTD_HISTORY=",
    "COLLECTOR_DAEMON_STATS=false",
    "HANDLE_QUERY_IN_PROC_POLICY=always",
    "MASTER_BACKOFF_CONSTANT=1",
    "MASTER_BACKOFF_FACTOR=1",
    "RECONNECT_BACKOFF_CEILING=1",
)
"""The fastest settings found for short jobs and quick starts. Commits stay durable."""

_CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_PR_SET_CHILD_SUBREAPER, _SIOCSIFFLAGS, _IFF_UP = 36, 0x8914, 1


def find_prefix(given: str | None = None) -> Path:
    if named := given or os.environ.get("CONDORPOOL_PEER"):
        return Path(named).absolute()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = cache / "condorpool" / "htcondor"
    if not (directory / "complete").exists():
        _unpack(directory)
        _relink(directory / "deb" / "usr")
        (directory / "complete").touch()
    return directory / "deb" / "usr"


def _unpack(directory: Path) -> None:
    """Fetch the package and all that it needs from this host's Debian mirror."""
    apt = directory / "apt"
    for name in ("lists/partial", "cache/archives/partial", "sources"):
        (apt / name).mkdir(parents=True, exist_ok=True)
    (apt / "status").touch()
    known = Path("/etc/apt/sources.list.d/debian.sources").read_text().splitlines()
    mirror = next(line for line in known if line.startswith("URIs:"))
    (apt / "sources" / "forky.sources").write_text(
        f"Types: deb\n{mirror}\nSuites: forky\nComponents: main\n"
        "Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg\n"
    )
    places = {
        "Etc::sourcelist": os.devnull,
        "Etc::sourceparts": apt / "sources",
        "State::lists": apt / "lists",
        "State::status": apt / "status",
        "Cache": apt / "cache",
    }
    apt_get = ["apt-get", "-qq", *(f"-oDir::{name}={place}" for name, place in places.items())]
    subprocess.run([*apt_get, "update"], check=True)
    download = ["install", "--yes", "--download-only", "--no-install-recommends"]
    subprocess.run([*apt_get, *download, "condor", "patchelf"], check=True)
    for package in apt.glob("cache/archives/*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, directory / "deb"], check=True)


def _relink(prefix: Path) -> None:
    """The programs need a newer C library than the host's: point them at the unpacked one."""
    libraries = prefix / "lib" / "x86_64-linux-gnu"
    loader = libraries / "ld-linux-x86-64.so.2"
    patchelf = [loader, "--library-path", libraries, prefix / "bin" / "patchelf"]
    changes = ["--set-interpreter", loader, "--force-rpath", "--set-rpath"]
    for pattern in ("bin/condor_*", "bin/classad_*", "sbin/condor_*", "libexec/condor/*"):
        for path in prefix.glob(pattern):
            if path.is_file() and not path.is_symlink() and path.read_bytes()[:4] == b"\x7fELF":
                subprocess.run([*patchelf, *changes, f"{prefix}/lib:{libraries}", path])


def time_until(condition: Callable[[], object], timeout: float = 60, step: float = 0.05) -> float:
    """The seconds that it took until `condition()` was true."""
    began = time.monotonic()
    while not condition():
        if time.monotonic() - began > timeout:
            raise TimeoutError(f"not within {timeout} s")
        time.sleep(step)
    return time.monotonic() - began


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (task / "children").read_text().split())
    return children + [below for child in children for below in descendants(child)]


class Peer:
    """A running pool with one partitionable slot. `with_peer` makes one."""

    def __init__(self, prefix: Path, directory: Path, cpus: int, knobs: Iterable[str]) -> None:
        self.dir = directory
        for name in ("log", "spool", "execute", "passwords.d", "tokens.d"):
            (directory / name).mkdir(0o700)
        own = {
            "RELEASE_DIR": prefix,
            "LOCAL_DIR": directory,
            "UID_DOMAIN": DOMAIN,
            "NUM_CPUS": cpus,
        }
        lines = [*(f"{name} = {value}" for name, value in own.items()), CONFIG, *knobs, ""]
        (directory / "condor_config").write_text("\n".join(lines))
        os.environ["CONDOR_CONFIG"] = str(directory / "condor_config")
        os.environ["PATH"] = f"{prefix}/bin:{prefix}/sbin:/usr/bin:/bin"
        self._write_secret("passwords.d/POOL", secrets.token_hex(32))
        token = self.run("condor_token_create", "-identity", f"{USER}@{DOMAIN}")
        self._write_secret("tokens.d/pool", token)

    def __enter__(self) -> Self:
        subprocess.Popen(["condor_master", "-f"], cwd=self.dir)
        return self

    def __exit__(self, *_: object) -> None:
        """Kill exactly the processes below this one, which as a subreaper keeps the orphans."""

        def all_gone() -> bool:
            for pid in descendants(os.getpid()):
                with suppress(ProcessLookupError, ChildProcessError):
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, os.WNOHANG)
            return not descendants(os.getpid())

        time_until(all_gone, 30)

    def run(self, *argv: str, stdin: str | None = None, check: bool = True) -> str:
        """What a tool prints."""
        done = subprocess.run(argv, input=stdin, text=True, capture_output=True, timeout=600)
        if check and done.returncode:
            raise RuntimeError(f"{argv[0]}: {done.stderr.strip()}")
        return done.stdout

    def is_ready(self) -> bool:
        types = self.run("condor_status", "-any", "-af", "MyType", check=False).split()
        return {"Machine", "Scheduler", "Negotiator"} <= set(types)

    def _write_secret(self, name: str, text: str) -> None:
        (self.dir / name).touch(0o600)
        (self.dir / name).write_text(text)


def with_peer(work: Callable[[Peer], T], prefix: Path, cpus: int, knobs: Iterable[str] = ()) -> T:
    """Call `work`, which must pickle, in a process of its own beside a new pool."""
    if os.geteuid():
        sys.exit("real HTCondor runs in a network namespace of its own, which takes root")
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, fork) as child:
        return child.submit(_isolated, work, prefix, Path(directory), cpus, list(knobs)).result()


def _isolated(work: Callable[[Peer], T], prefix: Path, top: Path, cpus: int, knobs: list[str]) -> T:
    directory = top / "pool"
    directory.mkdir()
    top.chmod(0o755)
    _expose(prefix)
    _isolate(directory)
    with Peer(prefix, directory, cpus, knobs) as peer:
        time_until(peer.is_ready, step=0.25)
        return work(peer)


def _expose(prefix: Path) -> None:
    """Let `USER` reach programs in a closed directory, such as root's home, and nothing else there.

    The mounts are seen by this process and its children only.
    """
    closed = [
        directory for directory in prefix.parents if not directory.stat().st_mode & stat.S_IXOTH
    ]
    if not closed:
        return
    libc("unshare", _CLONE_NEWNS)
    libc("mount", None, b"/", None, _MS_REC | _MS_PRIVATE, None)
    programs = os.open(prefix, os.O_PATH)
    libc("mount", b"tmpfs", bytes(closed[-1]), b"tmpfs", 0, b"mode=755")
    prefix.mkdir(parents=True)
    libc("mount", b"/proc/self/fd/%d" % programs, bytes(prefix), None, _MS_BIND, None)
    os.close(programs)


def libc(function: str, *arguments: int | bytes | None) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def new_network() -> None:
    """Enter a network namespace that has only loopback."""
    libc("unshare", CLONE_NEWNET)
    with socket.socket() as sock:
        fcntl.ioctl(sock, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _isolate(directory: Path) -> None:
    """Enter a new network, and become `USER` in `directory`."""
    account = pwd.getpwnam(USER)
    os.chown(directory, account.pw_uid, account.pw_gid)
    os.chdir(directory)
    new_network()
    libc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.environ.clear()
    os.environ.update(HOME=str(directory), USER=USER)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the pool is stopped


def _call(command: list[str], _: Peer) -> int:
    return subprocess.call(command)


def main() -> int:
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=raw)
    parser.add_argument("--prefix")
    parser.add_argument("--cpus", type=int, default=8)
    parser.add_argument("--tuned", action="store_true", help="add the knobs in TUNED")
    parser.add_argument("-k", "--knob", action="append", default=[], metavar="KNOB=VALUE")
    parser.add_argument("command", nargs="+")
    given = parser.parse_args()
    knobs = [*(TUNED if given.tuned else ()), *given.knob]
    return with_peer(partial(_call, given.command), find_prefix(given.prefix), given.cpus, knobs)


if __name__ == "__main__":
    sys.exit(main())
