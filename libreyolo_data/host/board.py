"""What a loader and its worker processes share."""

import struct
from collections.abc import Sequence

from .blocks import Block

FREE, CLAIMED, LENT = range(3)  # an output block is unused, a worker's, or in the loader's hands
# A job is a ticket and a position; its reply, the position and an output block.
MESSAGE = struct.Struct("<qq")
_TICKET = struct.Struct("<q")


class Board:
    """Made by the loader, and by its workers from the `descriptors` that they inherit.

    Attributes:
        builder: Holds the `Builder`, and how many workers there are and batches may be under way.
        epoch: Holds the `Epoch` of the current pass.
        outputs: Each holds one batch, or the exception that took its place.
        states: One byte for each of `outputs`.
    """

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.descriptors = [block.descriptor for block in blocks]
        self._control, self.builder, self.epoch, *self.outputs = blocks
        size = _TICKET.size + len(self.outputs)
        self._memory = memoryview(self._control.mapped(size))
        self.states = self._memory[_TICKET.size : size]

    @property
    def ticket(self) -> int:
        """The number of the pass whose jobs are wanted; 0 if none are."""
        return _TICKET.unpack_from(self._memory)[0]

    @ticket.setter
    def ticket(self, number: int) -> None:
        _TICKET.pack_into(self._memory, 0, number)
