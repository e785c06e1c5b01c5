"""Functions of a job's arguments, environment and user."""

from condorpool.classad.functions.registry import Unfit, function, text
from condorpool.classad.values import ERROR, Value


@function("userHome")
def _user_home(user: Value, default: Value = None) -> Value:
    """Pods know nothing of users' homes, so this is HTCondor's answer with the look-up off."""
    if isinstance(default, str) and default:
        return default
    if user is not None:
        text(user)
    return None


@function("userMap")
def _user_map(
    map_name: Value, user: Value, preferred: Value = None, default: Value = None
) -> Value:
    """A pool has no map files, so no user is ever found."""
    if ERROR in (map_name, user):
        raise Unfit
    return default
