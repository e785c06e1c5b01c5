"""The ways in which talking to a peer fails."""

from condorpool.errors import Error


class WireError(Error):
    """Any failure of a conversation."""


class Unreachable(WireError):
    """No connection, a lost one, or no answer in time. A request may or may not have been done."""


class Refused(WireError):
    """The peer answered, and declined. The text is the peer's."""


class ProtocolError(WireError):
    """The peer broke the protocol. Its connection is closed, and nothing else is affected."""
