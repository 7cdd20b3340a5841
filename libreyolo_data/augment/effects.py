"""Drawing what changes pixel values but moves nothing: colour, blur, noise and erasing."""

from dataclasses import dataclass

import numpy as np

from ..io.images import Size
from .recipe import Augment

LUMA = np.array([0.299, 0.587, 0.114])
_TO_GREY = np.tile(LUMA, (3, 1))
_MEAN = np.full((3, 3), 1 / 3)
_QUARTER_TURN = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)  # of hue, about the grey axis
_TYPICAL_MEAN = 114  # of photos: contrast turns about this, so that no image need be measured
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
    gains = (recipe.hue, recipe.saturation, recipe.value, recipe.contrast, recipe.brightness)
    shifts = recipe.hsv_shift_chance and any(recipe.hsv_shift)
    if not (
        recipe.greyscale or recipe.channel_swap or recipe.swap_rb or shifts or (recipe.colour and any(gains))
    ):
        return None

    def draw(limits: tuple[float, ...], chance: float, each: float) -> np.ndarray:
        applies = (rng.random((count, 1)) < chance) & (rng.random((count, len(limits))) < each)
        return (rng.uniform(-1, 1, applies.shape) * applies * limits).T

    hue, saturation, value, contrast, brightness = draw(gains, recipe.colour, recipe.colour_each)
    add_hue, add_saturation, add_value = draw(recipe.hsv_shift, recipe.hsv_shift_chance, 0.5)
    saturation = (1 + saturation) * np.maximum(1 + add_saturation / _TYPICAL_SATURATION, 0)
    saturation *= rng.random(count) >= recipe.greyscale
    matrices = np.empty((count, 3, 4), np.float32)
    matrices[..., :3] = colour_matrices(hue + add_hue / 180, saturation, (1 + value) * (1 + contrast))
    matrices[..., 3] = (add_value + 255 * brightness - contrast * _TYPICAL_MEAN)[:, None]
    for chance, order in (
        (recipe.channel_swap, lambda: rng.permutation(3)),
        (recipe.swap_rb, lambda: [2, 1, 0]),
    ):
        for sample in np.flatnonzero(rng.random(count) < chance) if chance else ():
            matrices[sample] = matrices[sample, order()]
    return matrices


def _draw_rectangles(areas: np.ndarray, size: Size, rng: np.random.Generator) -> np.ndarray:
    aspect = np.exp(rng.uniform(-1.2, 1.2, len(areas)))  # 0.3 to 3.3
    sides = np.sqrt(areas[:, None] * size[0] * size[1] * np.stack([aspect, 1 / aspect], axis=1))
    sides = np.minimum(sides, size).round()
    corners = (rng.random(sides.shape) * (size - sides)).round()
    return np.concatenate([corners, corners + sides], axis=1).astype(np.int64)
