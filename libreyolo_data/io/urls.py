"""URLs, and the secrets in them."""

import re
from typing import NamedTuple

# fsspec chains its own schemes with `::`. One letter would be a drive.
_SCHEME = re.compile(r"(?:[a-z]+::)*[a-z][a-z0-9+]+://", re.IGNORECASE)
URL_SECRETS = re.compile(r"(?<=://)[^/]*@|\?.*")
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


def is_url(text: str) -> bool:
    """Whether `text` is a URL, and no path."""
    return _SCHEME.match(text) is not None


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
    return split_secrets(text)[0] if is_url(text) else text


def with_secrets(url: str, secrets: Secrets) -> str:
    """Undo `split_secrets`."""
    return url.replace("://", f"://{secrets.login}", 1) + secrets.query
