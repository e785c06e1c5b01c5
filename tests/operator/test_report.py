import pytest
from prometheus_client import generate_latest

from condorpool.classad import ClassAd
from condorpool_operator import metrics
from condorpool_operator.decide.report import Facts, events, status_of
from condorpool_operator.kube.objects import Pod
from condorpool_operator.status import PoolStatus, TuningStatus
from condorpool_operator.view import Queue, View
from tests.operator.support import OWNER, group, member, pending
from tests.operator.test_render import settings_of

AD = ClassAd({"MyType": "Collector", "ConfigGeneration": 0, "RecentDaemonCoreDutyCycle": 0.25})
WORKER = member(free={"WorkerGroup": "default", "JobIsolation": "full", "Cpus": 1, "TotalCpus": 4})
VIEW = View(
    collector=ClassAd({"Shards": 2}, AD),
    shards={0: AD, 1: AD},
    daemons={"negotiator": AD, "schedd-0": AD},
    workers={"w": WORKER.worker},
    queues={"schedd-0": Queue({1: 7, 2: 3})},
)
FACTS = Facts(
    owner=OWNER,
    generation=3,
    refusal="",
    warnings=[],
    paused=False,
    problems=[],
    settings=settings_of(),
    ring=None,
    view=VIEW,
    central=dict.fromkeys(("collector", "negotiator", "schedd-0"), Pod("p", ready=True)),
    revisions={"": ""},
    groups=[group(WORKER)],
    tuning=TuningStatus(),
)
SOUND = status_of(FACTS, PoolStatus(), 0)


def failing(view=None, **facts):
    status = status_of(FACTS._replace(view=VIEW._replace(**view or {}), **facts), SOUND, 9)
    return {each.type: each.reason for each in status.conditions if each.status == "False"}


def test_a_sound_pools_status_stays_the_same():
    assert failing() == {}
    assert (SOUND.jobs.idle, SOUND.isolation, SOUND.config.current) == (7, "full", 6)
    stored = PoolStatus.model_validate(SOUND.model_dump(by_alias=True, exclude_none=True))
    assert status_of(FACTS, stored, 99) == stored


def test_ready_pods_are_not_enough():
    assert failing({"collector": None}) == {"Ready": "CollectorNotReady"}
    assert failing({"shards": {0: AD}, "daemons": {}})["Ready"] == "ShardNotReady"
    assert failing({"queues": {}}) == {"Ready": "ScheddNotReady"}
    assert failing({"workers": {}}) == {"Ready": "NoWorker"}
    assert failing({"workers": {}}, groups=[group()]) == {}  # none is wanted
    unfit = member(free={"WorkerProblem": "cannot isolate jobs"})
    assert failing({"workers": {"w": unfit.worker}}) == {"Ready": "NoWorker"}


def test_a_pool_stays_ready_while_a_new_shard_starts():
    for said in ({"Shards": 1}, {"Shards": 2, "ShardsStarting": 1}):
        view = {"collector": ClassAd(said, AD), "shards": {0: AD}}
        assert failing(view) == {"ConfigCurrent": "Spreading"}
    assert failing(view | {"shards": {}})["Ready"] == "ShardNotReady"


def test_a_rollout_is_not_done_until_it_is_known_to_be():
    unknown = group(WORKER)._replace(revision="")
    for behind in (group(member(revision="old")), group(WORKER, pending()), unknown):
        assert failing(groups=[behind]) == {"PodsCurrent": "RollingOut"}


def test_each_refusal_and_warning_is_one_event():
    facts = FACTS._replace(refusal="spec.config: START: bad", warnings=["did you mean"])
    refused = status_of(facts, SOUND, 1)
    assert list(events(SOUND, refused)) == [
        ("InvalidSpec", "spec.config: START: bad", True),
        ("SuspectKnob", "did you mean", True),
    ]
    assert list(events(refused, status_of(facts, refused, 2))) == []


@pytest.mark.parametrize("state", ["terminated", "waiting", "running"])
def test_a_schedd_that_ran_out_of_memory_is_named_with_its_limit(state):
    ended = {"terminated": {"reason": "OOMKilled", "finishedAt": "1970-01-01T00:00:05Z"}}
    status = (
        {"state": ended} if state == "terminated" else {"state": {state: {}}, "lastState": ended}
    )
    metadata = {"name": "p", "uid": "u", "creationTimestamp": "1970-01-01T00:00:00Z"}
    body = {
        "metadata": metadata | {"labels": {"condorpool.dev/role": "schedd"}},
        "spec": {"containers": [{"name": "condor", "resources": {"limits": {"memory": "1Gi"}}}]},
        "status": {"containerStatuses": [{"name": "condor", **status}]},
    }
    pod = Pod.of(body)._replace(ready=state == "running")
    facts = FACTS._replace(central={"schedd-0": pod}, revisions={"schedd": ""})
    killed = status_of(facts, SOUND, 9)
    said = {each.type: each.message for each in killed.conditions if each.status == "False"}
    assert ("Ready" in said) == (state != "running")
    for kind in {"MemorySufficient"} | said.keys() & {"Ready"}:
        assert said[kind].endswith("limit of 1Gi: raise spec.schedd.resources.limits.memory")
    assert ("OOMKilled", said["MemorySufficient"], True) in events(SOUND, killed)
    later = {each.type: each.status for each in status_of(facts, killed, 3606).conditions}
    assert later["MemorySufficient"] == "True"


def test_metrics_follow_a_pool_until_it_is_forgotten():
    metrics.POOLS.show(FACTS, SOUND)
    text = generate_latest(metrics.REGISTRY).decode()
    metrics.POOLS.forget(OWNER)
    pool = 'namespace="science",pool="demo"'
    assert f'condorpool_cpus{{group="default",{pool},state="claimed"}} 3.0' in text
    assert f'condorpool_jobs{{{pool},schedd="schedd-0",status="idle"}} 7.0' in text
    assert pool not in generate_latest(metrics.REGISTRY).decode()
