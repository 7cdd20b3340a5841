"""Device memory for decoded images, in large chunks.

Images of every size would fragment torch's allocator, which would then hold far more than they need.
"""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(eq=False)
class Chunk:
    """One allocation, filled from the start."""

    memory: Tensor
    address: int
    capacity: int
    used: int = 0


@dataclass(frozen=True, eq=False)
class Slot:
    """The memory of one image. It keeps its chunk alive."""

    chunk: Chunk
    start: int
    address: int


class Arena:
    """Hands out slots. A chunk is freed with the last of them."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._chunk: Chunk | None = None

    def has_room(self, size: int) -> bool:
        """Whether a slot of `size` bytes needs no new chunk."""
        return self._chunk is not None and self._chunk.used + size <= self._chunk.capacity

    def grow(self, capacity: int) -> None:
        """Begin a new chunk, on the current stream."""
        memory = torch.empty(capacity, dtype=torch.uint8, device=self._device)
        self._chunk = Chunk(memory, memory.data_ptr(), capacity)

    def take(self, size: int) -> Slot:
        """Return the next `size` bytes, for which there must be room."""
        chunk = self._chunk
        assert chunk is not None and self.has_room(size)
        start = chunk.used
        chunk.used += size
        return Slot(chunk, start, chunk.address + start)
