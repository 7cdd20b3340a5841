"""The window of decoded images, shared by worker processes."""

import contextlib
from collections.abc import Sequence

from .blocks import Block, Locks, unpack
from .window import Decoded, Read, mixing_window


class Ring:
    """A block for each batch in the window or under way, which holds that batch's own images.

    The first worker that needs a block fills it. With no more than `ahead` batches under way, a block has
    left the window of them all before its turn comes round again.
    """

    def __init__(self, batch_size: int, ahead: int) -> None:
        self._batch_size, self._locks = batch_size, Locks()
        self._blocks = [Block() for _ in range(-(-mixing_window(batch_size) // batch_size) + ahead)]

    def fetch(
        self, ticket: int, count: int, own: range, positions: Sequence[int], read: Read
    ) -> list[Decoded]:
        """Be the `Fetch` of the pass with this `ticket`, which has `count` samples."""
        size, found = self._batch_size, {}
        groups = dict.fromkeys(at // size for at in (own.start, *positions))
        for wait in (False, True):  # rather than wait for one block, fill another
            for group in (group for group in groups if group not in found):
                number, tag = group % len(self._blocks), ticket << 32 | group
                block = self._blocks[number]
                with contextlib.suppress(BlockingIOError), self._locks.held(number, wait):
                    if block.tag != tag:
                        block.rewind()
                        members = range(group * size, min((group + 1) * size, count))
                        block.publish(tag, [block.pack(read(at, block.reserve)) for at in members])
                    found[group] = block.published()
        samples = {at: unpack(found[at // size][0][at % size], found[at // size][1]) for at in set(positions)}
        return [samples[at] for at in positions]
