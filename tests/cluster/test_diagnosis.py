"""States that are slow to bring about on a cluster. e2e/test_doctor.py has the others."""

from datetime import datetime

import msgspec
import pytest

from condorpool.cli.doctor import diagnosis, nodes
from condorpool.client.kube.objects import Claim, Event, Pod, Pool

METADATA = {"name": "one", "namespace": "lab", "uid": "1"}


def pod(**container):
    status = {"containerStatuses": [{"image": "ours", "ready": False, **container}]}
    return msgspec.convert({"metadata": METADATA, "status": status}, Pod)


def backing_off(**ended):
    return pod(state={"waiting": {"reason": "CrashLoopBackOff"}}, lastState={"terminated": ended})


def event(kind, reason):
    fields = {"involvedObject": {"uid": "1"}, "type": kind, "reason": reason}
    return msgspec.convert({"metadata": {"name": "event"}, **fields}, Event)


@pytest.mark.parametrize(
    ("broken", "what"),
    [
        (
            backing_off(reason="OOMKilled", exitCode=137),
            "ran out of memory (OOMKilled), with no limit: its node had none left",
        ),
        (backing_off(exitCode=1, message="starting\nno space\n"), "ends with status 1: no space"),
        (
            pod(state={"waiting": {"reason": "CreateContainerConfigError", "message": "no key"}}),
            "cannot start: no key",
        ),
    ],
)
def test_a_container_that_does_not_run_says_why(broken, what):
    [fault] = diagnosis.pod_faults([broken], [])
    assert (fault.what, fault.passing) == (f"pod one {what}", False)


def test_a_container_that_has_recovered_is_no_fault():
    recovered = pod(state={"running": {}}, lastState={"terminated": {"exitCode": 1}})
    assert not list(diagnosis.pod_faults([recovered], []))


def test_a_home_that_is_not_bound_is_no_reason_to_delete_the_pool():
    home = {"metadata": METADATA | {"name": "home-demo-access-ann-0"}, "spec": {}}
    [fault] = diagnosis.volume_faults([msgspec.convert(home, Claim)], [])
    assert "or set spec.accessPoints.storageClassName" in fault.remedy


def test_a_claim_is_blamed_only_once_its_provisioner_has_failed():
    claims = [msgspec.convert({"metadata": METADATA, "spec": {}}, Claim)]
    story = [
        event("Normal", "WaitForFirstConsumer"),
        event("Normal", "Provisioning"),
        event("Warning", "ProvisioningFailed"),
    ]
    faults = [diagnosis.volume_faults(claims, story[:end]) for end in (1, 2, 3)]
    assert [[fault.passing for fault in each] for each in faults] == [[], [True], [False]]


NOW = datetime.fromisoformat("2026-01-01T12:00:00Z").timestamp()


def conditions(**statuses):
    return [{"type": kind, "status": str(holds)} for kind, holds in statuses.items()]


def placed(role="schedd", deleted=None, spec=None, **status):
    labels = {"condorpool.dev/role": role}
    metadata = METADATA | {"name": f"p-{role}-0", "labels": labels, "deletionTimestamp": deleted}
    fields = {"spec": {"nodeName": "n2", **(spec or {})}, "status": {"phase": "Running", **status}}
    return msgspec.convert({"metadata": metadata, **fields}, Pod)


def pool(*found):
    return msgspec.convert({"metadata": {"name": "p"}, "status": {"conditions": found}}, Pool)


def failed(kind, reason, message):
    return {"type": kind, "status": "False", "reason": reason, "message": message}


UNHEARD = conditions(Ready=False, ContainersReady=True)


@pytest.mark.parametrize(
    ("one", "is_lost"),
    [
        (placed(conditions=UNHEARD), True),
        (placed(deleted="2026-01-01T11:59:00Z"), True),
        (placed("worker", deleted="2026-01-01T13:00:00Z", conditions=UNHEARD), True),
        (placed("worker", deleted="2026-01-01T13:00:00Z"), False),
        (placed(conditions=conditions(Ready=False, ContainersReady=False)), False),
        (placed(spec={"readinessGates": [{"conditionType": "lb"}]}, conditions=UNHEARD), False),
        (placed("backup", deleted="2026-01-01T11:00:00Z", phase="Succeeded"), False),
    ],
)
def test_a_pod_shows_whether_its_node_is_lost(one, is_lost):
    assert nodes.is_lost(one, NOW) == is_lost


def test_a_lost_node_is_named_once_with_its_pods_and_the_remedy():
    pods = [placed(role, conditions=UNHEARD) for role in ("worker", "schedd")]
    [fault] = nodes.node_faults(pool(), pods, NOW)
    assert fault.what == "node n2 is dead or unreachable, with pod p-schedd-0, p-worker-0"
    assert "if its volume can follow" in fault.remedy and "taint node n2" in fault.remedy


def test_the_operators_own_findings_are_shown():
    faults = [
        *nodes.node_faults(pool(failed("Ready", "NodeLost", "one")), [], NOW),
        *diagnosis.halt_faults(pool(failed("Ready", "ScheddHalted", "two"))),
        *diagnosis.deletion_faults(pool(failed("VolumesSafe", "Deleting", "three")), []),
    ]
    assert [fault.what.split()[-1] for fault in faults] == ["one", "two", "three"]
    assert not any(fault.passing for fault in faults)


def test_only_a_schedds_claim_must_not_be_deleted():
    deleted = {"deletionTimestamp": "2026-01-01T11:00:00Z"}
    claims = [
        msgspec.convert({"metadata": {"name": f"state-p-{role}-0", **deleted}, "spec": {}}, Claim)
        for role in ("collector", "schedd")
    ]
    [fault] = diagnosis.deletion_faults(pool(), claims)
    assert "state-p-schedd-0 is being deleted" in fault.what and "backup" in fault.remedy


def test_a_schedd_that_runs_again_after_an_oom_kill_has_its_limit_named():
    ended = {"terminated": {"reason": "OOMKilled", "finishedAt": "2026-01-01T11:55:00Z"}}
    schedd = placed(
        spec={"containers": [{"name": "condor", "resources": {"limits": {"memory": "128Mi"}}}]},
        containerStatuses=[{"name": "condor", "image": "ours", "ready": True, "lastState": ended}],
    )
    [fault] = diagnosis.memory_faults([schedd], NOW)
    assert fault.what.endswith("5 min ago (OOMKilled), at its limit of 128Mi")
    assert fault.remedy == "raise spec.schedd.resources.limits.memory"
    assert not list(diagnosis.memory_faults([schedd], NOW + diagnosis.RECENT))
