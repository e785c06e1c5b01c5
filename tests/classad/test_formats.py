import json
from pathlib import Path

import pytest

from condorpool.classad import Expr, ParseError
from condorpool.classad.formats import json_form, long_form, printed, read_ads

SLOT = (Path(__file__).parent / "slot.ad").read_text()
ADS = [{"Name": "a", "bb": Expr("{1, [x = 2]}"), "Aaa": Expr("b is 1.5")}, {"Name": "b"}]


# Each of these is what HTCondor's condor_status printed for the same ads.
@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("long", 'Aaa = b =?= 1.5\nbb = { 1,[ x = 2 ] }\nName = "a"\n\nName = "b"\n\n'),
        (
            "new",
            '{\n[ Aaa = b is 1.500000000000000E+00; bb = { 1,[ x = 2 ] }; Name = "a" ]\n'
            ',\n[ Name = "b" ]\n}\n',
        ),
        (
            "json",
            '[\n{\n  "Aaa": "\\/Expr(b is 1.500000000000000E+00)\\/",\n  "bb": [\n    1,\n'
            '    {\n      "x": 2\n    }\n  ],\n  "Name": "a"\n}\n,\n{\n  "Name": "b"\n}\n]\n',
        ),
    ],
)
def test_prints_as_htcondor_does(form, text):
    assert "".join(printed(ADS, form)) == text
    assert not list(printed([], form))


def test_a_real_slot_ad_prints_as_it_was_read():
    assert long_form(*read_ads(SLOT)).strip() == SLOT.strip()


@pytest.mark.parametrize("form", ["long", "new", "json", "jsonl"])
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_every_form_reads_back(form, saved):
    ads = [*read_ads(SLOT), *ADS, {"Odd": 'é "q" \\d', "None": None, "Big": float("inf")}]
    again = read_ads(saved("".join(printed(ads, form))))
    assert list(map(long_form, again)) == list(map(long_form, ads))


def test_text_cannot_forge_an_attribute():
    attrs = {"Note": 'x"\nOwner = "root'}
    assert len(long_form(attrs).splitlines()) == 1
    assert json.loads(json_form(attrs)) == attrs


@pytest.mark.parametrize("form", ["long", "new", "json"])
def test_a_stray_byte_prints(form):
    assert "".join(printed([{"Cut": Expr(r'"n\303"')}], form)).encode()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A = 1\nB = 2 +\n", "f.ad: line 2: expected a value"),
        ("A = 1\nwhat\n", "f.ad: line 2: expected NAME = value"),
        ("[A = 1", "expected ';' or ']'"),
        ('[{"A": }]', "not JSON"),
        ('[{"A": 1}, 2]', "must be a JSON object"),
        ('{"A": ' + "[" * 5000, "not JSON"),
    ],
    ids=lambda text: text[:20],
)
def test_names_the_fault(text, message):
    with pytest.raises(ParseError, match=message):
        read_ads(text, "f.ad")
