import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from condorpool.startd.sandbox.tmp_links import LINKS
from condorpool.wire.settings import Settings
from condorpool_operator.decide.settings import (
    Addresses,
    cluster_network,
    config_of,
    draft,
    numbered,
    outside_network,
)
from condorpool_operator.names import CENTRAL
from condorpool_operator.options import Options
from condorpool_operator.render import children
from condorpool_operator.render.workloads import Workloads
from condorpool_operator.status import Tuned
from tests.operator.support import OWNER, spec_of
from tests.operator.test_keyring import step

INSIDE = cluster_network(OWNER, [0, 0], schedds=1)
PLACES = [0, 0]


def templates(**spec):
    workloads = Workloads(OWNER, spec_of(**spec), Options("image:1", pull_secrets=("chart",)))
    sets = {role: workloads.central(role, 1, None) for role in CENTRAL}
    sets["worker"] = workloads.workers("default", 1, "", None)
    return {role: each["spec"]["template"] for role, each in sets.items()}


def restarted_by(**spec):
    return [role for role, template in templates(**spec).items() if template != templates()[role]]


def settings_of(tuned=None, **spec):
    return draft(
        OWNER, spec_of(**spec), tuned or Tuned(), step(None, 0), Addresses(INSIDE, None, PLACES), {}
    )


def test_only_what_needs_a_restart_changes_a_template():
    assert restarted_by(config={"START": "false", "WANT_UDP_COMMAND_SOCKET": False}) == []
    assert restarted_by(collector={"shards": 9}, users=[{"name": "a"}], tuning="Off") == []
    assert restarted_by(config={"NUM_SLOTS": 2}) == ["worker"]
    assert restarted_by(config={"NUM_CPUS": 16}) == ["worker"]
    assert restarted_by(image="other") == [*CENTRAL, "worker"]


def test_a_worker_has_its_drain_timeout_and_a_margin_to_end():
    pod = templates(workers={"default": {"drainTimeout": "10m"}})["worker"]["spec"]
    assert pod["terminationGracePeriodSeconds"] == 660


@pytest.mark.parametrize("gpus", [0, 2])
@pytest.mark.parametrize("name", ["gpu", "gpu.shared", "mig-1g.10gb", "mig-1g.5gb.shared"])
def test_a_worker_is_told_whether_it_has_gpus(name, gpus):
    group = {"resources": {"limits": {f"nvidia.com/{name}": gpus}}}
    [container] = templates(workers={"default": group})["worker"]["spec"]["containers"]
    assert ("--has-gpus" in container["args"]) == bool(gpus)


def test_only_daemons_with_a_volume_of_their_own_have_an_fs_group():
    shared = [
        {"name": "a", "claimName": "a", "mountPath": "/a"},
        {"name": "b", "claimName": "b", "mountPath": "/b", "readOnly": True},
    ]
    pods = {role: each["spec"] for role, each in templates(sharedVolumes=shared).items()}
    groups = {role: pod["securityContext"].get("fsGroup") for role, pod in pods.items()}
    assert groups == dict.fromkeys(CENTRAL, 10001) | {"worker": None}
    assert "fsGroup" not in templates()["worker"]["spec"]["securityContext"]
    modes = {role: pod["volumes"][0]["secret"]["defaultMode"] for role, pod in pods.items()}
    assert modes == dict.fromkeys(CENTRAL, 0o440) | {"worker": 0o444}
    assert [volume["persistentVolumeClaim"] for volume in pods["worker"]["volumes"][-2:]] == [
        {"claimName": "a", "readOnly": False},
        {"claimName": "b", "readOnly": True},
    ]
    assert restarted_by(sharedVolumes=shared) == ["worker"]


def test_a_pod_template_is_merged_by_name_and_cannot_disown_its_pod():
    container = {"name": "condor", "env": [{"name": "HOME", "value": "/data"}]}
    template = {
        "metadata": {"labels": {"team": "a", "condorpool.dev/pool": "other"}},
        "spec": {"containers": [{"name": "sidecar"}, container], "nodeSelector": {"a": "b"}},
    }
    pod = templates(schedd={"podTemplate": template}, imagePullSecrets=[{"name": "own"}])["schedd"]
    ours, sidecar = pod["spec"]["containers"]
    assert (ours["image"], ours["env"][0]["value"], sidecar) == (
        "image:1",
        "/data",
        {"name": "sidecar"},
    )
    assert len(ours["env"]) > 1
    assert pod["spec"]["imagePullSecrets"] == [{"name": "own"}, {"name": "chart"}]
    assert pod["metadata"]["labels"].items() >= {("team", "a"), ("condorpool.dev/pool", "demo")}


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    st.text(min_size=1)
    | st.sampled_from(["{{ 1 }}", "a: b\n---\n", "'\"\\", "null", "\x85\U0001f40d"])
)
def test_users_text_stays_text(text):
    spec = spec_of(expose={"type": "LoadBalancer", "annotations": {"note": text}})
    service = children.services(OWNER, spec.expose, [[0]], 1, udp=False)[-1]
    assert service["metadata"]["annotations"] == {"note": text}
    assert templates(image=text)["worker"]["spec"]["containers"][0]["image"] == text


def test_settings_are_read_back_as_they_were():
    wanted = settings_of(config={"A": 'x "y"\nB = 2'})
    text = children.config_map(OWNER, wanted, spec_of())["data"]["settings.json"]
    assert msgspec.json.decode(text, type=Settings) == wanted


def test_the_generation_rises_only_to_beat_what_differs():
    wanted, other = settings_of(), settings_of(config={"A": 1})

    def at(settings, generation):
        return msgspec.structs.replace(settings, generation=generation)

    assert numbered(wanted, [None]).generation == 1
    assert numbered(wanted, [at(wanted, 7), at(other, 6)]).generation == 7
    assert numbered(wanted, [at(wanted, 7), at(other, 7)]).generation == 8
    assert numbered(wanted, [msgspec.structs.replace(at(other, 9), uid="x")]).generation == 1


@pytest.mark.parametrize(
    ("config", "descriptors", "interval"),
    [
        ({}, "16384", "40"),
        ({"collector_max_file_descriptors": 5000, "UPDATE_INTERVAL": 3}, "5000", "3"),
        ({"MAX_FILE_DESCRIPTORS": 5000}, "", "40"),
    ],
)
def test_tuned_knobs_yield_to_the_users(config, descriptors, interval):
    read = config_of(settings_of(Tuned(update_interval=40), config=config).layers(), "COLLECTOR")
    limit = "COLLECTOR_MAX_FILE_DESCRIPTORS"
    assert (read.text(limit) if read.is_set(limit) else "") == descriptors
    assert read.text("UPDATE_INTERVAL") == interval


def published(kind, ports, ingress=()):
    spec = {"type": kind, "ports": [{"port": port, "nodePort": port + 21000} for port in ports]}
    return {"spec": spec, "status": {"loadBalancer": {"ingress": list(ingress)}}}


def test_outside_addresses_follow_the_published_services():
    ports = [9618, 10000, 10001]
    nodes = {"collector": published("NodePort", ports), "schedd-0": published("NodePort", [9618])}
    outside = outside_network(INSIDE, PLACES, nodes, None, "192.0.2.1")
    assert outside.shards == ["192.0.2.1:31000?noUDP", "192.0.2.1:31001?noUDP"]
    assert outside_network(INSIDE, PLACES, nodes, "pool.example", "").schedds == {
        "schedd-0": "pool.example:30618?noUDP"
    }
    balancers = {"collector": published("LoadBalancer", ports)}
    assert outside_network(INSIDE, PLACES, balancers, None, "192.0.2.1") is None
    balancers = {
        "collector": published("LoadBalancer", ports, [{"hostname": "a.example"}]),
        "schedd-0": published("LoadBalancer", [9618], [{"ip": "192.0.2.7"}]),
    }
    outside = outside_network(INSIDE, PLACES, balancers, None, "")
    assert (outside.collector, outside.schedds["schedd-0"]) == (
        "a.example:9618?noUDP",
        "192.0.2.7:9618?noUDP",
    )


def test_where_ids_are_assigned_no_pod_names_one():
    spec = spec_of(backup={"claimName": "a"}, restore={"claimName": "a"})
    workloads = Workloads(OWNER, spec, Options("image:1", assigned_ids=True))
    central = [workloads.central(role, 1, None, restoring=role == "schedd") for role in CENTRAL]
    manifests = [*central, workloads.workers("default", 1, "", None), workloads.cron_job]
    assert "10001" not in str(manifests)


def test_pods_stay_out_of_a_mesh_and_their_scratch_volumes_pin_no_node():
    for pod in templates().values():
        labels, notes = pod["metadata"]["labels"], pod["metadata"]["annotations"]
        assert (labels["sidecar.istio.io/inject"], notes["linkerd.io/inject"]) == (
            "false",
            "disabled",
        )
        local = {each["name"] for each in pod["spec"]["volumes"] if "emptyDir" in each}
        safe = notes["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"]
        assert set(safe.split(",")) == local


@pytest.mark.parametrize(
    ("group", "size"),
    [
        ({}, "1024Mi"),
        ({"resources": {"limits": {"memory": "64Gi"}}}, "32768Mi"),
        ({"shmSize": "1G"}, "1G"),
    ],
)
def test_shared_memory_is_half_of_a_workers_unless_it_is_given(group, size):
    volumes = templates(workers={"default": group})["worker"]["spec"]["volumes"]
    assert {"name": "condor-shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}} in volumes


@pytest.mark.parametrize(
    ("pod", "is_linked"),
    [
        ({}, True),
        ({"containers": [{"name": "condor", "volumeMounts": [{"mountPath": "/tmpx"}]}]}, True),
        ({"containers": [{"name": "condor", "volumeMounts": [{"mountPath": "/tmp"}]}]}, False),
        ({"containers": [{"name": "condor", "volumeMounts": [{"mountPath": "/tmp/a"}]}]}, False),
        ({"volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory"}}]}, False),
        ({"initContainers": [{"name": "fill", "volumeMounts": [{"name": "tmp"}]}]}, False),
    ],
)
def test_jobs_have_their_own_tmp_unless_the_admin_has_put_something_there(pod, is_linked):
    spec = templates(workers={"default": {"podTemplate": {"spec": pod}}})["worker"]["spec"]
    paths = [each["mountPath"] for each in spec["containers"][0]["volumeMounts"]]
    assert (LINKS in paths) == is_linked


@pytest.mark.parametrize(
    ("volume", "cleared"), [("hostPath", "/tmp"), ("emptyDir", "/dev/shm, /tmp")]
)
def test_a_worker_does_not_clear_its_nodes_shared_memory(volume, cleared):
    container = {"name": "condor", "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}]}
    template = {"spec": {"containers": [container], "volumes": [{"name": "shm", volume: {}}]}}
    layers = settings_of(workers={"a": {"podTemplate": template}}).layers("a")
    assert config_of(layers, "STARTD").text("JOB_TMP_DIRS") == cleared
