"""Nothing that a user writes can raise from evaluation, or keep a daemon busy."""

import contextlib
import random
import re

import pytest

from condorpool.classad import ERROR, ClassAd, Expr, ParseError, parse, store, unparse
from condorpool.classad.formats import printed, read_ads
from condorpool.classad.printing import EXACT
from tests.classad.generator import MY, TARGET, expressions

EXTREMES = [
    *("9223372036854775807", "-9223372036854775808", "1e308", "1e999", "-1e999", 'real("nan")'),
    *("5e-324", '"\\377"', '"0x1p99999"', '"(?"', '"%"', '"\\\\"', "[Year = 99999999999]"),
]


def doubling(operation, first, levels=60):
    steps = {f"A{n}": Expr(operation.replace("@", f"A{n + 1}")) for n in range(levels)}
    return ClassAd({**steps, f"A{levels}": first})


@pytest.mark.parametrize(
    "ad",
    [
        ClassAd({"A0": Expr("A0")}),
        ClassAd({"A0": Expr("B + B"), "B": Expr("[x = A0].x")}),
        ClassAd({"A0": Expr('eval("A0")')}),
        ClassAd({"A0": Expr("countMatches(A0, {[]})")}),
        ClassAd({"A0": Expr("-" * 100 + "A0")}),
        doubling("@ + @", 1),
        doubling("{@, @}", 1),
        doubling('replaceAll(".", @, "\\\\0\\\\0")', "x"),
        doubling("join(@, {1, 2, 3})", "x"),
        doubling("string({@})", 1, levels=200),
        ClassAd({"A0": Expr('regexp("^(a|aa)+$", S)'), "S": "a" * 200 + "!"}),
        ClassAd({"A0": Expr('regexp("((a{1000}){1000}){1000}", "a")')}),
    ],
    ids=lambda ad: ad["A0"].text[:40],
)
def test_loops_and_explosions_are_errors(ad):
    assert ad.evaluate("A0") is ERROR


@pytest.mark.parametrize(
    "text",
    [
        *(opener * 10_000 for opener in ("(", "{", "[a=", "f(", "a?", "a?b:", "a[")),
        *("!" * 1000 + "a", "a" + ".b" * 1000, "a+" * 100_000 + "a", '"' + "x" * 2**20 + '"'),
    ],
    ids=lambda text: text[:6],
)
def test_what_is_too_deep_or_too_long_is_refused(text):
    with pytest.raises(ParseError, match="at most"):
        parse(text)


def test_large_honest_expressions_work():
    machines = parse(" || ".join(f'Machine == "n{n}"' for n in range(5000)))
    assert machines.holds(ClassAd({"Machine": "N4999"}))
    ladder = parse("ifThenElse(false, 0, " * 120 + "7" + ")" * 120)
    assert ladder.evaluate() == parse(unparse(ladder)).evaluate() == 7


def test_printing_keeps_the_meaning():
    for text in expressions(3, 2000):
        with contextlib.suppress(ParseError):
            parse(text)
            assert Expr(EXACT.value(Expr(text))).tree == Expr(text).tree, text


def mutated(text, chance):
    pieces = re.findall(r'"[^"]*"|\w+|.', text, re.DOTALL)
    for _ in range(chance.randint(1, 3)):
        stray = chance.choice([*EXTREMES * 3, *"()[]{}\"'\\.,;:?=-e0/*\0\né\ufeff", ""])
        pieces[chance.randrange(len(pieces))] = stray
    return "".join(pieces)


def test_fuzzed_expressions_parse_or_are_refused():
    chance = random.Random(4)
    my, target = (ClassAd(read_ads(text)[0]) for text in (MY, TARGET))
    for text in expressions(4, 10_000):
        extreme = re.sub(r'"[^"]*"|\b\d+\b(?!\.)', lambda _: chance.choice(EXTREMES), text, count=1)
        for variant in (extreme, mutated(text, chance)):
            with contextlib.suppress(ParseError):
                parse(variant, old=chance.random() < 0.2)
                value = Expr(variant).evaluate(my, target)
                assert unparse(value) and unparse(store(value)).encode(), variant


@pytest.mark.parametrize("form", ["long", "new", "json"])
def test_fuzzed_ads_are_read_or_refused(form):
    chance, whole = random.Random(5), "".join(printed(read_ads(MY + TARGET), form))
    refused = 0
    for _ in range(500):
        try:
            "".join(printed(read_ads(mutated(whole, chance)), form)).encode()
        except ParseError:
            refused += 1
    assert 0 < refused < 500
