"""The folders of RAM caches, each of which is deleted with its last user.

A user starts this module as a process that waits for the user's end. So a trainer that is killed leaves nothing,
and needs no signal handler for that.
"""

import os
import subprocess
import sys
import weakref
from pathlib import Path

from ...io.cache import Use, is_locked, remove
from ..processes.children import can_start_python, start_module

_RAM_FOLDERS = "ram-" + "[0-9a-f]" * 32


class RamFolderUse:
    """Keeps `folder` in being until `end` is called, or this object or its process is gone.

    Raises:
        OSError: If the folder cannot be written.
    """

    def __init__(self, folder: Path) -> None:
        self._use = Use(folder)
        _sweep(folder.parent)  # a watcher may have been killed along with its trainer
        arguments = [folder.parent, self._use.life_lock]
        watcher = start_module(__name__, arguments, subprocess.PIPE) if can_start_python() else None
        self.end = weakref.finalize(self, _end_use, self._use, folder.parent, watcher, os.getpid())

    @property
    def holds(self) -> bool:
        """Whether it still keeps the folder for this process."""
        return self._use.holds


def is_ram_folder(folder: Path) -> bool:
    """Return whether a cache's folder lasts only as long as it is used."""
    return folder.match(_RAM_FOLDERS)


def _end_use(use: Use, kind: Path, watcher: subprocess.Popen[bytes] | None, owner: int) -> None:
    if owner != os.getpid():
        return
    use.end()
    _sweep(kind)
    if watcher:
        with watcher:
            watcher.kill()


def _sweep(kind: Path) -> None:
    for folder in list(kind.glob(_RAM_FOLDERS)):
        remove(folder)


def main(kind: str, life_lock: str) -> None:
    """Wait for the end of the process that holds `life_lock`, and then sweep the folders of this `kind`."""
    sys.stdin.buffer.read()
    is_locked(Path(life_lock), timeout=-1)  # a dying process may close its pipe before it drops its lock
    _sweep(Path(kind))
