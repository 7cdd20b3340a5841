"""Handing instance masks from a `DataLoader` worker to the trainer without their empty surroundings."""

import math
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors

from ..reading.masks import place_of

_LARGE = 1 << 20  # bytes; smaller masks are as quick to send whole
_HUGE = 1 << 25  # bytes; the allocator reuses the memory of smaller arrays, which is quicker


class _Crops(NamedTuple):
    """(N, H, W) masks, as the pixels inside a box around each."""

    shape: tuple[int, int, int]
    places: list[tuple[slice, slice]]  # rows and columns
    pixels: torch.Tensor  # of all boxes, end to end; a tensor travels in shared memory, and not in a pipe


class SparseTarget(dict[str, Any]):
    """A target that crops its masks when it is pickled, and is unpickled as a plain dict with whole masks.

    Until then it is like any dict, so a `collate_fn` that calls ours may still read and change the masks.
    """

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        parts = {key: _cropped(value) if is_large_stack(value) else value for key, value in self.items()}
        return _restored_target, (parts,)


def is_large_stack(value: Any) -> bool:
    """Whether `value` is (N, H, W) uint8 masks that are worth cropping."""
    if type(value) is not tv_tensors.Mask or value.nbytes < _LARGE:
        return False
    return value.ndim == 3 and value.dtype == torch.uint8 and value.is_cpu and value.is_contiguous()


def _cropped(masks: tv_tensors.Mask) -> _Crops:
    stack = masks.numpy()
    places = [place_of(mask) for mask in stack]  # the target's boxes will not do: a transform may leave them
    pixels = np.concatenate([mask[place].ravel() for mask, place in zip(stack, places)])
    return _Crops(stack.shape, places, torch.from_numpy(pixels))


def _restored_target(parts: dict[str, Any]) -> dict[str, Any]:
    return {key: _restored(value) if isinstance(value, _Crops) else value for key, value in parts.items()}


def _blank_masks(shape: tuple[int, int, int]) -> NDArray[np.uint8]:
    """Return (N, H, W) zeros. If they are many, only the pages that are written to take time and memory."""
    byte_count = math.prod(shape)
    if byte_count < _HUGE:
        return np.zeros(shape, np.uint8)
    # NumPy would ask for pages of 2 MB, and each small object would have the system clear a whole one.
    pages = mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, np.uint8).reshape(shape)


def _restored(crops: _Crops) -> tv_tensors.Mask:
    stack = _blank_masks(crops.shape)
    pixels = crops.pixels.numpy()
    start = 0
    for mask, place in zip(stack, crops.places):
        box = mask[place]
        box[...] = pixels[start : start + box.size].reshape(box.shape)
        start += box.size
    return tv_tensors.Mask(torch.from_numpy(stack))
