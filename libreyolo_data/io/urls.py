"""URLs among paths.

A description holds `Path`s, which would spoil `s3://bucket/a`. So while a dataset is being opened, a URL is held
as `/s3:/bucket/a`, which joins, splits and normalises like any absolute path. `errors.shown` turns it back.
"""

import re
from typing import NamedTuple

from ..errors import SCHEME

# A URL as it is written, as it is held, or as `Path` leaves it.
_ANY_FORM = re.compile(rf"/?({SCHEME}):(?:/+|$)")
_WRITTEN = re.compile(rf"{SCHEME}://", re.IGNORECASE)
_WEB = ("http", "https")
_SIGNED = (*_WEB, "az", "abfs", "abfss")  # elsewhere, `?` is a character of a file's name
# A password that holds `/`, `?` or `#`. It is told from a host's port by not being a number.
_LOOSE_LOGIN = re.compile(r"[^/:@?\[]*:(?!\d+(?:[/?#]|$))[^@]*@")
_ESCAPES = str.maketrans({"/": "%2F", "?": "%3F", "#": "%23"})

UNLISTED_FOLDER = (
    "cannot be listed: access is denied, or the server has no index page for it. Check the credentials in "
    "`storage_options`, and that the server lists this folder."
)


class Secrets(NamedTuple):
    """The parts of a URL that may let one in, each with its separator."""

    login: str = ""  # such as `user:password@`
    query: str = ""  # such as `?token=1`


def is_written_url(text: str) -> bool:
    """Whether something that a user wrote is a URL."""
    return _WRITTEN.match(text) is not None


def is_url(path: str) -> bool:
    """Whether `path` is a URL, in any form."""
    return _ANY_FORM.match(path) is not None


def to_url(path: str) -> str:
    """Return the real URL that `path` stands for. A local path is returned as it is."""
    start = _ANY_FORM.match(path)
    return path if start is None else f"{start[1]}://{path[start.end() :]}"


def to_held(text: str) -> str:
    """Return the absolute path that stands for a URL. Anything else is returned as it is."""
    if not is_written_url(text):
        return text
    scheme, _, rest = text.partition("://")
    if scheme.lower() == "file":
        return rest
    return f"/{scheme.lower()}:/{rest.lstrip('/')}"


def origin_of(url: str) -> str:
    """Return the scheme of a URL with its host or bucket."""
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.partition('/')[0]}"


def split_secrets(url: str) -> tuple[str, Secrets]:
    """Return a URL that is safe to show and to store, and what was taken out of it."""
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    last_scheme = scheme.rpartition("::")[2]
    if last_scheme not in ("file", "local") and (loose := _LOOSE_LOGIN.match(rest)):
        rest = loose[0].translate(_ESCAPES) + rest[loose.end() :]
    query = ""
    if last_scheme in _SIGNED:
        rest, mark, parameters = rest.partition("?")
        query = mark + parameters
    user, mark, _ = rest.partition("/")[0].rpartition("@")
    # A name with no password is a token on the web, and elsewhere an account or a container.
    login = user + mark if ":" in user or last_scheme in _WEB else ""
    return f"{scheme}://{rest.removeprefix(login)}", Secrets(login, query)


def without_secrets(text: str) -> str:
    """Return a URL without its login and query. Anything else is returned as it is."""
    return split_secrets(text)[0] if is_written_url(text) else text


def with_secrets(url: str, secrets: Secrets) -> str:
    """Undo `split_secrets`."""
    return url.replace("://", f"://{secrets.login}", 1) + secrets.query
