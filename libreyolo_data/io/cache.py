"""The entries of the user's cache: making them, knowing which are in use, and removing them.

An entry is a folder in the folder of its kind. Its name is a digest, and its file `source` says what it was made
from. Nothing else is ever removed, since the cache may be set to a folder that also holds a user's files.
"""

import contextlib
import os
import re
import shutil
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ..errors import SourceLostError
from .storage import cache_dir, digest, locked, require_space
from .stores import Version

# The kinds of entry. Each name ends in the version of its format.
COPIES = "copies-v1"
PIXELS = "pixels-v2"
VERDICTS = "verdicts-v2"
VALIDATION = "validation-v1"  # checkpoints name these, so they cannot be rebuilt elsewhere
# Kinds that are no longer read, and for how many seconds an entry must have lain unread to be removed. A run of an
# earlier release does not say that it uses one, and could not go on without its copies.
_RETIRED = {"pixels-v1": 0, "verdicts-v1": 0, "archives-v1": 2 * 86400, "records-v1": 2 * 86400}
_KIND = re.compile(r"(copies|pixels|verdicts|validation|archives|records)-v\d+")
AS_AT_TRAINING = (
    "labels-as-at-training-"  # starts the name of a validation copy, which is all that trainers show
)
_ENTRY = re.compile(rf"(ram-|disk-|{AS_AT_TRAINING})?[0-9a-f]{{32}}")
_MARK = "source"
# Seconds to wait for another's turn with the entries. The garbage collector may end one use while its thread begins
# another, and that wait would never end.
_PATIENCE = 10

_life_locks: "weakref.WeakValueDictionary[tuple[int, Path], _LifeLock]" = weakref.WeakValueDictionary()
_inherited_locks: list[
    Any
] = []  # never freed, since that would release them for the process that forked this one


class CacheFolder(NamedTuple):
    """One folder of the cache."""

    path: Path
    size: int  # bytes
    source: str  # what it was made from


def entries(kinds: str = "*") -> list[Path]:
    """Return the entries of the kinds that match a pattern."""
    found = []
    for kind in cache_dir().glob(kinds):
        if _KIND.fullmatch(kind.name):
            found += [mark.parent for mark in kind.glob(f"*/{_MARK}") if _is_entry(mark.parent)]
    return sorted(found)


def _is_entry(folder: Path) -> bool:
    return bool(_ENTRY.fullmatch(folder.name)) and not folder.is_symlink()


def cached() -> Iterator[CacheFolder]:
    """Yield each entry, of any kind and version."""
    for folder in entries():
        with contextlib.suppress(FileNotFoundError):  # its last user has just removed it
            size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            yield CacheFolder(folder, size, os.fsdecode((folder / _MARK).read_bytes()))


def make_entry(folder: Path, source: str) -> None:
    """Make an entry's folder, if it is not there, and remove what earlier releases have left."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).write_bytes(os.fsencode(source))
    for kind, seconds in _RETIRED.items():
        for retired in entries(kind):
            with contextlib.suppress(OSError):
                if not seconds or time.time() - _last_read(retired) > seconds:
                    remove(retired)
        with contextlib.suppress(OSError):
            cache_dir(kind).rmdir()


def _last_read(folder: Path) -> float:
    files = [path.stat() for path in folder.iterdir() if path.name != _MARK]
    return max((max(status.st_atime, status.st_mtime) for status in files), default=0)


def _file_lock(path: Path, timeout: float = -1) -> Any:
    from filelock import FileLock  # imports asyncio, which `--help` should not wait for

    return FileLock(path, timeout=timeout, thread_local=False)


def _turn(folder: Path, timeout: float = -1) -> Any:
    """Return the lock that is held to begin the use of an entry, or to remove one."""
    locks = folder.parents[1] / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    return _file_lock(locks / "entries", timeout)


class _LifeLock:
    """A file that a process keeps locked while it uses any entry. The system unlocks it if the process is killed."""

    def __init__(self, root: Path) -> None:
        for ended in root.glob("locks/*.life"):
            if not is_locked(ended):
                ended.unlink(missing_ok=True)
        self.path = root / "locks" / f"{uuid.uuid4().hex}.life"
        lock = _file_lock(self.path)
        lock.acquire()
        weakref.finalize(self, _release, lock, os.getpid())

    @classmethod
    def of(cls, root: Path) -> "_LifeLock":
        """Return this process's lock for a cache. One for each entry would use up its file descriptors."""
        found = _life_locks.get((os.getpid(), root))
        if found is None or not found.path.exists():
            found = _life_locks[os.getpid(), root] = cls(root)
        return found


def _release(lock: Any, owner: int) -> None:
    if owner == os.getpid():
        lock.release()
    else:
        _inherited_locks.append(lock)


def is_locked(path: Path, timeout: float = 0) -> bool:
    """Whether a process holds the lock of a file for more than `timeout` seconds."""
    try:
        if path.exists():
            with _file_lock(path, timeout):
                pass
    except TimeoutError:
        return True
    return False


class Use:
    """Keeps an entry from being removed until `end` is called, or this object or its process is gone.

    Raises:
        OSError: If the cache cannot be written.
    """

    def __init__(self, folder: Path) -> None:
        self._owner = os.getpid()
        with _turn(folder):
            life_lock = _LifeLock.of(folder.parents[1])
            self.life_lock = life_lock.path
            folder.mkdir(parents=True, exist_ok=True)
            self._file = folder / f"{self.life_lock.stem}.{uuid.uuid4().hex[:8]}.user"
            self._file.touch()
        self.end = weakref.finalize(self, _end_use, self._file, self._owner, life_lock)

    @property
    def holds(self) -> bool:
        """Whether it still keeps the entry for this process. It does not after a fork."""
        return self._owner == os.getpid() and self._file.exists()


def _end_use(file: Path, owner: int, _: _LifeLock) -> None:
    if owner == os.getpid():
        with contextlib.suppress(OSError):
            file.unlink()


def _is_in_use(folder: Path) -> bool:
    for file in folder.glob("*.user"):
        life_lock = folder.parents[1] / "locks" / f"{file.name.partition('.')[0]}.life"
        if is_locked(life_lock) or is_locked(file):  # earlier releases lock the file itself
            return True
    return False


def remove(folder: Path) -> bool:
    """Remove an entry unless it is in use, and return whether it is gone."""
    with contextlib.suppress(OSError), _turn(folder, _PATIENCE):
        if not _is_in_use(folder):
            # Under another name, it gets no new files from the workers of a trainer that was just killed.
            doomed = folder.rename(folder.with_name(folder.name[:-32] + uuid.uuid4().hex))
            shutil.rmtree(doomed)
    return not folder.exists()


class Copy:
    """What had to be downloaded or unpacked from one version of a file. It stays for as long as this object does.

    Args:
        source: What it is a copy of, as the user knows that.
        write: Fills an empty file. It is called only if the cache lacks the copy.
    """

    def __init__(self, source: str, version: Version, write: Callable[[BinaryIO], None]) -> None:
        self.source = source
        self.version = self.contents = version
        prefix = digest(source)[:16]
        folder = cache_dir(COPIES, prefix + digest(*version)[:16])
        self.path = str(folder / "copy")
        self._begin_use()
        if os.path.exists(self.path):
            return
        with locked(cache_dir("locks", f"copy-{prefix}")):
            if not os.path.exists(self.path):  # another process may have written it while this one waited
                make_entry(folder, source)
                for other_version in set(folder.parent.glob(f"{prefix}*")) - {folder}:
                    remove(other_version)
                self._write(folder, write)

    def _begin_use(self) -> None:
        with contextlib.suppress(OSError):  # nothing can be removed from a read-only cache
            self._use: Use | None = Use(Path(self.path).parent)

    def _write(self, folder: Path, write: Callable[[BinaryIO], None]) -> None:
        partial = folder / "partial"
        try:
            with partial.open("wb") as file:
                write(file)
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_use": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if os.path.exists(self.path):
            self._begin_use()

    def open(self, buffering: int = 0) -> BinaryIO:
        """Open the copy for reading."""
        try:
            return open(self.path, "rb", buffering)
        except FileNotFoundError:
            raise SourceLostError(
                f"The copy of {self.source} was deleted from the cache while in use. Open the dataset again."
            ) from None


def write_pieces(pieces: Iterable[bytes], file: BinaryIO) -> None:
    """Write to a copy's file, and raise before its disk is full."""
    folder = Path(file.name).parent
    for piece in pieces:
        require_space(folder, len(piece), "A copy in the cache")
        file.write(piece)
