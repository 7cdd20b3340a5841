"""What goes wrong with a server, and saying so without giving a secret away."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from ...errors import shown

LONGEST_WAIT = 300  # seconds that a server may ask for
_PUBLIC_OPTIONS = ("endpoint_url", "region_name", "project", "account_name", "profile", "addressing_style")
_SECRET_VARIABLE = re.compile(r"(AWS|AZURE|GOOGLE|HF|FSSPEC)_.*(KEY|SECRET|TOKEN|CONNECTION_STRING)")
_SHORTEST_SECRET = 4
_USED_UP = re.compile(r";\s*r=0\s*;\s*t=(\d+)")  # no requests remain, for that many seconds


class Refused(Exception):
    """A request failed in a way that another try would not mend."""


class Busy(ConnectionError):
    """The server asks to be left alone for some seconds."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


def status_error(status: int, headers: Mapping[str, str], code: str = "") -> Exception:
    """Return the error for an HTTP status that is no success. `code` is the server's own name for it."""
    message = f"the server answered with status {status} {code}".rstrip()
    if status in (404, 410):
        return FileNotFoundError(message)
    if status in (401, 403):
        return PermissionError(message)
    if status in (429, 503) and (seconds := _asked_wait(headers)):
        message += f", and asks for a wait of {seconds:,.0f} seconds"
        if seconds > LONGEST_WAIT:
            return Refused(f"{message}, which is past the limit of {LONGEST_WAIT}. Try again later")
        return Busy(message, seconds)
    if status >= 500 or status in (408, 429):
        return ConnectionError(message)
    return Refused(message)


def _asked_wait(headers: Mapping[str, str]) -> float:
    """Return the seconds of `Retry-After`, which is a count or a date, or of `RateLimit`; 0 without them."""
    if used_up := _USED_UP.search(headers.get("ratelimit", "")):  # as the Hugging Face Hub says it
        return float(used_up[1])
    value = headers.get("retry-after", "").strip()
    if value.isdecimal():
        return float(value)
    now = http_date(headers.get("date", "")) or time.time()
    return max(http_date(value) - now, 0)


def http_date(text: str) -> int:
    """Return a header's date in seconds since 1970; 0 if it is no date."""
    try:
        parts = parsedate_tz(text)
        return mktime_tz(parts) if parts else 0
    except (ValueError, OverflowError):
        return 0


def is_denial(error: Exception) -> bool:
    """Whether a driver says that the credentials do not allow a request. Few raise `PermissionError`."""
    response = getattr(error, "response", None)
    status = getattr(response, "status_code", None) or getattr(error, "code", None)
    return (
        isinstance(error, PermissionError)
        or status in (401, 403)
        or "Authentication" in type(error).__name__
        or str(error).startswith(("Forbidden: ", "530 "))  # from gcsfs, and from an FTP server
    )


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
    return shown(text)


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
