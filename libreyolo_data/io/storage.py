"""Where this package may write, and how it writes so that nothing half-done is ever seen."""

import errno
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

_RESERVE = 64 << 20  # left free on any disk
_STAGE = ".partial"
_REPLACED = ".replaced"


def cache_dir(*parts: str) -> Path:
    """Return a folder in the user's cache, which `LIBREYOLO_DATA_CACHE` can move. It is not created."""
    root = os.environ.get("LIBREYOLO_DATA_CACHE") or platformdirs.user_cache_dir("libreyolo-data")
    return Path(root).expanduser().absolute().joinpath(*parts)


def digest(*parts: object) -> str:
    """Return a short name that depends only on the `repr` of `parts`."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def require_space(folder: Path, size: int, what: str) -> None:
    """Raise unless `size` more bytes fit on the disk of `folder`."""
    free = shutil.disk_usage(folder).free
    if size + _RESERVE > free:
        raise OSError(
            errno.ENOSPC, f"{what} needs {size / 2**20:,.0f} MiB, but {folder} has {free / 2**20:,.0f} free"
        )


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock against other processes. The system releases it if this one is killed."""
    from filelock import FileLock  # imports asyncio, which `--help` should not wait for

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path):
        yield


def _lock_file(destination: Path) -> Path:
    """Return the file that writers of `destination` lock. It is in the cache, unless that is read-only."""
    name = digest(str(destination))
    folder = cache_dir("locks")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder / name
    return Path(tempfile.gettempdir(), f"libreyolo-data-{name}.lock")


def _contents(folder: Path) -> list[Path]:
    """Return what `folder` holds, less our own scratch folders and what a file system puts at its root."""
    return [path for path in folder.iterdir() if path.name not in (_STAGE, _REPLACED, "lost+found")]


def is_empty_folder(folder: Path) -> bool:
    """Whether output can go into `folder` without replacing anything."""
    return folder.is_dir() and not _contents(folder)


@contextmanager
def staged(
    destination: Path, overwrite: bool = False, check_placed: Callable[[], None] = lambda: None
) -> Iterator[Path]:
    """Yield an empty folder whose contents become those of `destination` if the block succeeds.

    A destination that exists is filled, not swapped: it may be a mount point, the working directory or private.

    Args:
        check_placed: Called once the contents are in place. If it raises, all is put back as it was.
    """
    with locked(_lock_file(destination)):
        _check_destination(destination, overwrite)
        beside = destination.parent / f".{destination.name}{_STAGE}"
        stage = destination / _STAGE if destination.exists() else beside
        for leftover in (beside, stage):  # of a process that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        stage.mkdir(parents=True)
        try:
            yield stage
            _check_destination(destination, overwrite)  # it may have been filled in the meantime
            _place(stage, destination, check_placed)
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def _check_destination(destination: Path, overwrite: bool) -> None:
    if not destination.exists() or is_empty_folder(destination):
        return
    if not destination.is_dir():
        raise FileExistsError(f"{destination} exists, and is a file. Choose a new or empty folder.")
    if not overwrite:
        raise FileExistsError(f"{destination} exists, and is not empty. Choose a new or empty folder.")


def _place(stage: Path, destination: Path, check_placed: Callable[[], None]) -> None:
    """Move the contents of `stage` into `destination`, and undo every move if one of them or the check fails."""
    replaced = destination / _REPLACED
    moves = [(stage, destination)]
    if destination.exists():
        shutil.rmtree(replaced, ignore_errors=True)
        replaced.mkdir()
        # The old YAML goes first and the new one comes last, so that a mix of the two never has one.
        old = sorted(_contents(destination), key=lambda path: path.name != "data.yaml")
        new = sorted(stage.iterdir(), key=lambda path: path.name == "data.yaml")
        moves = [(path, replaced / path.name) for path in old]
        moves += [(path, destination / path.name) for path in new]
    with ExitStack() as undo:
        undo.callback(_remove_if_empty, replaced)
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        check_placed()
        undo.pop_all()
    shutil.rmtree(replaced, ignore_errors=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def move_into(source: Path, destination: Path) -> None:
    """Move `source` to `destination` by renaming. A file that is already there stays as it is."""
    if not destination.exists() and not destination.is_symlink():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, destination)
    elif source.is_dir() and destination.is_dir():
        for child in list(source.iterdir()):
            move_into(child, destination / child.name)
