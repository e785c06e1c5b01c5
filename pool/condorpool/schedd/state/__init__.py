"""The schedd's state machine. It is synchronous, and all its effects go into a `Journal`."""
