"""Which jobs run in place, from a machine that shares only some volumes with its workers."""

import os

import pytest

from condorpool.classad import ClassAd
from condorpool.job.in_place import runs_in_place
from condorpool.job.volumes import parse_volumes
from tests.submit.conftest import Directory

NO = "should_transfer_files = NO"
SLOT = {"Cpus": 1, "Memory": 4096, "Disk": 10**6, "HasContainer": True, "HasRemoteIwd": True}


class AccessPoint(Directory):
    """Submits from data/work. `data` and `lab` are shared, `ref` read-only, and `home` is not."""

    def __init__(self, root):
        super().__init__(root / "data/work")
        self.root = root.resolve()
        for name in ("home", "lab", "ref", "data-old"):
            Directory(root / name).write("in.txt", "x")
        self.write("in.txt", "x")
        self.volumes = parse_volumes(self.spelt("@/data, @/lab/, @/ref:ro"))

    def spelt(self, text):
        return text.replace("@", str(self.root))

    def link(self, name, target):
        os.symlink(self.spelt(target), self.path / self.spelt(name))

    def expand(self, text, **flags):
        flags = {"filesystem_domain": "", "shared_volumes": self.volumes} | flags
        return super().expand(self.spelt(text), **flags)

    def job(self, text, **flags):
        expansion = self.expand(text, **flags)
        assert (expansion.warnings, expansion.refusals) == ([], [])
        return ClassAd(expansion.clusters[0].ad)


@pytest.fixture
def point(tmp_path):
    return AccessPoint(tmp_path)


@pytest.mark.parametrize(
    ("text", "volumes"),
    [
        ("", "@/data"),
        (NO, "@/data"),
        ("should_transfer_files = IF_NEEDED\ninput = in.txt\noutput = out", "@/data"),
        ("log = @/home/log\nerror = /dev/null", "@/data"),
        ("executable = /bin/sh", "@/data"),
        ("executable = /on/workers\ntransfer_executable = false", "@/data"),
        ("executable = @/ref/run.sh\ninput = @/lab/in.txt", "@/data,@/lab:ro,@/ref:ro"),
        ("input = @/lab/in.txt\noutput = @/lab/out", "@/data,@/lab"),
        ("initialdir = @/ref\noutput = @/lab/out", "@/data:ro,@/lab,@/ref:ro"),
        ("transfer_input_files = in.txt\ntransfer_output_files = out", "@/data"),
        (f"container_image = docker://debian\n{NO}", "@/data"),
        (f"run_as_owner = false\n{NO}", "@/data"),
        (f"initialdir = @/home\nremote_initialdir = @/lab\n{NO}", "@/data:ro,@/lab"),
    ],
)
def test_in_place(point, text, volumes):
    job = point.job(text)
    assert runs_in_place(job)
    assert job["RequiredVolumes"] == point.spelt(volumes)


@pytest.mark.parametrize(
    "text",
    [
        "should_transfer_files = YES",
        "initialdir = @/home",
        "initialdir = @/data-old",
        "initialdir = ../../home",
        "container_image = docker://debian",
        "output_directory = results",
        "should_transfer_files = IF_NEEDED\ntransfer_input_files = https://example.org/a",
        "when_to_transfer_output = ON_EXIT_OR_EVICT",
    ],
)
def test_in_a_sandbox_without_a_word(point, text):
    job = point.job(text)
    assert not runs_in_place(job)
    assert job.holds("Requirements", ClassAd(SLOT))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("executable = @/home/run.sh", "@/home/run.sh is not on a shared volume (@/data, @/lab"),
        ("input = /etc/passwd", "/etc/passwd is not on a shared volume"),
        ("output = @/home/out", "@/home/out is not on a shared volume"),
        ("error = @/ref/err", "@/ref/err is on a read-only volume"),
        ("input = away/in.txt", "away/in.txt, which leads to @/home/in.txt, is not on"),
        ("output = dangling", "dangling, which leads to @/home/new, is not on"),
    ],
)
def test_a_file_that_workers_cannot_reach_means_a_sandbox_or_a_refusal(point, text, cause):
    point.link("away", "../../home")
    point.link("dangling", "@/home/new")
    expansion = point.expand(text)
    assert not runs_in_place(ClassAd(expansion.clusters[0].ad))
    [warning], [refusal] = expansion.warnings, point.expand(f"{text}\n{NO}").refusals
    for note in (warning, refusal):
        assert note.startswith("job.sub, line 2: ") and point.spelt(cause) in note


@pytest.mark.parametrize("text", ["transfer_input_files = away", "run_as_owner = false"])
def test_other_causes_of_a_sandbox(point, text):
    point.link("away", "@/home/in.txt")
    expansion = point.expand(text)
    assert not runs_in_place(ClassAd(expansion.clusters[0].ad))
    assert "runs in a sandbox" in expansion.warnings[0]


def test_links_into_a_volume_are_followed_for_the_workers(point):
    point.link("@/home/work", "@/data/work")
    point.link("python", "/bin/sh")
    point.link("lab", "@/lab")
    text = "initialdir = @/home/work\nexecutable = @/home/work/python\noutput = @/home/work/out"
    job = point.job(f"{text}\ninput = lab/in.txt")
    assert [job[name] for name in ("Iwd", "Cmd", "Out", "In", "RequiredVolumes")] == [
        point.spelt(each)
        for each in (
            *("@/data/work", "@/data/work/python", "@/data/work/out"),
            *("lab/in.txt", "@/data,@/lab:ro"),
        )
    ]


def test_a_loop_of_links_ends(point):
    point.link("a", "b/x")
    point.link("b", "a/x")
    assert runs_in_place(point.job("output = a"))


def test_each_job_is_judged_by_its_own_files(point):
    point.link("out.150", "@/home/out")
    jobs = point.jobs("output = out.$(Process)\nqueue 200")
    assert [number for number, job in enumerate(jobs) if not runs_in_place(job)] == [150]
    assert [job.holds("Requirements", ClassAd(SLOT)) for job in jobs[149:151]] == [False, True]
    [cluster] = point.expand("error = err.$(Process)\nqueue 200").clusters
    assert cluster.procs[199] == {"Err": "err.199"}


@pytest.mark.parametrize(
    ("mounted", "fits"),
    [
        ("@/data,@/lab", True),
        ("@/data,@/lab:ro", True),
        ("@/data:ro,@/lab", False),
        ("@/data", False),
        ("@/DATA,@/lab", False),
        (None, False),
    ],
)
def test_only_a_worker_with_its_volumes_matches(point, mounted, fits):
    slot = ClassAd(SLOT | {"SharedVolumes": mounted and point.spelt(mounted)})
    assert point.job("input = @/lab/in.txt").holds("Requirements", slot) is fits


def test_a_laptop_shares_nothing_whatever_the_pool_mounts(point):
    laptop = {"shared_volumes": None}
    knobs = {"SHARED_VOLUMES": point.spelt("@/data"), "FILESYSTEM_DOMAIN": "lab"}
    assert not runs_in_place(point.job("", knobs=knobs, **laptop))
    assert point.job(NO, knobs=knobs, **laptop)["FileSystemDomain"] == "lab"
    assert point.job(f'{NO}\n+FileSystemDomain = "x"', **laptop)["FileSystemDomain"] == "x"
    assert runs_in_place(point.job(NO, has_pool=False, **laptop))
    assert "no worker sees this machine's files" in point.expand(NO, **laptop).refusals[0]


@pytest.mark.parametrize("volumes", [{}, {"/data": True}])
def test_an_access_points_home_is_in_no_domain(point, volumes):
    expansion = point.expand(NO, knobs={"FILESYSTEM_DOMAIN": "lab"}, shared_volumes=volumes)
    assert f"{point.path} is not on a shared volume" in expansion.refusals[0]


def test_a_sandboxed_job_needs_the_volume_of_its_remote_initialdir(point):
    job = point.job("initialdir = @/home\noutput = out\nremote_initialdir = @/lab")
    assert (runs_in_place(job), job["RequiredVolumes"]) == (False, point.spelt("@/lab"))
    slot = SLOT | {"SharedVolumes": job["RequiredVolumes"]}
    assert job.holds("Requirements", ClassAd(slot))
    assert not job.holds("Requirements", ClassAd(slot | {"HasRemoteIwd": None}))
