"""Calling a user's function again when its server, and not the image, is at fault."""

import re
import time
from collections.abc import Callable
from typing import Any

from ...errors import RemoteError, shown

PAUSES = (0.1, 0.4, 1.5)  # seconds before each further try
# The errors of requests, httpx, botocore and database drivers do not derive from Python's own.
_OUTAGE_NAME = re.compile("Timeout|Connect|OperationalError|IncompleteRead|gaierror")
_LONGEST_CHAIN = 8


def retried(function: Callable[[Any], Any], key: Any, position: int) -> Any:
    """Return `function(key)`. An outage that lasts raises `RemoteError`, so that no good sample is skipped."""
    pauses = iter(PAUSES)
    while True:
        try:
            return function(key)
        except Exception as error:
            if isinstance(error, RemoteError) or not _is_outage(error):
                raise
            pause = next(pauses, None)
            if pause is None:
                cause = f"failed {len(PAUSES) + 1} times, last with {shown(repr(error))}"
                raise RemoteError(
                    f"For record {position}, the read function {cause}. Check its server, and try again."
                ) from error
        time.sleep(pause)


def _is_outage(error: BaseException | None) -> bool:
    """Whether `error`, or one that led to it, is a timeout, a lost connection or a server's failure."""
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            break
        if any(_OUTAGE_NAME.search(kind.__name__) for kind in type(error).__mro__):
            return True
        response = getattr(error, "response", None)
        status = getattr(response, "status_code", None) or getattr(error, "status", None)
        if isinstance(status, int) and (status >= 500 or status in (408, 429)):
            return True
        error = error.__cause__ or error.__context__
    return False
