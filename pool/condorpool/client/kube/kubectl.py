"""Running the `kubectl` program, which knows every way of logging in to a cluster."""

import os
from typing import TypeVar

import msgspec

from condorpool.errors import Error

TIMEOUT = 60.0

T = TypeVar("T")


class KubectlError(Error):
    """kubectl failed. The text is its own."""


class Forbidden(KubectlError):
    """RBAC does not let this user do that."""


class Kubectl(msgspec.Struct, frozen=True):
    """kubectl, pointed at one cluster and namespace."""

    kubeconfig: str
    """As in the variable KUBECONFIG: a list of files, or empty."""
    flags: tuple[str, ...]

    def with_option(self, option: str, value: str) -> "Kubectl":
        """An empty value leaves kubectl's default."""
        return Kubectl(self.kubeconfig, (*self.flags, f"{option}={value}")) if value else self

    def command(self, *arguments: str) -> list[str]:
        return ["kubectl", *self.flags, *arguments]

    def environment(self) -> dict[str, str]:
        return {**os.environ, "KUBECONFIG": self.kubeconfig}

    def run(self, *arguments: str, partial: bool = False) -> bytes:
        """Its output. With `partial`, that it may not read some of the objects is no failure."""
        import subprocess

        try:
            done = subprocess.run(
                self.command(*arguments),
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT,
            )
        except OSError as error:
            raise KubectlError(f"cannot run kubectl: {error.strerror}") from error
        except subprocess.TimeoutExpired:
            raise KubectlError(f"the cluster did not answer kubectl in {TIMEOUT:g} s") from None
        complaint = done.stderr.decode(errors="replace")
        forbidden = "is forbidden" in complaint
        if done.returncode and not (partial and forbidden):
            raise (Forbidden if forbidden else KubectlError)(last_words(complaint))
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


def last_words(complaint: str) -> str:
    """The line that sums up kubectl's complaint; those before it are its retries."""
    lines = complaint.strip().splitlines() or ["it gave no reason"]
    return f"kubectl: {lines[-1].removeprefix('error: ')}"
