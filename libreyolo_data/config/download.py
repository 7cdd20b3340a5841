"""A dataset's `download` key: a URL, a list of steps, or a Python script.

Downloads are written to this machine's disk, so they are looked for there and not through a store.
"""

import os
import shutil
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from ..errors import ArchiveError, ConfigError, DataWarning, DownloadError
from ..io.archives.contents import decompressed, is_archive, unpack
from ..io.locations import Location, is_within
from ..io.storage import digest, locked, move_into
from .description import Config
from .fetch import fetch, file_name
from .scripts import run_script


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
        _ensure_by_script(config, value, entries, allow_scripts)
        return
    steps = [Step(url=value.strip(), provides=entries)] if isinstance(value, str) else value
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


def _run_step(config: Config, step: Step) -> None:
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


def _stage(step: Step, provides: list[str], work: Path) -> Path:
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
