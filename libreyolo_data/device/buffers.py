"""Host memory for batches, which is reused once nothing refers to it, and copying from it with no wait."""

import contextlib
import math
import mmap
import weakref
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

_SMALL = 1 << 17  # the allocator recycles such blocks by itself

# Registering costs more than copying, so a block that grows a little should not need it again.
_HEADROOM = 1.25
_PORTABLE = 1  # cudaHostRegisterPortable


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


@dataclass(frozen=True)
class _Range:
    mapping: mmap.mmap  # which must stay mapped while it is registered
    address: int
    size: int


class RegisteredMemory:
    """The registered part of each block. No copy may be under way when one of its methods is called.

    Where CUDA refuses to register memory, copies from it are slower but just as right.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._ranges: dict[int, _Range] = {}
        self._is_open = True

    def cover(self, block: int, mapping: mmap.mmap, used: int) -> None:
        """Make sure that the first `used` bytes of a block's `mapping` are registered."""
        old = self._ranges.get(block)
        if not self._is_open or (old and old.mapping is mapping and old.size >= used):
            return
        self._unregister(block)
        pages = int(used * _HEADROOM) // mmap.PAGESIZE + 1
        size = min(pages * mmap.PAGESIZE, len(mapping))
        address = np.frombuffer(mapping, np.uint8).ctypes.data
        with torch.cuda.device(self._device):
            error = int(torch.cuda.cudart().cudaHostRegister(address, size, _PORTABLE))
        if error:
            self._is_open = False
            self._forget_error()
        else:
            self._ranges[block] = _Range(mapping, address, size)

    def release(self) -> None:
        """Unregister everything, for good."""
        self._is_open = False
        for block in list(self._ranges):
            self._unregister(block)

    def _unregister(self, block: int) -> None:
        if old := self._ranges.pop(block, None):
            with torch.cuda.device(self._device):
                torch.cuda.cudart().cudaHostUnregister(old.address)

    def _forget_error(self) -> None:
        """CUDA keeps a thread's last error for the next launch to raise, so have a trivial one take it."""
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device=self._device)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a host tensor on the current stream, without waiting for the device."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def arrays_to_device(arrays: Mapping[str, NDArray[Any]], device: torch.device) -> dict[str, Tensor]:
    """Copy arrays as `to_device` does."""
    return {name: to_device(as_tensor(array), device) for name, array in arrays.items()}
