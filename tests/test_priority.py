"""Long work goes on at a lower priority, which its caller does not keep."""

import os
import sys

import pytest

from condorpool.util import priority
from tests.harness import wait_for
from tests.prerequisites import require


def test_short_work_keeps_its_priority_and_raises_its_errors(monkeypatch):
    monkeypatch.setattr(priority, "LONG", 60)
    assert priority.renice_if_long(lambda: os.nice(0)) == os.nice(0)
    with pytest.raises(ZeroDivisionError):
        priority.renice_if_long(lambda: 1 / 0)


def test_only_the_long_work_is_reniced(monkeypatch):
    require(sys.platform == "linux", "a priority for each thread")
    monkeypatch.setattr(priority, "LONG", 0.01)
    before = os.nice(0)
    lower = min(19, before + priority.NICE_INCREMENT)
    assert priority.renice_if_long(lambda: wait_for(lambda: os.nice(0) == lower))
    assert os.nice(0) == before
