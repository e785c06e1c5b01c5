"""The submitter that a job is counted for, and who may name which accounting group."""

from condorpool.classad import ClassAd
from condorpool.config import Config


class Submitters:
    """The pool's rules for `AccountingGroup`, which a job's owner is free to set to anything."""

    def __init__(self, config: Config) -> None:
        self._portals = set(config.words("ACCOUNTING_PORTALS"))
        self._nice_prefix = config.text("NICE_USER_ACCOUNTING_GROUP_NAME") + "."
        self._groups = {name.lower(): name for name in config.words("GROUP_NAMES")}
        self._users: dict[str, set[str]] = {}
        """For each group that is not open to all, who may name it."""
        for group in sorted(self._groups.values(), key=str.lower):
            users = set(config.words(f"GROUP_USERS_{group}"))
            users = users or self._users.get(self._group_of(group), {"*"})
            if "*" not in users:
                self._users[group] = users

    @property
    def has_closed_groups(self) -> bool:
        return bool(self._users)

    def of(self, job: ClassAd) -> str:
        """The job's owner, within its group. Only a portal's job is counted for whom it names."""
        owner, named = job.text("Owner"), job.text("AccountingGroup")
        if not named or self.forbidden_group(owner, named):
            return owner
        if owner in self._portals or "*" in self._portals:
            return named
        if group := self._group_of(named):
            return f"{group}.{owner}"
        return self._nice_prefix + owner if named.startswith(self._nice_prefix) else owner

    def group_of(self, job: ClassAd) -> str:
        """The one of `GROUP_NAMES` that the job is counted in, if any."""
        return self._group_of(self.of(job)) if self._groups else ""

    def forbidden_group(self, owner: str, named: str) -> str:
        """The group in this `AccountingGroup`, if the owner may not name it."""
        group = self._group_of(named)
        return group if group in self._users and owner not in self._users[group] else ""

    def _group_of(self, name: str) -> str:
        above = name.lower()
        while self._groups and (above := above.rpartition(".")[0]):
            if above in self._groups:
                return self._groups[above]
        return ""
