"""Decoding a sample's image as its dataset says: its channels, and the range of their values."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ..io.images import Header, decode_rgb
from ..io.images.ranges import PixelRange
from ..structures.index import Index


def decode_pixels(index: Index, row: int, data: bytes, view: Header, step: int = 1) -> NDArray[np.uint8]:
    """Return the (h, w, C) pixels of sample `row`, given its file, at 1 / `step` of their size."""
    pixels = decode_rgb(data, view, index.images.name(row), step, pixel_range_of(index, row))
    if index.swapped is not None and index.swapped[row]:
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), np.uint8)
    return pixels


def pixel_range_of(index: Index, row: int) -> PixelRange:
    """Return how the sample's values are mapped to 0..255."""
    if index.pixel_ranges is None:
        return PixelRange()
    low, high, is_inferred = index.pixel_ranges[row].tolist()
    return PixelRange(low, high, bool(is_inferred))
