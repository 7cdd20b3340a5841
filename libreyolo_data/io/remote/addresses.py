"""Going up and down from a URL that may end in a query."""

from ..urls import split_secrets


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
