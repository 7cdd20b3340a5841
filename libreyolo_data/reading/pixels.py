"""Decoding a sample's image as its dataset says: its channels, and the range of their values."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ..io.images import Header, decode_image
from ..io.images.ranges import PixelRange
from ..structures.index import Index


def decode_pixels(index: Index, row: int, data: bytes, view: Header, step: int = 1) -> NDArray[np.uint8]:
    """Return the (h, w, C) pixels of sample `row`, given its file, at 1 / `step` of their size."""
    name = index.images.name(row)
    channels = index.schema.channels
    pixel_range = pixel_range_of(index, row)
    if index.swapped is None or not index.swapped[row] or channels not in (1, 3):
        return decode_image(data, view, name, channels, step, pixel_range)
    bgr = decode_image(data, view, name, 3, step, pixel_range)
    conversion = cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGR2GRAY
    return np.atleast_3d(np.asarray(cv2.cvtColor(bgr, conversion), np.uint8))


def pixel_range_of(index: Index, row: int) -> PixelRange:
    """Return how the sample's values are mapped to 0..255."""
    if index.pixel_ranges is None:
        return PixelRange()
    return PixelRange.of_row(index.pixel_ranges[row])
