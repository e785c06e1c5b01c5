"""What a user finds on an access point: a profile for the pool, the tools, and variables."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from condorpool.cli.shims import write_shims
from condorpool.client.detached.remote import PYTHON
from condorpool.client.profile import (
    KUBE_VARIABLE,
    OPTIONS,
    SETTINGS,
    VARIABLE,
    DirectoryProfile,
    Options,
    name_in_credential,
)
from condorpool.daemon.process import Daemon
from condorpool.job.runtime import RUNTIME, TOOLS
from condorpool.util.durable import replace_file
from condorpool.wire.identity import CERTIFICATE, KEY, TRUST

SECRETS = "/etc/condorpool/secrets"
_VOLUMES = "_CONDOR_SHARED_VOLUMES"
"""It goes into the profile, since it is true of this pool alone."""
_NOT_THE_USERS = (
    *("POD_NAME", "POD_UID", "POD_INDEX", "CONDORPOOL_HOME", "CRYPTOGRAPHY_OPENSSL_NO_LEGACY"),
    *(KUBE_VARIABLE, _VOLUMES),
)
_PROFILE = """\
# A login shell, as tmux starts, has just lost the PATH on which the tools are.
PATH=${CONDORPOOL_PATH:-$PATH}
if [ -n "$BASH" ] && [ -f ~/.bashrc ]; then . ~/.bashrc; fi
"""


def prepare(daemon: Daemon) -> DirectoryProfile:
    """Make this process's environment and directory the ones that its children are to inherit."""
    home, tools = Path.home(), daemon.dir / "bin"
    profile = _write_profile(daemon, home)
    write_shims(tools)
    for name in _NOT_THE_USERS:
        os.environ.pop(name, None)
    if os.environ.get("OPENSSL_CONF") == os.devnull:  # the runtime's own setting
        del os.environ["OPENSSL_CONF"]
    paths = [str(tools), os.environ.get("PATH", os.defpath)]
    paths += [TOOLS] if os.path.isdir(RUNTIME) else []
    path = os.pathsep.join(paths)
    os.environ |= {
        VARIABLE: profile.directory,
        PYTHON: sys.executable,
        "PATH": path,
        "CONDORPOOL_PATH": path,
        "SHELL": shutil.which("bash", path=path) or shutil.which("sh", path=path) or "/bin/sh",
        "USER": profile.user(),
        "LOGNAME": profile.user(),
    }
    if os.path.isdir(SECRETS):
        os.environ["_CONDOR_CREDS"] = SECRETS
    # A user whose home is full must still get in, to make room.
    with suppress(OSError), open(home / ".profile", "x", encoding="ascii") as file:
        file.write(_PROFILE)
    os.chdir(home)
    return profile


def _write_profile(daemon: Daemon, home: Path) -> DirectoryProfile:
    """Of links, so that it follows renewed certificates and the daemon's newest settings."""
    directory, credentials = daemon.dir / "profile", daemon.arguments.credentials
    directory.mkdir(exist_ok=True)
    targets = {name: credentials / name for name in (CERTIFICATE, KEY, TRUST)}
    for name, target in (targets | {SETTINGS: daemon.dir / SETTINGS}).items():
        (directory / name).unlink(missing_ok=True)
        (directory / name).symlink_to(target.absolute())
    options = Options(
        user=name_in_credential(str(credentials)),
        state=str(home / ".local/state/condorpool/access-point"),
        access_point=True,
        shared_volumes=os.environ.get(_VOLUMES, ""),
    )
    replace_file(directory / OPTIONS, msgspec.json.encode(options))
    return DirectoryProfile(directory)
