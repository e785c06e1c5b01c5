"""Where outputs land, also when a worker or a job means harm."""

import os

import pytest

from condorpool.client.courier import journal
from condorpool.client.courier.outputs import OutputWriter, Undeliverable
from condorpool.job import STDERR, STDOUT
from condorpool.job.events import EventKind
from condorpool.wire.messages.delivery import Event
from condorpool.wire.messages.files import File


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def file(name, data=b"x", **fields):
    return File(name, data=data, size=len(data), **fields)


def deliver(home, *files, elsewhere="", **ad):
    writer = OutputWriter(None, "test")
    event = Event(EventKind.TERMINATED, (1, 0), 0, {"Iwd": str(home), **ad}, list(files))
    writer.write(event, str(elsewhere))
    writer.sync()


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_files_folders_modes_and_streams(home):
    deliver(
        home,
        File("empty", "folder", 0o755),
        file("a/b/run", mode=0o6755),
        file(STDOUT, b"said"),
        file(STDERR, b""),
        Out="logs/out",
        Err="err",
    )
    assert tree(home) == ["a/b/run", "err", "logs/out"]
    assert (home / "empty").is_dir()
    assert (home / "a/b/run").stat().st_mode & 0o7100 == 0o100
    assert (home / "logs/out").read_text() == "said"


@pytest.mark.parametrize(
    ("remaps", "name", "path"),
    [
        ("a = b", "a", "home/b"),
        (" x=y ; a = new/b;", "a", "home/new/b"),
        ("a = ../b", "a", "b"),
        ("a = new/", "a", "home/new/a"),
        ("d = e", "d/f/g", "home/e/f/g"),
        ("d/ = e", "d/f", "home/e/f"),
        ("d = e; d/f = g", "d/f", "home/g"),
        (r"a\=1 = b\;c", "a=1", "home/b;c"),
        ("a = b", "ab", "home/ab"),
    ],
)
def test_remaps(home, remaps, name, path):
    deliver(home, file(name), TransferOutputRemaps=remaps)
    assert tree(home.parent) == [path]


def test_a_remap_may_name_a_link_to_a_device(home):
    (home / "sink").symlink_to(os.devnull)
    deliver(home, file("a"), TransferOutputRemaps="a = sink")
    assert (home / "sink").is_symlink()


@pytest.mark.parametrize(
    "name", ["../x", "a/../../x", "{top}/x", "", ".", "a//b", "a\0b", "d/../x"]
)
def test_a_workers_name_cannot_leave_the_folder(home, name):
    with pytest.raises(Undeliverable, match="not within the job's folder"):
        deliver(
            home,
            file(name.format(top=home.parent)),
            file(STDERR),
            Err="err",
            TransferOutputRemaps="d = e",
        )
    assert tree(home.parent) == ["home/err"]


@pytest.mark.parametrize("output", [file("link/x"), file("link/new/x"), File("link/x", "folder")])
def test_no_link_is_followed_out_of_the_folder(home, output):
    (outside := home.parent / "outside").mkdir()
    (home / "link").symlink_to(outside)
    with pytest.raises(Undeliverable, match="a link leads out"):
        deliver(home, output)
    assert not list(outside.iterdir())


def test_a_link_in_an_outputs_place_is_replaced(home):
    (secret := home.parent / "secret").write_text("mine")
    (home / "a").symlink_to(secret)
    deliver(home, file("a"))
    assert (secret.read_text(), (home / "a").read_text()) == ("mine", "x")


def test_an_output_cannot_replace_the_user_log(home):
    (home / "log").write_text("events")
    deliver(home, file("log"), UserLog=str(home / "log"))
    assert (home / "log").read_text() == "events"


def test_a_stream_grows_in_place_and_replaces_an_older_one(home):
    (home / "out").write_text("a longer text from an earlier job")
    with open(home / "out") as tail:
        deliver(home, file(STDOUT, b"one "), Out="out")
        deliver(home, file(STDOUT, b"two", offset=4), Out="out")
        assert tail.read() == "one two"
        deliver(home, file(STDOUT, b"one two three"), Out="out")
        assert tail.read() == " three"


def test_a_failure_names_the_file_and_leaves_no_draft(home):
    (home / "a").mkdir()
    with pytest.raises(Undeliverable, match=f"cannot write {home}/a: Is a directory"):
        deliver(home, file("a"))
    assert tree(home) == []


@pytest.mark.parametrize("offset", [-1, 2**64 - 1])
def test_a_wild_offset_fails_that_job_alone(home, offset):
    with pytest.raises(Undeliverable):
        deliver(home, file(STDOUT, offset=offset), Out="out")


def test_a_full_disk_is_named(home):
    with pytest.raises(Undeliverable, match="No space left"):
        deliver(home, file(STDOUT), Out="/dev/full")


@pytest.mark.parametrize("name", ["a/b", STDOUT])
def test_a_deleted_submit_folder_is_made_again_only_on_request(home, name):
    gone = home / "gone"
    with pytest.raises(Undeliverable, match="No such file"):
        deliver(gone, file(name), Out="a/b")
    assert not gone.exists()
    deliver(gone, file(name), elsewhere=gone, Out="a/b")
    assert (gone / "a/b").exists()


def test_fetched_elsewhere_nothing_leaves_that_folder(home):
    deliver(
        home,
        *map(file, ["a", "b", "c", STDOUT]),
        elsewhere=home.parent / "here",
        Out=str(home.parent / "out"),
        TransferOutputRemaps="a = ../../a1; b = sub/b1",
    )
    assert tree(home.parent) == ["here/a1", "here/c", "here/out", "here/sub/b1"]


def test_appending_again_after_a_death_at_any_byte_gives_the_same_log(tmp_path):
    log, events = tmp_path / "log", ["first\n...\n", "second\n...\n"]
    log.write_text(earlier := events[0])
    additions = journal.plan({str(log): events})
    whole = earlier + "".join(events)
    for length in range(len(earlier), len(whole) + 1):
        log.write_text(whole[:length])
        assert journal.append(additions) == []
        assert log.read_text() == whole


@pytest.mark.parametrize("written", ["", "ours\n"])
def test_appending_again_allows_for_another_courier(tmp_path, written):
    additions = journal.plan({str(log := tmp_path / "log"): ["ours\n"]})
    log.write_text(f"theirs\n{written}theirs\n")
    journal.append(additions)
    assert sorted(log.read_text().split()) == ["ours", "theirs", "theirs"]


def test_a_full_disk_keeps_the_events_owed_and_a_lost_folder_does_not(tmp_path):
    with pytest.raises(OSError, match="No space"):
        journal.append(journal.plan({"/dev/full": ["event"]}))
    [problem] = journal.append(journal.plan({str(tmp_path / "gone/log"): ["event"]}))
    assert "gone/log: No such file" in problem
