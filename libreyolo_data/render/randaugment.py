"""RandAugment's operations (Cubuk et al., 2020) on uint8 pixels, with the usual strengths.

Each takes the pixels (RGB, or one of an image's `band_groups`), a strength from -1 to 1, and the grey that
pads what a warp uncovers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..augment.effects import LUMA
from ..augment.randaugment import Operation

Pixels = NDArray[Any]  # always uint8, but OpenCV's annotations do not promise that

# What a strength of 1 means.
_MOST_SHEAR = 0.3
_MOST_SHIFT = 150 / 331  # as a share of the image's side
_MOST_TURN = np.pi / 6
_MOST_GAIN = 0.9  # added to a gain of 1
_MOST_DROPPED_BITS = 4

_LEVELS = np.arange(256.0)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def apply_operations(canvas: Pixels, operations: Sequence[Operation], pad: int, is_rgb: bool) -> None:
    """Apply `operations` in place, to an (H, W, 4) RGBA `canvas` or to a group of bands."""
    pixels = cv2.cvtColor(canvas, cv2.COLOR_RGBA2RGB) if is_rgb else canvas
    functions = OPERATIONS if is_rgb else _BAND_OPERATIONS
    for name, strength in operations:
        pixels = functions[name](pixels, strength, pad)
    if is_rgb:
        cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA, canvas)
    else:
        canvas[...] = pixels


def _identity(pixels: Pixels, _strength: float, _pad: int) -> Pixels:
    return pixels


def _shear_x(pixels: Pixels, strength: float, pad: int) -> Pixels:
    linear = np.array([[1, _MOST_SHEAR * strength], [0, 1]])
    return _warp(pixels, linear, (0, 0), pad)


def _shear_y(pixels: Pixels, strength: float, pad: int) -> Pixels:
    linear = np.array([[1, 0], [_MOST_SHEAR * strength, 1]])
    return _warp(pixels, linear, (0, 0), pad)


def _translate_x(pixels: Pixels, strength: float, pad: int) -> Pixels:
    shift = round(strength * pixels.shape[1] * _MOST_SHIFT)
    return _warp(pixels, np.eye(2), (shift, 0), pad)


def _translate_y(pixels: Pixels, strength: float, pad: int) -> Pixels:
    shift = round(strength * pixels.shape[0] * _MOST_SHIFT)
    return _warp(pixels, np.eye(2), (0, shift), pad)


def _rotate(pixels: Pixels, strength: float, pad: int) -> Pixels:
    cos = np.cos(_MOST_TURN * strength)
    sin = np.sin(_MOST_TURN * strength)
    linear = np.array([[cos, sin], [-sin, cos]])
    return _warp(pixels, linear, (0, 0), pad)


def _brightness(pixels: Pixels, strength: float, _pad: int) -> Pixels:
    return _look_up(pixels, _LEVELS * (1 + _MOST_GAIN * strength))


def _saturation(pixels: Pixels, strength: float, _pad: int) -> Pixels:
    change = _MOST_GAIN * strength
    return cv2.transform(pixels, (1 + change) * np.eye(3) - change * LUMA)


def _contrast(pixels: Pixels, strength: float, _pad: int) -> Pixels:
    return _spread(pixels, strength, LUMA @ cv2.mean(pixels)[:3])


def _contrast_of_bands(pixels: Pixels, strength: float, _pad: int) -> Pixels:
    return cv2.merge([_spread(band, strength, cv2.mean(band)[0]) for band in cv2.split(pixels)])


def _sharpness(pixels: Pixels, strength: float, _pad: int) -> Pixels:
    change = _MOST_GAIN * strength
    kernel = -change * _SMOOTH
    kernel[1, 1] += 1 + change
    return cv2.filter2D(pixels, -1, kernel)


def _posterise(pixels: Pixels, strength: float, _pad: int) -> Pixels:
    dropped_bits = round(_MOST_DROPPED_BITS * abs(strength))
    kept_bits = (0xFF << dropped_bits) & 0xFF
    return pixels & kept_bits


def _solarise(pixels: Pixels, strength: float, _pad: int) -> Pixels:
    threshold = 255 * (1 - abs(strength))
    return _look_up(pixels, np.where(threshold <= _LEVELS, 255 - _LEVELS, _LEVELS))


def _autocontrast(pixels: Pixels, _strength: float, _pad: int) -> Pixels:
    return cv2.merge([_stretch(channel) for channel in cv2.split(pixels)])


def _equalise(pixels: Pixels, _strength: float, _pad: int) -> Pixels:
    return cv2.merge([cv2.equalizeHist(channel) for channel in cv2.split(pixels)])


OPERATIONS: dict[str, Callable[[Pixels, float, int], Pixels]] = {
    "identity": _identity,
    "shear_x": _shear_x,
    "shear_y": _shear_y,
    "translate_x": _translate_x,
    "translate_y": _translate_y,
    "rotate": _rotate,
    "brightness": _brightness,
    "saturation": _saturation,
    "contrast": _contrast,
    "sharpness": _sharpness,
    "posterise": _posterise,
    "solarise": _solarise,
    "autocontrast": _autocontrast,
    "equalise": _equalise,
}
_BAND_OPERATIONS = OPERATIONS | {"saturation": _identity, "contrast": _contrast_of_bands}


def _spread(pixels: Pixels, strength: float, mean: float) -> Pixels:
    """Move each level away from `mean`, or towards it if `strength` is negative."""
    return _look_up(pixels, _LEVELS + _MOST_GAIN * strength * (_LEVELS - mean))


def _warp(pixels: Pixels, linear: NDArray[np.float64], shift: tuple[int, int], pad: int) -> Pixels:
    """Apply a (2, 2) `linear` map about the image's centre, and then `shift` by whole pixels."""
    height, width = pixels.shape[:2]
    last_pixel = np.array([width - 1, height - 1])
    offset = (np.eye(2) - linear) @ last_pixel / 2 + shift
    matrix = np.column_stack([linear, offset])
    return cv2.warpAffine(pixels, matrix, (width, height), borderValue=(pad,) * 4)


def _stretch(channel: Pixels) -> Pixels:
    """Spread the levels of an (H, W) `channel` over 0 to 255."""
    low, high, _, _ = cv2.minMaxLoc(channel)
    if low == high:
        return channel
    return _look_up(channel, (_LEVELS - low) * 255 / (high - low))


def _look_up(pixels: Pixels, new_levels: NDArray[np.float64]) -> Pixels:
    """Replace each level by its entry in (256,) `new_levels`."""
    table = np.clip(new_levels, 0, 255).astype(np.uint8)
    return cv2.LUT(pixels, table)
