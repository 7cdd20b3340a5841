"""Copying to the device without waiting for it."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from .buffers import as_tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a host tensor on the current stream, without waiting for the device."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def arrays_to_device(arrays: Mapping[str, NDArray[Any]], device: torch.device) -> dict[str, Tensor]:
    """Copy arrays as `to_device` does."""
    return {name: to_device(as_tensor(array), device) for name, array in arrays.items()}
