"""Jobs in images of their own, on workers that the operator starts for them."""

from functools import partial

import pytest

from e2e import registry as images
from e2e.harness import needs_embedded, wait_for, workers

pytestmark = [pytest.mark.together, needs_embedded]

ON_DEMAND = "condorpool.dev/on-demand"
HOG = "(head -c 200000000 /dev/zero; sleep 600) | tail"
LITTLE = {"requests": {"cpu": "10m", "memory": "64Mi"}}
SMALL = {"containers": [{"name": "condor", "resources": LITTLE}]}
"""So that the pods fit on the node beside those of other tests."""


@pytest.fixture(scope="module")
def pool(shared_namespace, registry):
    template = registry.pod_template()
    template["spec"]["containers"] += SMALL["containers"]
    rules = {
        "images": [f"{registry.host}/*"],
        "aliases": {"/cvmfs/images.example.org/": f"{registry.host}/"},
        "podTemplate": template,
    }
    return shared_namespace.pool(onDemand=rules).ready()


def submit(pool, name, text, count=1):
    return pool.submit(f"{text}\noutput = {name}.out\nlog = {name}.log\nqueue {count}")


def output(pool, name, cluster):
    assert not pool.hold_reason(cluster)
    return (pool.work / f"{name}.out").read_text()


def test_an_empty_spec_runs_a_job_in_its_image(namespace, registry):
    pool = namespace.pool(workers={"default": workers(0)})
    image = registry.push("scratch:1", images.scratch())
    pool.ready().write("in", "text\n")
    job = f"container_image = docker://{image}\nexecutable = /busybox\ntransfer_executable = false"
    cluster = submit(pool, "cat", f"{job}\narguments = cat in\ntransfer_input_files = in")
    assert output(pool, "cat", cluster) == "text\n"
    digest = pool.table("history", cluster, "-af", "ContainerImageDigest")
    assert digest[0][0].endswith(registry.digest(image))

    pool.write("tool.sif", "")
    text = "container_image = tool.sif\nshell = true\nqueue"
    refused = pool.condor("submit", input=text, check=False)
    assert refused.returncode
    assert "apptainer build --sandbox" in refused.stderr

    pool.patch(workers={"default": None}, onDemand={"calmPeriod": "1s"})
    wait_for(lambda: not pool.observed().get("workers"))


def test_each_way_to_name_an_image(pool, registry):
    debian = registry.push("debian:1", images.debian())
    registry.push("musl:1", images.musl())
    entry = registry.push("entry:1", images.with_entry_point())
    usual = "requirements = HasSingularity && HAS_SINGULARITY && HasDocker && HasContainer"
    system = "requirements = OpSysMajorVer >= 8"
    jobs = {
        "bare": f"container_image = {debian}\nshell = greet; whoami\n{usual}",
        "alias": f'+SingularityImage = "/cvmfs/images.example.org/musl:1"\nshell = greet\n{system}',
        "docker": f"universe = docker\ndocker_image = {entry}",
        "plain": "shell = uname -n",
    }
    clusters = {name: submit(pool, name, text) for name, text in jobs.items()}
    assert {name: output(pool, name, cluster) for name, cluster in clusters.items()} == {
        "bare": "hello from the image\nadmin\n",
        "alias": "hello from musl\n",
        "docker": "entry: from cmd hello\n",
        "plain": "test-worker-default-0\n",
    }
    before = pool.pods("worker").keys()
    output(pool, "many", submit(pool, "many", jobs["bare"]))
    assert pool.pods("worker").keys() == before


def test_tail_ssh_checkpoints_and_limits_work_in_an_image(pool, registry):
    image = f"container_image = {registry.push('debian:1', images.debian())}"
    script = """
        #!/bin/sh
        [ -e saved ] || { echo one; touch saved; exit 85; }
        until [ -s said ]; do sleep 0.2; done; cat said
    """
    pool.write("job.sh", script, 0o755)
    job = submit(pool, "job", f"{image}\nexecutable = job.sh\ncheckpoint_exit_code = 85")
    greedy = submit(pool, "greedy", f"{image}\nrequest_memory = 128\nshell = {HOG}")
    wait_for(lambda: pool.condor("tail", f"{job}.0", check=False).stdout == "one\n")
    wait_for(lambda: pool.table("q", job, "-af", "NumCkpts") == [["1"]])
    ssh = partial(pool.condor, "ssh_to_job", f"{job}.0", check=False)
    wait_for(lambda: ssh("greet").stdout == "hello from the image\n")
    ssh("greet >said")  # which ends the job, and so perhaps the session
    assert output(pool, "job", job) == "one\nhello from the image\n"
    assert "MB of memory" in pool.hold_reason(greedy)
    pool.condor("rm", greedy)


def test_a_tag_that_has_moved_is_pulled_again(pool, registry):
    for word in ("old", "new"):
        image = registry.push("moving:1", images.musl().plus({"/word": word.encode()}))
        cluster = submit(pool, word, f"container_image = {image}\nshell = cat /word")
        assert output(pool, word, cluster) == word


def test_failures_are_told(pool, registry):
    text = "container_image = {}\nshell = true"
    refused = pool.condor("submit", input=text.format("debian:12") + "\nqueue", check=False)
    assert refused.returncode
    assert "docker.io/library/debian:12" in refused.stderr

    foreign = images.for_another_processor()
    missing, single, index = (
        submit(pool, "failing", text.format(name))
        for name in (
            f"{registry.host}/missing:1",
            registry.push("single:1", foreign),
            registry.push("index:1", foreign, foreign._replace(architecture="s390x")),
        )
    )
    wait_for(lambda: "on-demand worker" in pool.condor("why", f"{missing}.0").stdout)
    assert "not found" in pool.hold_reason(missing)
    assert "its image was built for" in pool.hold_reason(single)
    assert "no match for platform" in pool.hold_reason(index)
    pool.condor("rm", single, index)

    registry.push("missing:1", images.musl())
    pool.condor("release", missing)
    assert not pool.hold_reason(missing)


def test_pods_shrink_to_fit_a_quota_and_later_jobs_reuse_them(namespace, registry):
    hard = {"requests.ephemeral-storage": "5Gi"}  # no other pod requests any
    quota = {"metadata": {"name": "disk"}, "spec": {"hard": hard}}
    namespace.apply({"apiVersion": "v1", "kind": "ResourceQuota", **quota})
    rules = {"podTemplate": {"spec": SMALL}}
    pool = namespace.pool(workers={"default": workers(0)}, onDemand=rules).ready()
    image = registry.push("musl:1", images.musl())
    job = f"container_image = {image}\nshell = uname -n\nrequest_memory = 64\nrequest_disk = "

    too_large = submit(pool, "large", job + "6GB")
    wait_for(lambda: "exceeded quota" in pool.condor("why", f"{too_large}.0").stdout)
    pool.condor("rm", too_large)

    submit(pool, "first", job + "2GB", 4)
    pool.wait("first.log")
    (pod,) = namespace.list("pods", ON_DEMAND)
    assert pod["spec"]["containers"][0]["resources"]["requests"]["ephemeral-storage"] == "4Gi"
    assert output(pool, "later", submit(pool, "later", job + "2GB")).split() == [
        pod["metadata"]["name"]
    ]
