"""The parts of Kubernetes objects that the tools read."""

import msgspec


class Part(msgspec.Struct, rename="camel"):
    """Fields that are not named here are ignored."""


class Metadata(Part):
    name: str
    namespace: str = ""
    generation: int = 0
    labels: dict[str, str] = {}


class Secret(Part):
    metadata: Metadata
    data: dict[str, bytes] = {}


class Named(Part):
    name: str


class PoolSpec(Part):
    users: list[Named] = []
    sites: list[Named] = []


class Pool(Part):
    metadata: Metadata
    spec: PoolSpec = msgspec.field(default_factory=PoolSpec)
