"""The folders of RAM caches, each of which is deleted with its last user.

A user holds the lock of a file in the folder, and starts this module as a process that waits for the user's
end. So a trainer that is killed leaves nothing, and needs no signal handler for that.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import uuid
import weakref
from pathlib import Path

from filelock import FileLock, Timeout

from ..processes.children import can_start_python, start_module

_RAM_FOLDERS = "ram-*"
# Seconds to wait for another process's sweep. The garbage collector may end one use while its thread begins
# another, and that wait would never end.
_PATIENCE = 10


class RamFolderUse:
    """Keeps `folder` in being until `end` is called, or this object or its process is gone.

    Raises:
        OSError: If the folder cannot be written.
    """

    def __init__(self, folder: Path) -> None:
        self._owner = os.getpid()
        self._user_file = folder / f"{uuid.uuid4().hex}.user"
        lock = FileLock(self._user_file, thread_local=False)
        with _sweep_lock(folder.parent):
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            _sweep(folder.parent)  # a watcher may have been killed along with its trainer
        watcher = (
            start_module("libreyolo_data.loader.cache.ram_folders", [self._user_file], subprocess.PIPE)
            if can_start_python()
            else None
        )
        self.end = weakref.finalize(self, _end_use, lock, watcher, self._owner)

    @property
    def holds(self) -> bool:
        """Whether it still keeps the folder for this process. It does not after a fork, or a clearing."""
        return self._owner == os.getpid() and self._user_file.exists()


def is_ram_folder(folder: Path) -> bool:
    """Return whether a cache's folder lasts only as long as it is used."""
    return folder.match(_RAM_FOLDERS)


def _sweep_lock(root: Path, timeout: float = -1) -> FileLock:
    """Return the lock that is held to become a user of a folder in `root`, or to delete one."""
    return FileLock(root.parent / "locks" / "ram", timeout=timeout)


def _end_use(lock: FileLock, watcher: subprocess.Popen[bytes] | None, owner: int) -> None:
    if owner != os.getpid():
        return
    lock.release()
    root = Path(lock.lock_file).parents[1]
    if root.exists():
        with contextlib.suppress(OSError), _sweep_lock(root, _PATIENCE):  # `Timeout` is an `OSError`
            _sweep(root)
    if watcher:
        with watcher:
            watcher.kill()


def _has_user(folder: Path) -> bool:
    try:
        for user_file in folder.glob("*.user"):
            with FileLock(user_file, timeout=0):
                pass
    except Timeout:
        return True
    return False


def _sweep(root: Path) -> None:
    for folder in list(root.glob(_RAM_FOLDERS)):
        with contextlib.suppress(OSError):
            if not _has_user(folder):
                # Under another name, it gets no new files from the workers of a trainer that was just killed.
                shutil.rmtree(folder.rename(root / f"ram-{uuid.uuid4().hex}"))


def _watch(user_file: Path) -> None:
    """Wait for the end of the process that holds `user_file`, and then sweep."""
    sys.stdin.buffer.read()
    if user_file.exists():
        with FileLock(user_file):  # a dying process may close its pipe before it drops its lock
            pass
    root = user_file.parents[1]
    if root.exists():
        with _sweep_lock(root):
            _sweep(root)


if __name__ == "__main__":
    _watch(Path(sys.argv[1]))
