"""HTCondor's user log: the file, named by `log =`, in which each job's events are recorded."""

END = "...\n"
"""The line that closes every event."""
