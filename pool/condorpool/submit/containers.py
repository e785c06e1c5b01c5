"""Derivations and checks for a job that names an image. The schedd resolves the name."""

import os

from condorpool.classad import Attrs
from condorpool.job import image_names
from condorpool.job.images import IMAGE_ATTRIBUTES
from condorpool.job.inputs import sources_of
from condorpool.job.urls import is_url, scheme_of
from condorpool.submit.batch import Batch, Job
from condorpool.submit.commands import UNIVERSES
from condorpool.submit.notes import Notes

NEEDS_RUNTIME = "(TARGET.HasContainer)"
"""What the `Requirements` of a job with an image say."""

_SYSTEM_DIRECTORIES = ("/bin/", "/sbin/", "/usr/", "/opt/")
_ON_WORKERS = "/cvmfs/"


def has_image(job: Job) -> bool:
    return any(image and isinstance(image, str) for image in map(job.attribute, IMAGE_ATTRIBUTES))


def image(job: Job) -> Attrs:
    """What kind of image it is. It must follow the derivation of `Iwd`.

    A job with an image gets a sandbox unless it says `should_transfer_files = NO`: a worker that
    sees the submit directory need not show it to a container.
    """
    if not has_image(job):
        return {}
    is_in_place = job.get("should_transfer_files") == "NO"
    attrs: Attrs = {} if is_in_place else {"ShouldTransferFiles": "YES"}
    if isinstance(text := job.get("container_image"), str) and text:
        attrs |= _container_image(job, text, is_in_place)
    return attrs


def _container_image(job: Job, text: str, is_in_place: bool) -> Attrs:
    """A file or directory is one more input, and is known by its name in the sandbox."""
    iwd = str(job.attribute("Iwd"))
    path = os.path.join(iwd, text)
    if not (image_names.is_for_apptainer(text) or os.path.exists(path)):
        return {"WantDockerImage": True}
    attrs: Attrs = {"WantSIF" if image_names.is_image_file(text) else "WantSandboxImage": True}
    is_remote = "://" in text
    stays = job.get("transfer_container") is False or text.startswith(_ON_WORKERS)
    if stays or "$$(" in text or (is_remote and (is_in_place or not _is_fetched(text))):
        return attrs
    if is_in_place:
        return attrs | {"ContainerImage": os.path.normpath(path)}
    if "," in text:
        job.fail("container_image", "a file with a comma in its name cannot be transferred")
    entry = text if is_remote else os.path.normpath(text)  # `dir/` would send only its contents
    alone = job.ad(["PreserveRelativePaths"])
    alone.update({"Iwd": iwd, "TransferInput": entry, "TransferExecutable": False})
    if not (name := sources_of(alone)[0].name):
        job.fail("container_image", "name the image's own file or directory")
    inputs = str(job.attribute("TransferInput") or "")
    listed = entry in inputs.split(",")
    attrs["TransferInput"] = inputs if listed else f"{inputs},{entry}".lstrip(",")
    return attrs | {"ContainerImage": name, "ContainerImageFullPath": text}


def _is_fetched(text: str) -> bool:
    """Whether this is the URL of an image's file, and so an input like any other."""
    if not is_url(text) or (scheme := scheme_of(text)) == "file":
        return False
    is_file = image_names.is_image_file(text) and scheme not in image_names.PULLED_SCHEMES
    return is_file or scheme in ("http", "https")


def review_images(batch: Batch, notes: Notes) -> None:
    """Refuse what no pool could run. What this pool allows is asked of it later."""
    if not _names_images(batch):
        return
    if (setting := batch.setting("container_image")) and batch.context.check_files:
        for ad in batch.distinct_ads(["ContainerImageFullPath", "Iwd"]):
            path = os.path.join(ad.text("Iwd"), text := ad.text("ContainerImageFullPath"))
            if text and not (is_url(text) or os.path.exists(path)):
                notes.refuse(setting.place, f"{setting.name}: {path} does not exist")
    if (universe := batch.setting("universe")) and any(
        UNIVERSES[str(name)] != UNIVERSES["vanilla"] for _, name in universe.distinct()
    ):
        notes.refuse(universe.place, "a job of this universe cannot have an image")
    if (services := batch.setting("container_service_names")) and any(services.texts):
        notes.refuse(services.place, f"{services.name}: no port of a job can be published here")
    network = batch.setting("docker_network_type")
    if network and "none" in map(str.lower, network.texts):
        notes.refuse(network.place, f"{network.name}: a job cannot be cut off from the network")
    _warn_of_system_program(batch, notes)


def _warn_of_system_program(batch: Batch, notes: Notes) -> None:
    setting = batch.setting("executable")
    if not setting or batch.setting("transfer_executable") or batch.setting("shell"):
        return
    if setting.texts[0].startswith(_SYSTEM_DIRECTORIES):
        notes.warn(
            setting.place,
            f"{setting.line(setting.texts[0])} is sent from this machine. "
            "For the one in the image, add transfer_executable = false",
        )


def hint_for_missing_executable(batch: Batch) -> str:
    if _names_images(batch):
        return ". If it is in the image, add transfer_executable = false"
    return ""


def _names_images(batch: Batch) -> bool:
    return any(any(batch.columns.get(name)) for name in IMAGE_ATTRIBUTES)
