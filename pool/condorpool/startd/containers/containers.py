"""A worker's container runtimes: it tries them, chooses one for a job, and pulls the image."""

import logging
import os
import shutil
from collections.abc import Callable

from condorpool.classad import Attrs, ClassAd
from condorpool.daemon.process import Daemon
from condorpool.errors import Error
from condorpool.job import HoldCode
from condorpool.job.image_names import PULLED_SCHEMES
from condorpool.job.images import APPTAINER_IMAGE, RESOLVED_IMAGE
from condorpool.startd.containers.cache import ImageCache
from condorpool.startd.containers.calls import ask
from condorpool.startd.containers.container import Container
from condorpool.startd.containers.detection import KNOBS, missing_facts, working_facts
from condorpool.startd.containers.request import Image, Kind, Launcher, Probe, Pull, Request
from condorpool.startd.linux.processes import Processes
from condorpool.startd.sandbox.execute_directory import ExecuteDirectory
from condorpool.startd.sandbox.files import JobFault

PROBE_TIME, PULL_TIME = 60.0, 3600.0

log = logging.getLogger(__name__)


class Containers:
    """Hands out a `Container` for each job that needs one."""

    def __init__(
        self, daemon: Daemon, processes: Processes, hidden: list[str], directory: ExecuteDirectory
    ) -> None:
        self._daemon, self._processes, self._hidden = daemon, processes, hidden
        self._cache = ImageCache(directory, daemon.config.integer("DOCKER_IMAGE_CACHE_SIZE"))
        self._launchers: dict[Kind, Launcher] = {}

    async def detect(self, advertise: Callable[[Attrs], None]) -> None:
        """Try each runtime, while the worker already takes other jobs. A pod has none."""
        if self._daemon.arguments.instance or self._daemon.config.text("WORKER_OWNER"):
            return
        facts: Attrs = {}
        for kind, knob in KNOBS.items():
            name = self._daemon.config.text(knob)
            try:
                facts |= working_facts(kind, await self._try(kind, name))
            except (Error, OSError) as error:
                reason = f"{kind} cannot be used ({knob} = {name}): {error}"
                log.info("%s", reason)
                facts |= missing_facts(kind, reason)
        advertise(facts)

    def container_for(self, job: ClassAd) -> Container | None:
        """None if the job runs on the host. `release` must follow."""
        if not self._launchers:
            return None
        if name := job.text(RESOLVED_IMAGE):
            name = f"docker://{name}"
            launcher = self._launchers.get("Podman") or self._launchers["Apptainer"]
        elif name := job.text(APPTAINER_IMAGE):
            launcher = self._launchers["Apptainer"]
        else:
            return None
        store = self._cache.acquire(job.text("Owner"), name) if "://" in name else None
        return Container(self._processes, launcher, name, store)

    async def pull(self, container: Container) -> str:
        """Return the image's digest, if it has one, or raise `JobFault`."""
        if not (store := container.store):
            return ""

        async def pull() -> Image:
            if container.name.partition("://")[0] not in PULLED_SCHEMES:
                raise Error(f"a worker pulls only by {', '.join(PULLED_SCHEMES)}")
            request = Request(container.launcher, Pull(container.name), store.directory)
            answer = await ask(self._processes, request, PULL_TIME)
            assert answer.image
            return answer.image

        try:
            container.image = await store.current(pull)
        except Error as error:
            reason = f"{container.launcher.kind} cannot pull {container.name}: {error}"
            raise JobFault(reason, HoldCode.INVALID_DOCKER_IMAGE) from error
        return container.image.digest

    def release(self, container: Container) -> None:
        if container.store:
            self._cache.release(container.store)

    async def _try(self, kind: Kind, name: str) -> str:
        if not (program := shutil.which(name)):
            raise Error("it is not installed" if name else "it is turned off")
        private = str(self._daemon.dir / "container")
        launcher = Launcher(kind, os.path.abspath(program), self._hidden, private)
        answer = await ask(self._processes, Request(launcher, Probe()), PROBE_TIME)
        self._launchers[kind] = launcher
        return answer.version
