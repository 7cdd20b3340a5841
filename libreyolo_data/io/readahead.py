"""Having the system read files before they are needed, so that the waits for a disk overlap."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from time import perf_counter

_FILES_PER_GROUP = 512
_TIMED_FILES = 4  # of each group
_FROM_MEMORY = 25e-6  # seconds; a small file that the system has cached is read in a fifth of this


def request(path: str, offset: int = 0, length: int = 0) -> None:
    """Begin reading part of a file, or all of it, into the system's cache. What fails, fails again when read."""
    if not hasattr(os, "posix_fadvise"):
        return
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.posix_fadvise(descriptor, offset, length, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)


def is_in_memory(path: str, offset: int = 0) -> bool:
    """Whether the system can tell that reading a file at `offset` would not wait for a disk."""
    if not hasattr(os, "RWF_NOWAIT"):
        return False
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT) == 1
        finally:
            os.close(descriptor)
    except OSError:
        return False


def ahead(paths: Sequence[str]) -> Iterator[str]:
    """Yield the paths of small files to one who reads them.

    A request takes half as long as reading a cached file. So the first few of each group are timed, and the
    rest are requested only if those were slow.
    """
    for first in range(0, len(paths), _FILES_PER_GROUP):
        group = paths[first : first + _FILES_PER_GROUP]
        start = perf_counter()
        yield from group[:_TIMED_FILES]
        seconds = perf_counter() - start
        rest = group[_TIMED_FILES:]
        if seconds > _TIMED_FILES * _FROM_MEMORY:
            for path in rest:
                request(path)
        yield from rest
