"""Downloads and uploads, without a pool, against a web server and a real S3 server."""

import os
import ssl
import subprocess
import time
from email.utils import formatdate

import pytest

from condorpool.classad import ClassAd
from condorpool.job.credentials import ACCESS_KEY_ID, SECRET_ACCESS_KEY
from condorpool.startd.direct import control, download, local, upload
from condorpool.startd.direct.control import Control, Failure
from condorpool.startd.direct.download import Changed, Download
from condorpool.startd.direct.http import Remote, Session
from condorpool.startd.direct.keyring import Keyring
from condorpool.startd.direct.upload import Upload
from condorpool.startd.linux.isolation import Confinement
from tests.direct.support import cut_short
from tests.s3 import KEYS, bucket

MIB = 1 << 20


@pytest.fixture(autouse=True)
def _quick_and_direct(monkeypatch):
    monkeypatch.setattr(control, "FIRST_PAUSE", 0.001)
    monkeypatch.setenv("no_proxy", "*")


def holding(content):
    file = open(os.memfd_create("file"), "r+b", buffering=0)  # noqa: SIM115
    file.write(content)
    return file


def fetch(remote, known=None, ca_file=None):
    each = Download(Session(ca_file), remote, Control(30))
    each.begin(known)
    if known and each.version == known:
        return None, known
    with holding(b"left from an earlier try") as file:
        each.write(file.fileno())
        return os.pread(file.fileno(), 1 << 30, 0), each.version


def put(remote, content, control=None, attempt=1):
    with holding(content) as file:
        Upload(Session(), remote, control or Control(30), file.fileno()).write(attempt > 1)


def bearer(url):
    return Remote(url, lambda *_: {"Authorization": "Bearer hush"}, ("hush",))


def in_s3(endpoint, key, secret=KEYS["AWS_SECRET_ACCESS_KEY"]):
    sent = {ACCESS_KEY_ID: KEYS["AWS_ACCESS_KEY_ID"].encode(), SECRET_ACCESS_KEY: secret.encode()}
    job = ClassAd({"Environment": f"AWS_ENDPOINT_URL={endpoint}"})
    return Keyring(job, sent).remote(f"s3://bucket/{key}")


def test_a_busy_server_is_waited_for_as_long_as_it_asks(web):
    class Recording:
        waits, is_set = [], bool
        wait = waits.append

    web.files["/a"] = b"content"
    web.script["GET", "/a"] = [(429, {"Retry-After": 7}), *[(503,)] * 6, (502,), cut_short]
    each = Download(Session(), Remote(f"{web.url}/a"), control := Control(30))
    control._abandoned = Recording
    each.begin(None)
    with holding(b"") as file:
        each.write(file.fileno())
        assert os.pread(file.fileno(), 100, 0) == b"content"
    assert len(Recording.waits) == 9 and Recording.waits[0] >= 7
    assert Recording.waits[1] < Recording.waits[4] < Recording.waits[7]


@pytest.mark.parametrize(
    ("script", "cause", "requests"),
    [
        ([(429, {"Retry-After": 3600})], "HTTP 429 .* asks to wait 3600 s", 1),
        ([(500,)] * 9, "HTTP 500", 5),
        ([cut_short] * 9, "IncompleteRead", 5),
        ([(403, {}, b"<Code>No</Code><Message>hush, sig=0123456789</Message>")], "No: ", 1),
        ([(302, {"Location": "/a?sig=0123456789"})] * 20, "too many times", 10),
    ],
)
def test_a_failure_has_an_end_and_quotes_no_secret(web, script, cause, requests):
    web.files["/a"], web.script["GET", "/a"] = b"content", script
    with pytest.raises(Failure, match=cause) as raised:
        fetch(bearer(f"{web.url}/a?sig=0123456789"))
    assert "hush" not in str(raised.value) and "0123" not in str(raised.value)
    assert len(web.requests) == requests


def test_a_redirect_takes_no_credential_and_no_output_elsewhere(web, make_web):
    other = make_web()
    web.files["/c"] = b"content"
    web.script["GET", "/a"] = [(302, {"Location": "/b"})]
    web.script["GET", "/b"] = web.script["PUT", "/b"] = [(307, {"Location": f"{other.url}/x"})] * 2
    other.script["GET", "/x"] = [(302, {"Location": f"{web.url}/c"})]
    assert fetch(bearer(f"{web.url}/a?sig=1"))[0] == b"content"
    assert [bool(each[2]["Authorization"]) for each in web.requests] == [True, True, False]
    with pytest.raises(Failure, match=f"does not follow it to {other.url}/x"):
        put(bearer(f"{web.url}/b"), b"output")
    assert [(*each[:2], each[2]["Authorization"]) for each in other.requests] == [
        ("GET", "/x", None)
    ]


def test_an_upload_that_is_sent_to_a_login_page_has_failed(web):
    web.script["PUT", "/a"] = [(302, {"Location": "/login"})]
    with pytest.raises(Failure, match="HTTP 302"):
        put(Remote(f"{web.url}/a"), b"output")
    assert not web.files


def test_an_upload_does_not_go_to_the_part_before_a_fragment(web):
    with pytest.raises(Failure, match="%23"):
        put(Remote(f"{web.url}/run#1/a"), b"output")
    assert not web.requests


def test_https_needs_a_certificate_that_is_trusted(make_web, tmp_path):
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout key -out crt"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command.split() + names, cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    web = make_web(tls=tls)
    web.files["/a"] = b"content"
    assert fetch(Remote(f"{web.url}/a"), ca_file=str(tmp_path / "crt"))[0] == b"content"
    with pytest.raises(Failure, match="certificate verify failed"):
        fetch(Remote(f"{web.url}/a"))


def test_the_workers_proxy_is_used(web, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", web.url)
    web.files[url := "http://127.0.0.1:9/a"] = b"content"
    assert fetch(Remote(url))[0] == b"content"


def test_a_large_file_comes_in_parts_of_one_version(web, monkeypatch):
    monkeypatch.setattr(download, "PART", 1000)
    web.files["/a"] = content = os.urandom(5500)
    web.script["GET", "/a"] = [cut_short, cut_short]
    assert fetch(Remote(f"{web.url}/a"))[0] == content
    assert sorted(web.statuses("GET", "/a")) == [200] + [206] * 7
    web.script["GET", "/a"] = [bool, lambda _: web.files.update({"/a": content[::-1]})]
    with pytest.raises(Changed):
        fetch(Remote(f"{web.url}/a"))


def test_a_time_tells_versions_apart_only_once_it_has_passed(web):
    def dated(age, content):
        answer = (200, {"Last-Modified": formatdate(now - age, usegmt=True)}, content)
        web.script["GET", "/a"], web.script["HEAD", "/a"] = [answer], [answer]
        return Remote(f"{web.url}/a")

    now = time.time()
    assert fetch(dated(-600, b"one")) == (b"one", None)
    _, version = fetch(dated(100, b"one"))
    assert fetch(dated(100, b"one"), version)[0] is None
    assert fetch(dated(200, b"old"), version)[0] == b"old"


@pytest.mark.parametrize("size", [0, 100, 11 * MIB])
def test_s3_takes_and_gives_files(s3_server, monkeypatch, size):
    monkeypatch.setattr(upload, "PART", 5 * MIB)
    monkeypatch.setattr(download, "PART", 4 * MIB)
    key, content = f"sizes/café {size}+=&.bin", os.urandom(size)
    put(remote := in_s3(s3_server, key), content)
    assert bucket(s3_server).get(key).bytes() == content
    fetched, version = fetch(remote)
    assert fetched == content and fetch(remote, version)[0] is None
    assert version.etag.endswith('-3"') == (size > 5 * MIB)
    with pytest.raises(Failure, match=r"HTTP 403.*SignatureDoesNotMatch"):
        put(in_s3(s3_server, key, "wrong"), b"x")


class Overtaken(Control):
    """An attempt that is frozen just after its lease was confirmed, while a later one uploads."""

    def __init__(self, later):
        super().__init__(30)
        self.later = [later]

    def confirm(self):
        if not self.later:
            raise Failure("this attempt is over")
        self.later.pop()()


@pytest.mark.parametrize("before", [None, b"before", b"newer"])
@pytest.mark.parametrize("size", [5, 6 * MIB], ids=["whole", "in-parts"])
def test_a_delayed_write_does_not_replace_a_later_object(s3_server, monkeypatch, before, size):
    monkeypatch.setattr(upload, "PART", 5 * MIB)
    remote = in_s3(s3_server, f"stale/{before!r}{size}")
    if before:
        put(remote, before)
    with pytest.raises(Failure, match="attempt is over"):
        put(remote, bytes(size), Overtaken(lambda: put(remote, b"newer", attempt=2)))
    assert fetch(remote)[0] == b"newer"


def test_a_current_attempt_replaces_a_stale_write_that_came_between(web):
    web.script["PUT", "/a"] = [lambda _: web.files.update({"/a": b"stale"})]
    put(Remote(f"{web.url}/a"), b"newer")
    assert (web.files["/a"], web.statuses("PUT", "/a")) == (b"newer", [412, 201])


@pytest.mark.parametrize(("method", "status"), [("HEAD", 403), ("PUT", 501)])
def test_a_server_that_takes_no_condition_is_still_written_to(web, method, status):
    web.files["/a"], web.script[method, "/a"] = b"before", [(status,)]
    put(Remote(f"{web.url}/a"), b"newer")
    assert web.files["/a"] == b"newer"


def test_a_delayed_rename_does_not_replace_a_later_file(tmp_path):
    def write(content, control, attempt):
        with holding(content) as file:
            url = f"file://{tmp_path}/new/a%20b"
            local.write(Confinement(), control, file.fileno(), url, "job", attempt)

    with pytest.raises(FileNotFoundError):
        write(b"stale", Overtaken(lambda: write(b"newer", Control(0), 2)), 1)
    assert {path.name: path.read_text() for path in (tmp_path / "new").iterdir()} == {
        "a b": "newer"
    }
