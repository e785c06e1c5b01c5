"""The place where a claim's jobs run, one after another, and what is reused between them."""

import os

from condorpool.classad import Attrs, ClassAd
from condorpool.classad.formats import long_form
from condorpool.startd.launch import JOB_AD, MACHINE_AD, slot_variables
from condorpool.startd.linux.isolation import Isolation
from condorpool.startd.sandbox import Sandbox


class Workspace:
    def __init__(self, execute: str, isolation: Isolation, slot: ClassAd) -> None:
        # The name cannot be guessed, since Landlock alone does not keep a job from listing folders.
        self.folder = f"{execute}/{os.urandom(8).hex()}"
        os.mkdir(self.folder, 0o700)
        try:
            self.cell = isolation.cell(self.folder)
        except OSError:
            os.rmdir(self.folder)
            raise
        self.variables = slot_variables(slot)
        self._slot = slot
        self._machine_ad = b""
        self._cluster: ClassAd | None = None
        self._differing: list[str] = []
        self._common_text = b""

    def new_sandbox(self, name: str, job: ClassAd) -> Sandbox:
        sandbox = Sandbox(f"{self.folder}/{name}")
        self._machine_ad = self._machine_ad or _text(self._slot.flat())
        sandbox.write(MACHINE_AD, self._machine_ad)
        sandbox.write(JOB_AD, self._job_ad(job))
        return sandbox

    def _job_ad(self, job: ClassAd) -> bytes:
        own = job.own()
        if job.parent is not self._cluster or list(own) != self._differing:
            self._cluster, self._differing = job.parent, list(own)
            differing = {name.lower() for name in own}
            common = job.parent.flat() if job.parent else {}
            self._common_text = _text({n: common[n] for n in common if n.lower() not in differing})
        return self._common_text + _text(own)


def _text(attrs: Attrs) -> bytes:
    defined = {name: value for name, value in attrs.items() if value is not None}
    return long_form(defined).encode(errors="replace")
