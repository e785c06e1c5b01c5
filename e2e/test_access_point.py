"""Each user's own pod: its shell, its home, and the workflows that run there without a laptop."""

import os
import shlex
from pathlib import Path

import pytest

from e2e import registry as images
from e2e.harness import needs_embedded, run, wait_for
from e2e.test_on_demand import SMALL

pytestmark = [pytest.mark.together, needs_embedded]

POD = "test-access-alice-0"


@pytest.fixture(scope="module")
def pool(shared_namespace):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    core = {"apiVersion": "v1"}
    shared_namespace.apply(
        core | {"kind": "PersistentVolumeClaim", "metadata": {"name": "lab"}, "spec": claim},
        core | {"kind": "Secret", "metadata": {"name": "s3"}, "stringData": {"key": "sesame"}},
    )
    alice = {"uid": 2001, "groups": [3000], "secrets": ["s3"], "kubernetesUsers": ["alice"]}
    return shared_namespace.pool(
        onDemand={"podTemplate": {"spec": SMALL}},
        accessPoints={"storage": "1Gi"},
        users=[{"name": "alice", **alice}, {"name": "bob"}],
        sharedVolumes=[{"name": "lab", "claimName": "lab", "mountPath": "/lab"}],
    ).ready()


def shell(pool, user, line, *options, **keywords):
    return pool.condor("--credential", user, "shell", *options, "--", line, **keywords)


def test_a_user_with_no_right_to_pods_gets_a_shell_as_herself(pool):
    line = "id -u; id -G; whoami; cat $_CONDOR_CREDS/s3/key; echo; echo mine >note; pwd; exit 3"
    done = pool.condor("--as", "alice", "--credential", "alice", "shell", "--", line, check=False)
    assert done.stdout.splitlines() == ["2001", "2001 3000", "alice", "sesame", "/home/alice"]
    assert done.returncode == 3
    for right in ("create pods", f"create pods/{POD} --subresource=exec"):
        assert pool.namespace.kubectl(
            "auth", "can-i", "--as=alice", *right.split(), check=False
        ).returncode
    volume = pool.namespace.get("pv", pool.namespace.get("pvc", "lab")["spec"]["volumeName"])
    assert Path(volume["spec"]["local"]["path"]).stat().st_gid != 2001

    data = os.urandom(3 << 20)
    (pool.work / "blob").write_bytes(data)
    remote = shlex.join(pool.command("--credential", "alice", "shell"))
    for source, target in (("blob", "pool:data/"), ("pool:data/blob", "back")):
        run("rsync", "-a", "-e", remote, source, target, cwd=pool.work)
    assert (pool.work / "back").read_bytes() == data


def test_another_user_has_his_own_image_and_home_until_he_is_removed(pool, registry):
    missing = shell(pool, "bob", "true", "-image", f"{registry.host}/nosuch:1", check=False)
    assert missing.returncode == 255
    assert "cannot start" in missing.stderr
    image = registry.push("scratch:1", images.scratch())
    job = "printf 'shell = echo hi\\noutput = hi\\nqueue' | condor_submit -wait >&2"
    line = f"ls /busybox; ls /home; echo ${{_CONDOR_CREDS:-none}}; {job}; cat hi"
    assert shell(pool, "bob", line, "-image", image).stdout.split() == [
        *("/busybox", "bob", "none", "hi")
    ]
    listed = pool.table("--credential", "bob", "shell", "-list")[1:]
    assert [row[:3] for row in listed] == [
        ["alice", "Running", "default"],
        ["bob", "Running", image],
    ]

    pool.patch(users=pool.resource()["spec"]["users"][:1])
    wait_for(lambda: not pool.namespace.get("pod", "test-access-bob-0"))
    assert pool.namespace.get("pvc", "home-test-access-bob-0")


def test_it_stops_when_idle_and_its_home_outlasts_it_and_the_pool(pool):
    pool.patch(accessPoints={"calmPeriod": "2s"})
    wait_for(lambda: not pool.namespace.get("pod", POD))
    assert shell(pool, "alice", "cat note").stdout == "mine\n"
    pool.delete()
    wait_for(lambda: not pool.namespace.get("statefulset", "test-access-alice"))
    assert "deletionTimestamp" not in pool.namespace.get("pvc", f"home-{POD}")["metadata"]
