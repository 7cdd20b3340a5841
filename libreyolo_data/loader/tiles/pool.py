"""Where the whole images of one pass lie while their tiles are cut."""

import contextlib
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ...errors import DataError
from ...reading.reading import Sample

UNREAD, IN_POOL, IN_CACHE, FINISHED = range(4)
# What all workers know of a visit. It starts as zeros, and is changed only under that visit's lock.
PROGRESS = np.dtype(
    [
        ("state", "i8"),
        ("tiles_cut", "i8"),
        ("decodes", "i8"),  # this and the next are work that no batch has counted yet
        ("seconds", "f8"),
    ]
)

Whole = Sample | DataError


class Loaded(NamedTuple):
    """A whole image, and what it took to get it."""

    whole: Whole
    is_in_cache: bool = False  # its arrays are mapped from a cache's file, so the pool need not hold them
    decodes: int = 0
    seconds: float = 0.0

    def progress(self) -> tuple[int, int, int, float]:
        """Return the `PROGRESS` of a visit that begins with this."""
        return IN_CACHE if self.is_in_cache else IN_POOL, 0, self.decodes, self.seconds


class ImagePool(Protocol):
    """The images of a pass's visits. A visit's lock is held during all other calls about it."""

    progress: NDArray[np.void]  # (V,) of `PROGRESS`

    def locked(self, visit: int, wait: bool) -> AbstractContextManager[None]:
        """Hold a visit's lock. Raises `BlockingIOError` if another worker does, unless it is to `wait`."""

    def put(self, visit: int, loaded: Loaded) -> None:
        """Begin a visit."""

    def get(self, visit: int) -> Whole:
        """Return the image of a visit that is `IN_POOL`."""

    def drop(self, visit: int, will_refill: bool) -> None:
        """Free the image of a visit that is `IN_POOL`. `will_refill` says that another could use its memory."""


class LocalImagePool:
    """The `ImagePool` of one process's threads."""

    def __init__(self, visit_count: int) -> None:
        self.progress = np.zeros(visit_count, PROGRESS)
        self._locks = [threading.Lock() for _ in range(visit_count)]
        self._images: dict[int, Whole] = {}

    @contextlib.contextmanager
    def locked(self, visit: int, wait: bool) -> Iterator[None]:
        if not self._locks[visit].acquire(wait):
            raise BlockingIOError
        try:
            yield
        finally:
            self._locks[visit].release()

    def put(self, visit: int, loaded: Loaded) -> None:
        if not loaded.is_in_cache:
            self._images[visit] = loaded.whole
        self.progress[visit] = loaded.progress()

    def get(self, visit: int) -> Whole:
        return self._images[visit]

    def drop(self, visit: int, will_refill: bool) -> None:
        del self._images[visit]
