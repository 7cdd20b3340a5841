"""Keeping as bytes the images and class masks that a trainer has widened, where no value changes by that."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ...batch.images import IMAGENET
from ...device.buffers import Buffers


class Packing(NamedTuple):
    """How bytes become an array again."""

    dtype: Any
    levels: NDArray[np.float32] | None = None  # (3, 256) what each byte of each channel stands for


def _known_levels() -> list[NDArray[np.float32]]:
    """Return what each of the trainers' normalizations makes of each byte, down to its rounding."""
    raw = np.tile(np.arange(256, dtype=np.float32), (3, 1))
    unit = raw / np.float32(255)
    statistics = np.array(IMAGENET)[..., None]  # (2, 3, 1)
    mean, deviation = statistics.astype(np.float32)
    raw_mean, raw_deviation = (statistics * 255).astype(np.float32)
    from_raw = (raw - raw_mean) / raw_deviation
    return [unit, raw, (unit - mean) / deviation, from_raw, from_raw[::-1]]


_LEVELS = _known_levels()


def pack(array: NDArray[Any]) -> tuple[NDArray[Any], Packing | None]:
    """Return `array` as bytes and how to unpack those, or else as it is and None."""
    if array.dtype == np.float32 and array.ndim == 4 and array.shape[1] == 3:
        for levels in _LEVELS:
            pixels = _pixels_of(array, levels)
            if pixels is not None:
                return pixels, Packing(np.float32, levels)
    if array.dtype == np.int64 and array.ndim == 3:
        classes = array.astype(np.uint8)
        if np.array_equal(classes, array):
            return classes, Packing(np.int64)
    return array, None


def unpack(packed: NDArray[np.uint8], packing: Packing, buffers: Buffers) -> NDArray[Any]:
    """Return the array that `pack` was given, in memory from `buffers`."""
    array = buffers.take(packing.dtype.__name__, packed.shape, packing.dtype)
    if packing.levels is None:
        array[:] = packed
        return array
    for image, channel in np.ndindex(packed.shape[:2]):
        cv2.LUT(packed[image, channel], packing.levels[channel], dst=array[image, channel])
    return array


def _pixels_of(images: NDArray[np.float32], levels: NDArray[np.float32]) -> NDArray[np.uint8] | None:
    """Return the bytes that `levels` turn into exactly these (B, 3, H, W) images, or None if there are none."""
    pixels = np.empty(images.shape, np.uint8)
    for image, channel in np.ndindex(images.shape[:2]):
        plane = np.ascontiguousarray(images[image, channel])
        lowest, highest = levels[channel, [0, -1]].tolist()
        gain = 255 / (highest - lowest)
        nearest = cv2.convertScaleAbs(plane, dst=pixels[image, channel], alpha=gain, beta=-lowest * gain)
        if not np.array_equal(cv2.LUT(nearest, levels[channel]), plane):
            return None
    return pixels
