"""Masks saved in colour, and the numbers that their colours stand for."""

import cv2
import numpy as np
from numpy.typing import NDArray


def distinct(values: np.ndarray) -> np.ndarray:
    """Return the sorted values of a map that consists of long runs."""
    flat = values.ravel()
    return np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))


def packed_colours(pixels: np.ndarray) -> NDArray[np.int32]:
    """Return R + 256 G + 65536 B for (H, W, 3) uint8 `pixels`."""
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA).view("<i4")[..., 0] & 0xFFFFFF


def _voc_colour(value: int) -> int:
    """Return the packed colour that VOC's palette has for `value`, whose bits go to R, G and B in turn."""
    return sum((value >> bit & 1) << (8 * (bit % 3) + 7 - bit // 3) for bit in range(8))


Palette = tuple[tuple[int, int], ...]  # a packed colour, and the mask value that it stands for
VOC_PALETTE: Palette = tuple((_voc_colour(value), value) for value in range(256))


def has_colours(values: np.ndarray) -> bool:
    """Whether a mask's file is an 8-bit colour image."""
    return values.ndim == 3 and values.shape[2] > 2 and values.dtype == np.uint8


def look_up_colours(pixels: np.ndarray, palette: Palette) -> NDArray[np.int32]:
    """Return the (H, W) value of each pixel's colour; for one not in `palette`, -1 less the packed colour."""
    colours = packed_colours(np.ascontiguousarray(pixels[..., :3]))
    present = distinct(colours)
    value_of = dict(palette)
    values = np.array([value_of.get(colour, -1 - colour) for colour in present.tolist()], np.int32)
    return values[np.searchsorted(present, colours)]


def instance_values(values: np.ndarray) -> np.ndarray:
    """Return the (H, W) numbers in an instance mask. Colours are numbered as in VOC, and others above 255."""
    if not has_colours(values) or (values[..., :3] == values[..., :1]).all():
        return np.atleast_3d(values)[..., 0]
    numbers = look_up_colours(values, VOC_PALETTE)
    return np.where(numbers < 0, 255 - numbers, numbers)
