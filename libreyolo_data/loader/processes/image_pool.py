"""The whole images of a tiled dataset, shared by worker processes."""

import mmap
import pickle
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from ...reading.reading import Sample
from ..tiles.pool import FINISHED, IN_POOL, PROGRESS, Loaded, Whole
from .blocks import OWN, unpack
from .shared_state import WorkerState

_LAYOUT_LOCK = 0  # a visit's own lock has the next number after the visit's
_PASS_NUMBER_BYTES = 8
# Where an image lies: its arrays from `start` on, and then its pickle.
_EXTENT = np.dtype([("start", "i8"), ("pickle_start", "i8"), ("end", "i8")])


class SharedImagePool:
    """The `ImagePool` of worker processes. It serves one pass after another.

    All images lie in one block. A new one takes the first gap that fits, whose pages are mostly there already.
    """

    def __init__(self, shared: WorkerState) -> None:
        self._images = shared.whole_images
        self._tables = shared.visits  # the number of the pass, and its `progress` and `_extents`
        self._locks = shared.visit_locks
        self._pass_number = 0
        self._shared_pass_number = np.zeros(1, np.int64)
        self.progress = np.zeros(0, PROGRESS)
        self._extents = np.zeros(0, _EXTENT)

    def begin(self, pass_number: int, visit_count: int) -> None:
        """Turn to a pass. The first worker to do so empties the pool."""
        extents_start = _PASS_NUMBER_BYTES + visit_count * PROGRESS.itemsize
        with self._locks.held(_LAYOUT_LOCK):
            memory = self._tables.mapped(extents_start + visit_count * _EXTENT.itemsize)
            self._pass_number = pass_number
            self._shared_pass_number = np.frombuffer(memory, np.int64, 1)
            self.progress = np.frombuffer(memory, PROGRESS, visit_count, _PASS_NUMBER_BYTES)
            self._extents = np.frombuffer(memory, _EXTENT, visit_count, extents_start)
            if self._shared_pass_number[0] != pass_number:
                self._shared_pass_number[0] = pass_number
                self.progress[:] = 0

    def locked(self, visit: int, wait: bool) -> AbstractContextManager[None]:
        return self._locks.held(visit + 1, wait)

    def put(self, visit: int, loaded: Loaded) -> None:
        with self._locks.held(_LAYOUT_LOCK):
            # A worker may still have been decoding ahead when its pass was given up.
            if self._shared_pass_number[0] != self._pass_number:
                return
            if not loaded.is_in_cache:
                self._write(visit, loaded.whole)
            self.progress[visit] = loaded.progress()

    def get(self, visit: int) -> Whole:
        start, pickle_start, end = self._extents[visit].item()
        memory = np.frombuffer(self._images.mapped(end), np.uint8, end - start, start)
        return unpack(pickle.loads(memory[pickle_start - start :].data), memory)

    def drop(self, visit: int, will_refill: bool) -> None:
        if will_refill:
            return
        with self._locks.held(_LAYOUT_LOCK):
            self.progress["state"][visit] = FINISHED
            for start, end in self._gaps(self._images.size):
                self._images.give_back(start, end)

    def _write(self, visit: int, whole: Whole) -> None:
        if isinstance(whole, Sample):  # only contiguous arrays are left out of a pickle
            maps = tuple(np.ascontiguousarray(values) for values in whole.maps)
            whole = replace(whole, pixels=np.ascontiguousarray(whole.pixels), maps=maps)
        buffers: list[pickle.PickleBuffer] = []
        data = pickle.dumps(whole, 5, buffer_callback=buffers.append)
        places = []
        size = 0
        for buffer in buffers:
            places.append((OWN, size, size + len(buffer.raw())))
            size += _in_whole_pages(len(buffer.raw()))
        packed = pickle.dumps((data, places))

        start = next(first for first, last in self._gaps(sys.maxsize) if last - first >= size + len(packed))
        end = start + size + len(packed)
        memory = np.frombuffer(self._images.mapped(end), np.uint8, end - start, start)
        for buffer, (_, first, last) in zip(buffers, places):
            memory[first:last] = np.frombuffer(buffer.raw(), np.uint8)
        memory[size:] = np.frombuffer(packed, np.uint8)
        self._extents[visit] = start, start + size, end

    def _gaps(self, size: int) -> Iterator[tuple[int, int]]:
        """Yield the start and end of each stretch that holds no image, in a block of this `size`."""
        place = 0
        for start, _, end in sorted(self._extents[self.progress["state"] == IN_POOL].tolist()):
            if place < start:
                yield place, start
            place = _in_whole_pages(end)
        if place < size:
            yield place, size


def _in_whole_pages(size: int) -> int:
    return size + -size % mmap.PAGESIZE
