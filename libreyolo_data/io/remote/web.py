"""Single requests to web servers.

fsspec's own driver takes a server's error for a missing file, and does not notice when a range is ignored.
"""

import asyncio
import base64
import html
import re
import string
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit
from urllib.request import getproxies

import aiohttp
from yarl import URL

from ..file_names import is_image
from ..stores import MAX_READ_BYTES
from ..urls import child, origin_of, parent_and_name
from . import drivers
from .buffer import Piece
from .failures import Refused, http_date, status_error
from .folders import FOLDER, UNKNOWN, Entry, check_entry_count, tag_for

MAX_BYTES_WITHOUT_RANGES = 256 << 20
_MAX_INDEX_BYTES = 256 << 20
_REQUEST_OPTIONS = ("auth", "cookies", "params", "proxy", "proxy_auth", "ssl")
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.IGNORECASE)
_INDEX_TITLE = re.compile(rb"<title>\s*(Index of|Directory listing)", re.IGNORECASE)
_AMBIGUOUS = re.compile(r"%[0-9a-fA-F]{2}|\?")
_LONE_PERCENT = re.compile(r"%(?![0-9a-fA-F]{2})")
_SENT_IN_A_PATH = "%/:@!$&'()*+,;="
_SENT_IN_A_QUERY = string.punctuation.replace("#", "")
_SETTLED_SECONDS = 2  # a file that is younger can change again and keep its date (RFC 9110, 8.8.2.2)
_TICK_SECONDS = 1.1  # after which a server's clock shows another date

_WEB_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|title|meta|script|form|div|h1)[\s>]", re.IGNORECASE
)
_PASSWORD_FIELD = re.compile(rb"""type=["']?password""", re.IGNORECASE)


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
    """Return what a GET has brought, having checked that it is what was asked for. Its entry has only a size."""
    if response.status == 416 and start == 0:  # an empty file has no first byte
        return Piece(0, b"", Entry(0))
    if response.status == 200:
        data = await _read_body(response, max(stop - start, MAX_BYTES_WITHOUT_RANGES))
        return Piece(0, data, Entry(len(data)))
    if response.status != 206:
        raise status_error(response.status, response.headers)
    given = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if not given:
        raise Refused("the server sent part of it without saying which")
    piece = Piece(int(given[1]), await _read_body(response, stop - start), Entry(int(given[3])))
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


class _ExactRequest(aiohttp.ClientRequest):
    """Escapes only what cannot be sent. aiohttp would also undo escapes, which breaks a signature."""

    def __init__(self, method: str, url: URL, **options: Any) -> None:
        path = quote(_LONE_PERCENT.sub("%25", url.raw_path), _SENT_IN_A_PATH, errors="surrogateescape")
        query = quote(url.raw_query_string, _SENT_IN_A_QUERY, errors="surrogateescape")
        exact = URL.build(
            scheme=url.scheme, authority=url.raw_authority, path=path, query_string=query, encoded=True
        )
        super().__init__(method, exact, **options)


class WebDriver:
    """The `Driver` for http and https. A folder is listed by the links on its index page."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.has_ranges = True
        self.start_afresh()
        exact = {"request_class": _ExactRequest, "requote_redirect_url": False}
        session_options = {"trust_env": bool(getproxies()), **exact, **options.get("client_kwargs", {})}
        self._session = new_session(**session_options)
        self._options = {name: options[name] for name in _REQUEST_OPTIONS if name in options}
        self._headers = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        if type(options.get("auth")) in (tuple, list):  # aiohttp's own `BasicAuth` is a kind of tuple
            self._headers["Authorization"] = _basic_authorization(self._options.pop("auth"))

    def _request(self, method: str, url: str, headers: Mapping[str, str], decodes: bool = False) -> Any:
        """Begin a request. With `decodes`, the body comes without its `Content-Encoding`."""
        origin = origin_of(url.partition("?")[0])
        target = url.removeprefix(origin).replace("#", "%23")
        address = URL(str(URL(origin)) + target, encoded=True)
        headers = {**self._headers, **headers}
        return self._session.request(
            method, address, headers=headers, auto_decompress=decodes, **self._options
        )

    async def list(self, url: str) -> dict[str, Entry] | None:
        async with self._request("GET", child(url, ""), {}, decodes=True) as response:
            if response.status in (400, 403, 404, 405):
                return None
            if response.status != 200:
                raise status_error(response.status, response.headers)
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
            is_file = response.status == 200 and response.content_length and not _is_encoded(url, response)
            if is_file or response.status == 404 or response.url.path.endswith("/"):
                return self._entry_of(response, response.content_length)
        # A signed URL is good for GET alone, and some servers know no HEAD.
        async with self._request("GET", url, {"Range": "bytes=0-0"}) as response:
            if response.url.path.endswith("/"):
                return self._entry_of(response, 0)
            return (await self._piece(url, response, 0, 1)).entry

    async def fetch(self, url: str, start: int, stop: int, listed: Entry) -> Piece:
        header = range_header(start, stop, listed.size)
        async with self._request("GET", url, header) as response:
            if start and response.status == 200:
                self.has_ranges = False
            name = parent_and_name(url)[1]
            if response.status == 404 and is_image(name):  # servers also answer so when a login has run out
                raise Refused("the server answered with status 404, so it is gone or access is denied")
            piece = await self._piece(url, response, start, stop)
        check_is_the_file(name, response.content_type, piece)
        if listed.size == piece.entry.size and not listed.agrees_with(piece.entry):
            return piece._replace(entry=await self._second_look(url, listed, piece.entry))
        return piece

    async def _second_look(self, url: str, listed: Entry, read: Entry) -> Entry:
        """Return the entry of a file that seems to have changed, less the facts that mean nothing here.

        Some servers tag a file differently for HEAD and GET. Some give each answer a new tag, or the present time.
        """
        first = await self.info(url)
        if listed.agrees_with(first):
            return first
        await asyncio.sleep(_TICK_SECONDS)
        second = await self.info(url)
        if first.size != second.size:
            return second
        if len({read.tag, first.tag, second.tag}) == 3:
            self._has_steady_tags = False
            second = second._replace(tag=0)
        if not listed.is_sure and first.modified != second.modified:
            self._has_steady_dates = False
            second = second._replace(modified=0)
        return second

    def _entry_of(self, response: aiohttp.ClientResponse, size: int) -> Entry:
        if response.url.path.endswith("/") and response.status in (200, 206, 403, 404):
            return FOLDER  # servers redirect a folder to its name with a slash, even if they do not list it
        if response.status not in (200, 206, 416):
            raise status_error(response.status, response.headers)
        etag = _etag_of(response) if self._has_steady_tags else ""
        modified = http_date(response.headers.get("Last-Modified", "")) if self._has_steady_dates else 0
        now = http_date(response.headers.get("Date", ""))
        if not modified:
            is_sure = etag != "" and not etag.startswith("W/")
        elif now:  # many servers make their ETag of the date, so it is no surer
            is_sure = now - modified >= _SETTLED_SECONDS
        else:
            is_sure = drivers.is_long_past(modified)
        return Entry(size, tag_for(etag), modified * drivers.MICROSECONDS, is_sure)

    async def _piece(self, url: str, response: aiohttp.ClientResponse, start: int, stop: int) -> Piece:
        """Return what a GET has brought, with what its headers say of the file."""
        if response.status in (200, 206) and _is_encoded(url, response):
            response.close()
            return await self._decoded(url)
        piece = await read_piece(response, start, stop)
        if response.status == 200 and not has_stated_end(response):
            await self._check_is_whole(url, piece)
        return piece._replace(entry=self._entry_of(response, piece.entry.size))

    async def _decoded(self, url: str) -> Piece:
        """Return all of a file that comes compressed. Its length and its ranges count the compressed bytes."""
        async with self._request("GET", url, {}, decodes=True) as response:
            if response.status != 200:
                raise status_error(response.status, response.headers)
            data = await _read_body(response, MAX_READ_BYTES)
        piece = Piece(0, data, self._entry_of(response, len(data)))
        if not has_stated_end(response):
            await self._check_is_whole(url, piece)
        return piece

    async def _check_is_whole(self, url: str, piece: Piece) -> None:
        """Raise unless a body of no stated length agrees with HEAD, or else with a second GET."""
        async with self._request("HEAD", url, {}) as head:
            has_size = head.status == 200 and "Content-Encoding" not in head.headers
            size = head.content_length if has_size else None
        if size:
            is_whole = size == len(piece.data)
        else:
            async with self._request("GET", url, {}, decodes=_may_be_encoded(url)) as again:
                is_whole = (await read_piece(again, 0, len(piece.data))).data == piece.data
        if not is_whole:
            raise ConnectionError(f"the answer was cut off; {len(piece.data):,} bytes came")

    def start_afresh(self) -> None:
        self._has_steady_tags = True
        self._has_steady_dates = True

    async def close(self) -> None:
        await self._session.close()


def _basic_authorization(auth: Any) -> str:
    if len(auth) != 2 or not all(isinstance(each, str) for each in auth):
        raise ValueError('`auth` must be two strings, as in ("user", "password")')
    return "Basic " + base64.b64encode(":".join(auth).encode()).decode()


def _may_be_encoded(url: str) -> bool:
    """Whether a `Content-Encoding` is to be undone. Servers also state one for a file that is a gzip itself."""
    return not parent_and_name(url)[1].lower().endswith((".gz", ".tgz"))


def _is_encoded(url: str, response: aiohttp.ClientResponse) -> bool:
    encoding = response.headers.get("Content-Encoding", "").lower()
    return encoding in ("gzip", "deflate", "br", "zstd") and _may_be_encoded(url)


def _etag_of(response: aiohttp.ClientResponse) -> str:
    """Return a file's ETag. The Hugging Face Hub states it as it redirects to a host that has other ones."""
    for answer in (*response.history, response):
        if "X-Linked-ETag" in answer.headers:
            return answer.headers["X-Linked-ETag"]
    return response.headers.get("ETag", "")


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


def has_stated_end(response: aiohttp.ClientResponse) -> bool:
    """Whether a body that is cut off would be noticed. Otherwise it just ends when the connection does."""
    is_chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
    return is_chunked or response.content_length is not None


def is_sign_in_page(url: str, response: aiohttp.ClientResponse, page: bytes) -> bool:
    """Whether the answer for a folder asks for a password, or comes from elsewhere. Its links are no files."""
    parent, name = parent_and_name(url)
    arrived_at = response.url.path.rstrip("/").rpartition("/")[2]
    was_sent_away = bool(parent and response.history) and arrived_at != unquote(name)
    return was_sent_away or _PASSWORD_FIELD.search(page) is not None


def check_is_the_file(name: str, content_type: str, piece: Piece) -> None:
    """Raise if a web page has come in place of the file `name`, or nothing in place of an image."""
    if is_image(name) and piece.entry.size == 0:
        raise ConnectionError("the server sent an empty body in place of the image")
    # A page that was saved under an image's name is served as an image. That is a bad file, not a failed read.
    if piece.start or content_type.startswith("image/") or name.lower().endswith((".html", ".htm")):
        return
    is_markup_for_an_image = is_image(name) and piece.data[:256].lstrip().startswith(b"<")
    if is_markup_for_an_image or _WEB_PAGE.match(piece.data):
        raise ConnectionError("the server sent a web page, such as one for signing in, in place of the file")
