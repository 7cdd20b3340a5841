"""Copying tensors to the device, on a side stream where there is one."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .buffers import as_tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a host tensor on the current stream, without waiting for the device."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@dataclass(frozen=True, eq=False)
class Upload:
    """Tensors on their way to the device."""

    tensors: dict[str, Tensor]
    done: torch.cuda.Event | None

    def claim(self) -> dict[str, Tensor]:
        """Return the tensors, ready for use on the current stream. The host does not wait."""
        if self.done is not None:
            for tensor in self.tensors.values():
                stream = torch.cuda.current_stream(tensor.device)
                stream.wait_event(self.done)
                # Otherwise the side stream could reuse the memory while the trainer's kernels still read it.
                tensor.record_stream(stream)
        return self.tensors


class Uploader:
    """Starts copies that overlap with the trainer's work."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def start(self, arrays: dict[str, np.ndarray]) -> Upload:
        """Begin copying `arrays`."""
        tensors = {name: as_tensor(array) for name, array in arrays.items()}
        if self._stream is None:
            return Upload({name: to_device(tensor, self._device) for name, tensor in tensors.items()}, None)
        with torch.cuda.stream(self._stream):
            copies = {name: to_device(tensor, self._device) for name, tensor in tensors.items()}
        return Upload(copies, self._stream.record_event())
