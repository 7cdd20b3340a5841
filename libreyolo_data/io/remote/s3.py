"""Single requests to S3.

botocore spends more time on a GET than decoding the image takes. So s3fs makes the first one to each bucket, which
settles its address, region and credentials, and the rest are copies of that, sent with aiohttp.

A GET is signed here, with AWS Signature Version 4, since botocore's signer takes as long as the request.
"""

import asyncio
import functools
import hashlib
import hmac
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
import s3fs
from botocore.exceptions import ClientError, NoCredentialsError  # type: ignore[import-untyped]
from botocore.utils import get_environ_proxies  # type: ignore[import-untyped]
from yarl import URL

from . import drivers
from .buffer import Piece
from .failures import status_error
from .folders import FOLDER, Entry, check_entry_count, tag_for
from .web import new_session, range_header, read_piece

_REGION = re.compile(r"AWS4-HMAC-SHA256 Credential=[^/]+/\d+/([^/]+)/s3/")
_UNUSUAL = (301, 307, 400, 401, 403)  # s3fs knows how to follow these, or else how to explain them

_NO_BODY = hashlib.sha256(b"").hexdigest()


class _Route(NamedTuple):
    """How to GET from one bucket."""

    prefix: str  # of each object's URL
    region: str | None  # None if requests are not signed
    credentials: Any


class S3Driver:
    """The `Driver` for s3."""

    has_ranges = True

    def __init__(self, options: Mapping[str, Any]) -> None:
        config = {"retries": {"total_max_attempts": 1}, "read_timeout": drivers.STALL_SECONDS}
        config |= options.get("config_kwargs", {})
        own = {"config_kwargs": config, "asynchronous": True, "skip_instance_cache": True}
        self._fs = s3fs.S3FileSystem(**{**options, **own})
        self._fs.retries = 1
        self._session = new_session(auto_decompress=False, cookie_jar=aiohttp.DummyCookieJar())
        self._routes: dict[str, _Route | None] = {}  # None where only s3fs will do
        self._first_requests: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._connecting = asyncio.Lock()
        has_own_transport = "verify" in options.get("client_kwargs", {}) or {"proxies", "client_cert"} & {
            *config
        }
        self._is_plain = not (has_own_transport or self._fs.req_kw)

    async def _call(self, method: str, bucket: str, **arguments: Any) -> Any:
        """Make one request through botocore."""
        client = await self._client(bucket)
        try:
            return await getattr(client, method)(Bucket=bucket, **self._fs.req_kw, **arguments)
        except NoCredentialsError:
            raise PermissionError('there are no credentials; a public bucket needs {"anon": True}') from None
        except ClientError as error:
            answer = error.response["ResponseMetadata"]
            # Some servers quote the request's signature in their message, so only the code is kept.
            code = error.response["Error"].get("Code", "")
            raise status_error(answer["HTTPStatusCode"], answer.get("HTTPHeaders", {}), code) from None

    async def _client(self, bucket: str) -> Any:
        async with self._connecting:
            await self._fs.set_session()
            return await self._fs.get_s3(bucket)

    async def list(self, url: str) -> dict[str, Entry] | None:
        bucket, key = _split(url)
        prefix = key + "/" if key else ""
        entries = {}
        arguments = {"Prefix": prefix, "Delimiter": "/"}
        while True:
            page = await self._call("list_objects_v2", bucket, **arguments)
            for each in page.get("CommonPrefixes", []):
                entries[each["Prefix"][len(prefix) : -1]] = FOLDER
            for each in page.get("Contents", []):
                entries.setdefault(each["Key"][len(prefix) :], _entry(each["Size"], each))
            check_entry_count(len(entries))
            if not page.get("IsTruncated"):
                entries.pop("", None)  # the object that consoles make to stand for a folder
                return entries
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    async def info(self, url: str) -> Entry:
        bucket, key = _split(url)
        if key:
            try:
                head = await self._call("head_object", bucket, Key=key)
                if head["ContentLength"]:
                    return _entry(head["ContentLength"], head)
            except (FileNotFoundError, PermissionError):
                head = None
        page = await self._call("list_objects_v2", bucket, Prefix=key + "/" if key else "", MaxKeys=1)
        if not key or page.get("Contents") or page.get("CommonPrefixes"):
            return FOLDER
        if head is None:
            raise FileNotFoundError
        return _entry(0, head)

    async def fetch(self, url: str, start: int, stop: int, listed: Entry) -> Piece:
        bucket, key = _split(url)
        header = range_header(start, stop, listed.size)
        if bucket not in self._routes:
            async with self._first_requests[bucket]:
                if bucket not in self._routes:
                    self._routes[bucket] = await self._find_route(bucket, key)
        route = self._routes[bucket]
        if route and (piece := await self._get(route, key, header, start, stop)):
            return piece
        answer = await self._call("get_object", bucket, Key=key, **header)
        async with answer["Body"]:
            data = await answer["Body"].read()
        self._routes[bucket] = None
        total = int(answer["ContentRange"].rpartition("/")[2]) if "ContentRange" in answer else len(data)
        return Piece(start if "ContentRange" in answer else 0, data, _entry(total, answer))

    async def _find_route(self, bucket: str, key: str) -> _Route | None:
        """Watch botocore ask about an object, and return how to do the like; None if that is not plain."""
        client = await self._client(bucket)
        ending = quote(key, safe="/~")
        sent = []

        def note(request: Any, **_: Any) -> None:
            if bucket in request.url and request.url.endswith(ending):
                sent.append(request)

        client.meta.events.register("before-send.s3.HeadObject", note)
        try:
            await self._call("head_object", bucket, Key=key)
        finally:
            client.meta.events.unregister("before-send.s3.HeadObject", note)
        if not sent or not self._is_plain or get_environ_proxies(sent[-1].url):
            return None
        request = sent[-1]  # any before it were redirected to the bucket's region
        prefix = request.url.removesuffix(ending)
        if "Authorization" not in request.headers:
            return _Route(prefix, None, None)
        region = _REGION.match(request.headers["Authorization"].decode())
        return _Route(prefix, region[1], client._get_credentials()) if region else None

    async def _get(
        self, route: _Route, key: str, header: dict[str, str], start: int, stop: int
    ) -> Piece | None:
        """Return a piece of an object, or None if s3fs has to take over."""
        url = URL(route.prefix + quote(key, safe="/~"), encoded=True)
        if route.region:
            credentials = await route.credentials.get_frozen_credentials()  # renewed before they expire
            now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            header = header | signed_headers(url.raw_authority, url.raw_path, route.region, credentials, now)
        try:
            async with self._session.get(url, headers=header, allow_redirects=False) as response:
                if response.status in _UNUSUAL:
                    return None
                piece = await read_piece(response, start, stop)
                return piece._replace(entry=_entry(piece.entry.size, response.headers))
        except aiohttp.ClientSSLError:  # botocore has certificates of its own
            return None

    def start_afresh(self) -> None:
        """It remembers nothing about files."""

    async def close(self) -> None:
        await self._session.close()
        if self._fs._s3 is not None:
            await self._fs._s3creator.__aexit__(None, None, None)


def _split(url: str) -> tuple[str, str]:
    """Return the bucket and the key."""
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def _entry(size: int, details: Mapping[str, Any]) -> Entry:
    tag = tag_for(details.get("ETag"))
    return Entry(size, tag, is_sure=tag != 0)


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
