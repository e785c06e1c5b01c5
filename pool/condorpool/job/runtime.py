"""What the operator, the schedd and a worker agree on about a pod that runs in any image."""

import sys

RUNTIME = "/.condorpool"
"""Python, its libraries and the worker, as `images/runtime` packs them."""
TOOLS = f"{RUNTIME}/tools"
"""A shell and the common commands, for `condor_ssh_to_job` in an image that has none."""
SH = f"{TOOLS}/sh" if sys.executable.startswith(f"{RUNTIME}/") else "/bin/sh"
"""The shell for the tools' own use. An access point's image may have none."""
RUNTIME_SIZE = 64 << 20
"""The most bytes that it takes of a pod's disk."""
DIGEST_DIRECTORY, DIGEST_FILE = "/etc/condorpool/image", "digest"
"""The pod's annotation that says when its container started, and the digest of its image."""

IMAGE_DIGEST = "ContainerImageDigest"
"""In a slot's ad, that of its pod's image. In a job's, that of the image in which it last ran."""
IMAGE_OUTDATED = "ImageOutdated"
"""In a slot's ad: its image's tag has moved, so it takes no more jobs."""
LAST_RELEASE = "LastReleaseTime"
"""In the ad of a job that names an image: when it was last released."""
