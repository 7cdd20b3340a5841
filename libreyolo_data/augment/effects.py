"""Drawing what changes pixel values but moves nothing: colour, blur, noise and erasing."""

from dataclasses import dataclass

import numpy as np

from ..images import Size
from .recipe import Augment

LUMA = np.array([0.299, 0.587, 0.114])
_TO_GREY = np.tile(LUMA, (3, 1))
_MEAN = np.full((3, 3), 1 / 3)
_QUARTER_TURN = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)  # of hue, about the grey axis
_TYPICAL_SATURATION = 90  # of 255, in photos: turns an added saturation into a gain


@dataclass(frozen=True, eq=False)
class Effects:
    """The draws for B samples. None where no sample has that effect."""

    colour: np.ndarray | None = None  # (B, 3, 4) float32: RGB' = matrix @ (R, G, B, 1), in 0..255
    blur: np.ndarray | None = None  # (B,) sigma in pixels; 0 for none
    noise: np.ndarray | None = None  # (B,) deviation in 0..1; 0 for none
    erase: np.ndarray | None = None  # (B, 4) int xyxy; empty for none
    seed: int = 0  # for what is drawn on the device


def draw_effects(recipe: Augment, count: int, size: Size, rng: np.random.Generator) -> Effects:
    """Draw the effects of one batch."""

    def sometimes(probability: float, low: float, high: float) -> np.ndarray | None:
        return (rng.random(count) < probability) * rng.uniform(low, high, count) if probability else None

    areas = sometimes(recipe.erasing, *recipe.erasing_area)
    return Effects(
        _draw_colour(recipe, count, rng),
        sometimes(recipe.blur, *recipe.blur_sigma),
        sometimes(recipe.noise, 0, recipe.noise_std),
        None if areas is None else _draw_rectangles(areas, size, rng),
        int(rng.integers(2**63)),
    )


def colour_matrices(hue: np.ndarray, saturation: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Return (B, 3, 3) matrices that turn hue by a share of the circle, and scale saturation and value."""
    angle, saturation = 2 * np.pi * hue[:, None, None], saturation[:, None, None]
    turn = _MEAN + np.cos(angle) * (np.eye(3) - _MEAN) + np.sin(angle) * _QUARTER_TURN
    return value[:, None, None] * (saturation * np.eye(3) + (1 - saturation) * _TO_GREY) @ turn


def _draw_colour(recipe: Augment, count: int, rng: np.random.Generator) -> np.ndarray | None:
    gains = (recipe.hue, recipe.saturation, recipe.value)
    if not (recipe.greyscale or (recipe.colour and any(gains + recipe.hsv_shift))):
        return None
    draws = rng.uniform(-1, 1, (2, count, 3)) * (rng.random((count, 1)) < recipe.colour)
    hue, saturation, value = (draws[0] * gains).T
    add_hue, add_saturation, add_value = (draws[1] * recipe.hsv_shift * (rng.random((count, 3)) < 0.5)).T
    saturation = (1 + saturation) * np.maximum(1 + add_saturation / _TYPICAL_SATURATION, 0)
    saturation *= rng.random(count) >= recipe.greyscale
    matrices = np.empty((count, 3, 4), np.float32)
    matrices[..., :3] = colour_matrices(hue + add_hue / 180, saturation, 1 + value)
    matrices[..., 3] = add_value[:, None]
    return matrices


def _draw_rectangles(areas: np.ndarray, size: Size, rng: np.random.Generator) -> np.ndarray:
    aspect = np.exp(rng.uniform(-1.2, 1.2, len(areas)))  # 0.3 to 3.3
    sides = np.sqrt(areas[:, None] * size[0] * size[1] * np.stack([aspect, 1 / aspect], axis=1))
    sides = np.minimum(sides, size).round()
    corners = (rng.random(sides.shape) * (size - sides)).round()
    return np.concatenate([corners, corners + sides], axis=1).astype(np.int64)
