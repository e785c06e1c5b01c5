"""The one kind of error that is shown to people as a message, without a traceback."""


class Error(Exception):
    """Something that the user or admin can act on. Its text names the cause."""
