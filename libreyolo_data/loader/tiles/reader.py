"""Cutting the tiles of one pass from whole images, each of which one worker decodes for all."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ...errors import DataError
from ...reading.reading import Sample, cut_tile, read_sample
from ...structures.index import Index
from ...structures.prefetch import request_samples
from ...structures.timings import Timings
from ..cache.pixels import Cache
from ..epoch import Epoch
from ..window import Reserve, on_heap
from .order import MOST_MIXED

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

_AHEAD_BYTES = 576 << 20  # of the images that are decoded before their turn; one is, whatever its size
_REQUESTED_AHEAD = 8  # images whose files are fetched meanwhile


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


class TileReader:
    """Reads tiles by their positions. An image stays in the `pool` until the last of its tiles is cut.

    Args:
        whole: The index of the whole images, which is also that of the `cache`.
    """

    def __init__(
        self,
        whole: Index,
        epoch: Epoch,
        cache: Cache | None,
        pool: ImagePool,
        is_cancelled: Callable[[], bool],
    ) -> None:
        assert epoch.tiles is not None and epoch.visits is not None
        self._whole = whole
        self._epoch = epoch
        self._tiles = epoch.tiles
        self._visits = epoch.visits
        self._cache = cache
        self._pool = pool
        self._is_cancelled = is_cancelled
        self._span = epoch.span
        read_visits = self._visits.of_position[self._span.start : self._span.stop]
        self._tile_counts = np.bincount(read_visits, minlength=len(self._visits))
        self._last_pooled = np.flatnonzero(self._tile_counts > 1).max(initial=0)  # a lone tile needs no pool
        self._latest = self._span.start  # the position that was last read here
        self._mappings: dict[int, Sample] = {}  # by visit, the images that are read from the cache's files
        self._spare: tuple[int, Whole] | None = None  # see `_outside_visit`

    def read(self, position: int, reserve: Reserve, timings: Timings, is_substitute: bool) -> Sample:
        """Return a tile that holds its own pixels. Each is read once, and any number of times as a substitute."""
        visit = int(self._visits.of_position[position])
        is_due = position in self._span and not is_substitute
        if is_due:
            self._latest = position
        with self._locked(visit):
            whole = self._whole_of(visit, is_due, timings)
            try:
                if isinstance(whole, DataError):
                    raise whole.with_traceback(None)
                return _copied(cut_tile(whole, self._tiles, int(self._epoch.rows[position])), reserve)
            finally:
                if is_due:
                    self._count_tile(visit)

    def read_ahead(self) -> None:
        """Decode an image that will soon be needed. Workers do so between batches, and so hold none up."""
        with contextlib.suppress(Exception):  # the batch that needs the image will meet this itself
            self._load_next(is_timed=True)

    @contextlib.contextmanager
    def _locked(self, visit: int) -> Iterator[None]:
        """Hold a visit's lock. Rather than wait while another worker decodes its image, decode the next ones."""
        with contextlib.ExitStack() as stack:
            while True:
                with contextlib.suppress(BlockingIOError):
                    stack.enter_context(self._pool.locked(visit, wait=False))
                    break
                if self._pool.progress["state"][visit] != UNREAD or not self._load_next(is_timed=False):
                    stack.enter_context(self._pool.locked(visit, wait=True))
                    break
            yield

    def _whole_of(self, visit: int, is_due: bool, timings: Timings) -> Whole:
        progress = self._pool.progress[visit]
        is_needed_again = self._tile_counts[visit] > is_due
        if progress["state"] == UNREAD and is_needed_again:
            self._pool.put(visit, self._load(visit))
        timings.decodes += int(progress["decodes"])
        timings.seconds["decode"] += float(progress["seconds"])
        progress["decodes"] = 0
        progress["seconds"] = 0

        if progress["state"] == IN_POOL:
            return self._pool.get(visit)
        if progress["state"] == IN_CACHE and (mapped := self._mapped(visit)):
            return mapped
        if progress["state"] == UNREAD and is_due:  # this is its only tile
            loaded = self._load(visit)
            timings.decodes += loaded.decodes
            return loaded.whole
        return self._outside_visit(visit, timings)

    def _outside_visit(self, visit: int, timings: Timings) -> Whole:
        """Return an image that the pool does not hold. The last is kept, since substitutes come in runs."""
        spare = self._spare
        if spare is None or spare[0] != visit:
            loaded = self._load(visit)
            timings.decodes += loaded.decodes
            spare = self._spare = visit, loaded.whole
        return spare[1]

    def _count_tile(self, visit: int) -> None:
        """Note that one more tile is cut, and end the visit if that was its last."""
        progress = self._pool.progress[visit]
        progress["tiles_cut"] += 1
        if progress["tiles_cut"] < self._tile_counts[visit]:
            return
        if progress["state"] == IN_POOL:
            self._pool.drop(visit, will_refill=self._pool.progress["state"][self._last_pooled] == UNREAD)
        progress["state"] = FINISHED

    def _unread(self, start: int, stop: int) -> list[int]:
        """Return those of some visits whose images are still to be put in the pool."""
        is_unread = self._pool.progress["state"][start:stop] == UNREAD
        return (start + np.flatnonzero(is_unread & (self._tile_counts[start:stop] > 1))).tolist()

    def _load_next(self, is_timed: bool) -> bool:
        """Put in the pool the first image that is soon needed and that nobody is at. Return whether there was one."""
        visits = self._visits
        end_of_window = self._epoch.window(self._latest // self._epoch.batch_size).stop
        begun = int(np.searchsorted(visits.starts, end_of_window))
        # About half of all work is decoding, so that many workers may be at it.
        upcoming_bytes = visits.image_bytes[begun : begun + (self._epoch.under_way + 1) // 2]
        ahead = max(1, int(np.count_nonzero(np.cumsum(upcoming_bytes) <= _AHEAD_BYTES)))
        for visit in self._unread(max(begun - MOST_MIXED, 0), begun + ahead):
            with contextlib.suppress(BlockingIOError), self._pool.locked(visit, wait=False):
                if self._pool.progress["state"][visit] == UNREAD and not self._is_cancelled():
                    clock = perf_counter()
                    loaded = self._load(visit)
                    self._pool.put(visit, loaded._replace(seconds=perf_counter() - clock if is_timed else 0))
                    return True
        return False

    def _mapped(self, visit: int) -> Sample | None:
        """Return a visit's image if the cache has it. Cutting a tile from that reads only the tile's rows."""
        mapped = self._mappings.get(visit)
        if mapped or not self._cache:
            return mapped
        for other in list(self._mappings):
            if self._pool.progress["state"][other] == FINISHED:
                self._mappings.pop(other, None)  # another thread may have been quicker
        if mapped := self._cache.mapped(int(self._visits.images[visit])):
            self._mappings[visit] = mapped
        return mapped

    def _load(self, visit: int) -> Loaded:
        image = int(self._visits.images[visit])
        if mapped := self._mapped(visit):
            return Loaded(mapped, is_in_cache=True)
        self._request_after(visit)
        try:
            if self._cache:
                whole, was_decoded = self._cache.read(image, None, on_heap)
                return Loaded(whole, decodes=int(was_decoded))
            return Loaded(read_sample(self._whole, image), decodes=1)
        except DataError as error:
            return Loaded(error)

    def _request_after(self, visit: int) -> None:
        """Have the disk or the server work while this visit's image is decoded."""
        following = slice(visit + 1, visit + 1 + _REQUESTED_AHEAD)
        is_wanted = (self._pool.progress["state"][following] == UNREAD) & (self._tile_counts[following] > 0)
        images = self._visits.images[following][is_wanted].tolist()
        if self._cache:
            images = [image for image in images if not self._cache.has(image, None)]
        request_samples(self._whole, images)


def _copied(tile: Sample, reserve: Reserve) -> Sample:
    """Return `tile` with arrays of its own, so that it outlives the whole image."""
    pixels = reserve(tile.pixels.nbytes).reshape(tile.pixels.shape)
    np.copyto(pixels, tile.pixels)
    return replace(tile, pixels=pixels, maps=tuple(values.copy() for values in tile.maps))
