"""`condorpool validate` refuses what a cluster would, and names the file and the field."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from condorpool.cli.main import run
from condorpool_operator.generate.crd import crd_text
from condorpool_operator.schedule import longest_gap

EXAMPLES = Path(__file__).parents[2] / "examples"
HEAD = "apiVersion: condorpool.dev/v1alpha1\nkind: CondorPool\n"


def pool(spec="{}", name="demo"):
    return f"{HEAD}metadata: {{name: {name}}}\nspec: {spec}\n"


def worker(fields):
    return pool(f"{{workers: {{a: {fields}}}}}")


def pod(fields):
    return worker(f"{{podTemplate: {{spec: {fields}}}}}")


@pytest.fixture
def validate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def check(text):
        Path("p.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return run("condorpool", ["validate", "p.yaml"]), *capsys.readouterr()

    return check


@pytest.mark.parametrize("name", ["pool.yaml", "autoscaled-pool.yaml"])
def test_the_examples_are_valid(validate, name):
    status, out, err = validate((EXAMPLES / name).read_bytes())
    assert status == 0 and out.endswith(" is valid\n") and "WARNING" not in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (pool("{config: {START: 'Memory >'}}"), "spec.config: START"),
        (pool("{worker: {}}"), "spec.worker: unknown field; did you mean workers?"),
        (pool("[]"), "spec: must be a map"),
        (pool(name="a" * 41), "metadata.name: must be at most 40"),
        (pool(name="a" * 38), "spec.workers.default: the names of a pool and of a worker group"),
        (f"{HEAD}spec: {{}}", "pool number 1: metadata.name"),
        (f"{HEAD}metadata: 3", "metadata: must be a map"),
        (pool(name="a, labels: {tier: 1}"), "metadata.labels.tier: must be text"),
        (pool().replace("CondorPool", "CondorPol"), "kind: must be CondorPool"),
        (pool().replace("v1alpha1", "v1"), "apiVersion: must be"),
        (pool() + "workers: {}", "workers: unknown field; does it belong under `spec`?"),
        (pool() + "spec: {}", "line 5: spec: is on line 4 too"),
        (pool("{a: ["), "line 5: is not YAML"),
        (pool("&a [*a]"), "is nested too deeply"),
        (b"\xff\x00\x01", "is not YAML"),
        (pool("{paused: !!bool maybe}"), "is not YAML"),
        (pool("{paused: 'true'}"), "spec.paused: must be true or false"),
        (pool("{schedd: {storage: 10}}"), "spec.schedd.storage: must be text"),
        (pool(f"{{sites: [{{name: {'a' * 41}}}]}}"), "spec.sites[0].name: must have at most 40"),
        (pool("{users: [{name: n}]}"), "spec.users[0].name: must be a valid string"),
        (pool("{expose: {type: LoadBalancer, sourceRanges: [10.0.0.1]}}"), "sourceRanges[0]"),
        (pool("{backup: {}}"), "spec.backup: give either claimName or url"),
        (pool("{backup: {claimName: a, schedule: nightly}}"), "spec.backup.schedule"),
        (worker("{ingressFrom: [{podSelecter: {}}]}"), "ingressFrom[0].podSelecter: unknown"),
        (pod("{restartPolicy: Never}"), "spec.workers.a.podTemplate.spec.restartPolicy"),
        (worker("{replicas: '3'}"), "spec.workers.a.replicas: must be a whole number"),
        (worker("{resources: {limits: {gpu: 1}}}"), "spec.workers.a.resources.limits.gpu"),
        (worker("{resources: {requests: {nvidia.com/gpu: 1}}}"), "needs a limit"),
        (worker("{podTemplate: {nodeSelector: {a: b}}}"), "belong under `podTemplate.spec`?"),
        (pod("{nodeSelecter: {a: b}}"), "spec.nodeSelecter: unknown field; did you mean"),
        (pod("{nodeSelector: {spot: true}}"), "nodeSelector.spot: must be text"),
        (pod("{tolerations: {key: a}}"), "tolerations: must be a list"),
        (pod("{containers: [null]}"), "containers[0]: must be a map"),
        (pod("{containers: [{name: main}]}"), "containers[main].image: is required"),
        (pod("{containers: [{image: a}]}"), "containers[0].name: is required"),
        (pod("{volumes: [{name: tmp, hostPath: {path: /a}}]}"), "both emptyDir and hostPath"),
        (
            pod("{containers: [{name: condor, volumeMounts: [{name: a, mountPath: /a}]}]}"),
            "volumeMounts[a]: the pod has no volume",
        ),
    ],
)
def test_a_refusal_names_the_file_and_the_field(validate, text, message):
    status, out, err = validate(text)
    assert (status, out) == (1, "")
    assert err.startswith("ERROR: p.yaml: ") and message in err


def test_a_sound_pod_template_passes_with_a_word_on_what_is_left_to_a_cluster(validate):
    container = (
        "{name: condor, resources: {limits: {cpu: 2}}, volumeMounts: [{name: a, mountPath: /a}]}"
    )
    volume = "{name: a, emptyDir: {sizeLimit: 1024}}"
    status, _, err = validate(pod(f"{{containers: [{container}], volumes: [{volume}]}}"))
    assert status == 0 and "spec.workers.a.podTemplate" in err and "only a cluster" in err


@pytest.mark.parametrize("role", ["collector", "negotiator", "schedd", "backup"])
def test_the_operators_own_pods_pass_the_checks(validate, role):
    spec = {"backup": {"claimName": "a"}, "restore": {"url": "s3://a"}}
    spec[role] = spec.get(role, {}) | {"podTemplate": {"spec": {"nodeSelector": {"a": "b"}}}}
    assert validate(pool(json.dumps(spec)))[:2] == (0, "p.yaml: pool demo is valid\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_every_pool_of_a_file_from_windows_is_checked(validate, encoding):
    listed = yaml.dump({"kind": "List", "items": [yaml.safe_load(pool("{tuning: 1}", "c"))]})
    misspelt = pool("{config: {CLAIM_WORKLIF: 1, DAY: 2026-01-01}}", "a")
    documents = ["", misspelt, "kind: Secret\n", listed, pool("", "b")]
    status, out, err = validate("---\n".join(documents).replace("\n", "\r\n").encode(encoding))
    assert (status, out) == (1, "p.yaml: pool a is valid\np.yaml: pool b is valid\n")
    assert "WARNING: p.yaml: pool a: spec.config: " in err and "pool c: spec.tuning" in err


def test_nothing_to_check_is_no_success(validate, capsys):
    assert validate("")[0] == 1
    assert run("condorpool", ["validate", "absent.yaml", "."]) == 1
    assert "absent.yaml: No such file" in capsys.readouterr().err


def test_the_base_install_reads_standard_input():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['kopf', 'kubernetes', 'jinja2']));"
        "from condorpool.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "validate", "-"]
    done = subprocess.run(command, input=pod("{a: b}"), text=True, capture_output=True)
    assert (done.returncode, done.stdout) == (0, "standard input: pool demo is valid\n")
    assert "condorpool[operator]" in done.stderr


@pytest.mark.parametrize(
    ("schedule", "is_valid"),
    [
        *((text, True) for text in ("@daily", "*/15 0-6,22 * JAN mon-fri", "@every 1h30m")),
        *((text, False) for text in ("daily", "60 * * * *", "* * * *", "* * 0 * *", "*/0 * * * *")),
    ],
)
def test_a_schedule_is_read_as_a_cron_job_does(schedule, is_valid):
    assert (longest_gap(schedule) is not None) == is_valid


def test_the_limits_on_names_are_the_crds(validate):
    schema = yaml.safe_load(crd_text())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    said = validate(pool(name="a" * 41) + "---\n" + pool(name="a" * 38))[2]
    for rule in schema["x-kubernetes-validations"]:
        assert rule["message"].removeprefix("a pool's name ") in said
    assert validate(pool(name="a" * 37))[0] == 0
