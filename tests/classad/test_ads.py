import copy
import enum
import pickle
import subprocess
import sys
import time

import pytest

from condorpool.classad import ERROR, ClassAd, Expr, RelTime, matches, parse, store, unparse
from condorpool.classad.analysis import clauses, comparison, reference


def test_names_ignore_case_and_keep_their_spelling():
    ad = ClassAd({"RequestCpus": 1})
    ad["requestcpus"] = 2
    ad["Owner"] = "ann"
    assert ad.own() == {"RequestCpus": 2, "Owner": "ann"}
    del ad["OWNER"]
    assert list(ad) == ["RequestCpus"]


def test_a_second_spelling_cannot_shadow_the_later_value():
    ad = ClassAd({"owner": "root", "Owner": "ann"})
    assert (len(ad), ad["owner"], Expr("owner").evaluate(ad)) == (1, "ann", "ann")


def test_assigning_many_attributes_is_setting_each():
    changes = {"requestcpus": 2, "Owner": "ann", "OWNER": "bob", "Odd": [1]}
    one, other, untouched = (ClassAd({"RequestCpus": 1}) for _ in range(3))
    one.assign(changes)
    other.update(changes)
    assert one.own() == other.own() == {"RequestCpus": 2, "Owner": "bob", "Odd": Expr("error")}
    assert untouched.own() == {"RequestCpus": 1}


def test_ads_with_the_same_names_stay_apart():
    attrs = {"A": 1}
    one, other = ClassAd(attrs), ClassAd(attrs)
    one["A"], one["B"] = 2, 3
    assert other.own() == attrs == {"A": 1}


def test_a_parents_expression_sees_the_childs_values():
    cluster = ClassAd({"Memory": Expr("Step * 100"), "Step": 1, "Cmd": "x"})
    job = ClassAd({"step": 3}, cluster)
    assert job.integer("memory") == 300
    assert job.flat() == {"Memory": Expr("Step * 100"), "step": 3, "Cmd": "x"}
    del job["Cmd"]
    assert (job["Cmd"], cluster["Cmd"]) == (None, "x")


def test_projection_can_follow_references():
    ad = ClassAd({"A": Expr("B + TARGET.D")}, ClassAd({"B": Expr("MY.C + A"), "C": 1, "D": 2}))
    assert list(ad.project(["a", "none"])) == ["A"]
    assert list(ad.project(["a"], closure=True)) == ["A", "B", "C"]


def test_typed_readers_fall_back_on_their_default():
    ad = ClassAd({"Real": 2.9, "Text": "x", "Nan": float("nan"), "Cut": Expr('substr("é", 1)')})
    assert (ad.integer("real"), ad.integer("text", 5), ad.integer("nan", 5)) == (2, 5, 5)
    assert (ad.number("none", 1.5), ad.text("real", "-"), ad.text("cut")) == (1.5, "-", "\ufffd")
    assert (ad.holds("real"), ad.holds("text"), ad.holds("none")) == (True, False, False)


@pytest.mark.parametrize("foreign", [{"a": 1}, b"x", [1], object()])
def test_a_value_of_a_foreign_type_is_an_error(foreign):
    ad = ClassAd({"A": foreign})
    ad["B"] = foreign
    assert [Expr(text).evaluate(ad) for text in ("A", "B + 1", "size(A)")] == [ERROR] * 3


def test_members_of_enumerations_are_plain_values():
    ad = ClassAd({"N": enum.IntEnum("N", "idle").idle, "S": enum.StrEnum("S", "busy").busy})
    assert Expr('N =?= 1 && S =?= "busy"').holds(ad)


def test_a_match_needs_both_sides():
    job = ClassAd({"Requirements": Expr("Memory >= RequestMemory"), "RequestMemory": 2})
    assert matches(job, ClassAd({"Memory": 2, "Requirements": True}))
    assert not matches(job, ClassAd({"Memory": 1, "Requirements": True}))
    assert not matches(job, ClassAd({"Memory": 2}))


def test_an_expression_is_a_value():
    expr = Expr("a + 1")
    assert expr.evaluate() is None
    assert {expr, copy.deepcopy(expr), pickle.loads(pickle.dumps(expr))} == {Expr("a + 1")}
    assert Expr("1 +").evaluate() is ERROR


def test_literals_parse_to_plain_values():
    texts = ["-3", "2.5", '"x"', "TRUE", "undefined", " error ", "{1}"]
    assert list(map(parse, texts)) == [-3, 2.5, "x", True, None, Expr("error"), Expr("{1}")]


@pytest.mark.parametrize(
    ("written", "value"),
    [(r'"^n\d+"', r"^n\d+"), (r'"C:\temp\"', "C:\\temp\\"), (r'"a \"b\" c"', 'a "b" c')],
)
def test_old_syntax_keeps_backslashes(written, value):
    assert parse(written, old=True) == value
    assert unparse(value, old=True) == written


@pytest.mark.parametrize("value", [[1, 0.1 + 0.2, ['"\\\né', None]], ERROR, RelTime(2.5), "\udcc3"])
def test_storing_loses_nothing(value):
    stored = store(value)
    assert stored.text.isascii()
    assert stored.evaluate() == value


def test_references_by_scope():
    found = Expr(
        'MY.A + TARGET.B + other.C + TARGET["D"] + f(E, [x = 1; y = x + F].y)'
    ).references()
    assert found == ({"a"}, {"b", "c", "d"}, {"e", "f"})


def test_clauses_and_comparisons():
    job = ClassAd({"Fits": Expr("(TARGET.Memory >= Need * 2) && Fits"), "Need": 4})
    expr = Expr("(A || B) && (Fits && Need)")
    assert [each.text for each in clauses(expr)] == ["A || B", "Fits", "Need"]
    followed = clauses(expr, job)
    assert [each.text for each in followed[:2]] == ["A || B", "TARGET.Memory >= Need * 2"]
    left, operator, right = comparison(followed[1])
    assert (reference(left), operator, right.evaluate(job)) == (("target", "Memory"), ">=", 8)
    assert comparison(followed[0]) is None


def test_functions_of_time_and_chance():
    before = int(time.time())
    for text in ("time()", "CurrentTime", "int(currentTime())", "int(absTime())"):
        assert before <= Expr(text).evaluate() <= time.time()
    assert Expr("isRelTime(dayTime()) && isRelTime(timeZoneOffset()) && random() < 1").holds()
    assert {Expr("random(3)").evaluate() for _ in range(200)} == {0, 1, 2}


def test_importing_loads_neither_parser_nor_functions():
    program = "import sys, condorpool.classad; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = {"condorpool.classad.parser", "condorpool.classad.functions", "regex", "dataclasses"}
    assert not heavy.intersection(loaded)
