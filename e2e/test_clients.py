"""Jobs in place, Snakemake and Dask, with one Python environment on a shared volume."""

import compileall
import importlib.util
import shlex
import shutil
import socket
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from e2e import registry as images
from e2e.harness import ROOT, needs_embedded, run, wait_for
from e2e.test_on_demand import SMALL
from tests.bindings.conftest import programs, workflow_packages  # noqa: F401

pytestmark = [pytest.mark.together, needs_embedded]

PACKAGES = (
    "snakemake",
    "snakemake-executor-plugin-cluster-generic",
    "dask-jobqueue",
    "cryptography",
)
SITE_PACKAGES = "env/lib/python3.11/site-packages"
SNAKEFILE = """
    rule total:
        input: expand("counts/{s}.txt", s=["a", "b"])
        output: "total.txt"
        shell: "(cat {input}; greet) > {output}"

    rule count:
        input: "{s}.in"
        output: "counts/{s}.txt"
        shell: "wc -l < {input} > {output}"
"""


@pytest.fixture(scope="module")
def pool(shared_namespace):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    shared_namespace.apply(kind | {"metadata": {"name": "lab"}, "spec": claim})
    return shared_namespace.pool(
        onDemand={"podTemplate": {"spec": SMALL}},
        users=[{"name": "alice", "uid": 2001}],
        sharedVolumes=[{"name": "lab", "claimName": "lab", "mountPath": "/lab"}],
    ).ready()


@pytest.fixture(scope="module")
def lab(pool):
    """The volume /lab, as the node sees it."""
    volume = pool.namespace.get("pv", pool.namespace.get("pvc", "lab")["spec"]["volumeName"])
    (path := Path(volume["spec"]["local"]["path"])).chmod(0o777)
    return path


@pytest.fixture(scope="module")
def environment(pool, lab):
    """Makes /lab/env. The cluster has no route to PyPI, so the packages come from this machine."""
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the image has another Python")
    shell(pool, "python -m venv --without-pip /lab/env")
    for package in with_dependencies(PACKAGES):
        for name in package.files:
            if {"..", "tests", "__pycache__"}.isdisjoint(name.parts):
                install(Path(name.locate()), lab / SITE_PACKAGES / name)


def with_dependencies(names):
    found = metadata.distributions(path=[sysconfig.get_path("purelib"), str(workflow_packages())])
    left, wanted = {canonicalize_name(each.name): each for each in found}, list(names)
    while wanted:
        if package := left.pop(canonicalize_name(wanted.pop()), None):
            needs = map(Requirement, package.requires or ())
            wanted += [each.name for each in needs if not each.marker or each.marker.evaluate()]
            yield package


def install(source, target):
    """With byte code, which is kept beside the source for the next run."""
    files = {source: target}
    if source.suffix == ".py" and compileall.compile_file(source, quiet=2):
        files[importlib.util.cache_from_source(source)] = Path(
            importlib.util.cache_from_source(target)
        )
    for old, new in files.items():
        new.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(old, new)


def shell(pool, script, **options):
    return pool.condor("--credential", "alice", "shell", "--", "sh", "-ec", script, **options)


def run_example(pool, lab, name, command):
    shutil.copytree(ROOT / "examples" / name, lab / name)
    (lab / name).chmod(0o777)
    return shell(pool, f". /lab/env/bin/activate; cd /lab/{name}; {command}").stdout


def test_a_job_runs_in_place_only_from_a_shared_volume(pool, lab):
    job = "shell = pwd; id -u\noutput = out\nlog = log\nqueue"
    script = "condor_submit -terse - >&2; condor_wait log >&2; cat out"
    shared = shell(pool, f"mkdir -m 700 /lab/mine; cd /lab/mine; {script}", input=job)
    assert shared.stdout.split() == ["/lab/mine", "2001"]
    assert (lab / "mine/out").stat().st_uid == 2001
    assert shell(pool, script, input=job).stdout.startswith("/var/lib/condorpool/")
    refused = shell(pool, script, input=f"should_transfer_files = NO\n{job}", check=False)
    assert "/home/alice is not on a shared volume (/lab)" in refused.stderr

    pool.submit(f"remote_initialdir = /lab/mine\n{job}", user="alice")
    pool.wait("log")
    assert (pool.work / "out").read_text().split() == ["/lab/mine", "2001"]


def test_snakemakes_cluster_generic_executor_from_an_access_point(pool, lab, environment):
    command = "python -m snakemake --profile profile --seconds-between-status-checks 1"
    assert run_example(pool, lab, "snakemake", f"{command} >&2; cat total.txt") == "303\n"
    ours = ("-constraint", 'Iwd == "/lab/snakemake"')
    assert pool.table("history", *ours, "-af", "RequiredVolumes") == [["/lab"]] * 3


def test_dask_from_an_access_point(pool, lab, environment):
    assert run_example(pool, lab, "dask", "python squares.py") == "2470\n"
    ours = ("-constraint", 'Iwd == "/lab/dask"', "-af", "RequiredVolumes")
    wait_for(lambda: pool.table("history", *ours) == [["/lab"]] * 2)


def test_snakemakes_htcondor_executor_from_a_laptop_with_an_image(
    pool,
    registry,
    environment,
    programs,  # noqa: F811
):
    pool.write("Snakefile", SNAKEFILE)
    pool.write("wrap.sh", '#!/bin/sh\nexec /lab/env/bin/python -m snakemake "$@"\n', 0o755)
    for name, lines in (("a", 2), ("b", 3)):
        pool.write(f"{name}.in", "line\n" * lines)
    image = registry.push("snakemake:1", images.built_on_the_pools())
    resources = ["request_memory='512MB'", "request_disk='100MB'", "job_wrapper='wrap.sh'"]
    resources += ["universe='container'", f"container_image='docker://{image}'"]
    command = [f"{programs}/snakemake", "--executor=htcondor", "--shared-fs-usage=none", "-j2"]
    command += ["--seconds-between-status-checks=1", "--default-resources", *resources]
    select = f'eval "$({shlex.join(pool.command("env"))})"'
    # Importing the htcondor wheel takes minutes on a host whose name does not resolve.
    hosts = pool.write("hosts", f"127.0.0.1 localhost {socket.gethostname()}\n")
    script = f"mount --bind {hosts} /etc/hosts; {select}; {shlex.join(command)}"
    run("unshare", "--mount", "sh", "-ec", script, cwd=pool.work)
    assert (pool.work / "total.txt").read_text() == "2\n3\nhello from the image\n"
    ours = ("-constraint", "isString(ResolvedImage)")
    assert pool.table("history", *ours, "-af", "ResolvedImage") == [[image]] * 3
