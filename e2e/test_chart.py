"""The chart: its values and rights, and what installing, upgrading and removing it do to pools."""

import json
import re
import shutil

import pytest
import yaml

from e2e.harness import (
    CHART,
    OPERATOR_NAMESPACE,
    RELEASE,
    install_chart,
    run,
    wait_for,
    workers,
)

CRD = "condorpools.condorpool.dev"
JOB = "executable = /bin/true\ntransfer_executable = false\nlog = log\nqueue"


@pytest.fixture
def chart_restored():
    yield
    install_chart()


def rendered(*values):
    """By kind."""
    text = run("helm", "template", RELEASE, CHART, *(f"--set={value}" for value in values)).stdout
    return {one["kind"]: one for one in yaml.safe_load_all(text) if one}


def may(account, *question):
    return (
        run("kubectl", "auth", "can-i", f"--as={account}", *question, check=False).returncode == 0
    )


@pytest.mark.parametrize("value", ["imgae.tag=1", "logFormat=xml", "watchNamespaces=lab"])
def test_a_wrong_value_is_refused_by_name(value):
    refusal = run("helm", "template", CHART, "--set", value, check=False)
    assert refusal.returncode
    assert re.split("[.=]", value)[0] in refusal.stderr


def test_values_set_the_images():
    deployment = rendered(
        "image.repository=example.org/op",
        "image.tag=a",
        "poolImage.repository=example.org/pool",
        "poolImage.tag=b",
        "imagePullSecrets[0].name=key",
    )["Deployment"]
    pod = deployment["spec"]["template"]["spec"]
    [container] = pod["containers"]
    env = {variable["name"]: variable.get("value") for variable in container["env"]}
    assert (container["image"], env["CONDORPOOL_IMAGE"]) == (
        "example.org/op:a",
        "example.org/pool:b",
    )
    assert pod["imagePullSecrets"] == [{"name": env["CONDORPOOL_IMAGE_PULL_SECRETS"]}]


def test_the_pod_monitor_finds_the_operators_metrics(operator):
    objects = rendered(
        *(f"monitoring.{one}.enabled=true" for one in ("podMonitor", "alerts", "dashboard"))
    )
    assert objects["PrometheusRule"]["spec"]["groups"]
    assert json.loads(objects["ConfigMap"]["data"]["condorpool.json"])["panels"]

    monitor = objects["PodMonitor"]["spec"]
    selector = ",".join(map("=".join, monitor["selector"]["matchLabels"].items()))
    [pod] = operator.list("pods", selector)
    ports = {one["name"]: one["containerPort"] for one in pod["spec"]["containers"][0]["ports"]}
    target = f"{pod['metadata']['name']}:{ports[monitor['podMetricsEndpoints'][0]['port']]}"
    path = f"/api/v1/namespaces/{operator.name}/pods/{target}/proxy/metrics"
    assert "condorpool_operator_api_requests_total" in run("kubectl", "get", "--raw", path).stdout


def test_the_operator_has_no_rights_beyond_its_work():
    account = f"system:serviceaccount:{OPERATOR_NAMESPACE}:{RELEASE}-operator"
    assert may(account, "create", "statefulsets")
    for question in (
        "create pods",
        "create pods --subresource=exec",
        "delete persistentvolumeclaims",
        "delete condorpools",
        "patch nodes",
        "create rolebindings",
        "patch customresourcedefinitions",
    ):
        assert not may(account, *question.split()), question


def test_the_doctor_sees_a_stopped_operator_and_its_remedy_works(namespace, operator):
    pool = namespace.pool(paused=True)
    deployment = f"deployment/{RELEASE}-operator"
    operator.kubectl("scale", deployment, "--replicas=0")
    try:
        wait_for(lambda: not operator.list("pods"))
        problem, _, remedy = pool.condor("doctor", check=False).stdout.partition("Remedy:")
        assert "the operator is stopped" in problem
        run(*remedy.split())
        operator.kubectl("rollout", "status", deployment)
        assert "ok       the operator runs" in pool.condor("doctor", check=False).stdout
    finally:
        operator.kubectl("scale", deployment, "--replicas=1")


def test_an_upgrade_upgrades_the_crd(tmp_path, chart_restored):
    later = shutil.copytree(CHART, tmp_path / "chart")
    crd = yaml.safe_load((later / "files" / "crd.yaml").read_text())
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["spec"]["properties"]["fromALaterRelease"] = {"type": "string"}
    (later / "files" / "crd.yaml").write_text(yaml.safe_dump(crd))
    install_chart(chart=later)
    assert "fromALaterRelease" in run("kubectl", "get", "crd", CRD, "-o", "json").stdout


def test_a_pool_outlives_an_uninstall_and_a_namespaces_own_operator_adopts_it(
    namespace, chart_restored
):
    pool = namespace.pool().ready()
    before = {pod["metadata"]["uid"] for pod in pool.pods().values()}
    run("helm", "uninstall", RELEASE, "--namespace", OPERATOR_NAMESPACE, "--wait")
    pool.submit(JOB)
    pool.wait("log")
    wait_for(lambda: "no operator watches" in pool.condor("doctor", check=False).stdout)

    scoped = ("--set", f"watchNamespaces={{{namespace.name}}},crds.install=false,logFormat=json")
    install_chart(*scoped, namespace=namespace.name)
    try:
        manifest = run("helm", "get", "manifest", RELEASE, "--namespace", namespace.name).stdout
        places = {one["metadata"].get("namespace") for one in yaml.safe_load_all(manifest) if one}
        assert places == {namespace.name}
        pool.patch(workers={"default": workers(replicas=2)})
        wait_for(lambda: len(pool.machines()) == 2)
        assert before < {pod["metadata"]["uid"] for pod in pool.pods().values()}
        wait_for(lambda: pool.condition("Reconciled")["status"] == "True")
        log = namespace.kubectl("logs", f"deployment/{RELEASE}-operator").stdout
        assert {json.loads(line)["daemon"] for line in log.splitlines()} == {"operator"}
    finally:
        run("helm", "uninstall", RELEASE, "--namespace", namespace.name, "--wait")
