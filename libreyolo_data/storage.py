"""Where this package may write, and how it writes so that nothing half-done is ever seen."""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

# The cache's folders. Each name ends in the version of its format.
RECORDS, EXPORTS, PIXELS = "records-v1", "validation-v1", "pixels-v1"
_RESERVE = 64 << 20  # left free on any disk


def cache_dir(*parts: str) -> Path:
    """Return a folder in the user's cache, which `LIBREYOLO_DATA_CACHE` can move. It is not created."""
    root = os.environ.get("LIBREYOLO_DATA_CACHE") or platformdirs.user_cache_dir("libreyolo-data")
    return Path(root).expanduser().absolute().joinpath(*parts)


def digest(*parts: object) -> str:
    """Return a short name that depends only on the `repr` of `parts`."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def fingerprint(path: str | Path) -> tuple[int, int, int, int]:
    """Return what changes when a file does. Its change time moves even if its modification time is set back."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def require_space(folder: Path, size: int, what: str) -> None:
    """Raise unless `size` more bytes fit on the disk of `folder`."""
    if size + _RESERVE > (free := shutil.disk_usage(folder).free):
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


@contextmanager
def staged(destination: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder that becomes `destination` if the block succeeds, and vanishes if not."""
    stage, old = (
        destination.with_name(f".{destination.name}.{suffix}") for suffix in ("partial", "replaced")
    )

    def check() -> None:
        if destination.exists() and (
            not destination.is_dir() or (any(destination.iterdir()) and not overwrite)
        ):
            raise FileExistsError(f"{destination} exists. Choose another folder, or pass overwrite=True.")

    with locked(cache_dir("locks", digest(str(destination)))):
        if old.exists() and not destination.exists():  # killed between the two renames below
            old.rename(destination)
        check()
        shutil.rmtree(stage, ignore_errors=True)  # left by a process that was killed
        stage.mkdir(parents=True)
        try:
            yield stage
            check()
            shutil.rmtree(old, ignore_errors=True)
            if destination.exists():
                destination.rename(old)
            stage.rename(destination)
            shutil.rmtree(old, ignore_errors=True)
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def cached() -> Iterator[tuple[Path, int, str]]:
    """Yield each cached folder, of any format version, with its size in bytes and what it was made from."""
    kinds = [name.rpartition("-")[0] for name in (RECORDS, EXPORTS, PIXELS)]
    for folder in sorted(
        folder for kind in kinds for folder in cache_dir().glob(f"{kind}-v*/*") if folder.is_dir()
    ):
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        yield (
            folder,
            size,
            os.fsdecode((folder / "source").read_bytes()) if (folder / "source").is_file() else "",
        )
