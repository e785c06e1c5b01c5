"""What users are told: errors, refusals and warnings, each with its line."""

from pathlib import Path

import pytest

from condorpool.submit import Description, SubmitError
from condorpool.submit.commands import COMMANDS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("request_memroy = 4GB", "line 2: request_memroy = 4GB: .*Did you mean request_memory"),
        ("request_memory = 2GB # plenty", "line 2: .*A comment must be on a line of its own"),
        ('\narguments = -x "a b"', "line 3: .*quoting here is not the shell's"),
        ("queue x in [a:b] c", "line 2: .*is not a slice"),
        ("queu 3", "line 2: .*Did you mean queue"),
        ("JOB A a.sub", "line 2: .*use condor_submit_dag"),
        ("queue x in (\na\nb", "line 2: .*never closed"),
        ("queue x from gone.txt", "line 2: .*gone.txt: No such file"),
        ("priority = $(p)\nqueue p in 1 2 high", "line 2: priority = high: .*whole number"),
        ("queue 2000000", "line 2: this makes 2000000 jobs, and the pool's limit is 1000000"),
        ("queue 999999\nqueue 2", "line 3: this makes 1000001 jobs"),
        ("a = $(b)\nb = $(a)\narguments = $(a)", "line 4: .*loop"),
        (f"arguments = {'x' * 100_000}$(Process)\nqueue 9000", "line 2: arguments is too long"),
        (f"output = $(x)\nqueue 9000 x in a {'x' * 100_000}", "line 2: output is too long"),
        ("request_cpus = -1", "line 2: .*negative"),
        ("deferral_time = -5", "line 2: .*whole number of seconds"),
        ('deferral_window = "x"', "line 2: .*whole number of seconds"),
        ("deferral_time = 9\nuniverse = scheduler", "line 2: .*use the local universe"),
        ("cron_hour = 1\ncron_minute = 61", "line 3: .*from 0 to 59"),
        ("cron_minute = 7/20", "line 2: .*list of items"),
        ("cron_day_of_month = 30\ncron_month = 2", "line 2: .*none of the schedule's months"),
        ("+ProcId = 3", "line 2: a job cannot set"),
        ("retry_request_memory_increase = 1\nretry_request_memory_max = 9G", "line 2: .*100 retr"),
    ],
    ids=lambda value: value[:30],
)
def test_error_names_line_and_cause(directory, text, message):
    with pytest.raises(SubmitError, match=rf"^job\.sub, {message}"):
        directory.expand(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('+PreCmd = "setup.sh"', "call it from a script"),
        ("universe = java\narguments = Main", "only the vanilla, container, docker, local and"),
        ("vm_type = kvm", "not supported here"),
        ("transfer_input_files = https://a/b, file://c/d", "file://c/d names a host"),
        ("transfer_input_files = s3://bucket/dir/", "must end in a file's name"),
        ('transfer_output_remaps = "a = s3://id:key@b/c"', "s3://b/c must have no key"),
        ("output_destination = results", "must be a URL"),
        ("output_directory = s3://b/c", "use output_destination"),
        ("output = s3://b/c\nshould_transfer_files = NO", "transfers nothing"),
        ("transfer_input_files = run.sh, gone.csv", "gone.csv does not exist"),
        ("input = in.$(Process)\nqueue 1000", "in.0 does not exist"),
        ("log = logs/job.log", "there is no directory"),
        ("log = .", "is a directory"),
        ("output = .", "is a directory"),
        ("error = ../", "is a directory"),
    ],
)
def test_refusal_still_gives_the_jobs(directory, text, message):
    expansion = directory.expand(text)
    assert expansion.clusters
    assert 0 < len(expansion.refusals) <= 5
    with pytest.raises(SubmitError, match=rf"^job\.sub, line 2: .*{message}"):
        expansion.require_runnable()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ouput = x", "never used. Did you mean output?"),
        ("request_cpu = 4", "Did you mean request_cpus?"),
        ("request_memroy = 4096", "Did you mean request_memory?"),
        ("arguments = $(Proces)", "Did you mean $(process)?"),
        ("request_memory = 4", "is only 4 MiB"),
        ("request_disk = 100", "is only 100 KiB"),
        ("error = e # for errors", "part of the value"),
        ("gpus_minimum_memory = 1G", "without request_gpus"),
        ("queue matching *.gone", "nothing matches *.gone"),
        ("stack_size = 100", "no effect"),
        ("transfer_executable = no", "counts as true"),
        ('request_memory = "2GB"', "only text"),
        ('periodic_remove = "JobStatus == 5"', "only text"),
        ("output = ~/out", "$ENV(HOME)"),
        ('transfer_output_remaps = "a = $HOME/a"', "$ENV(HOME)"),
        ("transfer_output_files = *.txt", "no wildcard"),
        ('transfer_output_remaps = "a b"', "NAME = NEW"),
        ('transfer_output_remaps = "a=b, c=d"', "NAME = NEW"),
        ("getenv = Yes", "write true"),
        ("on_exit_remove = ExitCod == 0", "Did you mean ExitCode?"),
        ("periodic_release = NumJobStart < 3", "Did you mean NumJobStarts?"),
        ("transfer_input_files = /etc/passwd", "runs in the submit directory"),
        (
            'transfer_output_remaps = "a=b"\nshould_transfer_files = NO',
            "runs in the submit directory",
        ),
        ("transfer_input_files = http://a/b\nshould_transfer_files = IF_NEEDED", "has no effect"),
    ],
)
def test_warning(directory, text, message):
    expansion = directory.expand(text)
    assert expansion.warnings[0].startswith("job.sub, line 2: ")
    assert message in expansion.warnings[0]
    assert not expansion.refusals


@pytest.mark.parametrize(
    ("row", "doubt"),
    [("# x", "comments"), ("a,1,", "last comma"), ('"a","1"', "quotes"), ("a;1", "$(y) is empty")],
)
def test_a_doubtful_row_is_pointed_out(directory, row, doubt):
    directory.write("items", f"b,2\n{row}\n")
    [warning] = directory.expand("queue x,y from items").warnings
    assert warning.startswith(f"job.sub, line 2: the row {row!r} makes a job")
    assert doubt in warning


@pytest.mark.parametrize(
    ("source", "rows", "got"),
    [
        ("x,y,z from", "north,1 March,7", "x = 'north', y = '1', z = 'March,7'"),
        ("x,y from", "Paris, 1\nNew York, 2", "x = 'New', y = 'York, 2'"),
        ("x,y from", "New York,2", "x = 'New', y = 'York,2'"),
        ("x,y,z from", "north\t1 March\t7", "y = '1'"),
        ("table", "x,y\nSmith, John,7", "x = 'Smith', y = 'John,7'"),
        ("x,y from", "a, -v -n 3\nb , c,d", None),
        ("x,y,z from", "a 1 2\nb 3 x,y", None),
        ("x,y from", "a one.txt\nb one.txt,two.txt", None),
        ("x,y from", "New York\x1f2,3", None),
        ("table", "x,y\nNew York,2", None),
    ],
)
def test_values_that_land_in_the_wrong_variables_are_pointed_out(directory, source, rows, got):
    directory.write("items", rows)
    warnings = directory.expand(f"queue {source.replace('table', 'from table')} items").warnings
    assert [got in warning for warning in warnings] == ([True] if got else [])


def test_an_ordinary_file_draws_no_remark(directory):
    expansion = directory.expand(
        """
        universe = vanilla
        notification = never
        machine_count = 1
        big = true
        if $(big)
          request_memory = 4MB
        endif
        flags = -v
        flags = $(flags) $(extra)
        args = $(flags) $(name)
        arguments = $(args)
        transfer_input_files = run.sh, https://example.org/a
        transfer_output_remaps = "a\\=b = c; d = e~/f;"
        periodic_release = NumJobStarts < 3 && LastHoldReasonCode =!= 34 && Note == "x"
        +Note = "x"
        n = 2
        queue $(n) name in a b
        """
    )
    assert (expansion.warnings, expansion.refusals) == ([], [])


@pytest.mark.parametrize("command", [c for c in COMMANDS if c.unsupported], ids=lambda c: c.name)
def test_no_lacking_command_passes_in_silence(directory, command):
    value = {"notification": "Error"}.get(
        command.name, "0" if command.asks_nothing is True else "2"
    )
    expansion = directory.expand(f"{command.name} = {value}")
    said = expansion.warnings if command.unsupported.harmless else expansion.refusals
    assert said[0].startswith(f"job.sub, line 2: {command.name} = ")


def test_file_checks_can_be_turned_off(directory):
    assert not directory.expand("input = gone", check_files=False).refusals
    assert not directory.expand("input = gone\nskip_filechecks = true").refusals


def test_crlf_script_can_be_allowed(directory):
    directory.write("run.sh", "#!/bin/sh\r\n")
    with pytest.raises(SubmitError, match="dos2unix"):
        directory.expand("")
    assert directory.expand("", allow_crlf_script=True).clusters


def test_missing_submit_file():
    with pytest.raises(SubmitError, match=r"cannot read /no/job\.sub"):
        Description.read("/no/job.sub")


def test_the_manual_lists_each_command_where_it_belongs():
    docs = Path(__file__).parents[2] / "docs"
    supported = (docs / "submit-files.md").read_text().split("## Supported commands")[1]
    refused = (docs / "compatibility.md").read_text().split("## Refused")[1].split("\n## ")[0]
    for command in COMMANDS:
        if not (command.unsupported and command.unsupported.harmless):
            assert f"`{command.name}" in (refused if command.unsupported else supported)
