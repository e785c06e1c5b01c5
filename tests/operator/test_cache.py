from condorpool_operator.kube.cache import Cache
from condorpool_operator.kube.objects import Kind, Pod
from condorpool_operator.kube.ownership import is_ours, reclaimed_fields
from tests.operator.support import OWNER


def secret(version, uid="first"):
    return {"metadata": {"name": "p", "uid": uid, "resourceVersion": str(version)}}


def after(listed, at, *events):
    cache = Cache()
    cache.load(Kind.SECRET, {"metadata": {"resourceVersion": str(at)}, "items": listed})
    for body, deleted in events:
        cache.notice(Kind.SECRET, body, deleted)
    cache.apply_events()
    return cache[Kind.SECRET].get("p")


def test_a_late_event_never_undoes_a_newer_sight():
    assert after([secret(9)], 10, (secret(8), False)) == secret(9)
    assert after([], 10, (secret(8), False)) is None
    assert after([secret(9)], 10, (secret(11), True)) is None
    assert after([secret(9)], 10, (secret(12, "second"), False), (secret(11), True)) == secret(
        12, "second"
    )


def test_a_list_of_pods_replaces_what_came_before_it_but_not_under_a_pass():
    cache, (gone, stays, new) = Cache(), (Pod(name, name, version=8) for name in "abc")
    cache.notice_pods({"a": gone, "b": stays}, 10)
    cache.apply_events()
    cache.notice(Kind.POD, gone._replace(version=11), deleted=False)
    cache.notice_pods({"b": stays}, 20)
    cache.notice(Kind.POD, new := new._replace(version=21), deleted=False)
    assert cache.pods == {"a": gone, "b": stays}
    cache.apply_events()
    assert cache.pods == {"b": stays, "c": new}


def test_an_object_is_ours_by_its_controller_or_else_by_its_label():
    labels = {"labels": {"condorpool.dev/pool": "demo"}}

    def owned_by(uid):
        return {"ownerReferences": [{"kind": "CondorPool", "uid": uid, "controller": True}]}

    assert is_ours({"metadata": owned_by(OWNER.uid)}, OWNER)
    assert is_ours({"metadata": labels}, OWNER)
    assert not is_ours({"metadata": labels | owned_by("earlier")}, OWNER)
    assert not is_ours({"metadata": {}}, OWNER)


def test_only_edits_by_hand_are_taken_over():
    def entry(manager, fields, operation="Update", **more):
        return {"manager": manager, "operation": operation, "fieldsV1": fields, **more}

    ours = entry("condorpool-operator", {"f:spec": {"f:a": {}}}, "Apply")
    others = [
        entry("balancer", {"f:spec": {"f:b": {}}}),
        entry("kubectl-label", {"f:metadata": {}}),
        entry("kubectl", {"f:spec": {"f:replicas": {}}}, subresource="scale"),
    ]
    edit = entry("kubectl-edit", {"f:spec": {"f:c": {}}, "f:metadata": {"f:d": {}}})
    assert reclaimed_fields({"metadata": {"managedFields": [ours, *others]}}) is None
    merged, *rest = reclaimed_fields({"metadata": {"managedFields": [edit, ours, *others]}})
    assert (merged["fieldsV1"], rest) == ({"f:spec": {"f:a": {}, "f:c": {}}}, others)
