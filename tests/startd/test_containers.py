"""Jobs with an image, under the real Podman and Apptainer, from a registry on loopback."""

import base64
import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from condorpool.startd.linux.watchdog import all_pids, read_small
from tests.direct.support import Web
from tests.harness import wait_for
from tests.prerequisites import require, require_namespaces
from tests.registry import Image, Registry
from tests.startd.support import SANDBOXED, lines, outcome, parent_slot, read, start

pytestmark = pytest.mark.live
CACHE = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
TOOLS = os.environ.get("CONDORPOOL_TOOLS") or f"{CACHE}/condorpool-tools"
PROGRAMS = {
    "DOCKER": shutil.which("podman"),
    "SINGULARITY": shutil.which("apptainer", path=f"{TOOLS}/apptainer/bin{os.pathsep}{os.defpath}"),
}
WORKER = "worker-default-0"
only_apptainer = pytest.mark.parametrize("runtime", ["SINGULARITY"], indirect=True)
only_podman = pytest.mark.parametrize("runtime", ["DOCKER"], indirect=True)


@pytest.fixture(scope="module")
def base():
    require(busybox := shutil.which("busybox"), "busybox-static")
    names = ("sh", "cat", "echo", "sleep", "ls", "setsid", "touch", "tail", "find", "ps")
    files = {"/bin/busybox": Path(busybox).read_bytes()} | {f"/bin/{n}": "busybox" for n in names}
    files["/opt/bin/tool"] = b'#!/bin/sh\necho tool "$@"\n'
    variables = ["PATH=/opt/bin:/bin", "KEPT=image", "REPLACED=image"]
    return Image(files, {"Env": variables, "Entrypoint": ["echo", "entry"], "Cmd": ["default"]})


@pytest.fixture(scope="module")
def registry():
    with Registry() as registry:
        yield registry


@pytest.fixture(scope="module")
def image(registry, base):
    return registry.push("base:1", base)


@pytest.fixture(scope="module")
def private():
    with Registry(login=("worker", "secret")) as registry:
        yield registry


@pytest.fixture(scope="module")
def silent():
    """A registry that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        yield server


@pytest.fixture(scope="module", params=list(PROGRAMS))
def runtime(request, make_shared_pool, tmp_path_factory, registry, private):
    """A pool whose worker has one runtime, and is logged in to the private registry."""
    require_namespaces()
    require(PROGRAMS[request.param], "Podman and Apptainer")
    home = tmp_path_factory.mktemp("home")
    (home / "registries.conf").write_text(
        "".join(f'[[registry]]\nlocation="{r.host}"\ninsecure=true\n' for r in (registry, private))
    )
    login = {"auths": {private.host: {"auth": base64.b64encode(b"worker:secret").decode()}}}
    (home / ".docker").mkdir()
    (home / ".docker/config.json").write_text(json.dumps(login))
    config = dict.fromkeys(PROGRAMS, "") | {request.param: PROGRAMS[request.param]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTAINERS_REGISTRIES_CONF", str(home / "registries.conf"))
        patch.setenv("HOME", str(home))
        patch.setenv("REGISTRY_AUTH_FILE", str(home / ".docker/config.json"))
        pool = make_shared_pool(config=config).start()
        yield pool
    pool.processes.stop()


@pytest.fixture
def pool(runtime, tmp_path):
    runtime.start().work = tmp_path
    wait_for(
        lambda: {"hascontainer", "dockerofflinereason", "singularityofflinereason"} & names(runtime)
    )
    assert parent_slot(runtime).get("HasContainer"), runtime.log(WORKER)
    yield runtime
    runtime.clear()


def names(pool):
    return set(map(str.lower, parent_slot(pool)))


def submit(pool, image, script, *commands, name="job", user=None):
    pool.write(f"{name}.sh", f"#!/bin/sh\n{script}\n", 0o755)
    files = f"executable = {name}.sh\noutput = {name}.out\nerror = {name}.err"
    image = f"container_image = {image}"
    return pool.submit("\n".join([files, image, *commands, "queue"]), user=user)


def run(pool, image, script, *commands):
    ad = outcome(pool, submit(pool, image, script, *commands))
    assert ad.get("ExitCode") == 0, (ad.get("HoldReason"), read(pool, "job.err"))
    return read(pool, "job.out")


def processes(word):
    return [pid for pid in all_pids() if word.encode() in read_small(f"/proc/{pid}/cmdline")]


def test_a_worker_advertises_what_works(pool):
    slot, has_apptainer = parent_slot(pool), bool(pool.spec["config"]["SINGULARITY"])
    assert slot["HasDocker"] is slot["HasDockerURL"] is True
    for name in ("HasSIF", "HasSandboxImage", "HasSingularity", "HAS_SINGULARITY"):
        assert slot.get(name, False) is has_apptainer
    assert " version " in slot["SingularityVersion" if has_apptainer else "DockerVersion"]


def test_a_worker_without_a_runtime_says_what_is_missing(make_pool):
    pool = make_pool(config={"DOCKER": "false", "SINGULARITY": "no-such-program"}).start()
    wait_for(lambda: "dockerofflinereason" in names(pool))
    slot = parent_slot(pool)
    assert slot["DockerOfflineReason"].startswith("Podman cannot be used (DOCKER = false): ")
    assert slot["SingularityOfflineReason"].endswith("it is not installed")
    assert not names(pool) & {"hascontainer", "hasdocker", "hasdockerurl", "hassif"}


def test_a_job_has_its_environment_files_and_streams(pool, image, registry):
    pool.write("in", "input\n"), pool.write("extra", "extra\n")
    script = """
        echo $KEPT $REPLACED "$ODD" "$@"; tool; cat - extra; echo wrong >&2
        [ $HOME = $PWD ] && touch /tmp/a /var/tmp/b $TMPDIR/c && echo made > result
        touch /opt/bin/new 2>/dev/null || exit 137
    """
    commands = [SANDBOXED, "input = in", "transfer_input_files = extra"]
    commands += [
        "environment = \"REPLACED=job ODD='`a`, b=$c'\"",
        "arguments = --privileged -v /:/h",
    ]
    ad = outcome(pool, submit(pool, image, script, *commands))
    assert read(pool, "job.out") == "image job `a`, b=$c --privileged -v /:/h\ntool\ninput\nextra\n"
    assert (read(pool, "job.err"), read(pool, "result")) == ("wrong\n", "made\n")
    assert (ad["ExitBySignal"], ad["ExitCode"]) == (False, 137)


def test_a_signal_is_no_exit_code(pool, image):
    ad = outcome(pool, submit(pool, image, "kill -TERM $$; sleep 300"))
    assert (ad["ExitBySignal"], ad["ExitSignal"]) == (True, signal.SIGTERM)


def test_entry_points_and_programs_of_the_image(pool, image):
    docker, container = (
        f"universe = docker\ndocker_image = {image}",
        f"container_image = docker://{image}",
    )
    tool = "executable = tool\ntransfer_executable = false\narguments = a"
    cases = {
        docker: "entry default\n",
        f"{docker}\narguments = --help": "entry --help\n",
        f"{docker}\n{tool}": "entry tool a\n",
        f"{docker}\n{tool}\ndocker_override_entrypoint = true": "tool a\n",
        f"{container}\n{tool}": "tool a\n",
    }
    jobs = [pool.submit(f"{text}\noutput = {n}\nqueue") for n, text in enumerate(cases)]
    for n, (job, wanted) in enumerate(zip(jobs, cases.values(), strict=True)):
        assert (outcome(pool, job).get("HoldReason"), read(pool, str(n))) == (None, wanted)


def test_what_cannot_be_pulled_or_started_is_held(pool, image, private, base):
    ad = outcome(pool, submit(pool, private.push("secret:1", base), "true"))
    assert ad["HoldReasonCode"] == 35
    assert f"cannot pull docker://{private.host}/secret:1: " in ad["HoldReason"]
    assert private.requests and not any(login and "d29y" in login for *_, login in private.requests)
    text = f"container_image = docker://{image}\nexecutable = nope\ntransfer_executable = false"
    ad = outcome(pool, pool.submit(f"{text}\nqueue"))
    assert ad["HoldReasonCode"] == 6 and "not found" in ad["HoldReason"]


def test_a_job_has_its_token_and_urls_but_not_the_hosts_files(pool, image):
    pool.write("token", "hush\n")
    with closing(Web()) as web:
        web.token, web.files["/a"] = "hush", b"from afar\n"
        commands = ("scitokens_file = token", f"transfer_input_files = scitokens+{web.url}/a")
        assert run(pool, image, "cat a $BEARER_TOKEN_FILE", *commands) == "from afar\nhush"
    on_host = f"transfer_input_files = file://{pool.work}/token"
    ad = outcome(pool, submit(pool, image, "true", on_host))
    assert ad["HoldReasonCode"] == 13 and "cannot reach the host's files" in ad["HoldReason"]


def test_a_moved_tag_is_pulled_again(pool, registry, base):
    for word in ("old", "new"):
        image = registry.push("moving:1", base.plus({"/word": word.encode()}))
        ad = outcome(pool, submit(pool, image, "cat /word"))
        assert read(pool, "job.out") == word
        assert ad["ContainerImageDigest"] == registry.digest(image)


@only_podman
def test_owners_share_no_cache(pool, image, registry):
    run(pool, image, "true")
    for user, fetches in ((None, False), ("eve", True)):
        registry.requests.clear()
        assert outcome(pool, submit(pool, image, "true", user=user))["ExitCode"] == 0
        layers = {d for d, (kind, _) in registry.content.items() if ".layer." in kind}
        assert any(path.split("/")[-1] in layers for _, path, _ in registry.requests) is fetches


@only_podman
def test_a_pull_holds_up_no_other_job_and_ends_with_its_own(pool, image, silent):
    name = f"127.0.0.1:{silent.getsockname()[1]}/slow:1"
    job = submit(pool, name, "true", name="slow")
    with silent.accept()[0]:
        assert run(pool, image, "echo fine") == "fine\n"
        assert processes(name)
        pool.run("condor_rm", job)
        wait_for(lambda: not processes(name))


def test_a_job_in_a_directory_above_sees_no_key_and_no_other_sandbox(pool, image):
    start(pool, f"touch secret; echo > {pool.work}/ready; sleep 300", SANDBOXED, name="other")
    lines(pool, "ready")
    pool.work = pool.layout.dir.parent
    script = """
        ls pool | grep -c state; find . -name tls.key -o -name secret -o -name tokens.json
        ps | grep -c 'sleep [3]00'; grep CapEff /proc/self/status
    """.replace("grep", "busybox grep")
    assert run(pool, image, script, "should_transfer_files = NO").split() == [
        "1",
        "0",
        "CapEff:",
        "0" * 16,
    ]


def test_tail_shell_and_vacate(pool, image):
    script = """
        cat saved 2>/dev/null && exit
        trap 'echo resumed > saved; exit 1' TERM; echo first; touch /tmp/mark; sleep 300 & wait
    """
    job = submit(pool, image, script, SANDBOXED, "when_to_transfer_output = ON_EXIT_OR_EVICT")
    wait_for(lambda: pool.run("condor_tail", job, check=False).stdout == "first\n")
    command = "tool $KEPT; cat; ls /tmp/mark; busybox grep CapEff /proc/self/status; exit 7"
    done = pool.run("condor_ssh_to_job", job, command, input="typed\n", check=False)
    assert (done.stdout.split(), done.returncode) == (
        ["tool", "image", "typed", "/tmp/mark", "CapEff:", "0" * 16],
        7,
    ), done.stderr
    ours, theirs = os.openpty()
    os.write(ours, b"[ -t 0 ] && exit 3\n")
    assert pool.run("condor_ssh_to_job", job, stdin=theirs, check=False).returncode == 3
    os.close(ours), os.close(theirs)
    pool.run("condor_vacate_job", job)
    assert outcome(pool, job)["ExitCode"] == 0
    assert read(pool, "job.out").endswith("resumed\n")


@only_podman
def test_a_checkpoint_goes_on_in_a_new_container(pool, image):
    script = "echo step; [ -e saved ] || { touch saved; exit 85; }"
    assert run(pool, image, script, SANDBOXED, "checkpoint_exit_code = 85") == "step\nstep\n"


@only_podman
def test_memory_is_limited(pool, image):
    script = "busybox dd if=/dev/zero bs=300M count=1 | sleep 300"
    ad = outcome(pool, submit(pool, image, script, "request_memory = 128"))
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (34, 102)
    assert ad["MemoryUsage"] > 128


@pytest.mark.parametrize(
    ("runtime", "ending"),
    [("DOCKER", signal.SIGKILL), ("DOCKER", signal.SIGSTOP), ("SINGULARITY", "condor_rm")],
    indirect=["runtime"],
)
def test_no_process_is_left(pool, image, ending):
    word = f"300.{os.getpid()}"
    lease = ["+JobLeaseDuration = 3"] if ending == signal.SIGSTOP else []
    job = submit(pool, image, f"(ulimit -x 5; setsid sleep {word} &); sleep {word}", *lease)
    wait_for(lambda: len(processes(word)) == 2)
    if ending == "condor_rm":
        pool.run("condor_rm", job)
    else:
        pool.signal(WORKER, ending)
    try:
        wait_for(lambda: not processes(word) and not processes(f"{pool.state(WORKER)}/container"))
    finally:
        if ending != "condor_rm":
            pool.kill(WORKER)
            pool.run("condor_rm", job)
            pool.start()


@only_apptainer
def test_a_sif_file_and_a_directory(pool, base):
    root = pool.work / "root"
    for path, content in base.files.items():
        (file := root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            file.symlink_to(content)
        else:
            file.write_bytes(content), file.chmod(0o755)
    for name in ("dev", "proc", "sys", "etc"):
        (root / name).mkdir()
    program = Path(PROGRAMS["SINGULARITY"])
    environment = os.environ | {"PATH": f"{program.parent}:{os.defpath}"}
    subprocess.run([program, "-s", "build", pool.work / "a.sif", root], env=environment, check=True)
    assert run(pool, "a.sif", "/opt/bin/tool sif", SANDBOXED) == "tool sif\n"
    assert run(pool, root, "/opt/bin/tool dir", "transfer_container = false") == "tool dir\n"


@only_podman
def test_only_the_worker_names_the_chirp_directory(pool, image):
    script = "tool; cat ${_CONDOR_CHIRP_CONFIG:-/dev/null}"
    assert run(pool, image, script, "want_io_proxy = true").startswith("tool\n127.0.0.1 ")
    named = f"environment = _CONDOR_CHIRP_CONFIG={pool.state(WORKER)}/tokens.json"
    assert run(pool, image, script, named) == "tool\n"


@only_apptainer
def test_a_jobs_own_fatal_error_is_no_hold(pool, image):
    ad = outcome(pool, submit(pool, image, "echo 'FATAL: no data' >&2; exit 255"))
    assert ad["ExitCode"] == 255
