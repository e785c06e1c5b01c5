"""Derivations and checks for a job's URLs, transfer plugins and credentials."""

import os
import re
from itertools import islice

from condorpool.classad import Attrs, ClassAd
from condorpool.job import credentials, urls
from condorpool.job.in_place import IN_PLACE_ATTRIBUTES, runs_in_place
from condorpool.submit.batch import Batch, Job, Setting
from condorpool.submit.notes import Notes

DESTINATIONS = ("output_destination", "checkpoint_destination")
_STREAMS = ("input", "output", "error")
_TAKING_URLS = {
    **dict.fromkeys(
        ("transfer_input_files", "transfer_common_input", "public_input_files"), "TransferInput"
    ),
    "transfer_output_remaps": "TransferOutputRemaps",
    **dict.fromkeys((*_STREAMS, *DESTINATIONS), ""),
}
"""Each command, with the attribute in whose syntax it lists URLs."""
_INSTEAD = {
    "executable": "list it in transfer_input_files, and start it with shell",
    "output_directory": "use output_destination",
    "log": "the log is written on this machine",
    "transfer_output_files": "use transfer_output_remaps or output_destination",
}
SAMPLE = 200
"""So many of a command's values stand for all. A worker finds any fault in the rest."""
_BROKEN_LOGIN = r"[^/?#:@\[]+:(?!\d*[/?#]|\$\$\()[^/?#@]*[/?#].*@"
_KEYS = ("aws_access_key_id_file", "aws_secret_access_key_file")


def names_urls(batch: Batch) -> bool:
    """Whether any of its jobs names a URL, which only a job in a sandbox can."""
    settings = filter(None, map(batch.setting, _TAKING_URLS))
    return any("://" in "".join(setting.texts) for setting in settings)


def plugins(job: Job) -> Attrs:
    """The job's own plugins travel as inputs. It must follow the derivation of `Iwd`."""
    if not job.has("transfer_plugins"):
        return {}
    try:
        programs = urls.own_plugins(str(job.get("transfer_plugins") or "")).values()
    except ValueError:
        job.fail("transfer_plugins", "this must be SCHEME = PROGRAM, with ; between several")
    paths = [os.path.join(str(job.attribute("Iwd")), each) for each in dict.fromkeys(programs)]
    for path in paths:
        if "," in path or (job.context.check_files and not os.path.isfile(path)):
            job.fail("transfer_plugins", f"{path} is no file that can be transferred")
    inputs = [str(job.attribute("TransferInput") or ""), *paths]
    return {"TransferInput": ",".join(filter(None, inputs))}


def credential_files(job: Job) -> Attrs:
    """`use_x509userproxy` and `use_scitokens` find the files as the grid's own tools do."""
    environ, user, attrs = job.context.environ, os.getuid(), Attrs()
    proxy = job.text("x509userproxy")
    if not proxy and job.get("use_x509userproxy"):
        proxy = environ.get("X509_USER_PROXY") or f"/tmp/x509up_u{user}"
        proxy = os.path.join(job.context.cwd, proxy)
    wanted, token = job.get("use_scitokens"), job.text("scitokens_file")
    if not token and wanted and (found := environ.get("BEARER_TOKEN_FILE")):
        token = os.path.join(job.context.cwd, found)
    elif not token and wanted is True:
        token = f"{environ.get('XDG_RUNTIME_DIR') or '/tmp'}/bt_u{user}"
    if proxy:
        attrs[credentials.PROXY] = os.path.join(str(job.attribute("Iwd")), proxy)
    if token and wanted is not False:
        attrs[credentials.TOKEN] = os.path.join(str(job.attribute("Iwd")), token)
    for command, other in (_KEYS, _KEYS[::-1]):
        if job.has(command) and not job.has(other):
            job.fail(command, f"this needs {other} too")
    return attrs


def worker_clauses(batch: Batch) -> list[str]:
    """All jobs of a batch ask for what any of them needs. One URL stands for all of its kind."""
    columns, samples = batch.columns, list[Attrs]()
    for name in urls.URL_ATTRIBUTES:
        texts = [text for text in columns.get(name) if type(text) is str and "://" in text]
        kinds = {}
        for found in (each for text in texts for each in urls.find_urls(name, text)):
            url = found["url"]
            is_secret = ("?" in url or "@" in url) and credentials.is_secret(url)
            kinds[url.partition("://")[0], is_secret] = found[0]
        samples += ({name: text} for text in kinds.values())
    for name in (urls.PLUGINS, *credentials.CREDENTIAL_FILES):
        samples += ({name: value} for value in islice(filter(None, columns.get(name)), 1))
    ads = (
        ClassAd({urls.PLUGINS: own} | sample)
        for own in dict.fromkeys(columns.get(urls.PLUGINS))
        for sample in samples
    )
    return sorted({clause for ad in ads for clause in credentials.worker_clauses(ad)})


def review_urls(batch: Batch, notes: Notes) -> None:
    for setting in batch.settings:
        name = setting.command.name
        if name in _INSTEAD and any(map(urls.is_url, _listed(setting))):
            notes.refuse(setting.place, f"{setting.name} cannot be a URL: {_INSTEAD[name]}")
        elif name in DESTINATIONS and not all(map(urls.is_url, filter(None, _values(setting)))):
            notes.refuse(setting.place, f"{setting.name} must be a URL, such as s3://bucket/path")
        elif name in _TAKING_URLS and "://" in "".join(setting.texts):
            _review(batch, setting, notes)


def _review(batch: Batch, setting: Setting, notes: Notes) -> None:
    name = setting.command.name
    for value in _values(setting)[:SAMPLE]:
        for found in urls.find_urls(_TAKING_URLS[name], value):
            if _has_broken_login(url := found["url"].strip()):
                cause = "in a URL's password, write / as %2F, ? as %3F and # as %23"
                notes.refuse(setting.place, f"{setting.name}: {cause}")
                return
            if fault := _fault(name, url):
                notes.refuse(setting.place, f"{setting.name}: {urls.redacted(url)} {fault}")
                return
    is_in_place = any(map(runs_in_place, batch.distinct_ads(IN_PLACE_ATTRIBUTES)))
    if is_in_place and name in (*_STREAMS, *DESTINATIONS):
        cause = "a job in its submit directory transfers nothing. Add should_transfer_files = YES"
        if batch.is_local:
            cause = "a job on this machine transfers nothing. Have its program move the file"
        notes.refuse(setting.place, f"{setting.name} cannot be a URL: {cause}")
    for stream in ("output", "error"):
        streaming = batch.setting(f"stream_{stream}")
        if streaming and any(streaming.values) and name in (stream, "output_destination"):
            cause = f"{stream} goes to its URL when the job ends. Use condor_tail meanwhile"
            notes.warn(streaming.place, f"{streaming.name} has no effect: {cause}")


def _has_broken_login(url: str) -> bool:
    """As in `https://me:pass/word@host`, whose password would be taken for a port and a path."""
    _, scheme, rest = urls.split_scheme(url)
    return scheme in urls.BUILT_IN and bool(re.match(_BROKEN_LOGIN, rest))


def _fault(command: str, url: str) -> str:
    _, scheme, rest = urls.split_scheme(url)
    host = rest.partition("/")[0]
    if scheme == "file" and host not in ("", "localhost"):
        return "names a host. A path on the worker has three slashes, as in file:///data/a"
    if scheme in urls.BUILT_IN and scheme != "file" and not host:
        return "names no bucket" if scheme == "s3" else "names no host"
    if scheme == "s3" and "@" in host:
        return f"must have no key in it: use {' and '.join(_KEYS)}"
    is_input = command == "input" or _TAKING_URLS[command] == "TransferInput"
    if is_input and "$$(" in url:
        return "cannot have $$(): a job's inputs are settled before it is matched"
    if urls.has_fragment(url) and not is_input:
        return "has a #, after which nothing would reach the server. Write it as %23"
    needs_name = command not in (*DESTINATIONS, "transfer_output_remaps")
    if needs_name and not (urls.last_name(url) and ("/" in rest or scheme not in urls.BUILT_IN)):
        return "must end in a file's name"
    return ""


def _values(setting: Setting) -> list[str]:
    return [value for value in dict.fromkeys(setting.values) if isinstance(value, str)]


def _listed(setting: Setting) -> list[str]:
    texts = ",".join(setting.texts)
    return [entry.strip(' "') for entry in texts.split(",")] if "://" in texts else []
