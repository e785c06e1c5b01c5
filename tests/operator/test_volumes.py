"""Workers and access points are told of the shared volumes that their pods really have."""

import pytest

from condorpool.spec import group_layers
from condorpool_operator.decide.on_demand.classes import Catalog, Model, Size, WorkerClass
from condorpool_operator.decide.settings import config_of
from condorpool_operator.options import Options
from condorpool_operator.render.access_points import sample_manifest
from tests.operator.support import OWNER, spec_of

VOLUMES = [
    {"name": "data", "claimName": "data", "mountPath": "/data"},
    {"name": "ref", "claimName": "ref", "mountPath": "/ref/", "readOnly": True},
]


def mount(container="condor", **fields):
    mounts = [{"name": "shared-data", "mountPath": "/data"} | fields]
    return {"spec": {"containers": [{"name": container, "volumeMounts": mounts}]}}


def claim(**fields):
    return {"spec": {"volumes": [{"name": "shared-data", "persistentVolumeClaim": fields}]}}


def on_demand(spec, image, group):
    catalog = Catalog(spec, {"OpSys": "LINUX", "Arch": "X86_64"})
    kind = WorkerClass("ann", image, Model(group, "" if group else "amd64"), Size(1, 128))
    return catalog.slot(kind).text("SharedVolumes")


@pytest.mark.parametrize(
    ("template", "mounted"),
    [
        ({}, "/data,/ref:ro"),
        (mount(readOnly=True), "/data:ro,/ref:ro"),
        (claim(readOnly=True), "/data:ro,/ref:ro"),
        (mount("sidecar", readOnly=True), "/data,/ref:ro"),
        (mount(mountPath="/elsewhere", readOnly=True), "/data,/ref:ro"),
        (mount(name="own"), "/ref:ro"),
        (mount(subPath="part"), "/ref:ro"),
        (claim(claimName="other"), "/ref:ro"),
    ],
)
def test_a_template_may_change_a_volume(template, mounted):
    spec = spec_of(sharedVolumes=VOLUMES, workers={"a": {"podTemplate": template}})
    assert config_of(group_layers(spec)["a"], "STARTD").text("SHARED_VOLUMES") == mounted
    assert on_demand(spec, "", "a") == mounted
    assert on_demand(spec, "debian", "a") == "/data,/ref:ro"
    spec = spec_of(sharedVolumes=VOLUMES, workers={"a": {}}, onDemand={"podTemplate": template})
    assert {on_demand(spec, image, group) for image in ("", "x") for group in ("", "a")} == {
        mounted
    }
    spec = spec_of(sharedVolumes=VOLUMES, accessPoints={"podTemplate": template})
    pod = sample_manifest(OWNER, spec, Options("image:1"))["spec"]["template"]["spec"]
    assert {"name": "_CONDOR_SHARED_VOLUMES", "value": mounted} in pod["containers"][0]["env"]


def test_a_groups_own_volume_is_not_an_images_and_a_site_has_none():
    group = {"config": {"SHARED_VOLUMES": "$(SHARED_VOLUMES), /gpfs"}}
    spec = spec_of(sharedVolumes=VOLUMES[:1], workers={"a": group}, sites=[{"name": "far"}])
    assert [on_demand(spec, image, "a") for image in ("", "debian")] == ["/data,/gpfs", "/data"]
    assert not config_of(group_layers(spec)["far"], "STARTD").text("SHARED_VOLUMES")
