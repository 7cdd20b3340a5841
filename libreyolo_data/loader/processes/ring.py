"""The window of decoded images, shared by worker processes."""

import contextlib
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ..window import Decoded, Read, mixing_window
from .blocks import Block, Packed, Place, published, unpack
from .files import Locks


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
