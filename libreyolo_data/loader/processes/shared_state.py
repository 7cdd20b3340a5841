"""What a loader and its worker processes share."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from ..builder import Builder
from .blocks import Block

FREE, CLAIMED, LENT = range(3)  # an output block is unused, a worker's, or in the loader's hands
# A job is a pass's number and a position; its reply, the position and an output block.
MESSAGE = struct.Struct("<qq")
_PASS_NUMBER = struct.Struct("<q")


@dataclass(frozen=True, eq=False)
class Setup:
    """What worker processes are started with."""

    builder: Builder
    workers: int
    ahead: int  # the batches that may be under way
    is_registered: bool  # a GPU reads the blocks
    max_image_pixels: int | None  # this and the next are Pillow's globals, as the user has set them
    load_truncated_images: bool
    pickled_steps: bytes | None


class SharedState:
    """Made by the loader, and by its workers from the `descriptors` that they inherit.

    Attributes:
        setup: Holds the `Setup`.
        epoch: Holds the `Epoch` of the current pass.
        outputs: Each holds one batch, or the exception that took its place.
        states: One byte for each of `outputs`.
        ring: The window of images, if the loader sends those to the device. Otherwise only workers share it.
    """

    def __init__(self, blocks: Sequence[Block], output_count: int) -> None:
        self.descriptors = [block.descriptor for block in blocks]
        self._control, self.setup, self.epoch, *others = blocks
        self.outputs = others[:output_count]
        self.ring = others[output_count:]
        size = _PASS_NUMBER.size + output_count
        self._memory = memoryview(self._control.mapped(size))
        self.states = self._memory[_PASS_NUMBER.size : size]

    @classmethod
    def create(cls, output_count: int, ring_length: int) -> "SharedState":
        """Return the state of new blocks."""
        return cls([Block() for _ in range(3 + output_count + ring_length)], output_count)

    @property
    def pass_number(self) -> int:
        """The number of the pass whose jobs are wanted; 0 if none are."""
        return _PASS_NUMBER.unpack_from(self._memory)[0]

    @pass_number.setter
    def pass_number(self, number: int) -> None:
        _PASS_NUMBER.pack_into(self._memory, 0, number)
