"""The decoded images that worker processes share: the window, and the whole images of a tiled dataset."""

import contextlib
import mmap
import pickle
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...reading.reading import Sample
from ..tiles.reader import FINISHED, IN_POOL, PROGRESS, Loaded, Whole
from ..window import Decoded, Read, mixing_window
from .blocks import OWN, Block, Packed, Place, published, unpack
from .files import Locks
from .shared_state import WorkerState

_LAYOUT_LOCK = 0  # a visit's own lock has the next number after the visit's
_PASS_NUMBER_BYTES = 8
# Where an image lies: its arrays from `start` on, and then its pickle.
_EXTENT = np.dtype([("start", "i8"), ("pickle_start", "i8"), ("end", "i8")])


def ring_length(batch_size: int, under_way: int) -> int:
    """Return the blocks needed so that one has left the window of all batches under way before it is refilled."""
    return -(-mixing_window(batch_size) // batch_size) + under_way


class Ring:
    """A block for each batch in the window or under way, which holds that batch's own images.

    The first worker that needs a block fills it.
    """

    def __init__(self, batch_size: int, blocks: Sequence[Block], locks: Locks) -> None:
        self._batch_size = batch_size
        self._blocks = blocks
        self._locks = locks
        self._addresses: dict[int, range] = {}  # by block, the addresses that the latest fetch read from

    def fetch(
        self, pass_number: int, count: int, own: range, positions: Sequence[int], read: Read
    ) -> list[Decoded]:
        """Be the `Fetch` of the pass with this number, which has `count` samples."""
        size = self._batch_size
        groups = dict.fromkeys(at // size for at in (own.start, *positions))
        found: dict[int, tuple[list[Packed], NDArray[np.uint8]]] = {}
        self._addresses = {}
        for wait in (False, True):  # rather than wait for one block, fill another
            for group in [group for group in groups if group not in found]:
                number = group % len(self._blocks)
                members = range(group * size, min((group + 1) * size, count))
                with contextlib.suppress(BlockingIOError), self._locks.held(number, wait):
                    memory = self._filled(self._blocks[number], pass_number << 32 | group, members, read)
                    found[group] = published(memory), memory
                    self._addresses[number] = range(memory.ctypes.data, memory.ctypes.data + len(memory))
        samples = {}
        for at in set(positions):
            packed, memory = found[at // size]
            samples[at] = unpack(packed[at % size], memory)
        return [samples[at] for at in positions]

    def places(self, arrays: Iterable[NDArray[np.uint8]]) -> dict[int, Place]:
        """Return the places of those `arrays` that the latest fetch left in the ring, by their addresses."""
        places = {}
        for array in arrays:
            address = array.ctypes.data
            for number, addresses in self._addresses.items():
                if address in addresses:
                    start = address - addresses.start
                    places[address] = (number, start, start + array.nbytes)
                    break
        return places

    @staticmethod
    def _filled(block: Block, tag: int, members: range, read: Read) -> NDArray[np.uint8]:
        if block.tag != tag:
            block.rewind()
            block.publish(tag, [block.pack(read(at, block.reserve)) for at in members])
        return block.memory()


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
