"""Running the `kubectl` program, which knows every way of logging in to a cluster."""

import hashlib
import os
from typing import TypeVar

import msgspec

from condorpool.errors import Error
from condorpool.util.environment import own_environment

TIMEOUT = 60.0

T = TypeVar("T")


class KubectlError(Error):
    """kubectl failed. The text is its own."""


class Forbidden(KubectlError):
    """RBAC does not let this user do that."""


class NoAnswer(KubectlError):
    """kubectl did not finish in time."""


class _Cluster(msgspec.Struct, rename="kebab"):
    """What tells one of a kubeconfig's clusters from another."""

    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""


class Kubectl(msgspec.Struct, frozen=True):
    """kubectl, pointed at one cluster and namespace."""

    kubeconfig: str
    """As in the variable KUBECONFIG: a list of files, or empty."""
    flags: tuple[str, ...]
    cluster: str = ""
    """The digest that `context` gave when this was pointed at its context."""

    def with_option(self, option: str, value: str) -> "Kubectl":
        """An empty value leaves kubectl's default."""
        flags = (*self.flags, f"{option}={value}") if value else self.flags
        return Kubectl(self.kubeconfig, flags, self.cluster)

    def command(self, *arguments: str) -> list[str]:
        return ["kubectl", *self.flags, *arguments]

    def environment(self) -> dict[str, str]:
        return {**own_environment(), "KUBECONFIG": self.kubeconfig}

    def has_kubeconfig(self) -> bool:
        """Whether one of the files exists, or none was named."""
        return any(not path or os.path.exists(path) for path in self.kubeconfig.split(os.pathsep))

    def stamps(self) -> list[tuple[str, int]]:
        """Changes when the user switches, renames or edits a context."""
        return [(path, _changed(path)) for path in self.kubeconfig.split(os.pathsep)]

    def context(self) -> tuple[str, str]:
        """The context's name, and a digest of its cluster's address and CA.

        Both are empty if there is no such context. A pod has none, and needs none.
        """
        fields = r'--output=jsonpath={.current-context}{"\n"}{.clusters[0].cluster}'
        try:
            name, _, entry = self.run("config", "view", "--minify", "--raw", fields).partition(
                b"\n"
            )
            cluster = msgspec.json.decode(entry, type=_Cluster)
        except (KubectlError, msgspec.DecodeError):
            return "", ""
        instead = [flag for flag in self.flags if flag.startswith("--cluster=")]
        return name.decode(), hashlib.sha256(msgspec.json.encode([cluster, instead])).hexdigest()

    def run(self, *arguments: str, partial: bool = False, timeout: float = TIMEOUT) -> bytes:
        """Its output. With `partial`, that it may not read some of the objects is no failure."""
        import subprocess

        try:
            done = subprocess.run(
                self.command(*arguments),
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout,
            )
        except OSError as error:
            raise KubectlError(f"cannot run kubectl: {error.strerror}") from error
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"the cluster did not answer kubectl in {timeout:.0f} s") from None
        complaint = done.stderr.decode(errors="replace")
        forbidden = "is forbidden" in complaint
        if done.returncode and not (partial and forbidden):
            raise (Forbidden if forbidden else KubectlError)(error_line(complaint))
        return done.stdout

    def get(self, model: type[T], *arguments: str, partial: bool = False) -> list[T]:
        """Those of the objects that exist, each read as far as `model` goes."""
        output = self.run("get", "--output=json", "--ignore-not-found", *arguments, partial=partial)
        if not output.strip():
            return []
        try:
            found = msgspec.json.decode(output)
            return [msgspec.convert(item, model) for item in found.get("items", [found]) or []]
        except msgspec.DecodeError as error:
            raise KubectlError(f"cannot read kubectl's answer: {error}") from error


def error_line(complaint: str) -> str:
    """The line that sums up kubectl's error; those before it are its retries."""
    lines = complaint.strip().splitlines() or ["it gave no reason"]
    return f"kubectl: {lines[-1].removeprefix('error: ')}"


def _changed(kubeconfig: str) -> int:
    try:
        return os.stat(kubeconfig or os.path.expanduser("~/.kube/config")).st_mtime_ns
    except OSError:
        return 0
