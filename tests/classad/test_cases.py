"""Model-written expressions with the answers that HTCondor 25.7.2 gave, through `classad_eval`."""

import json
from pathlib import Path

import pytest

from condorpool.cli.main import run

HERE = Path(__file__).parent
CASES = [json.loads(line) for line in (HERE / "cases.jsonl").read_text("utf-8").splitlines()]

pytestmark = pytest.mark.usefixtures("utc")


def classad_eval(capsys, *argv):
    status = run("condorpool", ["classad_eval", *map(str, argv)])
    return status, *capsys.readouterr()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["expr"])
def test_agrees_with_htcondor(case, capsys, tmp_path):
    argv = ["-quiet", case["my"]]
    if case["target"]:
        (tmp_path / "target.ad").write_text(case["target"] + "\n")
        argv += ["-target-file", tmp_path / "target.ad"]
    status, out, _ = classad_eval(capsys, *argv, f"({case['expr']})")
    assert ("<parse-error>" if status else out.strip()) == case["want"]


def test_arguments_take_effect_in_order(capsys):
    argv = ["x = y", "x", "y=7", "-x", "x == 7", "-quiet", '[x = 6; z = "foo";]', "x"]
    _, out, _ = classad_eval(capsys, *argv)
    assert out.splitlines() == ["[ x = y ]", "undefined", "[ x = y; y = 7 ]", "-7", "true", "6"]


def test_reads_a_slot_ad_in_long_form(capsys):
    _, out, _ = classad_eval(capsys, "-quiet", "-target-file", HERE / "slot.ad", "TARGET.Arch")
    assert out == '"X86_64"\n'


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["1 +"], "expected a value after '1 +', found the end"),
        (['(OpSys = "LINUX")'], "use == to compare"),
        (["-file"], "-file needs FILE"),
        (["-file", "missing.ad"], "cannot read missing.ad"),
    ],
)
def test_names_the_fault(capsys, argv, message):
    status, _, err = classad_eval(capsys, *argv)
    assert status == 1
    assert message in err
