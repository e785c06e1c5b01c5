"""F4, the cost of removing an ad, and `condor_advertise`."""

import pytest

from condorpool.wire.errors import Refused
from condorpool.wire.messages.collector import Advertise, Invalidate
from tests.collector.support import cpu_seconds, name_on, slot

pytestmark = pytest.mark.live
W = name_on(0, 2)
TWO_SLOTS = 'Name = "a@fake"\nSite = "old"\n\nName = "b@fake"\nSite = "new"\n'


async def test_f4_removing_2000_of_20000_dynamic_slots_scans_nothing(rig):
    worker, shard = await rig.worker(W), rig.shard_pid(0)
    start = cpu_seconds(shard)
    for number in range(20_000):
        worker.publish(slot(W, f"1_{number}", Cpus=1), parent=f"slot1@{W}")
    await rig.until("Ads == 20001", "Collector")
    loaded = cpu_seconds(shard)
    for number in range(0, 20_000, 10):
        worker.withdraw("Machine", f"slot1_{number}@{W}")
    await rig.until("Ads == 18001", "Collector")
    # Even the barest scan for each removal would be 40 million steps, against 20,000 to load.
    assert cpu_seconds(shard) - loaded < loaded - start


def advertise(rig, *arguments, text, **options):
    return rig.pool.run("condor_advertise", *arguments, input=text, **options)


async def test_advertise_updates_and_invalidates_by_key_and_by_constraint(rig):
    done = advertise(rig, "-multiple", "UPDATE_STARTD_AD", text=TWO_SLOTS)
    assert done.stdout == "Sent 2 of 2 ads to the collector.\n"
    advertise(rig, text='MyType = "Machine"\n\nName = "c@fake"\nSite = "old"\n')
    assert await rig.names() == ["a@fake", "b@fake", "c@fake"]
    done = advertise(rig, "INVALIDATE_STARTD_ADS", text='Requirements = TARGET.Site == "old"')
    assert "removed 2" in done.stdout
    query = 'MyType = "Query"\nTargetType = "Machine"\nName = "b@fake"\nRequirements = true\n'
    assert "removed 1" in advertise(rig, "INVALIDATE_ADS_GENERIC", text=query).stdout
    assert await rig.names() == []


async def test_a_file_saved_on_windows_gives_the_same_ads(rig):
    (rig.pool.work / "ads").write_bytes(TWO_SLOTS.replace("\n", "\r\n").encode("utf-8-sig"))
    rig.pool.run("condor_advertise", "-mult", "update_startd_ad", "ads")
    assert sorted(ad["Site"] for ad in await rig.ads()) == ["new", "old"]
    assert await rig.call(Invalidate("Machine", constraint="true")) == 2


@pytest.mark.parametrize(
    ("arguments", "text", "user", "cause"),
    [
        (["UPDATE_STARTD_AD"], TWO_SLOTS, None, "add -multiple"),
        (["-multiple", "UPDATE_STARTD_AD"], TWO_SLOTS + "\nCpus = 1", None, "ad 3 needs a Name"),
        (["UPDATE_STARTD_AD"], 'Name = "a"\nCpus = (', None, "line 2"),
        (["UPDATE_STARTD_AD", "absent"], "", None, "cannot read absent"),
        (["INVALIDATE_STARTD_ADS"], "Cpus = 1", None, "needs a Name or Requirements"),
        (["UPDATE_START_AD"], "", None, "no command"),
        (["UPDATE_STARTD_AD"], 'Name = "a"', "ann", "may not send Advertise"),
    ],
)
async def test_bad_input_is_named_and_changes_nothing(rig, arguments, text, user, cause):
    done = advertise(rig, *arguments, text=text, user=user, check=False)
    assert done.returncode == 1 and cause in done.stderr
    assert await rig.names() == []


async def test_an_advertised_ad_expires(rig):
    await rig.call(Advertise([slot("fake", 1, ClassAdLifetime=0), slot("fake", 2)]))
    await rig.until_listed(["slot2@fake"])
    assert await rig.call(Invalidate("Machine", ["slot1@fake", "slot2@fake"])) == 1


async def test_a_live_slot_can_be_invalidated_but_not_overwritten_and_returns(rig):
    worker = await rig.worker(W)
    with pytest.raises(Refused, match="belongs to a running daemon"):
        await rig.call(Advertise([slot(W)]))
    for version, how in enumerate([{"names": [f"slot1@{W}"]}, {"constraint": f'Machine == "{W}"'}]):
        assert await rig.call(Invalidate("Machine", **how)) == 1
        assert await rig.names() == []
        worker.publish(slot(W, Kept=1, Version=version))
        await rig.until(f"Kept == 1 && Version == {version}")
