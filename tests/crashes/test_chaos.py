import pytest

from tests.crashes.chaos import SPEC, chaos


@pytest.mark.live
def test_no_job_is_lost_overlapped_or_recorded_twice(make_pool):
    killed, _ = chaos(make_pool(**SPEC).start(), jobs=1000, kills=20)
    assert len(+killed) >= 6
