"""URLs among a job's files: which the job has, and how they are joined and shown."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from condorpool.classad import ClassAd

BUILT_IN = ("file", "http", "https", "s3")
"""The schemes that a worker transfers without a plugin."""
OUTPUT_URL_ATTRIBUTES = (
    *("Out", "Err", "TransferOutputRemaps"),
    *("OutputDestination", "CheckpointDestination"),
)
URL_ATTRIBUTES = ("In", "TransferInput", *OUTPUT_URL_ATTRIBUTES)
"""Where a job may name URLs."""
PLUGINS = "TransferPlugins"
"""The job's own plugins: `scheme, scheme = program; scheme = program`."""

_START = r"(?:([\w.+-]+)\+)?([A-Za-z][A-Za-z0-9.-]*)://"
_IN_A_LIST = {
    "TransferInput": rf"(^|,)(\s*)(?P<url>{_START}[^,]*)",
    "TransferOutputRemaps": rf"(^|;)((?:\\.|[^\\;=])*=\s*)(?P<url>{_START}(?:\\.|[^\\;])*)",
}
_WITHOUT_QUERY = ("file", "s3")
"""In these, `?` and `#` are parts of the name."""
_LOGIN = r"(?<=://)[^\s/?]*@(?!sha\d+:)"
_QUERY = r"(://[^\s?]*)(\?[^\s\"']*[^\s\"':.])?"
"""It matches without a query too, or a list of URLs would be searched to its end from each."""


def is_url(entry: str) -> bool:
    return "://" in entry and bool(re.match(_START, entry))


def split_scheme(url: str) -> tuple[str, str, str]:
    """`NAME+https://rest` gives the credential's name, the scheme in lower case, and the rest."""
    found = re.match(_START, url)
    assert found
    return found[1] or "", found[2].lower(), url[found.end() :]


def scheme_of(url: str) -> str:
    return split_scheme(url)[1]


def split_query(url: str) -> tuple[str, str]:
    """The query keeps its question mark."""
    base, mark, query = url.partition("?")
    return (url, "") if scheme_of(url) in _WITHOUT_QUERY else (base, mark + query)


def last_name(url: str) -> str:
    """What the file at a URL is called in a sandbox."""
    path = url if scheme_of(url) in _WITHOUT_QUERY else re.split("[?#]", url)[0]
    return path.rpartition("/")[2]


def has_fragment(url: str) -> bool:
    """Whether its server would be sent only what comes before a `#`."""
    return "#" in url and scheme_of(url) in ("http", "https")


def joined(url: str, path: str) -> str:
    """The URL of a file below another URL. S3 and plugins take a name as it is."""
    from urllib.parse import quote

    base, query = split_query(url)
    name = quote(os.fsencode(path)) if scheme_of(url) in ("file", "http", "https") else path
    return f"{base.removesuffix('/')}/{name}{query}"


def redacted(text: str) -> str:
    """The text without the logins and queries of its URLs, which may be credentials."""
    if "://" not in text:
        return text
    if "@" in text:
        text = re.sub(_LOGIN, "", text)
    if "?" in text:
        text = re.sub(_QUERY, lambda found: f"{found[1]}?..." if found[2] else found[0], text)
    return text


def find_urls(attribute: str, text: str) -> Iterator[re.Match[str]]:
    """Each URL in an attribute's value, as the group `url`, which may end in spaces."""
    return re.finditer(_IN_A_LIST.get(attribute, rf"^(?P<url>{_START}.*)"), text)


def urls_of(job: ClassAd, attributes: tuple[str, ...] = URL_ATTRIBUTES) -> Iterator[str]:
    for attribute in attributes:
        if "://" in (text := job.text(attribute)):
            yield from (found["url"].strip() for found in find_urls(attribute, text))


def own_plugins(text: str) -> dict[str, str]:
    """The program for each scheme. Raises `ValueError` if this is no value of `PLUGINS`."""
    programs: dict[str, str] = {}
    for entry in filter(str.strip, text.split(";")):
        schemes, program = entry.split("=", 1)
        if not (names := schemes.lower().replace(",", " ").split()) or not program.strip():
            raise ValueError(entry)
        programs |= dict.fromkeys(names, program.strip())
    return programs


def needed_schemes(job: ClassAd) -> set[str]:
    """Those that its worker must have."""
    schemes = set(map(scheme_of, urls_of(job)))
    with suppress(ValueError):
        schemes -= own_plugins(job.text(PLUGINS)).keys()
    return schemes
