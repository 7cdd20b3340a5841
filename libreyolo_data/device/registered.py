"""Shared memory registered with CUDA, so that the GPU copies straight out of what the workers wrote."""

import contextlib
import mmap
from dataclasses import dataclass

import numpy as np
import torch

# Registering costs more than copying, so a block that grows a little should not need it again.
_HEADROOM = 1.25
_PORTABLE = 1  # cudaHostRegisterPortable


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
