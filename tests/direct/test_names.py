"""Where a job's URLs lead, which credentials go there, and what its ad shows of them."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from condorpool.classad import ClassAd
from condorpool.client.credentials import Credentials
from condorpool.config import Config, Layer
from condorpool.errors import Error
from condorpool.job import STDOUT
from condorpool.job.credentials import revealed
from condorpool.job.inputs import sources_of
from condorpool.job.outputs import place_of
from condorpool.job.slots import Host, policy_ad
from condorpool.job.urls import redacted
from condorpool.schedd.services.direct import DirectTransfers
from condorpool.schedd.state.jobs import Mailbox, without_secrets
from condorpool.schedd.storage import credentials as storage
from condorpool.schedd.storage.credentials import CredentialStore, Holder
from condorpool.startd.direct.control import Failure
from condorpool.startd.direct.keyring import Keyring
from condorpool.startd.direct.signing import Keys, signed_headers
from condorpool.submit import Context, Description, SubmitError
from condorpool.wire.connection import Routes
from condorpool.wire.messages.direct import StoreCredentials


def expand(directory, text, **environ):
    context = Context("alice", str(directory), environ, "", 0.0, Config([], "SUBMIT"))
    text += "" if "queue" in text else "\nqueue"
    expansion = Description.parse(f"shell = true\n{text}", "job.sub").expand(context, lambda: 1)
    expansion.require_runnable()
    assert not expansion.warnings
    return expansion.clusters


@pytest.mark.parametrize(
    ("name", "ad", "place"),
    [
        ("a b", {"OutputDestination": "s3://b/p/"}, "s3://b/p/a b"),
        ("d/a#?", {"OutputDestination": "https://h/p?sv=1"}, "https://h/p/d/a%23%3F?sv=1"),
        (STDOUT, {"OutputDestination": "s3://b/p", "Out": "logs/o"}, "s3://b/p/logs/o"),
        (STDOUT, {"OutputDestination": "s3://b/p", "Out": "/home/o"}, "s3://b/p/o"),
        (STDOUT, {"OutputDestination": "s3://b/p", "Out": "../o"}, "s3://b/p/o"),
        (STDOUT, {"OutputDestination": "s3://b/p"}, "/dev/null"),
        (STDOUT, {"Out": "osdf:///x/o"}, "osdf:///x/o"),
        ("a", {"OutputDestination": "s3://b/p", "TransferOutputRemaps": "a=c/d"}, "s3://b/p/c/d"),
        ("a", {"OutputDestination": "s3://b/p", "TransferOutputRemaps": "a=/home/a"}, "/home/a"),
        ("a", {"TransferOutputRemaps": "a = https://h/x?k=v"}, "https://h/x?k=v"),
        ("a", {"TransferOutputRemaps": "a = https://h/x/?k=v"}, "https://h/x/a?k=v"),
        ("d/a", {"TransferOutputRemaps": "d = file:///x"}, "file:///x/a"),
        ("b", {"TransferOutputRemaps": "a = s3://b/a"}, "/work/b"),
    ],
)
def test_an_outputs_place(name, ad, place):
    assert place_of(name, {"Iwd": "/work"} | ad).path == place


@pytest.mark.parametrize(
    ("text", "slots"),
    [
        ("", "old new osdf"),
        ("transfer_input_files = https://h/a?id=1", "old new osdf"),
        ("transfer_input_files = https://h/a?token=1", "new osdf"),
        ("transfer_input_files = file:///a", "new osdf"),
        ("output = https://h/a", "new osdf"),
        ('+OutputDestination = "s3://b/a"', "new osdf"),
        ("x509userproxy = proxy", "new osdf"),
        ("transfer_input_files = lab+OSDF:///a", "osdf"),
        ("transfer_input_files = osdf:///a\ntransfer_plugins = x, osdf = plugin", "new osdf"),
        ("checkpoint_destination = box://a", ""),
    ],
)
def test_a_job_matches_only_workers_that_can_transfer_its_files(tmp_path, text, slots):
    (tmp_path / "plugin").touch()
    job = ClassAd(expand(tmp_path, text)[0].ad)
    old = dict.fromkeys(("Cpus", "Memory", "Disk"), 1 << 30)
    new = old | {"HasDirectTransfers": True, "HasFileTransferPluginMethods": "file,http,https,s3"}
    ads = {"old": old, "new": new, "osdf": new | {"HasFileTransferPluginMethods": "s3,osdf"}}
    assert [n for n, ad in ads.items() if job.holds("Requirements", ClassAd(ad))] == slots.split()


def test_an_admin_can_state_the_schemes_of_workers_that_do_not_exist_yet():
    methods = "HasFileTransferPluginMethods"
    layer = Layer("config", f'{methods} = "s3,osdf"\nSTARTD_ATTRS = {methods}')
    ad = policy_ad(Config([layer], "STARTD"), Host("worker", 1, 1024, 1024, [], {}))
    assert ad[methods] == "s3,osdf"


def test_credential_files_are_found_as_the_grids_tools_find_them(tmp_path):
    text = "use_x509userproxy = true\nuse_scitokens = auto"
    ad = expand(tmp_path, text, X509_USER_PROXY="/p", BEARER_TOKEN_FILE="t")[0].ad
    assert (ad["x509userproxy"], ad["ScitokensFile"]) == ("/p", f"{tmp_path}/t")
    assert not expand(tmp_path, "use_scitokens = auto")[0].ad.get("ScitokensFile")
    with pytest.raises(SubmitError, match="needs aws_secret_access_key_file too"):
        expand(tmp_path, "s3_access_key_id_file = id")
    with pytest.raises(Error, match=f"cannot read the credential {tmp_path}/gone"):
        Credentials(expand(tmp_path, "scitokens_file = gone"))


def test_a_signed_url_leaves_the_ad(tmp_path):
    text = (
        "transfer_input_files = https://h/a?id=1, https://me:hush@h/$(x)\n"
        'transfer_output_remaps = "a = https://h/a?X-Amz-Signature\\=hush$(x) ; b = c"\n'
        "output_destination = https://h/d?sv=1&sig=hush\nqueue x in 1 2"
    )
    credentials = Credentials(expand(tmp_path, text))
    (cluster,), (request,) = credentials.clusters, credentials.requests("mailbox")
    assert "hush" not in repr(cluster)
    second = cluster.ad | cluster.procs[1]
    plain, login = second["TransferInput"].split(",")
    places = [login, place_of("a", second).path, place_of("z", second).path]
    keyring = Keyring(ClassAd(), request.contents)
    assert [plain, *map(keyring.revealed, places)] == [
        "https://h/a?id=1",
        "https://me:hush@h/2",
        "https://h/a?X-Amz-Signature=hush2",
        "https://h/d/z?sv=1&sig=hush",
    ]
    assert revealed("https://elsewhere/a?secret-1", "https://h/a?sig=x") == "https://h/a?sig=x"


def test_so_does_one_that_only_a_later_job_has(tmp_path):
    text = "transfer_input_files = https://h/$(x)\nqueue x in a b?token=hush"
    assert "hush" not in repr(Credentials(expand(tmp_path, text)).clusters)


@pytest.mark.parametrize(
    "text",
    [
        "output = https://me:hush@h/$$(Name).out",
        'universe = local\nshould_transfer_files = YES\n+TransferInput = "https://h/a?sig=hush"',
    ],
)
def test_and_one_that_is_expanded_at_the_match_or_never_fetched(tmp_path, text):
    assert "hush" not in repr(Credentials(expand(tmp_path, text)).clusters)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("output_destination = https://h/run#1", "Write it as %23"),
        ('transfer_output_remaps = "a = http://h/a#1"', "Write it as %23"),
        ("transfer_input_files = https://h/$$(OpSys).tar", "settled before it is matched"),
        ("output = https://h/a?sig=hush&on=$$(Name)", "only in its path"),
        ("input = https://me:hu/hush@h/a", "write / as %2F"),
        ("output = s3://key:hush/hush@bucket/a", "write / as %2F"),
    ],
)
def test_a_url_that_would_lead_elsewhere_or_show_its_secret_is_refused(tmp_path, text, cause):
    with pytest.raises(Error, match=cause) as raised:
        Credentials(expand(tmp_path, text))
    assert "hush" not in str(raised.value)


def test_an_inputs_name(tmp_path):
    urls = "s3://b/a#1, file:///d/a?2, https://h:8/@x/b?c=d/e#f, https://me:pw@[::1]:8/c@d"
    job = ClassAd(expand(tmp_path, f"transfer_input_files = {urls}")[0].ad)
    assert [source.name for source in sources_of(job)] == ["a#1", "a?2", "b", "c@d"]


def test_others_see_no_query_or_login():
    ad = without_secrets(ClassAd({"Args": "get https://me:pw@h/a?s=1 now", "N": 1}))
    assert ad.own() == {"Args": "get https://h/a?... now", "N": 1}
    assert redacted("https://h/a?s=1: HTTP 403") == "https://h/a?...: HTTP 403"
    assert redacted(image := "docker://debian@sha256:00") == image


@pytest.mark.parametrize("end", ["", " why?", " me@h"])
def test_others_can_be_shown_a_long_list_of_urls(end):
    """A search from each URL to the end of the list would take hours."""
    urls = ",".join(f"https://h/data/{number}" for number in range(200_000)) + end
    assert without_secrets(ClassAd({"TransferInput": urls})).own() == {"TransferInput": urls}
    assert redacted(f"{urls} https://h/a?s=1") == f"{urls} https://h/a?..."


def test_the_signature_is_that_of_amazons_example():
    """From the S3 API reference: GET Bucket Lifecycle, and GET Bucket."""
    keys = Keys("AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY")
    empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    for query, signature in (
        ("lifecycle", "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"),
        ("prefix=J&max-keys=2", "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"),
    ):
        url = f"https://examplebucket.s3.amazonaws.com/?{query}"
        headers = signed_headers(keys, "us-east-1", "GET", url, empty, 1369353600)
        assert headers["Authorization"].endswith(f"Signature={signature}")


def with_secrets(directory, **secrets):
    for name, endpoint in secrets.items():
        (directory / name).mkdir()
        values = {"ACCESS_KEY_ID": name, "SECRET_ACCESS_KEY": "x", "ENDPOINT_URL": endpoint}
        for key, value in values.items():
            (directory / name / f"AWS_{key}").write_text(f"\ufeff{value}\r\n")
    return Keyring(ClassAd(), {}, str(directory))


@pytest.mark.parametrize(
    ("url", "place", "key"),
    [
        ("lab+s3://b/a b+?", "http://lab:9000/b/a%20b%2B%3F", "lab"),
        ("s3://lab:9000/my.bucket/k", "http://lab:9000/my.bucket/k", "lab"),
        ("aws+s3://b/k", "https://b.s3.us-east-1.amazonaws.com/k", "aws"),
        ("s3://b.s3.eu-west-1.amazonaws.com/k", "https://b.s3.eu-west-1.amazonaws.com/k", "aws"),
        ("s3://other.example/b/k", "https://other.example/b/k", None),
    ],
)
def test_a_secrets_keys_go_only_to_its_endpoint(tmp_path, monkeypatch, url, place, key):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-workers")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-workers")
    remote = with_secrets(tmp_path, lab="http://lab:9000/", aws="").remote(url)
    assert (remote.url, remote.secrets[0] if remote.authorize else None) == (place, key)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("s3://b/k", "aws and lab have S3 keys"),
        ("lab+s3://other.example/b/k", "no Secret lab with S3 keys for other.example"),
        ("..+https://h/a", "no scitokens_file or Secret"),
        ("https://h/a?secret-1", "schedd lacks"),
        ("lab+s3://b", "no object"),
        ("s3://lab:9000/b", "no object"),
        ("s3://s3.eu-west-1.amazonaws.com/b", "no object"),
    ],
)
def test_a_credential_is_never_guessed(tmp_path, url, cause):
    with pytest.raises(Failure, match=cause):
        with_secrets(tmp_path, lab="http://lab:9000", aws="").remote(url)


def test_stored_credentials_are_apart_bounded_and_erased(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_BYTES", 1000)
    store, hers, his = CredentialStore(tmp_path), Holder("alice", "m"), Holder("bob", "m")
    store.put(hers, {"/key": b"open-sesame"}, now=1)
    with pytest.raises(Error, match="at most"):
        store.put(his, {"/key": bytes(1000)}, now=1)
    assert store.get({"a": (hers, "/key"), "b": (his, "/key")}) == {"a": b"open-sesame"}
    assert (store.holders(before=1), store.holders(before=2)) == ([], [hers])
    store.delete([hers], before=2)
    assert not [path for path in tmp_path.iterdir() if b"sesame" in path.read_bytes()]


async def test_owners_take_turns_at_the_credentials(tmp_path):
    schedd = SimpleNamespace(
        daemon=SimpleNamespace(dir=tmp_path),
        queue=SimpleNamespace(now=1),
        journal=SimpleNamespace(holds_volume=lambda: True),
        require_room=lambda _: None,
    )
    service, order = DirectTransfers(schedd, Routes()), []

    async def store(owner):
        connection = SimpleNamespace(peer=SimpleNamespace(name=owner))
        await service._put(connection, StoreCredentials("m", {"name": b"x"}))
        order.append(owner)

    await asyncio.gather(*map(store, ["alice"] * 10 + ["bob"]))
    assert order.index("bob") <= 2


async def test_credentials_are_kept_only_for_queued_jobs(tmp_path):
    store = CredentialStore(tmp_path)
    kept = [Holder("alice", "m"), Holder("alice", "m", 7)]
    for holder in (*kept, Holder("alice", "m", 6), Holder("alice", "laptop"), Holder("bob", "m")):
        store.put(holder, {"name": b"x"}, now=1)
    store.put(recent := Holder("carol", "m"), {"name": b"x"}, now=3)
    schedd = SimpleNamespace(
        daemon=SimpleNamespace(dir=tmp_path),
        queue=SimpleNamespace(clusters={7: SimpleNamespace(id=7, mailbox=Mailbox("alice", "m"))}),
        journal=SimpleNamespace(holds_volume=lambda: True),
    )
    await DirectTransfers(schedd, Routes()).delete_unused(before=2)
    assert store.holders(before=9) == [*kept, recent]


def test_a_sweep_asks_for_all_that_its_jobs_need(tmp_path):
    urls = "https://h/a osdf:///b https://h/c?u=ftp://d box://e"
    (cluster,) = expand(tmp_path, f"transfer_input_files = $(url)\nqueue url in {urls}")
    assert not any("Requirements" in attrs for attrs in cluster.procs)
    assert re.findall(r'Member\("(\w+)"', cluster.ad["Requirements"].text) == ["box", "osdf"]
