"""What the chart repeats from elsewhere is true. Its templates are tested in e2e/, with helm."""

import re
from pathlib import Path

import pytest
import yaml

from condorpool.version import VERSION
from condorpool_operator import metrics

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "condorpool"


def test_the_chart_has_the_projects_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == VERSION


def test_the_chart_has_the_current_crd():
    [crd] = (ROOT / "crds").glob("*.yaml")
    assert (CHART / "files" / "crd.yaml").read_text() == crd.read_text(), "run `make generate`"


@pytest.mark.parametrize(
    "file", ["files/alerts.yaml", "files/panels.yaml", "templates/_dashboard.tpl"]
)
def test_every_metric_that_alerts_and_dashboard_use_exists(file):
    used = set(re.findall(r"condorpool_\w+", (CHART / file).read_text()))
    assert used
    assert used <= metrics.names()
