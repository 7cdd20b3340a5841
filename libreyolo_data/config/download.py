"""A dataset's `download` key: a URL, a list of steps, or a Python script."""

import builtins
import os
import shutil
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml
from msgspec import Struct

from ..errors import ConfigError, DataWarning, DownloadError
from ..io.storage import digest, locked
from ..io.text import read_text
from .archives import check_whole, is_archive, merge, unpack
from .description import Config
from .fetch import fetch, file_name

ASSETS_URL = (
    "https://github.com/ultralytics/assets/releases/download/v0.0.0"  # scripts import it by this name
)


class Step(Struct, forbid_unknown_fields=True):
    """One download. Paths start at the dataset's root."""

    url: str
    provides: str | list[str]  # the step is done once any of these holds something
    into: str = "."
    splits: list[str] | None = None  # those that need it; by default all


def ensure(config: Config, split: str | None, allow_scripts: bool) -> None:
    """Fetch what `split` needs, or all splits if None, unless it is on disk. Only one process does the work."""
    value = config.get("download", str | list[Step])
    entries = [entry for name in ("train", "val") for entry in config.splits.get(name, ())]
    if isinstance(value, str) and not _is_url(value):
        if not _is_present(config.root, entries) or _scratch(config.root).with_suffix(".script").exists():
            _run_script(config, value, entries, allow_scripts)
        return
    for step in [Step(value.strip(), entries)] if isinstance(value, str) else value:
        if split is None or step.splits is None or split in step.splits:
            _run_step(config, step)


def fetch_missing(config: Config, base_url: str, folder: Path, names: Iterable[str]) -> None:
    """Fetch single files into `folder`."""
    for name in (name for name in names if not (folder / name).exists()):
        if file_name(name) != name:
            raise DownloadError(f"{config.source}: {name!r} is no plain file name, so it is not downloaded.")
        with locked(_scratch(config.root).with_suffix(".lock")):
            if not (folder / name).exists():
                fetch(f"{base_url.rstrip('/')}/{name}", folder / name, _scratch(config.root))


def _is_url(value: str) -> bool:
    return value.strip().lower().startswith(("http://", "https://"))


def _scratch(root: Path) -> Path:
    # Beside the root, so that it is on the same disk and that all machines sharing it see one lock.
    return (
        root.parent if os.access(root.parent, os.W_OK) or not root.exists() else root
    ) / f".{root.name}.download"


def _is_present(root: Path, entries: Sequence[str]) -> bool:
    config = Config(root, root, {})
    paths = (config.locate(entry.partition("*")[0]) for entry in entries)
    return any(path.is_file() or (path.is_dir() and any(path.iterdir())) for path in paths)


def _run_step(config: Config, step: Step) -> None:
    provides = [step.provides] if isinstance(step.provides, str) else step.provides
    if not _is_url(step.url) or not config.locate(step.into).is_relative_to(config.root):
        raise ConfigError(
            f"{config.source}: a download needs an http or https `url`, and an `into` inside the root."
        )
    work = _scratch(config.root) / digest(step.url, step.into)
    ready = work / "ready"  # exists from when all is unpacked until all is in place, so a kill is made good
    if _is_present(config.root, provides) and not ready.exists():
        return
    with locked(work.parent.with_suffix(".lock")):
        if not ready.exists():
            if _is_present(config.root, provides):
                return
            _stage(step, provides, work).rename(ready)
        merge(ready, config.root)
        shutil.rmtree(work)
        if not any(work.parent.iterdir()):
            work.parent.rmdir()


def _stage(step: Step, provides: list[str], work: Path) -> Path:
    """Return a folder that holds the download as the root should."""
    archive, tree = work / "file" / file_name(step.url), work / "tree"
    if not archive.exists():
        fetch(step.url, archive, work)
    shutil.rmtree(tree, ignore_errors=True)
    content = tree / step.into
    try:
        if is_archive(archive):
            unpack(archive, content)
        else:
            check_whole(archive)
            merge(archive, content / archive.name)
        wanted = [entry.removeprefix("../") for entry in provides]
        if wanted and not _is_present(tree, wanted):
            _unwrap(content, [os.path.relpath(tree / entry, content) for entry in wanted], work)
            if not _is_present(tree, wanted):
                raise DownloadError(f"{step.url} does not hold {' or '.join(provides)}.")
    except DownloadError:
        shutil.rmtree(work)
        raise
    return tree


def _unwrap(content: Path, entries: list[str], work: Path) -> None:
    """Move up what the one folder of `content` that has `entries` holds. A README may lie beside that folder."""
    folders = [
        path for path in content.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX"))
    ]
    if len(folders) > 1:
        folders = [folder for folder in folders if _is_present(folder, entries)]
    if len(folders) == 1:
        shutil.rmtree(work / "wrapper", ignore_errors=True)
        wrapper = folders[0].rename(work / "wrapper")
        merge(content, wrapper)  # in this direction, so that the dataset's own files win
        shutil.rmtree(content)
        wrapper.rename(content)


def _run_script(config: Config, script: str, entries: list[str], is_allowed: bool) -> None:
    if not is_allowed:
        message = (
            f"{config.source}: the dataset is missing, and its download script runs only with "
            "allow_download_scripts=True."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
        return

    def download(
        urls: str | Iterable[str], dir: str | Path = ".", unzip: bool = True, delete: bool = True, **_: Any
    ) -> None:
        for url in [urls] if isinstance(urls, str | Path) else urls:
            folder, name = Path(dir).absolute(), file_name(str(url))
            work = _scratch(config.root) / digest(url)
            fetch(str(url), work / name, work)
            shutil.rmtree(work / "tree", ignore_errors=True)
            if is_unpacked := unzip and is_archive(work / name):
                unpack(work / name, work / "tree")
                merge(work / "tree", folder)
            if not (is_unpacked and delete):
                merge(work / name, folder / name)
            shutil.rmtree(work)

    helpers = {"download": download, "ASSETS_URL": ASSETS_URL}

    def importer(name: str, *context: Any, **named: Any) -> Any:
        wanted = set(context[2] or ()) if len(context) > 2 else set()
        if (
            name.startswith(("ultralytics.utils", "libreyolo.data.utils"))
            and wanted
            and wanted <= set(helpers)
        ):
            return SimpleNamespace(**helpers)
        return __import__(name, *context, **named)

    unfinished = _scratch(config.root).with_suffix(".script")
    with locked(unfinished.with_suffix(".lock")):
        if _is_present(config.root, entries) and not unfinished.exists():
            return
        unfinished.touch()
        names: dict[str, Any] = {
            "yaml": yaml.safe_load(read_text(config.source).expandtabs(4)) | {"path": str(config.root)},
            "path": config.root,
        }
        names |= helpers
        names |= {
            "yaml_file": config.source,
            "Path": Path,
            "os": os,
            "__builtins__": vars(builtins) | {"__import__": importer},
        }
        exec(compile(script, f"{config.source} (download)", "exec"), names)
        unfinished.unlink()
