"""What web servers and proxies send, with status 200, in place of what was asked for."""

import re
from urllib.parse import unquote

import aiohttp

from ..file_names import is_image
from .addresses import parent_and_name
from .shelf import Piece

_WEB_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|title|meta|script|form|div|h1)[\s>]", re.IGNORECASE
)
_PASSWORD_FIELD = re.compile(rb"""type=["']?password""", re.IGNORECASE)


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
