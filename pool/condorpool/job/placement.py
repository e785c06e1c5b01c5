"""Which image a job runs in, and whether on a worker of its owner's own, by the pool's rules."""

from typing import Protocol

from condorpool.classad import Attrs, ClassAd, Expr, Stored
from condorpool.errors import Error
from condorpool.job import image_names as names
from condorpool.job.images import (
    APPTAINER_IMAGE,
    IMAGE_ATTRIBUTES,
    RESOLVED_IMAGE,
    WANT_OWN_WORKER,
)
from condorpool.job.in_place import runs_in_place
from condorpool.job.universe import runs_on_submitter

SOURCES = frozenset(map(str.lower, (*IMAGE_ATTRIBUTES, "WantSandboxImage", "RunAsOwner")))
"""The attributes of a job from which its placement follows."""
_MAX_SHOWN = 200
_UNDEFINED = Expr("undefined")


class Rules(Protocol):
    """A pool's rules, as `Settings.on_demand` has them."""

    @property
    def max(self) -> int: ...
    @property
    def images(self) -> list[str]: ...
    @property
    def aliases(self) -> dict[str, str]: ...
    @property
    def owners(self) -> list[str]: ...
    @property
    def everyone(self) -> bool: ...


def placement(job: ClassAd, owner: str, rules: Rules) -> Attrs:
    """Those of `PLACEMENT` that the job has. Raises `Error` for an image that it may not have."""
    if runs_on_submitter(job):
        return {}
    attrs: Attrs = {}
    for attribute in IMAGE_ATTRIBUTES:
        if text := _text(attribute, job.get(attribute)):
            is_directory = attribute == "ContainerImage" and job.get("WantSandboxImage") is True
            image = _resolved(text, is_directory, rules)
            if attrs and image != attrs:
                raise Error(f"a job can have one image, and {attribute} names a second")
            attrs = image
    is_asked_for = job.text("ShouldTransferFiles").upper() == "NO"
    if attrs and rules.max and runs_in_place(job) and not is_asked_for:
        raise Error(
            "a job with an image runs in a sandbox, but this one was sent without its inputs. "
            "Add should_transfer_files = YES"
        )
    if (rules.everyone or owner in rules.owners) and job.get("RunAsOwner") is not False:
        if APPTAINER_IMAGE in attrs:
            raise Error(
                f"{_shown(str(attrs[APPTAINER_IMAGE]))} needs Apptainer, and the workers with "
                f"{owner}'s identity and secrets have none. Name an image in a registry, "
                "or add run_as_owner = false"
            )
        attrs[WANT_OWN_WORKER] = True
    return attrs


def _text(attribute: str, value: Stored) -> str:
    if value is None or value == _UNDEFINED:
        return ""
    if not isinstance(value, str) or "$$(" in value:
        raise Error(
            f'{attribute} must be a plain string, such as "docker://debian:12", with no expression '
            "and no $$(): a job's image is settled before it is matched. "
            "To vary it between jobs, use a $(macro) of the submit file"
        )
    return value


def _resolved(text: str, is_directory: bool, rules: Rules) -> Attrs:
    is_local = is_directory and not text.startswith(names.DOCKER_SCHEME)
    name = text
    if names.is_for_apptainer(text) or is_local:
        is_absolute = text.startswith("/") or "://" in text
        alias = names.aliased(text, rules.aliases) if is_absolute else None
        name = alias.rstrip("/") if alias else text
        if not alias or names.is_image_file(name) or name.startswith("/"):
            return _for_apptainer(text if names.is_image_file(name) else name, rules)
    try:
        name = names.resolved(name, rules.aliases)
    except Error as error:
        raise Error(f"{_shown(text)} is not the name of an image: {error}") from None
    if not names.is_allowed(name, rules.images):
        raise Error(f"the image {name} is not allowed in this pool. {_allowed(rules)}")
    return {RESOLVED_IMAGE: name}


def _for_apptainer(text: str, rules: Rules) -> Attrs:
    if len(text) > names.MAX_NAME or not text.isprintable() or text.startswith("-"):
        raise Error(f"{_shown(text)} is not the name of an image")
    if "://" in text and text.partition("://")[0] not in names.PULLED_SCHEMES:
        raise Error(
            f"the image {_shown(text)} cannot be fetched: an image's address begins with "
            f"one of {', '.join(f'{scheme}://' for scheme in names.PULLED_SCHEMES)}"
        )
    if "*" not in rules.images:
        raise Error(
            f"the image {_shown(text)} is not allowed in this pool, which runs only images from "
            f"registries. {_allowed(rules)}"
        )
    return {APPTAINER_IMAGE: text}


def _allowed(rules: Rules) -> str:
    return f"It allows {', '.join(rules.images[:20]) or 'none'} (spec.onDemand.images)"


def _shown(text: str) -> str:
    return repr(text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "...")
