"""All that a daemon needs to know of its pool: config, the shard map, and who is revoked.

The operator writes Settings as JSON for start-up, and pushes them to the collector, which hands
them to every daemon. They hold no secret. The highest generation wins, wherever it came from.
"""

import os

import msgspec

from condorpool.errors import Error
from condorpool.layer import Layer
from condorpool.util.formats import require_format
from condorpool.wire.identity import Identity

CLUSTER, OUTSIDE = "cluster", "outside"
"""The networks. A daemon listens on the port that it has in `CLUSTER`."""

FORMAT = 1


class Network(msgspec.Struct, frozen=True):
    """The pool's addresses as one network sees them."""

    collector: str
    shards: list[str]
    schedds: dict[str, str]
    """By name: `schedd-0`, `schedd-1`..."""
    negotiator: str = ""
    collectors: list[str] = []
    """Each pod of the collector, if it has several. The first is `collector`."""


class OnDemandRules(msgspec.Struct, frozen=True, kw_only=True):
    """Which images jobs may name, and whose jobs need a worker of their own."""

    max: int = 0
    """The most on-demand workers. A pool without Kubernetes has none."""
    images: list[str] = msgspec.field(default_factory=lambda: ["*"])
    aliases: dict[str, str] = {}
    owners: list[str] = []
    """Those with secrets, or with a Unix identity and a shared volume to use it on."""
    everyone: bool = False
    """Whether all jobs need one, since no other worker can keep users apart."""


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """One generation of a pool's addresses, configuration and valid credentials."""

    format: int = FORMAT
    pool: str
    uid: str
    """Tells a pool from an earlier one of its name, whose volumes it may have inherited."""
    generation: int
    networks: dict[str, Network]
    config: list[Layer] = []
    groups: dict[str, list[Layer]] = {}
    """What each worker group or site adds to `config`."""
    on_demand: OnDemandRules = OnDemandRules()
    access_points: int = 0
    """The most that may run at once. A pool without Kubernetes has none."""
    closed_schedds: list[str] = []
    """Schedds on their way out: they take no new jobs, and are nobody's home."""
    used_schedds: list[str] = []
    """Schedds that are known to have had a queue. An empty volume means that they have lost it."""
    restorable_schedds: list[str] = []
    """Schedds that have not run since `spec.restore` was set, and so may start from a backup."""
    shard_pods: list[int] = []
    """Which of `Network.collectors` runs each shard. If it is empty, the first runs them all."""
    fenced: dict[str, list[str]] = {}
    """By daemon, the UIDs of its pods that were replaced while they may still have been running."""
    valid_credentials: list[str] = msgspec.field(name="grants", default_factory=list)
    """The `Identity.grant` of each revocable credential that is still good."""
    trust: str = ""
    """The CA certificates, for workers that mount no Secret."""
    renewals: dict[str, str] = {}
    """The current certificate of each such worker, by grant. Its key does not change."""

    def layers(self, group: str = "") -> list[Layer]:
        return self.config + self.groups.get(group, [])

    def admits(self, peer: Identity) -> bool:
        return not peer.grant or peer.grant in self.valid_credentials

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Settings":
        try:
            with open(path, "rb") as file:
                settings = msgspec.json.decode(file.read(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise Error(f"cannot read the pool's settings in {path}: {error}") from error
        require_format(path, settings.format, FORMAT)
        return settings
