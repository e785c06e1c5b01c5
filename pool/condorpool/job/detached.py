"""The attribute that marks a job that was submitted with `--detach`."""

DETACHED = "DetachedDirectory"
"""The copy of its directory on its owner's access point."""
