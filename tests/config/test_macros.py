import contextlib
import random
import re
import sys

import pytest

from condorpool.macros import RANDOM, MacroError, Macros, Place, Reader, read_file

HERE = Place("here")
KNOWN = """
A = abcdef
Empty =
N = 2
Path = /tmp/d1/d2/sim.tar.gz
Quoted = "a b/c.d"
List = x, y ,z
Lower = toLower("AB")
Area = $(N) * 6
"""


def read(text, cwd="/jobs"):
    macros = Macros({"HOME": "/home/$(A)"}, str(cwd))
    return macros, list(Reader(macros, text, "f"))


def x(text, **where):
    return read(text, **where)[0].expand("$(X)", HERE)


@pytest.mark.parametrize(
    ("text", "expanded"),
    {
        "$(a)|$(None)|$(Empty:d)|$(None:$(N))|$(None:(a:b))": "abcdef||d|2|(a:b)",
        "$($(None:A))": "abcdef",
        "$(A $A ${A} $FOO(A)": "$(A $A ${A} $FOO(A)",
        "$(date +%s) $$(A) $$([$(N) + 1]) $(DOLLAR)(A)": "$(date +%s) $$(A) $$([2 + 1]) $(A)",
        "$ENV(HOME) $ENV(NONE) $ENV(NONE:d)": "/home/$(A) UNDEFINED d",
        "$INT(Area) $INT(Area,%04d) $INT(Area,Area=%x%%) $INT(2.7)": "12 0012 Area=c% 2",
        "$REAL(N) $REAL(N,%.2f) $REAL(N,%g) $REAL(1/3.0)": "2 2.00 2.0 0.3333333333333333",
        "$STRING(Lower) $STRING(A,[%8s]) $EVAL(Lower) $EVAL(Area)": "ab [  abcdef] ab 12",
        "$SUBSTR(A,2) $SUBSTR(A,0,-2) $SUBSTR(A,-1) $SUBSTR(A,4,-3).": "cdef abcd f .",
        "$CHOICE(1,a,b) $CHOICE(N, List) $RANDOM_CHOICE(q) $RANDOM_INTEGER(3,4,2)": "b z q 3",
        "$BASENAME(Path) $BASENAME(Path,.tar.gz) $DIRNAME(Path)": "sim.tar.gz sim /tmp/d1/d2/",
        "$Fn(Path) $Fx(Path) $Fxb(Path) $Fd(Path) $Fddb(Path)": "sim.tar .gz gz d2/ d1/d2",
        "$Fqa(Quoted) $Fnq(Quoted) $Fw(Quoted) $Ff(in)": "'a b/c.d' \"c\" a b\\c.d /jobs/in",
    }.items(),
)
def test_expansion(text, expanded):
    assert x(f"{KNOWN}X = {text}") == expanded


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("A = 1\nX = $(A)\nA = 2", "2"),
        ("X = $(X:0)1\nX = $(x) 2\nX = $(None:$(X)) 3", "01 2 3"),
        ("X = a \\\n  # gone \\\n  b \\\n\nY = 2", "a b"),
        ("# no continuation \\\nX = 1 # stays", "1 # stays"),
        ("X @=end\n  if a\n  # gone\n  b\n@end", "if a\nb"),
        ("Name = X\n$(Name) = 4", "4"),
        ("+Y = 1\nX = $(my.y)", "1"),
        ("error = 1\nif = 2\nX = $(error)$(if)", "12"),
        ("if false\nX = 1\nelif $(None)\nX = 2\nELSE IF 1\nX = 3\nelse\nX = 4\nendif", "3"),
        ("E =\nif ! defined E\nif version >= 9.0\nX = 1\nendif\nendif", "1"),
        ("X = 1\nif no\nif what\nelse\nX = 2\nendif\nY @=e\nendif\n@e\nerror : no\nendif", "1"),
    ],
)
def test_lines(text, value, saved):
    assert x(saved(text)) == value


def test_other_lines_go_to_the_caller():
    reader = Reader(Macros(), "\nqueue from (\n a = 1\n)\nwarning : hm\nqueue \\\n 2\n", "f")
    commands = iter(reader)
    assert next(commands) == ("queue from (", Place("f", 2))
    assert [reader.raw_line(), reader.raw_line()] == [" a = 1", ")"]
    assert list(commands) == [("queue 2", Place("f", 6))]
    assert reader.warnings == ["f, line 5: hm"]


def test_an_expansion_says_what_it_used():
    macros, used = read("Out = $(Name).$INT(Process)$(None)\nName = n\nProcess = 9")[0], set()
    assert macros.expand("$(Out)", HERE, {"process": "3"}, used) == "n.3"
    assert used == {"out", "name", "process", "none"}
    macros.expand("$RANDOM_INTEGER(1, 9)", HERE, used=used)
    assert RANDOM in used


def test_include(tmp_path):
    (tmp_path / "a.inc").write_bytes(b"\xef\xbb\xbfX = 1\r\nqueue\r\n")
    text = "F = a\ninclude : $(F).inc\ninclude ifexist : none\nX = $(X)2"
    assert x(text, cwd=tmp_path) == "12"
    assert read(text, tmp_path)[1] == [("queue", Place("a.inc", 2))]


def test_include_the_output_of_a_command(tmp_path):
    assert x("include : echo X = 1 |", cwd=tmp_path) == "1"
    assert x("include command into kept : echo X = 2", cwd=tmp_path) == "2"
    assert x("include command into kept : echo X = 3", cwd=tmp_path) == "2"
    with pytest.raises(MacroError, match=r"line 1: cannot run .* status 3"):
        x(f"include command : {sys.executable} -c 'exit(3)'", cwd=tmp_path)


def doubled(first):
    return f"A0 = {first}\n" + "".join(f"A{n + 1} = $(A{n})$(A{n})\n" for n in range(50))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nif true\nX = 1", "f, line 2: this 'if' has no 'endif'"),
        ("endif", "f, line 1: 'endif' without 'if'"),
        ("if 1\nelse\nelse\nendif", "f, line 3: 'else' after 'else'"),
        ("if 2 > 1\nendif", "f, line 1: '2 > 1' is not a condition"),
        ("X @=end\n1", "f, line 1: no line '@end'"),
        ("A = stop\nerror : $(A) here", "f, line 2: stop here"),
        ("include : none", "f, line 1: cannot read"),
        ("include : self", "too many includes"),
        ("X = 1\nY\0", "f, line 2: this is not text"),
        ("X = $(B)\nB = $(X)", "loop: x -> b -> x"),
        ("X = $INT(two)", "$INT(two): 'two' is not a number"),
        ("X = $INT(1,%s)", "one conversion"),
        ("X = $INT(1,%99999999d)", "one conversion"),
        ("X = $CHOICE(2,a,b)", "no item 2"),
        ("X = " + "$(" * 100, "nested at most"),
        ("if 1\n" * 100, "nested at most"),
        ("X = xx\n" + "X = $(X)$(X)\n" * 50, "f, line 21: a macro may expand to at most"),
        (doubled("x" * 100) + "X = $(A50)", "at most"),
        (doubled("") + "X = $(A50)", "at most"),
    ],
    ids=lambda text: text[:24],
)
def test_faults_are_named(text, message, tmp_path):
    (tmp_path / "self").write_text("include : self")
    with pytest.raises(MacroError, match=re.escape(message)):
        x(text, cwd=tmp_path)


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "f").write_text("X = 1", "utf-16")
    with pytest.raises(MacroError, match="line 1: this is not UTF-8"):
        read_file(tmp_path / "f")


def test_fuzzed_files_are_read_or_refused():
    chance = random.Random(6)
    pieces = [
        *(f"${name}(" for name in ("", "", "$", "INT", "REAL", "STRING", "EVAL", "ENV", "SUBSTR")),
        *("$CHOICE(", "$RANDOM_CHOICE(", "$RANDOM_INTEGER(", "$Fpdq(", "$BASENAME("),
        *("\nX = ", "\nif ", "\nelse", "\nendif", "\nA @=e\n", "\n@e", "\\\n", "defined "),
        *("A", "N", "X", "List", "1", "1e999", "9" * 30, "%d", "%.3f", "%s", "%c", "version "),
        *'))))),,,:#%"-/é',
    ]
    expanded = 0
    for _ in range(10_000):
        macros = Macros()
        text = KNOWN + "X = " + "".join(chance.choices(pieces, k=chance.randint(1, 9))) + ")"
        with contextlib.suppress(MacroError):
            list(Reader(macros, text, "f", include=None))
            expanded += bool(macros.expand("$(X)", HERE))
    assert expanded > 1000
