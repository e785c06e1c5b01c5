"""Jobs whose files go to and from URLs, on a local pool."""

import os
import sys
import threading
from datetime import timedelta
from pathlib import Path
from signal import SIGCONT, SIGINT, SIGSTOP

import obstore
import pytest

from condorpool.job import HoldCode
from tests.direct.support import cut_short
from tests.harness import DEADLINE, wait_for, workers
from tests.prerequisites import require, require_namespaces
from tests.s3 import KEYS, bucket
from tests.startd.support import client, is_alive, lines, outcome, parent_slot, read, run, start

pytestmark = pytest.mark.live

PLUGIN = rf"""#!{sys.executable} -S
import re, shutil, sys
if sys.argv[1] == "-classad":
    print('MultipleFileSupport = true\nSupportedMethods = "copy,https"')
    sys.exit()
asked = re.findall(r'LocalFileName = "(.*?)"; Url = "(\w+://(.*?))"', open(sys.argv[2]).read())
with open(sys.argv[4], "w") as results:
    for name, url, path in asked:
        try:
            shutil.copy(*((name, path) if "-upload" in sys.argv else (path, name)))
            results.write("[ TransferSuccess = true ]")
        except OSError as error:
            said = f'TransferUrl = "{{url}}"; TransferError = "{{error.strerror}}"'
            results.write(f"[ TransferSuccess = false; {{said}} ]")
"""
SINGLE_FILE_PLUGIN = """#!/bin/sh
[ "$1" = -classad ] && exec echo 'SupportedMethods = "single"'
exec cp "${1#single://}" "${2#single://}"
"""


@pytest.fixture(scope="module")
def _default_pool(make_shared_pool, tmp_path_factory):
    (plugin := tmp_path_factory.mktemp("plugins") / "copy_plugin").write_text(PLUGIN)
    (single := plugin.with_name("single_plugin")).write_text(SINGLE_FILE_PLUGIN)
    plugin.chmod(0o755), single.chmod(0o755)
    plugins = f"{plugin}, /no/plugin, {single}"
    knobs = {"FILETRANSFER_PLUGINS": plugins, "SHADOW_CHECKPROXY_INTERVAL": 1}
    return make_shared_pool(config=knobs).start()


def with_keys(pool, endpoint, secret=KEYS["AWS_SECRET_ACCESS_KEY"]):
    pool.write("id", KEYS["AWS_ACCESS_KEY_ID"] + "\r\n")
    pool.write("key", secret + "\n")
    files = "aws_access_key_id_file = id\naws_secret_access_key_file = key"
    return f"{files}\nenvironment = AWS_ENDPOINT_URL={endpoint}"


def held(pool, *commands, script="", user=None):
    ad = outcome(pool, start(pool, script, *commands, user=user))
    return ad["HoldReasonCode"], ad["HoldReason"]


def files_with(directory, secret):
    files = (path for path in directory.rglob("*") if path.is_file() and not path.is_symlink())
    return {path.name for path in files if secret.encode() in path.read_bytes()}


def test_files_go_to_and_from_s3_and_secrets_stay_out_of_sight(pool, s3_server):
    store = bucket(s3_server)
    store.put("job/in", b"from s3\n")
    signed = obstore.sign(store, "GET", "job/in", timedelta(hours=1))
    target = obstore.sign(store, "PUT", "job/signed", timedelta(hours=1))
    script = "mkdir d; cat - in | tee d/a b home c; printf 'the-%s' marker >>d/a"
    commands = (
        with_keys(pool, s3_server),
        f"input = {signed}\ntransfer_output_files = d, b, c, home",
        "output_destination = s3://bucket/job/out",
        f'transfer_output_remaps = "b = s3://bucket/job/b; c = {target}; home = {pool.work}/h"',
    )
    ad = outcome(pool, start(pool, script, *commands))
    assert ad.get("ExitCode") == 0, ad.get("HoldReason")
    objects = {each["path"]: each["size"] for each in store.list("job").collect()}
    expected = {"in": 8, "b": 16, "signed": 16, "out/d/a": 26, "out/job.out": 16, "out/job.err": 0}
    assert objects == {f"job/{name}": size for name, size in expected.items()}
    assert (read(pool, "h"), ad["BytesSent"]) == ("from s3\n" * 2, 16)
    pool.run("condorpool", "backup", "backup.tar")
    assert not files_with(pool.layout.dir, "the-marker")
    for secret in (KEYS["AWS_SECRET_ACCESS_KEY"], signed.rpartition("Signature=")[2]):
        assert files_with(pool.layout.dir, secret) == {"credentials.db"}
        assert files_with(pool.work, secret) <= {"key"}


def test_a_failed_upload_holds_the_job_and_a_release_sends_new_keys(pool, s3_server):
    commands = with_keys(pool, s3_server, "wrong"), "output = s3://bucket/released"
    code, reason = held(pool, *commands, script="echo done")
    assert code == HoldCode.TRANSFER_OUTPUT_ERROR and "s3://bucket/released: HTTP 403" in reason
    with_keys(pool, s3_server)
    pool.run("condor_release", "-all")
    wait_for(lambda: not pool.jobs())
    assert bucket(s3_server).get("released").bytes() == b"done\n"


def test_credentials_are_renewed_and_outlast_a_restart(pool, web):
    web.token, web.files["/a"] = "second", b"private\n"
    pool.write("token", "first\n"), pool.write("proxy", "a proxy\n")
    script = """
        cat a $X509_USER_PROXY $_CONDOR_CREDS/scitokens.use; echo
        until grep -q third $BEARER_TOKEN_FILE; do sleep 0.05; done; echo result >b
    """
    commands = (
        "scitokens_file = token\nx509userproxy = proxy\nstream_output = true",
        f"transfer_input_files = scitokens+{web.url}/a\nrequirements = MY.Go =?= true",
        f'transfer_output_remaps = "b = scitokens+{web.url}/b"',
    )
    cluster = start(pool, script, *commands)
    pool.write("token", "second\n")
    wait_for(lambda: files_with(pool.state("schedd-0"), "second") >= {"credentials.db"})
    (pool.work / "proxy").unlink()
    pool.kill("schedd-0")
    pool.start("schedd-0")
    pool.run("condor_qedit", cluster, "Go", "true")
    assert lines(pool, "job.out", 3) == ["private", "a", "proxy", '{"access_token":', '"second"}']
    web.token = "third"
    pool.write("token", "third\n")
    assert outcome(pool, cluster)["ExitCode"] == 0
    assert web.files["/b"] == b"result\n"
    assert files_with(pool.work, "a proxy") == {"job.out"}


def test_another_user_gets_neither_a_credential_nor_a_cached_object(pool, web):
    web.token, web.files["/a"] = "hush-hush", b"private\n"
    pool.write("token", "hush-hush"), pool.write("other", "guess")
    url = f"transfer_input_files = scitokens+{web.url}/a"
    assert run(pool, "cat a", "scitokens_file = token", url) == "private\n"
    for commands in ((url,), (url, "scitokens_file = other"), (url.replace("scitokens+", ""),)):
        assert held(pool, *commands, user="bob")[0] == HoldCode.TRANSFER_INPUT_ERROR
    edit = ("condor_qedit", "bob", "ScitokensFile", f'"{pool.work}/token"')
    assert "were settled" in pool.run(*edit, user="bob", check=False).stderr
    web.token = "revoked"
    assert "HTTP 403" in held(pool, "scitokens_file = token", url)[1]


def test_an_unchanged_url_is_fetched_once_and_a_changed_one_anew(pool, web):
    web.files["/a"], inputs = b"one\n", f"transfer_input_files = {web.url}/a"
    start(pool, "grep -x one a && echo spoilt >a", inputs, 'transfer_output_files = ""', count=8)
    wait_for(lambda: not pool.jobs())
    assert outcome(pool, start(pool, "grep -x one a", inputs, user="bob"))["ExitCode"] == 0
    assert [ad["ExitCode"] for ad in pool.history()[-9:]] == [0] * 9
    assert sorted(web.statuses("GET", "/a")) == [200] + [304] * 8
    web.files["/a"] = b"two\n"
    assert run(pool, "cat a", inputs) == "two\n"
    web.files["/a"] = b"three\n"
    web.script["GET", "/a"] = [cut_short, lambda _: web.files.update({"/a": b"4\n"})]
    assert run(pool, "cat a", inputs) == "4\n"


def test_file_urls_are_copied_on_the_worker(pool):
    pool.write("staging/a b", "hello\n")
    commands = (
        f"transfer_input_files = file://{pool.work}/staging/a b",
        f"transfer_output_files = d\noutput_destination = file://{pool.work}/new/place",
    )
    cluster = start(pool, "mkdir -p d/empty; tee 'd/100%' <'a b'", *commands)
    assert outcome(pool, cluster)["ExitCode"] == 0
    top = pool.work / "new/place"
    names = sorted(str(path.relative_to(top)) for path in top.rglob("*"))
    assert names == ["d", "d/100%", "d/empty", "job.err", "job.out"]
    assert (top / "d/100%").read_text() == (top / "job.out").read_text() == "hello\n"


def test_an_output_whose_name_is_not_utf8_holds_only_its_job(pool, web):
    code, reason = held(
        pool, f"output_destination = {web.url}/d", script="touch $(printf 'a\\377')"
    )
    assert code == HoldCode.TRANSFER_OUTPUT_ERROR and "A name is not UTF-8" in reason


def test_a_plugin_that_takes_one_file_at_a_time(pool):
    pool.write("far/a", "a\n"), pool.write("far/b", "b\n")
    far = f"single://{pool.work}/far"
    commands = f"transfer_input_files = {far}/a, {far}/b", f"output_destination = {far}"
    assert outcome(pool, start(pool, "cat a b | tee c", *commands))["ExitCode"] == 0
    assert read(pool, "far/c") == read(pool, "far/job.out") == "a\nb\n"
    code, reason = held(pool, f"transfer_input_files = {far}/a, {far}/gone")
    assert code == 13 and f"{far}/gone: The plugin" in reason and "No such file" in reason
    assert "would show" in held(pool, f"transfer_input_files = {far}/a?token=hush")[1]


def test_file_urls_and_plugins_reach_nothing_that_the_job_could_not(pool):
    require(parent_slot(pool)["JobIsolation"] != "none", "Landlock")
    worker = next(name for name in pool.commands if name.startswith("worker-"))
    (private := pool.state(worker) / "private").write_text("the worker's own")
    (pool.work / "link").symlink_to(private.parent)
    through_proc = f"/proc/{pool.pid(worker)}/root{private}"
    os.mkfifo(pool.work / "pipe")
    paths = (private, f"{pool.work}/link/private", through_proc, f"{pool.work}/pipe")
    urls = [*(f"file://{path}" for path in paths), f"copy://{private}"]
    inputs = " ".join([*urls, "file:///proc/self/environ"])
    pool.submit(f"shell = true\ntransfer_input_files = $(url)\nqueue url in {inputs}")
    pool.submit(f"shell = echo x\noutput = $(url)\nqueue url in {' '.join(urls)}")
    wait_for(lambda: not pool.jobs("JobStatus != 5"))
    assert [ad["HoldReasonCode"] for ad in pool.jobs()] == [13] * 6 + [12] * 5
    assert private.read_text() == "the worker's own"


@pytest.mark.parametrize("scheme", ["copy", "mine"])
def test_plugins_of_the_worker_and_of_the_job(pool, scheme):
    methods = "HasFileTransferPluginMethods"
    wait_for(lambda: parent_slot(pool)[methods] == "file,http,https,s3,copy,single")
    pool.write("far/a", "hello\n"), pool.write("my_plugin", PLUGIN)
    own = "transfer_plugins = mine = my_plugin" * (scheme == "mine")
    far = f"{scheme}://{pool.work}/far"
    commands = (own, f"transfer_input_files = {far}/a", f'transfer_output_remaps = "b = {far}/b"')
    assert run(pool, "tee b <a", *commands) == "hello\n" == read(pool, "far/b")
    assert not {"a", "b"} & set(os.listdir(pool.work))
    code, reason = held(pool, own, f"transfer_input_files = {far}/a, {far}/gone")
    assert code == 13 and f"{far}/gone: The plugin" in reason and "No such file" in reason


@pytest.mark.parametrize("place", ["/tmp", "/dev/shm"])
def test_a_plugin_has_a_tmp_of_its_own(pool, place):
    require_namespaces()
    path, seen = Path(place, f"plugin-{os.urandom(6).hex()}"), pool.work / "seen"
    pool.write("mine", PLUGIN + f"open('{path}', 'x').close(), open('{seen}', 'a').write('.')")
    pool.write("far/a", "hello\n")
    far = f"mine://{pool.work}/far"
    files = f'transfer_input_files = {far}/a\ntransfer_output_remaps = "b = {far}/b"'
    try:
        assert run(pool, "tee b <a", "transfer_plugins = mine = mine", files) == "hello\n"
        assert seen.read_text() == ".." and not path.exists()
    finally:
        path.unlink(missing_ok=True)


def test_a_worker_stops_cleanly_while_a_plugin_uploads(pool):
    pool.write("mine", f"#!/bin/sh\necho $$ >{pool.work}/pid; exec sleep {DEADLINE}")
    start(pool, "echo >b", "transfer_plugins = mine = mine", "output_destination = mine://far")
    (plugin,) = lines(pool, "pid")
    worker = next(name for name in pool.commands if name.startswith("worker-"))
    try:
        assert pool.kill(worker, SIGINT) == 0
        assert "Traceback" not in pool.log(worker)
        assert not (pool.state(worker) / "execute").exists()
        wait_for(lambda: not is_alive(plugin), DEADLINE / 2)
    finally:
        pool.run("condor_rm", "-all")
        pool.start(worker)


def test_checkpoints_go_to_their_destination(pool, web):
    script = f"""
        mkdir -p state; step=$(( $(cat state/step || echo 0) + 1 )); echo $step | tee state/step
        [ $step -lt 3 ] && exit 85
        touch {pool.work}/ready; [ -e {pool.work}/end ] || exec sleep 300
    """
    commands = f"checkpoint_exit_code = 85\ncheckpoint_destination = {web.url}/saved?sig=hush"
    cluster, ready = start(pool, script, commands), pool.work / "ready"

    def vacate():
        wait_for(ready.exists)
        ready.unlink()
        with client(pool) as api:
            api.vacate(cluster)

    vacate()
    wait_for(ready.exists)
    (step,) = [path for path in web.files if path.endswith("/state/step")]
    assert (web.files[step], web.statuses("GET", step), len(web.files)) == (b"2\n", [200], 3)
    web.files[step] = b"9\n"
    vacate()
    assert "checkpoint is lost" in outcome(pool, cluster)["HoldReason"]
    pool.write("end", "")
    pool.run("condor_release", cluster)
    assert pool.finished(cluster)["ExitCode"] == 0
    assert read(pool, "job.out").split() == ["1", "2", "3"]


def test_a_job_is_not_complete_while_it_uploads_and_can_be_removed(pool, web):
    web.script["PUT", "/a"] = [(503, {"Retry-After": 200})]
    cluster = start(pool, "echo x", f"output = {web.url}/a")
    wait_for(lambda: web.statuses("PUT", "/a"))
    assert pool.job_when(cluster, "true")["JobStatus"] == 6
    assert f"those for {web.url}/a" in pool.run("condor_why", cluster).stdout
    pool.run("condor_rm", cluster)
    wait_for(lambda: not pool.jobs(), timeout=60)
    assert not web.files


def test_an_upload_goes_on_after_a_restart_of_the_schedd(pool, web):
    web.script["HEAD", "/a"] = [lambda _: pool.kill("schedd-0")]
    cluster = start(pool, "echo x", f"output = {web.url}/a")
    wait_for(lambda: web.statuses("HEAD", "/a"))
    assert not web.files
    pool.start("schedd-0")
    assert (pool.finished(cluster)["NumJobStarts"], web.files) == (1, {"/a": b"x\n"})


def test_a_plugin_that_uploads_is_killed_while_its_worker_is_frozen(pool):
    pool.write("stuck", f"#!/bin/sh\necho $$ >>{pool.work}/pids; exec sleep 300\n")
    commands = "transfer_plugins = stuck = stuck\noutput = stuck://a\njob_lease_duration = 6"
    start(pool, "", commands)
    pid = lines(pool, "pids")[0]
    worker = next(name for name in pool.commands if name.startswith("worker-"))
    pool.signal(worker, SIGSTOP)
    try:
        wait_for(lambda: not is_alive(pid))
    finally:
        pool.signal(worker, SIGCONT)
    again = lines(pool, "pids", 2)[1]
    pool.run("condor_rm", "-all")
    wait_for(lambda: not is_alive(again))


def test_a_frozen_workers_upload_does_not_replace_the_next_attempts(make_pool, web):
    pool = make_pool(workers={"default": workers(2, cpu=1)}).start()
    arrived, go_on = threading.Event(), threading.Event()
    web.script["PUT", "/a"] = [lambda _: (arrived.set(), go_on.wait(DEADLINE))]
    script = "grep ^NumShadowStarts $_CONDOR_JOB_AD"
    cluster = start(pool, script, f"output = {web.url}/a", "job_lease_duration = 4")
    assert arrived.wait(DEADLINE)
    host = pool.job_when(cluster, "true")["RemoteHost"]
    (worker,) = [name for name in pool.commands if name in host]
    pool.signal(worker, SIGSTOP)
    try:
        assert pool.finished(cluster)["ExitCode"] == 0
    finally:
        pool.signal(worker, SIGCONT)
        go_on.set()
    newer = web.files["/a"]
    wait_for(lambda: 412 in web.statuses("PUT", "/a"))
    wait_for(lambda: not pool.ads("Machine", 'State == "Claimed"'))
    assert web.files["/a"] == newer != b"NumShadowStarts = 1\n"
    assert web.statuses("PUT", "/a") == [201, 412]
