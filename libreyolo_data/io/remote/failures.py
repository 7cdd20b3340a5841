"""What goes wrong with a server, and saying so without giving a secret away."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

_PUBLIC_OPTIONS = ("endpoint_url", "region_name", "project", "account_name", "profile", "addressing_style")
_SECRET_VARIABLE = re.compile(r"(AWS|AZURE|GOOGLE|HF|FSSPEC)_.*(KEY|SECRET|TOKEN|CONNECTION_STRING)")
_SHORTEST_SECRET = 4
_USER = re.compile(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+/)[^\s@]*@(?:[^/\s]*@)?|[^/\s]*@)")
_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")


class Refused(Exception):
    """A request failed in a way that another try would not mend."""


def status_error(status: int) -> Exception:
    """Return the error for an HTTP status that is no success."""
    message = f"the server answered with status {status}"
    if status in (404, 410):
        return FileNotFoundError(message)
    if status in (401, 403):
        return PermissionError(message)
    if status >= 500 or status in (408, 429):
        return ConnectionError(message)
    return Refused(message)


def is_misuse(error: Exception) -> bool:
    """Whether a driver objects to a URL or an option. An answer that cannot be decoded may just be cut off."""
    is_garbled = isinstance(error, json.JSONDecodeError | UnicodeDecodeError)
    return isinstance(error, TypeError | ValueError) and not is_garbled


def without_secrets(text: str, options: Mapping[str, Any]) -> str:
    """Return `text` without the credentials in its URLs, in `options` or in the environment."""
    secrets = list(_secrets(options))
    secrets += [value for name, value in os.environ.items() if _SECRET_VARIABLE.match(name)]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return _QUERY.sub("?***", _USER.sub("***@", text))


def _secrets(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            if name not in _PUBLIC_OPTIONS:
                yield from _secrets(inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets(inner)
    elif isinstance(value, str):
        yield value
        yield from value.split()[-1:]  # the token in "Bearer ..."
        yield from re.findall(r"=([^;&]{16,})", value)  # the keys in a connection string
