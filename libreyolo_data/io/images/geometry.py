"""Turning and shrinking decoded pixels, whatever their number of channels."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .headers import Header

# By EXIF orientation.
_CV2_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # 1 mirrors left to right, 0 top to bottom, and -1 both
_MOST_CV2_CHANNELS = 4  # that all of OpenCV's functions take
_MOST_RESIZED_CHANNELS = 128
PICKED_ORIGIN = (0.5, 0.5)


def turn_upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return (H, W, ...) `pixels`, stored with this EXIF `orientation`, as a viewer shows them."""
    if orientation == 1:
        return pixels
    if _has_many_channels(pixels):
        return np.dstack([turn_upright(group, orientation) for group in _channel_groups(pixels)])
    channels = pixels.shape[2:]
    if orientation >= 5:
        pixels = cv2.transpose(pixels)
    if orientation in _CV2_FLIPS:
        pixels = cv2.flip(pixels, _CV2_FLIPS[orientation])
    return pixels.reshape(pixels.shape[:2] + channels)  # OpenCV drops the axis of a single channel


def _has_many_channels(pixels: NDArray[Any]) -> bool:
    return pixels.ndim == 3 and pixels.shape[2] > _MOST_CV2_CHANNELS


def _channel_groups(pixels: NDArray[Any]) -> list[NDArray[Any]]:
    starts = range(0, pixels.shape[2], _MOST_CV2_CHANNELS)
    return [pixels[..., start : start + _MOST_CV2_CHANNELS] for start in starts]


def shrink(pixels: NDArray[Any], across: int, down: int) -> NDArray[Any]:
    """Return the means of blocks of `across` x `down` of (H, W, ...) `pixels`, starting at the top left."""
    if across == down == 1:
        return pixels
    if pixels.ndim == 3 and pixels.shape[2] > _MOST_RESIZED_CHANNELS:
        return np.dstack([shrink(group, across, down) for group in _channel_groups(pixels)])
    channels = pixels.shape[2:]
    while across > 1 or down > 1:  # halving is OpenCV's vectorised case
        x_factor = 2 if across > 1 else 1
        y_factor = 2 if down > 1 else 1
        odd_rows = pixels.shape[0] % y_factor
        odd_columns = pixels.shape[1] % x_factor
        if odd_rows or odd_columns:
            pixels = cv2.copyMakeBorder(pixels, 0, odd_rows, 0, odd_columns, cv2.BORDER_REPLICATE)
        size = (pixels.shape[1] // x_factor, pixels.shape[0] // y_factor)
        # At exactly a half this is the mean too, and along one axis it is four times as fast as INTER_AREA.
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
        across //= x_factor
        down //= y_factor
    return pixels.reshape(pixels.shape[:2] + channels)


def pick(pixels: NDArray[Any], step: int) -> NDArray[Any]:
    """Return one pixel of each block of `step` x `step`. Its centre is at `PICKED_ORIGIN` from the block's."""
    rows, columns = (np.minimum(np.arange(0, side, step) + step // 2, side - 1) for side in pixels.shape[:2])
    return pixels.take(rows, axis=0).take(columns, axis=1)


def reduction(share: float) -> int:
    """Return the largest power of two that an image can shrink by and keep `share` of its resolution."""
    factor = max(1, int(1 / share + 1e-9))  # the margin keeps rounding from turning 4 into 3.999...
    return 2 ** (factor.bit_length() - 1)


def reduced_origin(header: Header, step: int) -> tuple[float, float]:
    """Return where the corner of an image decoded at 1 / `step` lies in the upright image.

    The last row and column of a reduced image reach past the edge, and a turn can bring them to the front.
    """
    width, height = header.upright
    overhang_x = -width % step
    overhang_y = -height % step
    x = -overhang_x if header.orientation in (2, 3, 6, 7) else 0
    y = -overhang_y if header.orientation in (3, 4, 7, 8) else 0
    return x, y
