"""Fetching one URL to one file, with progress, resuming and retries."""

import os
import sys
import time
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
from ..io.storage import digest, require_space

ATTEMPTS = 5  # in a row without progress
FIRST_PAUSE = 1.0  # seconds; doubles with each attempt
_TIMEOUT = 30
_CHUNK = 1 << 16


def file_name(url: str) -> str:
    """Return a safe name for what `url` serves."""
    return os.path.basename(unquote(urlsplit(url).path).replace("\\", "/")).lstrip(".") or "download"


def fetch(url: str, target: Path, scratch: Path) -> None:
    """Download `url` to `target`, which appears only when whole. `scratch` keeps what a later call resumes."""
    scratch.mkdir(parents=True, exist_ok=True)
    part = scratch / f"{digest(url)}.part"
    part.touch()
    failures, furthest = 0, part.stat().st_size
    while True:
        try:
            _attempt(url, part)
            break
        except requests.RequestException as error:
            status = 500 if error.response is None else error.response.status_code
            failures = 1 if part.stat().st_size > furthest else failures + 1
            furthest = max(furthest, part.stat().st_size)
            if status < 500 and status not in (408, 416, 429):
                raise DownloadError(f"{url} could not be downloaded ({error}).") from error
            if failures >= ATTEMPTS:
                raise DownloadError(
                    f"{url} could not be downloaded ({error}). Opening it again resumes."
                ) from error
            time.sleep(FIRST_PAUSE * 2 ** (failures - 1))
    target.parent.mkdir(parents=True, exist_ok=True)
    part.replace(target)
    part.with_suffix(".version").unlink(missing_ok=True)


def _version(response: requests.Response) -> str:
    """Return what `If-Range` can name this file by, or "" if it cannot be resumed."""
    if response.headers.get("Content-Encoding", "identity") != "identity":
        return ""  # a range counts encoded bytes, and we keep decoded ones
    tag = response.headers.get("ETag", "")
    is_strong = tag and not tag.startswith("W/")  # a weak tag never matches
    return tag if is_strong else response.headers.get("Last-Modified", "")


def _attempt(url: str, part: Path) -> None:
    have, version = part.stat().st_size, part.with_suffix(".version")
    headers = {"Accept-Encoding": "identity"}
    if have and version.exists() and version.read_text():  # the rest only if it is still the same file
        headers |= {"Range": f"bytes={have}-", "If-Range": version.read_text()}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        is_rest = response.status_code == 206 and response.headers.get("Content-Range", "").startswith(
            f"bytes {have}-"
        )
        if response.status_code in (206, 416) and not is_rest:
            version.unlink(missing_ok=True)
            raise requests.ConnectionError("the server sent another range than was asked for")
        response.raise_for_status()
        have, size = have if is_rest else 0, int(response.headers.get("Content-Length", 0))
        require_space(part.parent, size, url)
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            DownloadColumn(),
            TransferSpeedColumn(),
            TimeRemainingColumn(),
        )
        with (
            open(part, "ab" if is_rest else "wb") as file,
            Progress(*columns, console=Console(file=sys.stderr)) as bar,
        ):
            if not is_rest:
                version.write_text(_version(response))
            task = bar.add_task(
                ascii(file_name(url))[1:-1], total=have + size if size else None, completed=have
            )
            for chunk in response.iter_content(_CHUNK):
                bar.advance(task, file.write(chunk))
