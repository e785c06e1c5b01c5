"""AWS Signature Version 4, for S3."""

import hashlib
import hmac
import time
from typing import NamedTuple
from urllib.parse import urlsplit


class Keys(NamedTuple):
    access_key_id: str
    secret_access_key: str
    session_token: str = ""


def signed_headers(
    keys: Keys, region: str, method: str, url: str, payload_hash: str, now: float
) -> dict[str, str]:
    """The URL's path and query must be encoded as S3 would encode them."""
    parts, moment = urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    headers = {"host": parts.netloc, "x-amz-content-sha256": payload_hash, "x-amz-date": moment}
    if keys.session_token:
        headers["x-amz-security-token"] = keys.session_token
    pairs = sorted(pair.partition("=")[::2] for pair in parts.query.split("&") if pair)
    names = ";".join(headers)
    request = (
        *(method, parts.path, "&".join(map("=".join, pairs))),
        *(f"{name}:{value}" for name, value in headers.items()),
        *("", names, payload_hash),
    )
    scope = f"{moment[:8]}/{region}/s3/aws4_request"
    digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
    signature = f"AWS4{keys.secret_access_key}".encode()
    for step in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{digest}"):
        signature = hmac.digest(signature, step.encode(), "sha256")
    credential = f"Credential={keys.access_key_id}/{scope}"
    fields = f"{credential}, SignedHeaders={names}, Signature={signature.hex()}"
    headers["authorization"] = f"AWS4-HMAC-SHA256 {fields}"
    return {name.title(): value for name, value in headers.items()}
