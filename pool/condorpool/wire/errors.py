"""The ways in which talking to a peer fails."""

from condorpool.errors import Error

TRY_LATER = "; try later"
"""Ends a refusal whose cause is likely to pass. Programs act on these very words."""


class WireError(Error):
    """Any failure of a conversation."""


class Unreachable(WireError):
    """No connection, a lost one, or no answer in time. A request may or may not have been done."""


class Refused(WireError):
    """The peer answered, and declined. The text is the peer's."""

    @property
    def may_pass(self) -> bool:
        return str(self).endswith(TRY_LATER)


class ProtocolError(WireError):
    """The peer broke the protocol. Its connection is closed, and nothing else is affected."""
