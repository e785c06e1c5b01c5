from hypothesis import given, settings
from hypothesis import strategies as st

from condorpool.classad import ClassAd
from condorpool.wire.settings import Settings
from condorpool_operator.decide.central import are_current, pods_to_replace, schedds_to_run
from condorpool_operator.decide.groups import (
    NEVER,
    REPLACEMENT,
    Size,
    drain_orders,
    fixed_target,
    replicas_now,
    size_record,
    workers_to_ask,
)
from condorpool_operator.decide.terminations import TerminationTracker
from condorpool_operator.kube.nodes import Node
from condorpool_operator.kube.objects import Pod
from condorpool_operator.view import Queue, View, workers_of
from tests.negotiator.support import finish
from tests.operator.support import group, member, pending


def target(asked, live, size):
    found = group(size=size and Size(*size), replicas=live)
    return fixed_target(found._replace(spec=found.spec.model_copy(update={"replicas": asked})))


def test_the_last_change_of_size_wins():
    assert target(asked=2, live=0, size=None) == 2
    assert target(asked=2, live=5, size=(2, 2, 2)) == 5  # kubectl scale statefulset
    assert target(asked=2, live=5, size=(2, 5, 5)) == 5
    assert target(asked=3, live=5, size=(2, 5, 5)) == 3  # then the pool changes
    assert target(asked=1, live=4, size=(1, 1, 4)) == 1  # still draining
    assert target(asked=1, live=6, size=(1, 1, 4)) == 6  # scaled meanwhile
    assert target(asked=4, live=2, size=(1, 1, 2)) == 4  # changed back midway


def test_a_group_that_is_no_longer_autoscaled_takes_its_replicas():
    size = size_record(group(autoscale={"max": 50}), 50, 50)
    assert fixed_target(group(size=size, replicas=50)) == 1


def test_orders_go_first_to_those_who_are_needed_again_and_not_for_ever_to_the_empty():
    drained = [member(uid=str(n), drained_by="operator", busy=n == 4) for n in range(6)]
    found = group(*drained[:2], member(uid="2"), *drained[3:], pending())
    leaving = drain_orders(found, 2, True)
    given = {str(n): order for n, order in leaving.items()}
    assert workers_to_ask(found, leaving, given) == [0, 1, 2, 6, 5]
    assert workers_to_ask(found, leaving, {}) == [
        0,
        1,
        5,
        4,
        3,
        2,
        6,
    ]  # after the operator's restart


def test_a_group_shrinks_from_the_top_as_far_as_it_is_empty():
    four = group(member(), member(), member(busy=True), member())
    assert drain_orders(four, 1, True).keys() == {1, 2, 3}
    assert replicas_now(four, 1, empty=set()) == 4
    assert replicas_now(four, 1, empty={1, 3}) == 3
    assert replicas_now(four, 1, empty={1, 2, 3}) == 1
    assert replicas_now(four, 9, empty=set()) == 9


def test_unknown_means_busy():
    assert not member(joined=False).runs_nothing
    assert not member(joined=False, has_jobs=False, ready=True).runs_nothing
    assert not member(has_jobs=False).runs_nothing  # it has to say so itself
    assert not pending(has_jobs=True).runs_nothing
    assert member(joined=False, has_jobs=False).runs_nothing
    assert pending().runs_nothing


def test_the_autoscaler_vacates_nothing_within_its_maximum():
    leaving = drain_orders(group(member(), member(), autoscale={"max": 1}), 0, True)
    assert [leaving[ordinal].vacate_after for ordinal in (0, 1)] == [NEVER, None]


def replaced(*members, may_upgrade=True, **spec):
    leaving = drain_orders(group(*members, **spec), len(members), may_upgrade)
    return {ordinal for ordinal, order in leaving.items() if order.replace}


def draining(reason, **fields):
    fields = {"revision": "old", "busy": True, "drained_by": "operator"} | fields
    return member(free={"DrainReason": reason}, **fields)


def test_a_busy_worker_that_was_surplus_waits_for_its_turn_to_be_upgraded():
    surplus = "its group is scaling down"
    assert replaced(draining(surplus), draining(surplus), may_upgrade=False) == set()
    assert replaced(draining(surplus, busy=False), draining("", cordoned=True)) == {0, 1}


def test_an_upgrade_takes_idle_workers_first_and_few_at_once():
    idle, busy = member(revision="old"), member(revision="old", busy=True)
    assert replaced(busy, idle, busy) == {1}
    assert replaced(busy, idle, busy, maxUnavailable=2) == {1, 2}
    assert replaced(*[idle] * 8) == {6, 7}
    assert replaced(idle, draining(REPLACEMENT.reason)) == {1}
    assert replaced(idle, may_upgrade=False) == set()


def test_a_broken_template_stops_the_upgrade_and_can_be_mended():
    assert replaced(member(revision="old"), pending()) == set()
    assert replaced(member(revision="old"), pending(revision="bad"), may_upgrade=False) == {1}


def test_an_admins_drain_is_left_alone_and_holds_up_nobody():
    assert replaced(member(revision="old"), member(revision="old", drained_by="admin")) == {0}


def test_only_our_own_drain_of_a_pod_that_stays_is_ended():
    assert member(drained_by="operator").may_resume
    assert not member(drained_by="admin").may_resume
    assert not member(drained_by="operator", grace=3660).may_resume


def test_a_cordoned_worker_is_drained_but_stays():
    (order,) = drain_orders(group(member(cordoned=True)), 1, True).values()
    assert not order.replace


members = st.builds(
    member,
    busy=st.booleans(),
    joined=st.booleans(),
    revision=st.sampled_from(["old", "new"]),
    drained_by=st.sampled_from([None, "operator", "admin"]),
    has_jobs=st.sampled_from([None, True, False]),
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(members, max_size=6), st.integers(0, 7), st.sets(st.integers(0, 6)))
def test_no_worker_is_removed_unless_it_is_empty(listed, wanted, empty):
    found = group(*listed)
    replicas = replicas_now(found, wanted, empty)
    assert replicas >= wanted
    assert set(range(replicas, len(listed))) <= empty
    assert set(range(wanted, len(listed))) <= drain_orders(found, wanted, True).keys()


def test_central_pods_are_replaced_one_at_a_time():
    revisions = dict.fromkeys(("collector", "schedd"), "new")
    collector, schedd = (Pod(role, role=role, revision="old", ready=True) for role in revisions)
    upgraded = collector._replace(revision="new")
    assert pods_to_replace([collector, schedd], revisions) == [collector]
    assert pods_to_replace([None, schedd], revisions) == []
    assert pods_to_replace([upgraded._replace(ready=False), schedd], revisions) == []
    assert pods_to_replace([upgraded, schedd], revisions) == [schedd]
    broken = schedd._replace(ready=False)
    assert pods_to_replace([collector, broken], revisions) == [broken]
    assert not are_current([upgraded, schedd], revisions)
    assert are_current([upgraded], revisions)


def test_a_schedd_goes_only_when_it_is_closed_and_empty():
    closed = Settings(pool="p", uid="u", generation=5, networks={}, closed_schedds=["schedd-1"])

    def count(generation, jobs):
        ad = ClassAd({"ConfigGeneration": generation})
        view = View(daemons={"schedd-1": ad}, queues={"schedd-1": Queue(jobs)})
        return schedds_to_run(1, 2, closed, view, unused=[])

    assert [count(4, {}), count(5, {5: 1}), count(5, {1: 0})] == [2, 2, 1]
    assert schedds_to_run(1, 2, closed, View(), unused=[]) == 2
    assert schedds_to_run(1, 2, closed, View(), unused=["schedd-1"]) == 1


def pod_in(phase, state):
    status = {"phase": phase, "containerStatuses": [{"name": "condor", "state": state}]}
    return Pod.of(
        {
            "metadata": {"name": "w-0", "creationTimestamp": "2026-01-01T00:00:00Z", "uid": "u"},
            "spec": {"nodeName": "n"},
            "status": status,
        }
    )


def test_only_kubernetes_own_word_proves_a_death():
    def proof(pod, node):
        terminations = TerminationTracker()
        terminations.saw(pod, 0)
        return terminations.proof("u", {"n": Node.of(node)}, 0)

    running, exited = pod_in("Running", {"running": {}}), {"terminated": {"reason": "Error"}}
    lost = {"terminated": {"reason": "ContainerStatusUnknown"}}

    def tainted(key):
        return {"spec": {"taints": [{"key": f"node.kubernetes.io/{key}"}]}}

    assert proof(pod_in("Failed", exited), {})
    assert proof(running, None)
    assert proof(running, tainted("out-of-service"))
    assert not proof(running, tainted("unreachable"))
    assert not proof(pod_in("Running", exited), {})  # its successor may be running jobs by now
    assert not proof(pod_in("Failed", lost), {})
    assert not proof(pod_in("Failed", {"running": {}}), {})
    assert not TerminationTracker().proof("u", {}, 0)


def test_a_death_is_remembered_for_a_view_that_is_late_and_for_as_long_as_it_matters():
    terminations = TerminationTracker()
    terminations.saw(pod_in("Failed", {"terminated": {"reason": "Error"}}), 0)
    for now, busy in [(0, []), (30, []), (31, ["u"]), (9000, ["u"]), (9001, [])]:
        terminations.keep_only(busy, now)
        assert terminations.proof("u", {}, 0)
    terminations.keep_only([], 9100)
    assert not terminations.proof("u", {}, 0)


def test_a_new_pod_does_not_inherit_the_ad_of_its_predecessor():
    def view_of(slot):
        return View.of([], finish(workers_of([ClassAd(slot)])))

    view = view_of({"Machine": "w-0", "WorkerInstance": "old"})
    assert view.worker_in(Pod("w-0", "old", node="n"))
    assert not view.worker_in(Pod("w-0", "new", node="n"))
    assert view_of({"Machine": "w-0"}).worker_in(Pod("w-0", "any", node="n"))


def test_a_worker_cannot_make_another_pod_seem_busy():
    pod = member().pod
    for names, is_busy in ("liar", False), (pod.name, True), (f"liar {pod.name}", True):
        assert View(queues={"s": Queue(busy={pod.uid: names})}).has_jobs_in(pod) is is_busy
