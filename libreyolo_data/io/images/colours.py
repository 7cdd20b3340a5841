"""Masks saved in colour, and the numbers that their colours stand for."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Palette = tuple[tuple[int, int], ...]  # a packed colour, and the mask value that it stands for


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Return the sorted values of a map that consists of long runs."""
    flat = values.ravel()
    # Sorting only the first value of each run is much quicker than sorting every pixel.
    starts_a_run = flat[1:] != flat[:-1]
    return np.unique(np.append(flat[1:][starts_a_run], flat[0]))


def packed_colours(pixels: NDArray[np.uint8]) -> NDArray[np.int32]:
    """Return (H, W) R + 256 G + 65536 B for (H, W, 3) `pixels`."""
    rgba = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)
    with_alpha = rgba.view("<i4")[..., 0]  # a pixel's four bytes, read as one number
    return with_alpha & 0xFFFFFF


def _voc_colour(value: int) -> int:
    """Return the packed colour that VOC's palette has for `value`.

    The value's bits go to R, G and B in turn, and fill each channel from its highest bit down.
    """
    colour = 0
    for bit in range(8):
        if value & (1 << bit):
            turn, channel = divmod(bit, 3)
            colour |= (128 >> turn) << (8 * channel)
    return colour


VOC_PALETTE: Palette = tuple((_voc_colour(value), value) for value in range(256))


def has_colours(values: NDArray[Any]) -> bool:
    """Whether a mask's file is an 8-bit colour image."""
    return values.ndim == 3 and values.shape[2] > 2 and values.dtype == np.uint8


def look_up_colours(pixels: NDArray[np.uint8], palette: Palette) -> NDArray[np.int32]:
    """Return the (H, W) value of each pixel's colour; for one not in `palette`, -1 less the packed colour."""
    colours = packed_colours(np.ascontiguousarray(pixels[..., :3]))
    present = distinct(colours)
    value_of = dict(palette)
    values = np.array([value_of.get(colour, -1 - colour) for colour in present.tolist()], np.int32)
    return values[np.searchsorted(present, colours)]


def instance_values(values: NDArray[Any]) -> NDArray[Any]:
    """Return the (H, W) numbers in an instance mask. Colours are numbered as in VOC, and others above 255."""
    if not has_colours(values) or _is_grey(values):
        return np.atleast_3d(values)[..., 0]
    numbers = look_up_colours(values, VOC_PALETTE)
    return np.where(numbers < 0, 255 - numbers, numbers)


def _is_grey(pixels: NDArray[np.uint8]) -> bool:
    return bool((pixels[..., :3] == pixels[..., :1]).all())
