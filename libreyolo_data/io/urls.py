"""URLs, the secrets in them, and going up and down from one that may end in a query."""

import re
from typing import NamedTuple

from ..errors import LOGIN
from ..errors import URL_SECRETS as URL_SECRETS

# fsspec chains its own schemes with `::`. One letter would be a drive.
_SCHEME = re.compile(r"(?:[a-z]+::)*[a-z][a-z0-9+]+://", re.IGNORECASE)
_SIGNED = ("http", "https", "az", "abfs", "abfss")  # elsewhere, `?` is a character of a file's name
_SPACE = re.compile(r"\s")
# Each service's signature: the parameters that show it, and all that belong to it. They choose no file.
_SIGNATURES = (
    ({"X-Amz-Signature"}, "X-Amz-.*"),
    ({"X-Goog-Signature"}, "X-Goog-.*"),
    ({"Signature", "AWSAccessKeyId"}, "Signature|AWSAccessKeyId|Expires|x-amz-security-token"),
    ({"Signature", "GoogleAccessId"}, "Signature|GoogleAccessId|Expires"),
    ({"Signature", "Key-Pair-Id"}, "Signature|Key-Pair-Id|Expires|Policy"),  # CloudFront
    ({"sig", "sv"}, "sig|sv|se|st|sp|sr|ss|srt|si|sip|spr|sk(oid|tid|t|e|s|v)"),  # Azure
)
_ESCAPES = str.maketrans({"/": "%2F", "?": "%3F", "#": "%23"})

UNLISTED_FOLDER = (
    "cannot be listed: access is denied, or the server has no index page for it. Check the credentials in "
    "`storage_options`, and that the server lists this folder."
)


class Secrets(NamedTuple):
    """The parts of a URL that may let one in, each with its separator."""

    login: str = ""  # such as `user:password@`
    query: str = ""  # such as `?token=1`

    def without_signature(self) -> "Secrets":
        """Return those that may choose a file. Two URLs that differ only in the rest name the same one."""
        parameters = [(each.partition("=")[0], each) for each in self.query[1:].split("&")]
        names = {name for name, _ in parameters}
        for signs, members in _SIGNATURES:
            if signs <= names:
                rest = "&".join(each for name, each in parameters if not re.fullmatch(members, name))
                return Secrets(self.login, f"?{rest}" if rest else "")
        return self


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
    # In a message a space ends a URL, but here it is part of one.
    found = LOGIN.match(_SPACE.sub("_", f"{scheme}://{rest}"), len(f"{scheme}://"))
    login = rest[: len(found[0])] if found else ""
    rest = rest.removeprefix(login)
    query = ""
    if scheme.rpartition("::")[2] in _SIGNED:
        rest, mark, parameters = rest.partition("?")
        query = mark + parameters
    return f"{scheme}://{rest}", Secrets(login.translate(_ESCAPES), query)


def without_secrets(text: str) -> str:
    """Return a URL without its login and query. Anything else is returned as it is."""
    return split_secrets(text)[0] if is_url(text) else text


def with_secrets(url: str, secrets: Secrets) -> str:
    """Undo `split_secrets`."""
    return url.replace("://", f"://{secrets.login}", 1) + secrets.query


def _parts(url: str) -> tuple[str, str]:
    """Return a URL's place, without a slash at its end, and its query."""
    query = split_secrets(url)[1].query if "?" in url else ""
    return url.removesuffix(query).rstrip("/"), query


def plain(url: str) -> str:
    """Return `url` without a slash at the end of its path."""
    return "".join(_parts(url))


def child(url: str, name: str) -> str:
    """Return the URL of something in a folder."""
    place, query = _parts(url)
    return f"{place}/{name}{query}"


def parent_and_name(url: str) -> tuple[str, str]:
    """Undo `child`. The parent of a host or bucket is empty."""
    place, query = _parts(url)
    parent, _, name = place.rpartition("/")
    return "" if parent.endswith(":/") else parent + query, name
