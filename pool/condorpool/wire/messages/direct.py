"""What direct transfers need of a schedd: the job's credentials, and proof of its lease."""

from condorpool.wire.identity import USER_ROLES, Role
from condorpool.wire.message import Request, only
from condorpool.wire.messages.files import Attempt

CHECKPOINT_LOST = 43
"""The hold subcode of a job whose checkpoint is gone from its URL: EIDRM, which no file gives."""


class StoreCredentials(Request[None]):
    """Add or replace credentials of the asker's jobs. It is answered once they are on disk."""

    roles = USER_ROLES
    courier: str
    """They serve only the jobs that were submitted with this mailbox."""
    contents: dict[str, bytes]
    """By path or, with `cluster`, by reference."""
    cluster: int = 0


class FetchCredentials(Request[dict[str, bytes]]):
    """Those that the attempt's job refers to, by attribute or by reference, if they are stored."""

    roles = only(Role.WORKER)
    attempt: Attempt


class ConfirmLease(Request[float]):
    """For how many seconds, from when this was sent, no later attempt of the job will start.

    It is 0 if the attempt is over, or its job has been removed.
    """

    roles = only(Role.WORKER)
    attempt: Attempt
    has_exited: bool = False
    """Whether the job's final outputs are what is being uploaded."""
