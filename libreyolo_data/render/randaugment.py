"""RandAugment (Cubuk et al., 2020) on uint8 RGB pixels, with the usual fourteen operations and strengths."""

from collections.abc import Callable

import cv2
import numpy as np

from ..augment.effects import LUMA

Operation = Callable[[np.ndarray, float, int], np.ndarray]  # pixels, signed strength in -1..1, padding
_LEVELS = np.arange(256.0)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def _table(pixels: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Map levels by a table of 256, or by one per channel."""
    return cv2.LUT(pixels, np.clip(levels, 0, 255).astype(np.uint8).reshape(1, 256, -1))


def _warp(linear: Callable[[float], list], shift: tuple[float, float] = (0, 0)) -> Operation:
    def operation(pixels: np.ndarray, strength: float, pad: int) -> np.ndarray:
        size, matrix = np.array(pixels.shape[1::-1]), np.array(linear(strength), np.float64)
        offset = (np.eye(2) - matrix) @ (size - 1) / 2 + (strength * size * shift).round()
        return cv2.warpAffine(
            pixels, np.column_stack([matrix, offset]), size.tolist(), borderValue=(pad,) * 3
        )

    return operation


def _rotation(strength: float) -> list:
    cos, sin = np.cos(np.pi / 6 * strength), np.sin(np.pi / 6 * strength)
    return [[cos, sin], [-sin, cos]]


def _saturation(pixels: np.ndarray, strength: float, _pad: int) -> np.ndarray:
    return cv2.transform(pixels, (1 + 0.9 * strength) * np.eye(3) - 0.9 * strength * LUMA)


def _contrast(pixels: np.ndarray, strength: float, _pad: int) -> np.ndarray:
    return _table(pixels, _LEVELS + 0.9 * strength * (_LEVELS - LUMA @ cv2.mean(pixels)[:3]))


def _sharpness(pixels: np.ndarray, strength: float, _pad: int) -> np.ndarray:
    kernel = -0.9 * strength * _SMOOTH
    kernel[1, 1] += 1 + 0.9 * strength
    return cv2.filter2D(pixels, -1, kernel)


def _posterise(pixels: np.ndarray, strength: float, _pad: int) -> np.ndarray:
    return pixels & (0xFF << round(4 * abs(strength)) & 0xFF)


def _per_channel(function: Callable[[np.ndarray], np.ndarray]) -> Operation:
    return lambda pixels, *_: cv2.merge([function(channel) for channel in cv2.split(pixels)])


def _stretch(channel: np.ndarray) -> np.ndarray:
    low, high = cv2.minMaxLoc(channel)[:2]
    return channel if low == high else _table(channel, (_LEVELS - low) * 255 / (high - low))


OPERATIONS: dict[str, Operation] = {
    "identity": lambda pixels, *_: pixels,
    "shear_x": _warp(lambda strength: [[1, 0.3 * strength], [0, 1]]),
    "shear_y": _warp(lambda strength: [[1, 0], [0.3 * strength, 1]]),
    "translate_x": _warp(lambda _: [[1, 0], [0, 1]], (150 / 331, 0)),
    "translate_y": _warp(lambda _: [[1, 0], [0, 1]], (0, 150 / 331)),
    "rotate": _warp(_rotation),
    "brightness": lambda pixels, strength, _: _table(pixels, _LEVELS * (1 + 0.9 * strength)),
    "saturation": _saturation,
    "contrast": _contrast,
    "sharpness": _sharpness,
    "posterise": _posterise,
    "solarise": lambda pixels, s, _: _table(
        pixels, np.where(255 * (1 - abs(s)) <= _LEVELS, 255 - _LEVELS, _LEVELS)
    ),
    "autocontrast": _per_channel(_stretch),
    "equalise": _per_channel(cv2.equalizeHist),
}


def rand_augment(
    canvas: np.ndarray, count: int, magnitude: float, pad: int, rng: np.random.Generator
) -> None:
    """Apply `count` random operations to an RGBA `canvas`, in place."""
    pixels, operations = cv2.cvtColor(canvas, cv2.COLOR_RGBA2RGB), list(OPERATIONS.values())
    for draw in rng.integers(2 * len(operations), size=count).tolist():
        pixels = operations[draw // 2](pixels, (-1) ** draw * magnitude / 30, pad)
    cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA, canvas)
