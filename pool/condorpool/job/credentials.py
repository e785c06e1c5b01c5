"""The credentials that a job's ad refers to. The ad has their names, and never their content.

A file on the submitter's machine is named by its path. A URL with a login or a signature is named
by a reference, such as `secret-3`, which takes the place of its query.
"""

import os
import re

from condorpool.classad import ClassAd
from condorpool.job.urls import (
    BUILT_IN,
    OUTPUT_URL_ATTRIBUTES,
    PLUGINS,
    needed_schemes,
    split_query,
    split_scheme,
    urls_of,
)

ACCESS_KEY_ID, SECRET_ACCESS_KEY = "EC2AccessKeyId", "EC2SecretAccessKey"
SESSION_TOKEN, PROXY, TOKEN = "EC2SessionToken", "x509userproxy", "ScitokensFile"
S3_KEY_FILES = (ACCESS_KEY_ID, SECRET_ACCESS_KEY, SESSION_TOKEN)
CREDENTIAL_FILES = (*S3_KEY_FILES, PROXY, TOKEN)
"""The attributes that name a credential's file."""
MAX_CREDENTIAL = 256 << 10
"""Bytes."""
REFERENCE = "secret-"
HAS_DIRECT = "HasDirectTransfers"
"""In a slot's ad: its worker takes credentials, and does more than fetch open http(s) inputs."""

_SIGNED = r"(?i)[?&][^=&]*(sig|token|key|auth|credential|secret|passw)[^=&]*="


def credential_files(job: ClassAd) -> dict[str, str]:
    """The path that each of `CREDENTIAL_FILES` gives, if the job has it."""
    named = ((name, job.text(name)) for name in CREDENTIAL_FILES if job.get(name))
    return {name: os.path.join(job.text("Iwd"), path) for name, path in named if path}


def is_secret(url: str) -> bool:
    """Whether it has a login, or a query that looks like a signature or a token."""
    base, query = split_query(url)
    has_login = "@" in split_scheme(base)[2].partition("/")[0]
    return has_login or bool(re.search(_SIGNED, query))


def concealed(url: str, reference: str) -> str:
    start, _, rest = split_query(url)[0].partition("://")
    authority, slash, path = rest.partition("/")
    return f"{start}://{authority.rpartition('@')[2]}{slash}{path}?{reference}"


def reference_in(url: str) -> str:
    found = re.search(rf"\?({REFERENCE}\d+)$", url)
    return found[1] if found else ""


def revealed(url: str, original: str) -> str:
    """A concealed URL, or one below it, with the host, login and query of the original."""
    base, query = split_query(original)
    start, _, rest = base.partition("://")
    _, slash, path = url.rpartition("?")[0].partition("://")[2].partition("/")
    return f"{start}://{rest.partition('/')[0]}{slash}{path}{query}"


def references_of(job: ClassAd) -> list[str]:
    return list(filter(None, map(reference_in, urls_of(job))))


def worker_clauses(job: ClassAd) -> list[str]:
    """What the job's URLs, plugins and credentials add to its `Requirements`."""
    schemes = needed_schemes(job)
    is_plain = schemes <= {"http", "https"} and not (
        job.text(PLUGINS)
        or credential_files(job)
        or any(urls_of(job, ("In", *OUTPUT_URL_ATTRIBUTES)))
        or any(split_scheme(url)[0] or is_secret(url) or reference_in(url) for url in urls_of(job))
    )
    return ([] if is_plain else [f"(TARGET.{HAS_DIRECT})"]) + [
        f'stringListIMember("{scheme}", TARGET.HasFileTransferPluginMethods)'
        for scheme in sorted(schemes.difference(BUILT_IN))
    ]
