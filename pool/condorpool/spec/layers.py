"""A pool's spec as configuration. Each layer's source is the field that it came from."""

from condorpool.config import Config, Layer
from condorpool.job.volumes import KNOB, format_volumes
from condorpool.spec.model import Configured, PoolSpec, WorkerGroup
from condorpool.spec.shape import shape_of
from condorpool.spec.volumes import mounted_volumes
from condorpool.wire.settings import OnDemandRules


def pool_layers(spec: PoolSpec) -> list[Layer]:
    """What every daemon reads."""
    layers = _written(spec, "spec")
    if len(spec.users) > 1 and not all(user.admin for user in spec.users):
        layers.insert(0, Layer("spec.users", knobs={"REQUIRE_LANDLOCK": "true"}))
    if spec.isolation == "Required":
        layers.append(Layer("spec.isolation", knobs={"REQUIRE_JOB_ISOLATION": "true"}))
    return layers


def group_layers(spec: PoolSpec) -> dict[str, list[Layer]]:
    """What the workers of each group and site read after the pool's layers."""
    layers = {site.name: _written(site, f"spec.sites[{site.name}]") for site in spec.sites}
    chosen = _names_set(spec)  # a size that the admin wrote wins over one that we worked out
    for name, group in spec.workers.items():
        field, shape = f"spec.workers.{name}", shape_of(group)
        size = {"NUM_CPUS": shape.cpus, "MEMORY": shape.memory, "DISK": shape.disk}
        knobs = {knob: str(value) for knob, value in size.items() if value and knob not in chosen}
        knobs["DRAIN_TIMEOUT"] = str(group.drain_timeout)
        if spec.shared_volumes:
            knobs[KNOB] = format_volumes(mounted_volumes(spec, group))
        if _shares_shm(group):
            knobs["JOB_TMP_DIRS"] = "/tmp"
        layers[name] = [Layer(field, knobs=knobs), *_written(group, field)]
    return layers


def on_demand_rules(spec: PoolSpec) -> OnDemandRules:
    owners = [
        user.name
        for user in spec.users
        if user.secrets or (spec.shared_volumes and (user.uid or user.gid or user.groups))
    ]
    rules = spec.on_demand
    return OnDemandRules(max=rules.max, images=rules.images, aliases=rules.aliases, owners=owners)


def _shares_shm(group: WorkerGroup) -> bool:
    """Whether its `/dev/shm` may hold other pods' files, which a worker must not clear away."""
    mounts = group.entries("spec", "containers", "volumeMounts")
    names = [each.get("name") for each in mounts if each.get("mountPath") == "/dev/shm"]
    volumes = group.entries("spec", "volumes")
    return any(each.get("name") in names and "emptyDir" not in each for each in volumes)


def _names_set(spec: PoolSpec) -> set[str]:
    definitions = Config(pool_layers(spec), environ={}).macros.definitions()
    return {each.name.upper() for each in definitions}


def _written(part: Configured, field: str) -> list[Layer]:
    layers = [
        Layer(f"{field}.configText", text=part.config_text or ""),
        Layer(f"{field}.config", knobs=dict(sorted(part.config.items()))),
    ]
    return [layer for layer in layers if layer.text or layer.knobs]
