"""Pixels that pass for an image file at the cost of one copy: a binary PPM."""

import re

import numpy as np
from numpy.typing import NDArray

_START = re.compile(rb"P6\n(\d{1,9}) (\d{1,9})\n255\n")


def encode_raw(pixels: NDArray[np.uint8]) -> bytes:
    """Return (H, W, 3) RGB `pixels` as a file."""
    height, width = pixels.shape[:2]
    return b"P6\n%d %d\n255\n" % (width, height) + np.ascontiguousarray(pixels).data


def raw_size(data: bytes) -> tuple[int, int] | None:
    """Return the width and height of a file that starts as those of `encode_raw` do."""
    found = _START.match(data)
    return (int(found[1]), int(found[2])) if found else None


def decode_raw(data: bytes) -> NDArray[np.uint8] | None:
    """Undo `encode_raw`. Return None for any other file."""
    found = _START.match(data)
    if not found:
        return None
    shape = (int(found[2]), int(found[1]), 3)
    pixels = np.frombuffer(data, np.uint8, offset=found.end())
    return pixels.reshape(shape).copy() if pixels.size == np.prod(shape) else None
