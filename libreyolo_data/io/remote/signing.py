"""AWS Signature Version 4, for a GET from S3 with no query. botocore's signer takes as long as the request."""

import functools
import hashlib
import hmac
from typing import Any

_NO_BODY = hashlib.sha256(b"").hexdigest()


def signed_headers(host: str, path: str, region: str, credentials: Any, time: str) -> dict[str, str]:
    """Return the headers that let a request in.

    Args:
        path: As it is sent, with its escapes.
        credentials: botocore's frozen credentials.
        time: In UTC, such as `20130524T000000Z`.
    """
    headers = {
        "host": host,
        "x-amz-content-sha256": _NO_BODY,
        "x-amz-date": time,
    }  # in the order of their names
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token
    names = ";".join(headers)
    lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
    request = hashlib.sha256(f"GET\n{path}\n\n{lines}\n{names}\n{_NO_BODY}".encode()).hexdigest()
    scope = f"{time[:8]}/{region}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{time}\n{scope}\n{request}"
    signature = hmac.new(_signing_key(credentials.secret_key, scope), text.encode(), "sha256").hexdigest()
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={credentials.access_key}/{scope}, SignedHeaders={names}, Signature={signature}"
    )
    return headers


@functools.lru_cache(16)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
