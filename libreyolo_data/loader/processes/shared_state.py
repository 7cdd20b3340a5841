"""What a loader and its worker processes share."""

import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..builder import Builder
from .blocks import Block
from .files import Locks

FREE, CLAIMED, LENT = range(3)  # an output block is unused, a worker's, or in the loader's hands
CANCELLED, CLOSED = 0, -1  # in place of a pass's number
JOB = b"."  # asks for the next batch. One byte cannot be torn between the workers that read the channel.
ANSWER = struct.Struct("<qq")  # the batch's position, and its output block
_NUMBERS_BYTES = 16


class SharedState:
    """What the loader and its workers both look at.

    Attributes:
        epoch: Holds the `Epoch` of the current pass.
        outputs: Each holds one batch, or the exception that took its place.
        ring: The window of images, if the loader sends those to the device.
    """

    def __init__(self, output_count: int, ring: list[Block]) -> None:
        self._control = Block()
        self.epoch = Block()
        self.outputs = [Block() for _ in range(output_count)]
        self.ring = ring
        self._control.mapped(_NUMBERS_BYTES + output_count)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_numbers", "states")}

    @property
    def blocks(self) -> list[Block]:
        """All its blocks."""
        return [self._control, self.epoch, *self.outputs, *self.ring]

    @cached_property
    def _numbers(self) -> NDArray[np.int64]:
        return np.frombuffer(self._control.mapped(_NUMBERS_BYTES), np.int64, 2)

    @cached_property
    def states(self) -> memoryview:
        """One byte for each of `outputs`."""
        end = _NUMBERS_BYTES + len(self.outputs)
        return memoryview(self._control.mapped(end))[_NUMBERS_BYTES:end]

    @property
    def pass_number(self) -> int:
        """The number of the pass whose jobs are wanted, or `CANCELLED` or `CLOSED`."""
        return int(self._numbers[0])

    @pass_number.setter
    def pass_number(self, number: int) -> None:
        self._numbers[0] = number

    @property
    def next_position(self) -> int:
        """That of the batch which the next job is for."""
        return int(self._numbers[1])

    @next_position.setter
    def next_position(self, position: int) -> None:
        self._numbers[1] = position


class WorkerState:
    """What only the workers share. The loader makes it, since they may have no common parent but the trainer."""

    def __init__(self, ring: list[Block]) -> None:
        self.ring = ring
        self.cache_notes = Block()
        self.prefetched = Block()
        self.whole_images = Block()
        self.visits = Block()
        self.job_locks = Locks()
        self.ring_locks = Locks()
        self.prefetched_locks = Locks()
        self.visit_locks = Locks()

    @property
    def descriptors(self) -> list[int]:
        """Those of all its files."""
        parts = [*self.ring, *(part for part in vars(self).values() if part is not self.ring)]
        return [part.file.descriptor for part in parts]


@dataclass(frozen=True, eq=False)
class Setup:
    """What worker processes are started with."""

    builder: Builder
    shared: SharedState
    among_workers: WorkerState
    trainer: int  # its process id
    forks: int  # the workers that the process is to fork; 0 if it is one itself
    is_registered: bool  # a GPU reads the blocks
    max_image_pixels: int | None  # this and the next are Pillow's globals, as the user has set them
    load_truncated_images: bool
    pickled_steps: bytes | None
