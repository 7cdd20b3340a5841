"""Files that a loader shares with its workers, and locks in them. Each goes with its last user, even after a kill.

On Linux they are memory with no name and, unlike /dev/shm, no quota. Elsewhere they are temporary files, which
the system keeps in memory as far as it can.
"""

import contextlib
import ctypes
import os
import sys
import tempfile
import time
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

from .children import forks_workers

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

_NAME = "libreyolo-data"
_CLOSE_ON_EXEC = 1
_RETRY_SECONDS = 0.0005


@contextlib.contextmanager
def above_standard_streams() -> Iterator[None]:
    """Keep descriptors that are opened in here from standing in for a closed stdin, stdout or stderr.

    Whatever is printed would otherwise land in a shared file, and a child would not inherit it.
    """
    with contextlib.ExitStack() as fillers:
        descriptor = 0
        while descriptor <= 2:
            descriptor = os.open(os.devnull, os.O_RDWR)
            fillers.callback(os.close, descriptor)
        yield


def _unnamed_file() -> int:
    """Return the descriptor of an empty file with no name."""
    # conda's Python has no `os.memfd_create`, though the system does.
    memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None) if forks_workers() else None
    if memfd_create and (descriptor := memfd_create(_NAME.encode(), _CLOSE_ON_EXEC)) >= 0:
        return int(descriptor)
    descriptor, path = tempfile.mkstemp(prefix=_NAME)
    os.unlink(path)
    return descriptor


class SharedFile:
    """An open file. A worker that unpickles it opens the same one: by its path on Windows, else by inheritance."""

    def __init__(self, address: Any = None) -> None:
        if sys.platform == "win32":
            self._address = address or os.path.join(tempfile.gettempdir(), f"{_NAME}-{uuid.uuid4().hex}")
            flags = os.O_RDWR | os.O_BINARY | os.O_TEMPORARY | os.O_SHORT_LIVED
            self.descriptor = os.open(self._address, flags if address else flags | os.O_CREAT | os.O_EXCL)
        else:
            self.descriptor = self._address = address or _unnamed_file()
        weakref.finalize(self, os.close, self.descriptor).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFile, (self._address,)


class Locks:
    """Numbered locks between processes. Those of a killed one are released. One thread of each may use them."""

    def __init__(self) -> None:
        # Not a block's own file: closing any copy of a descriptor, as a mapping does, would drop its locks.
        self.file = SharedFile()

    @contextlib.contextmanager
    def held(self, number: int, wait: bool = True, polls: bool = False) -> Iterator[None]:
        """Hold one lock. Raises `BlockingIOError` if another process does, unless it is to `wait`.

        If it `polls`, it waits by trying again, as it always does on Windows.
        """
        while not _lock(self.file.descriptor, number, may_wait=wait and not polls):
            if not wait:
                raise BlockingIOError
            time.sleep(_RETRY_SECONDS)
        try:
            yield
        finally:
            _unlock(self.file.descriptor, number)


def _lock(descriptor: int, byte: int, may_wait: bool) -> bool:
    """Try to lock one byte of a file. Windows' own waiting tries only once a second."""
    try:
        if sys.platform == "win32":
            os.lseek(descriptor, byte, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | (0 if may_wait else fcntl.LOCK_NB), 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _unlock(descriptor: int, byte: int) -> None:
    if sys.platform == "win32":
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
    else:
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, byte)
