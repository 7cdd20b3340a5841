"""A loader's hold on the folder of its cache. A RAM cache is deleted with its last user."""

import os
import shutil
import uuid
import weakref
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..storage import cache_dir, locked

_TEMPORARY = "ram-*"


class Lease:
    """Keeps the folder of the cache of `source` in being."""

    def __init__(self, folder: Path, source: str) -> None:
        self._folder, self._source, self._must_join = folder, source, folder.match(_TEMPORARY)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lease, (self._folder, self._source)  # a copy is another user

    def renew(self) -> str | None:
        """Make the folder, which may have been cleared since the last pass. Return what went wrong, if anything."""
        try:
            if self._must_join:
                weakref.finalize(self, _leave, _join(self._folder), os.getpid())
                self._must_join = False
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / "source").write_bytes(os.fsencode(self._source))
        except OSError as error:
            return f"{self._folder} cannot be written ({error.strerror})"
        return None


def _join(folder: Path) -> FileLock:
    """Become a user of a RAM cache. The lock dies with the process, so a killed run's cache is swept here."""
    with locked(cache_dir("locks", "ram")):
        _sweep(folder.parent)
        folder.mkdir(parents=True, exist_ok=True)
        lease = FileLock(folder / f"{uuid.uuid4().hex}.user", thread_local=False)
        lease.acquire()
    return lease


def _leave(lease: FileLock, process: int) -> None:
    if os.getpid() == process:
        lease.release()
        root = Path(lease.lock_file).parents[1]
        if root.exists():
            try:
                # It must not wait: the garbage collector may run this inside `_join`.
                with FileLock(root.parent / "locks" / "ram", timeout=0):
                    _sweep(root)
            except Timeout:
                pass  # whoever holds it sweeps


def _sweep(root: Path) -> None:
    for folder in root.glob(_TEMPORARY):
        try:
            for user in folder.glob("*.user"):
                with FileLock(user, timeout=0):
                    pass
        except Timeout:
            continue
        shutil.rmtree(folder, ignore_errors=True)
