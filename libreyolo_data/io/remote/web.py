"""Single requests to web servers.

fsspec's own driver takes a server's error for a missing file, and does not notice when a range is ignored.
"""

import base64
import html
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit
from urllib.request import getproxies

import aiohttp

from ..file_names import is_image
from . import drivers
from .addresses import child, parent_and_name
from .failures import Refused, status_error
from .folders import FOLDER, UNKNOWN, Entry, check_entry_count, number_for
from .shelf import Piece
from .stand_ins import check_is_the_file, has_stated_end, is_sign_in_page

MAX_BYTES_WITHOUT_RANGES = 256 << 20
_MAX_INDEX_BYTES = 256 << 20
_REQUEST_OPTIONS = ("auth", "cookies", "params", "proxy", "proxy_auth", "ssl")
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.IGNORECASE)
_INDEX_TITLE = re.compile(rb"<title>\s*(Index of|Directory listing)", re.IGNORECASE)
_AMBIGUOUS = re.compile(r"%[0-9a-fA-F]{2}|\?")


def new_session(**options: Any) -> aiohttp.ClientSession:
    """Return a session that gives up on a stalled server, but not on a long download."""
    timeout = aiohttp.ClientTimeout(sock_connect=drivers.STALL_SECONDS, sock_read=drivers.STALL_SECONDS)
    defaults: dict[str, Any] = {
        "timeout": timeout,
        "connector": aiohttp.TCPConnector(limit=0),
        "read_bufsize": 1 << 20,
    }
    return aiohttp.ClientSession(**defaults | options)


def range_header(start: int, stop: int, size: int) -> dict[str, str]:
    """Return the header that asks for those offsets; none for a whole file."""
    is_whole = start == 0 and (size != UNKNOWN and stop >= size)
    return {} if is_whole else {"Range": f"bytes={start}-{stop - 1}"}


async def read_piece(response: aiohttp.ClientResponse, start: int, stop: int) -> Piece:
    """Return what a GET has brought, having checked that it is what was asked for."""
    if response.status == 416 and start == 0:  # an empty file has no first byte
        return Piece(0, b"", 0)
    if response.status == 200:
        data = await _read_body(response, max(stop - start, MAX_BYTES_WITHOUT_RANGES))
        return Piece(0, data, len(data))
    if response.status != 206:
        raise status_error(response.status)
    given = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if not given:
        raise Refused("the server sent part of it without saying which")
    piece = Piece(int(given[1]), await _read_body(response, stop - start), int(given[3]))
    if not piece.covers(start, stop):
        raise ConnectionError("the server sent less than was asked for")
    return piece


async def _read_body(response: aiohttp.ClientResponse, limit: int) -> bytes:
    chunks: list[bytes] = []
    size = 0
    while max(size, response.content_length or 0) <= limit:
        chunk = await response.content.readany()
        if not chunk:
            return b"".join(chunks)
        chunks.append(chunk)
        size += len(chunk)
    raise Refused(
        f"the server sends it only whole, and it is larger than the limit of {limit >> 20} MiB. Download it"
    )


class WebDriver:
    """The `Driver` for http and https. A folder is listed by the links on its index page."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.has_ranges = True
        self._session = new_session(**{"trust_env": bool(getproxies()), **options.get("client_kwargs", {})})
        self._options = {name: options[name] for name in _REQUEST_OPTIONS if name in options}
        self._headers = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        if type(options.get("auth")) in (tuple, list):  # aiohttp's own `BasicAuth` is a kind of tuple
            self._headers["Authorization"] = _basic_authorization(self._options.pop("auth"))

    def _request(self, method: str, url: str, headers: Mapping[str, str]) -> Any:
        address = url.replace("#", "%23")
        return self._session.request(method, address, headers={**self._headers, **headers}, **self._options)

    async def list(self, url: str) -> dict[str, Entry] | None:
        async with self._request("GET", child(url, ""), {}) as response:
            if response.status in (400, 403, 404, 405):
                return None
            if response.status != 200:
                raise status_error(response.status)
            if response.content_type != "text/html":
                return None
            page = await _read_body(response, _MAX_INDEX_BYTES)
        if not has_stated_end(response) and b"</html>" not in page.lower():
            raise ConnectionError("its index page has no stated length and no </html>, so it may be cut off")
        if is_sign_in_page(url, response, page):
            return None
        entries = _linked_entries(page.decode(errors="replace"), str(response.url))
        return (
            entries if entries or _INDEX_TITLE.search(page) else None
        )  # an empty folder, or another kind of page

    async def info(self, url: str) -> Entry:
        async with self._request("HEAD", url, {}) as response:
            is_file = response.status == 200 and response.content_length
            if is_file or response.status == 404 or response.url.path.endswith("/"):
                return _entry_of(response, response.content_length)
        # A signed URL is good for GET alone, and some servers know no HEAD.
        async with self._request("GET", url, {"Range": "bytes=0-0"}) as response:
            if response.url.path.endswith("/"):
                return _entry_of(response, 0)
            return _entry_of(response, (await self._checked_piece(url, response, 0, 1)).total)

    async def fetch(self, url: str, start: int, stop: int, size: int) -> Piece:
        header = range_header(start, stop, size)
        async with self._request("GET", url, header) as response:
            if start and response.status == 200:
                self.has_ranges = False
            name = parent_and_name(url)[1]
            if response.status == 404 and is_image(name):  # servers also answer so when a login has run out
                raise Refused("the server answered with status 404, so it is gone or access is denied")
            piece = await self._checked_piece(url, response, start, stop)
        check_is_the_file(name, response.content_type, piece)
        return piece

    async def _checked_piece(
        self, url: str, response: aiohttp.ClientResponse, start: int, stop: int
    ) -> Piece:
        """Return what a GET has brought. A body of no stated length must agree with HEAD, or a second GET."""
        piece = await read_piece(response, start, stop)
        if response.status != 200 or has_stated_end(response):
            return piece
        async with self._request("HEAD", url, {}) as head:
            has_size = head.status == 200 and "Content-Encoding" not in head.headers
            size = head.content_length if has_size else None
        if size:
            is_whole = size == piece.total
        else:
            async with self._request("GET", url, {}) as again:
                is_whole = await read_piece(again, start, stop) == piece
        if not is_whole:
            raise ConnectionError(f"the answer was cut off; {piece.total:,} bytes came")
        return piece

    async def close(self) -> None:
        await self._session.close()


def _basic_authorization(auth: Any) -> str:
    if len(auth) != 2 or not all(isinstance(each, str) for each in auth):
        raise ValueError('`auth` must be two strings, as in ("user", "password")')
    return "Basic " + base64.b64encode(":".join(auth).encode()).decode()


def _entry_of(response: aiohttp.ClientResponse, size: int) -> Entry:
    if response.url.path.endswith("/") and response.status in (200, 206, 403, 404):
        return FOLDER  # servers redirect a folder to its name with a slash, even if they do not list it
    if response.status not in (200, 206, 416):
        raise status_error(response.status)
    stamp = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
    return Entry(size, number_for(stamp))


def _linked_entries(page: str, url: str) -> dict[str, Entry]:
    """Return what an index page links to in its own folder."""
    folder = urlsplit(url)
    prefix = unquote(folder.path)
    entries = {}
    for link in _LINK.finditer(page):
        target = urlsplit(urljoin(url, html.unescape(link[2])))
        path = unquote(target.path)
        name = path.removeprefix(prefix).removesuffix("/")
        if target.netloc != folder.netloc or not path.startswith(prefix) or not name or "/" in name:
            continue
        if _AMBIGUOUS.search(name):  # in a URL, it would be taken for an escape or a query
            name = quote(name)
        entries[name] = FOLDER if path.endswith("/") else Entry()
        check_entry_count(len(entries))
    return entries
