import pytest

from condorpool.classad import ClassAd, Expr
from condorpool.job.slots import NO_LANDLOCK, new_worker_slots
from condorpool.spec import Autoscale, PoolSpec, group_layers
from condorpool.wire.messages.collector import Drain
from condorpool.wire.messages.negotiator import Bound, ResourceRequest
from condorpool_operator.decide.autoscale import RecentNeeds, paced, workers_needed
from condorpool_operator.decide.offers import (
    OfferCache,
    estimated_offer,
    group_ad,
    sample_worker,
    seen_offer,
)
from condorpool_operator.decide.settings import config_of
from condorpool_operator.view import Backlog
from tests.negotiator.support import finish
from tests.operator.support import group, member, pending
from tests.startd.virtual import Worker, configured

PLENTY = {"Memory": 8192, "Disk": 1 << 20}


def scaled(*members, cpu=4, gpus=0, most=100, **fields):
    limits = {"cpu": cpu, "memory": "8Gi", "nvidia.com/gpu": gpus}
    fields.setdefault("autoscale", {"max": most})
    return group(*members, resources={"limits": limits}, **fields)


def config(each):
    return config_of(group_layers(PoolSpec(workers={each.name: each.spec}))[each.name], "STARTD")


def offer(each):
    return estimated_offer(each.name, each.spec, config(each))


def jobs(count, *bounds, **attrs):
    asks = {"Requirements": True, "RequestCpus": 1, "RequestMemory": 100, "RequestDisk": 1}
    return Backlog(ResourceRequest(0, count, ad=asks | attrs), bounds)


def needed(groups, *wants, now=0):
    offers, targets = {g.name: offer(g) for g in groups}, {g.name: g.replicas for g in groups}
    return list(finish(workers_needed(groups, offers, targets, wants, now)).values())


def test_jobs_are_packed_by_every_resource():
    assert needed([scaled()]) == [0]
    assert needed([scaled()], jobs(9)) == [3]
    assert needed([scaled()], jobs(9, RequestMemory=3000)) == [5]
    assert needed([scaled()], jobs(2, RequestCpus=3), jobs(2)) == [2]
    assert needed([scaled(config={"NUM_SLOTS": 2})], jobs(5)) == [3]
    assert needed([scaled(config={"MACHINE_RESOURCE_Seats": 1})], jobs(3, RequestSeats=1)) == [3]
    assert needed([scaled(most=7)], jobs(1_000_000)) == [7]


def test_only_jobs_that_would_match_count():
    assert needed([scaled()], jobs(5, RequestCpus=5)) == [0]
    assert needed([scaled()], jobs(5, Requirements=Expr('OpSys == "WINDOWS"'))) == [0]
    assert needed([scaled()], jobs(5, Requirements=Expr('WorkerGroup == "default"'))) == [2]
    picky = scaled(config={"START": "TARGET.Project =?= 1"})
    assert needed([picky], jobs(40), jobs(4, Project=1)) == [1]


def test_a_group_at_zero_is_taken_to_have_the_given_hosts_processor():
    arm = estimated_offer("default", scaled().spec, config(scaled()), {"Arch": "aarch64"})
    wants = [jobs(1, Requirements=Expr('Arch == "aarch64"'))]
    assert finish(workers_needed([scaled()], {"default": arm}, {"default": 0}, wants, 0)) == {
        "default": 1
    }


def test_every_spare_core_of_a_large_group_is_used_once():
    def with_spare(memory):
        return member(busy=True, free=PLENTY | {"Cpus": 1, "Memory": memory})

    large = scaled(*[with_spare(128), with_spare(512)] * 600, most=2000)
    assert needed([large], jobs(600, RequestMemory=500), jobs(600)) == [1200]
    assert needed([large], jobs(601, RequestMemory=500), jobs(600)) == [1201]
    assert needed([large], jobs(700), jobs(501)) == [1201]


def test_a_lost_pod_is_neither_capacity_nor_starting():
    lost = scaled(replicas=1, most=1)._replace(lost={0: member().pod})
    assert needed([lost], jobs(4)) == [1]
    assert (lost.span(1), group_ad(lost, offer(lost), 0)["PendingWorkers"]) == (2, 0)


def test_jobs_spill_over_from_a_group_whose_pods_are_refused():
    groups = [scaled(name="refused", replicas=1), scaled(name="large", cpu=8)]
    assert needed(groups, jobs(4)) == [1, 0]
    groups[0] = groups[0]._replace(refusal="exceeded quota")
    assert needed(groups, jobs(4)) == [0, 1]


def test_a_job_counts_once_and_for_the_cheapest_group():
    groups = [scaled(name="gpu", gpus=1), scaled(name="plain", most=2)]
    assert needed(groups, jobs(4)) == [0, 1]
    assert needed(groups, jobs(12)) == [1, 2]
    assert needed(groups, jobs(3), jobs(1, RequestGPUs=1)) == [1, 0]


def test_room_on_running_and_starting_workers_is_used_first():
    half = member(busy=True, free={"Cpus": 2} | PLENTY)
    assert needed([scaled(half)], jobs(2)) == [1]
    assert needed([scaled(half)], jobs(3)) == [2]
    assert needed([scaled(pending(), pending())], jobs(8)) == [2]
    assert needed([scaled(name="a"), scaled(pending(), name="b", cpu=8)], jobs(8)) == [0, 1]


def test_a_fixed_group_takes_its_share_unless_it_is_stuck():
    def with_fixed(worker):
        return needed([scaled(name="a"), scaled(worker, name="fixed", autoscale=None)], jobs(4))[0]

    assert with_fixed(member()) == 0
    assert with_fixed(pending(problem="Unschedulable")) == 1
    assert with_fixed(member(drained_by="admin")) == 1


def test_jobs_spill_over_from_a_group_whose_pods_stay_stuck():
    stuck, big = scaled(pending(problem="Unschedulable")), scaled(name="big", cpu=8, most=1)
    assert needed([stuck, big], jobs(8), now=299) == [2, 0]
    assert needed([stuck, big], jobs(8), now=300) == [0, 1]
    assert needed([stuck, big], jobs(16), now=300) == [2, 1]
    assert needed([stuck], jobs(8), now=300) == [2]


def test_jobs_spill_over_from_a_group_whose_worker_is_unfit():
    unfit = scaled(member(free={"WorkerProblem": "the worker's disk is full"}))
    assert needed([unfit, scaled(name="big", cpu=8)], jobs(4)) == [0, 1]


def test_a_group_grows_past_a_worker_without_landlock_if_another_has_it():
    without = member(free={"WorkerProblem": NO_LANDLOCK})
    assert needed([scaled(without, member())], jobs(4)) == [2]
    assert needed([scaled(without, member())], jobs(8)) == [3]
    assert needed([scaled(without)], jobs(4)) == [1]


def test_jobs_count_only_as_far_as_limits_and_quotas_let_them_run():
    licences, quota = Bound("limit", 10, per_job=2), Bound("share", 8)
    assert needed([scaled(cpu=1)], jobs(99, licences)) == [5]
    assert needed([scaled(cpu=1)], jobs(3, licences), jobs(99, licences), jobs(2)) == [7]
    assert needed([scaled(cpu=2)], jobs(99, licences, quota, RequestCpus=2)) == [4]
    assert needed([scaled(cpu=1)], jobs(99, quota, RequestCpus=2), jobs(3, quota)) == [3]
    assert needed([scaled(cpu=1)], jobs(3, Bound("share", -2))) == [0]
    assert needed([scaled(cpu=1)], jobs(3, Bound("limit", 0, per_job=0))) == [3]


def test_growth_goes_past_workers_that_take_nothing():
    assert needed([scaled(member(drained_by="admin"))], jobs(1)) == [2]
    assert needed([scaled(member(drained_by="admin"))]) == [0]
    assert needed([scaled(member(busy=True, grace=3600))], jobs(1)) == [2]
    draining = member(busy=True, drained_by="operator", free={"Cpus": 3} | PLENTY)
    assert needed([scaled(draining)], jobs(1)) == [2]


def test_gpu_properties_are_trusted_until_a_worker_has_shown_its_own():
    gpu = scaled(gpus=1)
    fussy = jobs(2, RequestGPUs=1, RequireGPUs=Expr("Capability >= 9"))
    assert needed([gpu], fussy) == [2]
    seen = seen_offer(new_worker_slots(config(gpu), gpus=1), config(gpu))
    assert finish(workers_needed([gpu], {"default": seen}, {"default": 0}, [fussy], 0)) == {
        "default": 0
    }


@pytest.mark.parametrize("layout", [{}, {"NUM_SLOTS": 2}], ids=["partitionable", "static"])
@pytest.mark.parametrize(
    "use",
    [lambda worker: worker.claim(RequestCpus=2), lambda worker: worker.feed(Drain("w", "admin"))],
    ids=["claimed", "drained"],
)
def test_what_a_new_worker_offers_is_never_learnt_from_one_in_use(layout, use):
    worker = Worker(**layout)

    def learnt():
        ads = [ad for ad in worker.ads.values() if not ad.get("DynamicSlot")]
        return seen_offer(ads, configured(**layout))

    assert sum(slot["Cpus"] for slot in learnt().slots) == 4
    use(worker)
    assert learnt() is None


def test_an_offer_that_was_seen_lasts_until_the_groups_settings_or_pods_change():
    def outlasts(later, *revisions):
        cache = OfferCache()
        cache.review({"default": offer(scaled())}, [scaled()])
        cache.offers["default"] = offer(scaled())._replace(seen=True)
        for revision in revisions:
            cache.review({"default": offer(later)}, [later._replace(revision=revision)])
        return cache.offers["default"].seen

    assert outlasts(scaled(), "new", "", "new")  # a StatefulSet's status lags at each resizing
    assert not outlasts(scaled(), "new", "", "newer")
    assert not outlasts(scaled(cpu=8), "new")


def test_only_a_current_and_idle_worker_is_learnt_from():
    current = {"ConfigGeneration": 7}
    unlike = member(), member(revision="old", free=current), member(busy=True, free=current)
    assert sample_worker(scaled(pending(), *unlike), 7) is None
    assert sample_worker(scaled(*unlike, member(free=current, name="idle")), 7).pod.name == "idle"


def test_a_new_worker_is_taken_to_be_young_and_unloaded():
    wary = scaled(config={"START": "time() - DaemonStartTime < 3600 && LoadAvg < 0.5"})
    assert needed([wary], jobs(4)) == [1]
    (slot,) = new_worker_slots(config(wary))
    seen = seen_offer([slot | {"DaemonStartTime": 1, "LoadAvg": 0.9}], config(wary))
    assert finish(workers_needed([wary], {"default": seen}, {"default": 0}, [jobs(4)], 0)) == {
        "default": 1
    }


def test_growth_is_at_once_and_shrinking_waits_out_the_calm():
    policy, recent, sizes = Autoscale(min=1, max=9, calmPeriod=60), RecentNeeds({0: 0}), []
    for now, need in [(0, 0), (1, 20), (30, 4), (60, 0), (62, 0), (89, 0), (91, 0)]:
        recent = recent.after(need, policy, now)
        sizes.append(recent.target)
    assert sizes == [1, 9, 9, 9, 4, 4, 1]


def test_only_so_many_workers_start_at_once():
    assert paced(scaled(member(), pending()), 50, max_starting=16) == 17


def test_a_groups_ad_says_why_it_is_not_growing():
    stuck = scaled(member(), pending(problem="Unschedulable: no GPU"))
    ad = ClassAd(group_ad(stuck, offer(stuck), target=3))
    shown = [
        ad[name] for name in ("MyType", "Cpus", "MaxWorkers", "PendingWorkers", "PendingReason")
    ]
    assert shown == ["WorkerGroup", 4, 100, 2, "Unschedulable: no GPU"]
