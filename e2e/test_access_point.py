"""Each user's own pod: its shell, its home, and the workflows that run there without a laptop."""

import os
import shlex
import shutil
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from e2e import registry as images
from e2e.harness import ROOT, needs_embedded, run, wait_for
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


@contextmanager
def asleep(pool):
    """Stop what the tools have left running for this pool: agent, retriever and port-forwards."""
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            variables, words = ((process / name).read_bytes() for name in ("environ", "cmdline"))
            is_ours = f"XDG_STATE_HOME={os.environ['XDG_STATE_HOME']}\0".encode() in variables
            is_for_the_pool = pool.namespace.name.encode() in words or b"condorpool.agent" in words
            if is_ours and is_for_the_pool:
                os.kill(int(process.name), signal.SIGSTOP)
                pids.append(int(process.name))
    try:
        yield pids
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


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


def test_a_detached_dag_needs_neither_its_submitter_nor_its_first_pod(pool):
    shutil.copytree(ROOT / "examples" / "detached", pool.work, dirs_exist_ok=True)
    with (pool.work / "prepare.sh").open("a") as script:
        script.write("echo started >>starts; until [ -e ~/open ]; do sleep 0.2; done\n")
    pool.condor("--credential", "alice", "submit_dag", "--detach", "estimate.dag")

    def inside(line):
        command = ("exec", POD, "--", "sh", "-c", f"cd ~/detached/* && {line}")
        return pool.namespace.kubectl(*command, check=False).stdout

    wait_for(lambda: inside("cat starts"))
    wait_for((pool.work / "estimate.dag.dagman.out").exists)
    with asleep(pool) as stopped:
        assert len(stopped) >= 4
        pool.namespace.kubectl("delete", "pod", POD, "--grace-period=1")
        wait_for(lambda: inside("cat starts") == "started\n" * 2)
        inside("touch ~/open")
        wait_for(lambda: inside("grep 'EXITING WITH STATUS 0' estimate.dag.dagman.out"))
        assert not (pool.work / "pi.txt").exists()
    wait_for((pool.work / "pi.txt").exists)
    assert (pool.work / "pi.txt").read_text() == "3.1\n"


def test_a_detached_local_job_uses_the_pool_and_runs_again_after_its_pod_is_killed(pool):
    (pool.work / "head.sh").write_text(
        "#!/bin/sh\n"
        "id -un >>heads; until [ -e ~/go ]; do sleep 0.2; done\n"
        "printf 'shell = echo hi\\noutput = greeting\\nqueue' | condor_submit -wait\n"
    )
    (pool.work / "head.sh").chmod(0o755)
    (pool.work / "head.sub").write_text(
        "universe = local\nexecutable = head.sh\nerror = head.err\nlog = head.log\nqueue"
    )
    pool.condor("--credential", "alice", "submit", "--detach", "head.sub")

    def heads():
        command = ("exec", POD, "--", "sh", "-c", "cat ~/detached/*/heads")
        return pool.namespace.kubectl(*command, check=False).stdout

    wait_for(heads)
    pool.namespace.kubectl("delete", "pod", POD, "--grace-period=1")
    wait_for(lambda: heads() == "alice\n" * 2)
    shell(pool, "alice", "touch go")
    log = pool.work / "head.log"
    wait_for(lambda: log.exists() and "Normal termination (return value 0)" in log.read_text())
    wait_for((pool.work / "greeting").exists)
    assert (pool.work / "greeting").read_text() == "hi\n"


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
    (pool.work / "wait.sh").write_text("#!/bin/sh\nuntil [ -e ~/again ]; do sleep 0.2; done\n")
    (pool.work / "wait.sh").chmod(0o755)
    node = "JOB A {\nshell = echo once\noutput = once\n}"
    (pool.work / "late.dag").write_text(f"{node}\nSCRIPT PRE A wait.sh")
    submit = ("--credential", "alice", "submit_dag", "--detach", "late.dag")
    pool.condor(*submit)
    spec = pool.resource()["spec"]
    pool.delete()
    wait_for(lambda: not pool.namespace.get("statefulset", "test-access-alice"))
    assert "deletionTimestamp" not in pool.namespace.get("pvc", f"home-{POD}")["metadata"]

    wait_for(lambda: not pool.namespace.list("pods"))
    pool.namespace.pool(**spec).ready()
    shell(pool, "alice", "true")
    assert "is running already" in pool.condor(*submit, check=False).stderr
    shell(pool, "alice", "touch again")
    result = pool.work / "once"
    wait_for(lambda: result.exists() and result.read_text() == "once\n")
