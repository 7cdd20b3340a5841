"""Fetching one URL to one file, with progress, resuming and retries."""

import os
import sys
import time
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)

from ..errors import DownloadError
from ..io.file_names import can_name_a_file
from ..io.storage import digest, require_space
from ..io.text import escaped

ATTEMPTS = 5  # in a row without progress
FIRST_PAUSE = 1.0  # seconds; doubles with each attempt
_TIMEOUT = 30
_CHUNK = 1 << 16
_PASSING_CLIENT_ERRORS = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE,
    HTTPStatus.TOO_MANY_REQUESTS,
)


def file_name(url: str) -> str:
    """Return a safe name for what `url` serves."""
    path = unquote(urlsplit(url).path).replace("\\", "/")
    name = os.path.basename(path).lstrip(".")
    return name if can_name_a_file(name) else "download"


def fetch(url: str, target: Path, scratch: Path) -> None:
    """Download `url` to `target`, which appears only when whole. `scratch` keeps what a later call resumes."""
    scratch.mkdir(parents=True, exist_ok=True)
    part = scratch / f"{digest(url)}.part"
    part.touch()
    _fetch_with_retries(url, part)
    target.parent.mkdir(parents=True, exist_ok=True)
    part.replace(target)
    _version_file(part).unlink(missing_ok=True)


def _fetch_with_retries(url: str, part: Path) -> None:
    failures = 0  # in a row without progress
    furthest = part.stat().st_size
    while True:
        try:
            _attempt(url, part)
            return
        except requests.RequestException as error:
            if not _is_worth_retrying(error):
                raise DownloadError(f"{url} could not be downloaded ({error}).") from error
            size = part.stat().st_size
            if size > furthest:
                furthest = size
                failures = 0
            failures += 1
            if failures >= ATTEMPTS:
                raise DownloadError(
                    f"{url} could not be downloaded ({error}). Opening it again resumes."
                ) from error
            time.sleep(FIRST_PAUSE * 2 ** (failures - 1))


def _is_worth_retrying(error: requests.RequestException) -> bool:
    if error.response is None:  # the connection failed
        return True
    status = error.response.status_code
    return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _PASSING_CLIENT_ERRORS


def _version_file(part: Path) -> Path:
    """Return the file that holds the `_version` of what `part` is the start of."""
    return part.with_suffix(".version")


def _version(response: requests.Response) -> str:
    """Return what `If-Range` can name this file by, or "" if it cannot be resumed."""
    if response.headers.get("Content-Encoding", "identity") != "identity":
        return ""  # a range counts encoded bytes, and we keep decoded ones
    tag = response.headers.get("ETag", "")
    if tag and not tag.startswith("W/"):  # a weak tag never matches
        return tag
    return response.headers.get("Last-Modified", "")


def _attempt(url: str, part: Path) -> None:
    """Fetch the rest of `part`, or all of it if the server's file has changed or cannot be resumed."""
    offset = part.stat().st_size
    version_file = _version_file(part)
    version = version_file.read_text("utf-8") if version_file.exists() else ""
    headers = {"Accept-Encoding": "identity"}
    if offset and version:
        headers["Range"] = f"bytes={offset}-"
        headers["If-Range"] = version

    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        is_partial = response.status_code == HTTPStatus.PARTIAL_CONTENT
        is_rest = is_partial and response.headers.get("Content-Range", "").startswith(f"bytes {offset}-")
        is_range_refused = response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
        if is_range_refused or (is_partial and not is_rest):
            version_file.unlink(missing_ok=True)  # so that the next attempt starts over
            raise requests.ConnectionError("the server sent another range than was asked for")
        response.raise_for_status()
        response.raw.enforce_content_length = True  # urllib3 1 would take a body that is cut short as whole
        size = int(response.headers.get("Content-Length", 0))
        require_space(part.parent, size, url)

        with open(part, "ab" if is_rest else "wb") as file, _progress_bar() as bar:
            if not is_rest:
                # The old bytes are gone by now, so they can never pass for the start of the new version.
                version_file.write_text(_version(response), "utf-8")
                offset = 0
            total = offset + size if size else None
            task = bar.add_task(escaped(file_name(url)), total=total, completed=offset)
            for chunk in response.iter_content(_CHUNK):
                written = file.write(chunk)
                bar.advance(task, written)


def _progress_bar() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        DownloadColumn(),
        TransferSpeedColumn(),
        TimeRemainingColumn(),
        console=Console(file=sys.stderr),
    )
