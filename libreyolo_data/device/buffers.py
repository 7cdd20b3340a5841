"""Host memory for batches, reused only once nothing refers to it."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

_SMALL = 1 << 17  # the allocator recycles such blocks by itself


class Buffers:
    """Hands out uninitialised arrays. Fresh pages would cost more than rendering into them does."""

    def __init__(self, pinned: bool, spare: int) -> None:
        self.pinned = pinned
        self._spare = spare
        self._free: dict[str, deque[NDArray[Any]]] = {}

    def take(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return an array for the batch field `name`. Safe to call from any thread."""
        count = math.prod(shape)
        size = count * np.dtype(dtype).itemsize
        if self.pinned:
            # torch caches pinned blocks, and records a CUDA event with each non-blocking copy from one,
            # so a block is not handed out again while the device is still reading it. See `as_tensor`.
            return torch.empty(
                shape, dtype=torch.from_numpy(np.empty(0, dtype)).dtype, device="cpu", pin_memory=True
            ).numpy()
        if size < _SMALL:
            return np.empty(shape, dtype)
        free = self._free.setdefault(name, deque(maxlen=self._spare))
        try:
            block = free.pop()
        except IndexError:
            block = np.empty(0, np.uint8)
        if block.size < size:
            block = np.empty(size + size // 4, np.uint8)  # pages that are never touched cost nothing
        # Every tensor and array made from this one keeps it alive, and through the memoryview none of
        # them can refer to `block` directly. So its death means that the memory is free.
        array = np.frombuffer(block.data, dtype, count)
        weakref.finalize(array, free.append, block).atexit = False
        return array.reshape(shape)

    def clear(self) -> None:
        """Give spare memory back to the system."""
        self._free = {}
        # torch keeps the pinned blocks that nothing uses. Its older releases have no public call to free them.
        can_free = hasattr(torch, "accelerator") and hasattr(torch.accelerator, "empty_host_cache")
        if self.pinned and torch.cuda.is_initialized() and can_free:
            torch.accelerator.empty_host_cache()


def as_tensor(array: NDArray[Any]) -> torch.Tensor:
    """Return `array` as a tensor. A pinned one must be torch's own, or its copy would record no event."""
    return array.base if isinstance(array.base, torch.Tensor) else torch.from_numpy(array)
