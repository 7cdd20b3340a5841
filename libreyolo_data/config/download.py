"""A dataset's `download` key: a URL, a list of steps, or a Python script. Fetching resumes and is retried.

Downloads are written to this machine's disk, so they are looked for there and not through a store.
"""

import builtins
import os
import shutil
import sys
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
import yaml
from msgspec import Struct
from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)

from ..errors import ArchiveError, ConfigError, DataWarning, DownloadError
from ..io.archives.contents import decompressed, is_archive, unpack
from ..io.file_names import can_name_a_file
from ..io.locations import Location, is_within
from ..io.storage import digest, locked, move_into, require_space
from ..io.text import escaped, read_text
from .description import Config

# Scripts import it by this name.
ASSETS_URL = "https://github.com/ultralytics/assets/releases/download/v0.0.0"
_HELPER_MODULES = ("ultralytics.utils", "libreyolo.data.utils")

ATTEMPTS = 5  # in a row without progress
FIRST_PAUSE = 1.0  # seconds; doubles with each attempt
_TIMEOUT = 30
_CHUNK = 1 << 16
_PASSING_CLIENT_ERRORS = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE,
    HTTPStatus.TOO_MANY_REQUESTS,
)


class DownloadStep(Struct, forbid_unknown_fields=True):
    """One download. Paths start at the dataset's root."""

    url: str
    provides: str | list[str]  # the step is done once any of these holds something
    into: str = "."
    splits: list[str] | None = None  # those that need it; by default all


def ensure(config: Config, split: str | None, allow_scripts: bool) -> None:
    """Fetch what `split` needs, or all splits if None, unless it is on disk. Only one process does the work."""
    value = config.get("download", str | list[DownloadStep])
    entries = [entry for name in ("train", "val") for entry in config.splits.get(name, ())]
    if isinstance(value, str) and not _is_url(value):
        _ensure_by_script(config, value, entries, allow_scripts)
        return
    steps = [DownloadStep(url=value.strip(), provides=entries)] if isinstance(value, str) else value
    for step in steps:
        if split is None or step.splits is None or split in step.splits:
            _run_step(config, step)


def fetch_missing(config: Config, base_url: str, folder: Location, names: Iterable[str]) -> None:
    """Fetch single files into `folder`."""
    for name in names:
        target = Path(folder, name)
        if target.exists():
            continue
        if file_name(name) != name:
            raise DownloadError(f"{config.source}: {name!r} is no plain file name, so it is not downloaded.")
        with locked(_lock_file(config.root)):
            if not target.exists():  # another process may have fetched it while this one waited
                fetch(f"{base_url.rstrip('/')}/{name}", target, _scratch(config.root))


def _is_url(value: str) -> bool:
    return value.strip().lower().startswith(("http://", "https://"))


def _scratch(dataset: Location) -> Path:
    """Return the folder in which a dataset's downloads lie until they are whole."""
    root = Path(dataset)
    name = f".{root.name}.download"
    if root.exists() and not os.access(root.parent, os.W_OK):
        return root / name
    # Beside the root, so that it is on the same disk and that all machines sharing it see one lock.
    return root.parent / name


def _lock_file(root: Location) -> Path:
    return _scratch(root).with_suffix(".lock")


def _is_present(root: Location | Path, entries: Sequence[str]) -> bool:
    """Whether any of the entries is a file, or a folder that holds something."""
    config = Config(Location(root), Location(root), keys={})
    for entry in entries:
        before_pattern = entry.partition("*")[0]
        path = Path(config.locate(before_pattern))
        if path.is_file() or (path.is_dir() and any(path.iterdir())):
            return True
    return False


def _run_step(config: Config, step: DownloadStep) -> None:
    provides = [step.provides] if isinstance(step.provides, str) else step.provides
    if not _is_url(step.url) or not is_within(config.locate(step.into), config.root):
        raise ConfigError(
            f"{config.source}: a download needs an http or https `url`, and an `into` inside the root."
        )
    scratch = _scratch(config.root)
    work = scratch / digest(step.url, step.into)
    ready = work / "ready"  # exists from when all is unpacked until all is in place, so a kill is made good
    if _is_present(config.root, provides) and not ready.exists():
        return
    with locked(_lock_file(config.root)):
        if not ready.exists():
            if _is_present(config.root, provides):
                return
            _stage(step, provides, work).rename(ready)
        move_into(ready, Path(config.root))
        shutil.rmtree(work)
        if not any(scratch.iterdir()):
            scratch.rmdir()


def _stage(step: DownloadStep, provides: list[str], work: Path) -> Path:
    """Return a folder that holds the download as the root should."""
    archive = work / "file" / file_name(step.url)
    tree = work / "tree"
    if not archive.exists():
        fetch(step.url, archive, work)
    shutil.rmtree(tree, ignore_errors=True)
    content = tree / step.into
    try:
        if is_archive(archive):
            unpack(archive, content)
        else:
            _check_whole(archive)
            move_into(archive, content / archive.name)
        wanted = [entry.removeprefix("../") for entry in provides]
        if wanted and not _is_present(tree, wanted):
            _unwrap(content, [os.path.relpath(tree / entry, content) for entry in wanted], work)
            if not _is_present(tree, wanted):
                raise DownloadError(f"{step.url} does not hold {' or '.join(provides)}.")
    except (ArchiveError, DownloadError) as error:
        shutil.rmtree(work)  # so that the next opening downloads it anew
        raise DownloadError(str(error)) from None
    return tree


def _check_whole(path: Path) -> None:
    """Raise if a compressed file is cut short. A server that gives no length leaves no other sign of that."""
    with path.open("rb") as file, decompressed(file, path.name) as stream:
        stream.seek(0, os.SEEK_END)


def _unwrap(content: Path, entries: list[str], work: Path) -> None:
    """Move up what the one folder of `content` that has `entries` holds. A README may lie beside that folder."""
    visible = [path for path in content.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    folders = [path for path in visible if path.is_dir()]
    if len(folders) > 1:
        folders = [folder for folder in folders if _is_present(folder, entries)]
    if len(folders) == 1:
        shutil.rmtree(work / "wrapper", ignore_errors=True)
        wrapper = folders[0].rename(work / "wrapper")
        move_into(content, wrapper)  # in this direction, so that the dataset's own files win
        shutil.rmtree(content)
        wrapper.rename(content)


def _ensure_by_script(config: Config, script: str, entries: list[str], is_allowed: bool) -> None:
    # This file exists while the script runs, so that one that was killed is run again.
    unfinished = _scratch(config.root).with_suffix(".script")

    def is_done() -> bool:
        return _is_present(config.root, entries) and not unfinished.exists()

    if is_done():
        return
    if not is_allowed:
        message = (
            f"{config.source}: the dataset is missing, and its download script runs only with "
            "allow_download_scripts=True."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
        return
    with locked(_lock_file(config.root)):
        if is_done():  # another process ran it while this one waited
            return
        unfinished.touch()
        run_script(config, script, _scratch(config.root))
        unfinished.unlink()


def run_script(config: Config, script: str, scratch: Path) -> None:
    """Run the download script of `config`. What it downloads lies in `scratch` until it is whole."""

    def download(
        urls: str | Iterable[str], dir: str | Path = ".", unzip: bool = True, delete: bool = True, **_: Any
    ) -> None:
        if isinstance(urls, str | Path):
            urls = [urls]
        for url in urls:
            _download_into(Path(dir).absolute(), str(url), scratch / digest(url), unzip, delete)

    helpers = {"download": download, "ASSETS_URL": ASSETS_URL}
    text = read_text(config.source, store=config.store)
    keys = yaml.safe_load(text.expandtabs(4))
    keys["path"] = str(config.root)
    script_globals = {
        "yaml": keys,
        "yaml_file": Path(config.source),
        "path": Path(config.root),
        "Path": Path,
        "os": os,
        "__builtins__": _builtins_that_import(helpers),
        **helpers,
    }
    exec(compile(script, f"{config.source} (download)", "exec"), script_globals)


def _builtins_that_import(helpers: dict[str, Any]) -> dict[str, Any]:
    """Return Python's builtins, except that importing only `helpers` from a trainer's package gives ours."""

    def import_module(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> Any:
        if name.startswith(_HELPER_MODULES) and fromlist and set(fromlist) <= set(helpers):
            return SimpleNamespace(**helpers)
        return __import__(name, globals, locals, fromlist, level)

    return vars(builtins) | {"__import__": import_module}


def _download_into(folder: Path, url: str, work: Path, unzip: bool, delete_archive: bool) -> None:
    file = work / file_name(url)
    tree = work / "tree"
    fetch(url, file, work)
    shutil.rmtree(tree, ignore_errors=True)
    is_unpacked = unzip and is_archive(file)
    if is_unpacked:
        unpack(file, tree)
        move_into(tree, folder)
    if not (is_unpacked and delete_archive):
        move_into(file, folder / file.name)
    shutil.rmtree(work)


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
