from pathlib import Path

import pytest

from condorpool.classad import ClassAd, Expr
from condorpool.config import Config, ConfigError, Layer, reference
from condorpool.config.checking import check, needs_restart
from condorpool.config.knob import read_expression
from condorpool.config.knobs import KNOBS
from condorpool.config.metaknobs import TEMPLATES


def config(text="", subsystem="STARTD", **knobs):
    return Config([Layer("pool", text, knobs)], subsystem)


def test_later_layers_win_and_build_on_earlier_ones():
    layers = [
        Layer("pool", "\nSTART = $(START) && A\nMEMORY = 1", {"memory": "$(MEMORY) + 1"}),
        Layer("group", knobs={"START": "$(START) && B"}),
    ]
    read = Config(layers, "STARTD")
    assert (read.text("start"), read.integer("MEMORY")) == ("true && A && B", 2)
    assert Config(layers[:1]).origin("START") == "pool, line 2"
    assert [read.origin(name) for name in ("START", "RANK", "NONE")] == ["group", "<Default>", ""]
    assert (read.is_set("START"), read.is_set("RANK")) == (True, False)


def test_a_prefix_applies_to_its_daemon_alone():
    text = "Zone = a\nSTARTD.Zone = $(Zone)b\nZone = c\nAt = $(Zone) $(SUBSYSTEM)\nSTARTD.Zed = 1"
    assert config(text).text("At") == "ab STARTD"
    assert config(text, "SCHEDD").text("At") == "c SCHEDD"
    assert config(text).names("z") == ["Zed", "Zone"]
    assert config(text, "SCHEDD").names("z") == ["Zone"]


def test_values_by_kind():
    read = config(N="2 * $(HOUR)", B="Yes", L="a, b\tc", E=r'regexp("^n\d", Name)')
    assert (read.integer("N"), read.boolean("B"), read.words("L")) == (7200, True, ["a", "b", "c"])
    assert read.expr("E").holds(ClassAd({"Name": "n1"}))
    assert (read.expr("None"), read.text("None"), read.integer("None")) == (None, "", 0)
    with pytest.raises(ConfigError, match="pool: L: "):
        read.number("L")


def test_an_empty_value_gives_the_default():
    assert config(ENFORCE_MEMORY_LIMIT="").boolean("ENFORCE_MEMORY_LIMIT")


def test_a_knobs_value_is_never_read_as_lines():
    assert not config(A="1\nSTART = false").is_set("START")


@pytest.mark.parametrize(
    ("text", "fatal", "message"),
    [
        ("NUM_CPUS = many", True, "NUM_CPUS: 'many' is not a number"),
        ("STARTD.NUM_CPUS = -1", True, "less than the minimum"),
        ("LOG_JSON = maybe", True, "neither true nor false"),
        ("LOG_LEVEL = loud", True, "not one of debug"),
        ("START = Cpus >", True, "START: 'Cpus >' is not an expression"),
        ("Rack = a b\nSTARTD_ATTRS = Rack", True, "Rack: 'a b' is not an expression"),
        ("A = $INT(A)", True, "loop"),
        ("include : other.conf", True, "'include' is not allowed"),
        ("include command : true", True, "'include' is not allowed"),
        ("include ifexist : local.conf", False, "local.conf is left out"),
        ("START true", True, "expected NAME = value"),
        ("use POLICY : Desktop", True, "'use POLICY : Desktop' is not supported"),
        ("use feature : PartitionableSlot(1, 50%)", True, "not supported"),
        ("use role:Execute", False, "no effect"),
        ("SEC_DEFAULT_ENCRYPTION = REQUIRED", False, "no effect"),
        ("MASTER.START = false", False, "no effect"),
        ("UPDATE_COLECTOR_WITH_TCP = 1", False, "did you mean UPDATE_COLLECTOR_WITH_TCP?"),
        ("JOB_RENICE_INCREMENT = 10", False, "not a knob here"),
        ("SYSTEM_ON_EXIT_HOLD = true", False, "not a knob here"),
        ("warning : old file", False, "old file"),
    ],
)
def test_problems(text, fatal, message):
    [problem] = check([Layer("pool", "\n" + text)])
    assert (problem.fatal, problem.source) == (fatal, "pool, line 2")
    assert message in problem.text


def test_only_the_first_faults_are_sought():
    doubling = {f"A{n + 1}": f"$(A{n})$(A{n})" for n in range(60)}
    assert [problem.fatal for problem in check([Layer("pool", knobs=doubling)])] == [True] * 10


def test_a_template_sets_knobs():
    read = config("use FEATURE : GPUs, StaticSlots", NUM_CPUS="3")
    assert (read.integer("NUM_SLOTS"), read.origin("NUM_SLOTS")) == (3, "pool, line 1")


@pytest.mark.parametrize(
    ("line", "seconds"),
    [
        ("Limit_Job_Runtimes", 86400),
        ("Always_Run_Jobs, LIMIT_JOB_RUNTIMES( 2 * $(HOUR) )", 7200),
        ("Preempt_If_Runtime_Exceeds(600)", 600),
        ("Preempt_If(TooLong)\nTooLong = $(ActivationTimer) > 300", 300),
    ],
)
def test_a_template_takes_an_argument(line, seconds):
    preempt = config(f"use POLICY : {line}").expr("PREEMPT")
    slots = [ClassAd({"JobStart": Expr(f"time() - {seconds + extra}")}) for extra in (-99, 99)]
    assert [preempt.holds(slot) for slot in slots] == [False, True]


def test_what_is_no_problem():
    text = """
        [Our site]
        use feature : PartitionableSlot(1, 100%)
        MAX_WAIT = 3
        STARTS = $(MAX_WAIT)
        START = $(STARTS) > 0
        Colour = "teal"
        STARTD_ATTRS = $(STARTD_ATTRS) Colour
        NUM_CPUS = $(DETECTED_CPUS) - 1000
        MEMORY = $ENV(WORKER_MEMORY)
    """
    assert check([Layer("pool", text)]) == []


def test_checking_never_reads_the_environment(monkeypatch):
    monkeypatch.setenv("PRIVATE", "hidden")
    [problem] = check([Layer("pool", "error : $ENV(PRIVATE)")])
    assert "hidden" not in problem.text


def test_restart_is_needed_only_for_some_knobs():
    same = {"NUM_CPUS": "$(Cores)", "MEMORY": "$RANDOM_INTEGER(1, 99999)"}
    old = config(Cores="2", **same)
    new = config(Cores="4", START="false", MACHINE_RESOURCE_Fpga="1", **same)
    changed = ["MACHINE_RESOURCE_FPGA", "NUM_CPUS"]
    assert needs_restart(old, new) == needs_restart(new, old) == changed


def test_the_table_is_sound():
    names = [knob.name.upper() for knob in KNOBS]
    assert sorted(names) == sorted(set(names))
    assert check([]) == []
    for template in TEMPLATES.values():
        assert set(template.knobs) <= set(names)


def test_the_reference_page_is_current():
    page = Path(__file__).parents[2] / "docs/reference/knobs.md"
    remedy = "run: python -m condorpool.config.reference > docs/reference/knobs.md"
    assert page.read_text("utf-8") == reference.page(), remedy


def test_default_expressions_are_written_as_the_parser_would_leave_them():
    defaults = [knob.default for knob in KNOBS if knob.kind == "expr" and knob.default]
    plain = [text for text in defaults if "$(" not in text]
    assert plain
    assert [read_expression(text).text for text in plain] == plain
