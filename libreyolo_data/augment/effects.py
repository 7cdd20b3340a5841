"""Drawing what changes pixel values but moves nothing: colour, blur, noise and erasing."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..io.images import Size
from .recipe import Augment
from .refusals import RGB

LUMA = np.array([0.299, 0.587, 0.114])
_TO_GREY = np.tile(LUMA, (3, 1))
_MEAN = np.full((3, 3), 1 / 3)
_QUARTER_TURN = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)  # of hue, about the grey axis
_TYPICAL_MEAN = 114  # of photos: contrast turns about this, so that no image need be measured
_TYPICAL_SATURATION = 90  # of 255, in photos: turns an added saturation into a gain
_MOST_LOG_ASPECT = 1.2  # an erased rectangle is 0.3 to 3.3 times as wide as it is high


@dataclass(frozen=True, eq=False)
class Effects:
    """The draws for B samples. None where no sample has that effect."""

    # (B, 3, 4): RGB' = matrix @ (R, G, B, 1), in 0..255. For other bands (B, 1, 2): band' = matrix @ (band, 1).
    colour: NDArray[np.float32] | None = None
    blur: NDArray[np.float64] | None = None  # (B,) sigma in pixels; 0 for none
    noise: NDArray[np.float64] | None = None  # (B,) deviation in 0..1; 0 for none
    erase: NDArray[np.int64] | None = None  # (B, 4) xyxy; empty for none
    seed: int = 0  # for what is drawn on the device


def draw_effects(
    recipe: Augment, count: int, size: Size, rng: np.random.Generator, channels: int = RGB
) -> Effects:
    """Draw the effects of one batch of `count` samples."""
    erased_shares = _draw_strengths(recipe.erasing, recipe.erasing_area, count, rng)
    colour = _draw_colour(recipe, count, channels, rng) if _changes_colour(recipe) else None
    blur = _draw_strengths(recipe.blur, recipe.blur_sigma, count, rng)
    noise = _draw_strengths(recipe.noise, (0, recipe.noise_std), count, rng)
    erase = None if erased_shares is None else _draw_rectangles(erased_shares, size, rng)
    seed = int(rng.integers(2**63))
    return Effects(colour, blur, noise, erase, seed)


def colour_matrices(
    hue: NDArray[np.float64], saturation: NDArray[np.float64], value: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return (B, 3, 3) matrices that turn hue by a share of the circle, and scale saturation and value."""
    angle = 2 * np.pi * hue[:, None, None]
    turn = _MEAN + np.cos(angle) * (np.eye(3) - _MEAN) + np.sin(angle) * _QUARTER_TURN
    gain = saturation[:, None, None]
    saturate = gain * np.eye(3) + (1 - gain) * _TO_GREY
    return value[:, None, None] * saturate @ turn


def _draw_strengths(
    probability: float, limits: tuple[float, float], count: int, rng: np.random.Generator
) -> NDArray[np.float64] | None:
    """Return (count,) numbers within `limits`, and 0 where the effect does not apply; None if it is off."""
    if not probability:
        return None
    applies = rng.random(count) < probability
    low, high = limits
    return applies * rng.uniform(low, high, count)


def _jitter_limits(recipe: Augment) -> tuple[float, ...]:
    return recipe.hue, recipe.saturation, recipe.value, recipe.contrast, recipe.brightness


def _changes_colour(recipe: Augment) -> bool:
    jitters = recipe.colour > 0 and any(_jitter_limits(recipe))
    shifts = recipe.hsv_shift_chance > 0 and any(recipe.hsv_shift)
    return jitters or shifts or any((recipe.greyscale, recipe.channel_swap, recipe.swap_rb))


def _draw_colour(recipe: Augment, count: int, channels: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Return `Effects.colour`."""
    jitter = _draw_either_way(_jitter_limits(recipe), recipe.colour, recipe.colour_each, count, rng)
    hue, saturation, value, contrast, brightness = jitter
    shifts = _draw_either_way(recipe.hsv_shift, recipe.hsv_shift_chance, 0.5, count, rng)
    added_hue, added_saturation, added_value = shifts
    keeps_colour = rng.random(count) >= recipe.greyscale

    hue_turn = hue + added_hue / 180
    saturation_gain = (1 + saturation) * np.maximum(1 + added_saturation / _TYPICAL_SATURATION, 0)
    saturation_gain *= keeps_colour
    value_gain = (1 + value) * (1 + contrast)
    offset = added_value + 255 * brightness - contrast * _TYPICAL_MEAN
    if channels != RGB:
        return np.column_stack([value_gain, offset]).astype(np.float32)[:, None]

    matrices = np.empty((count, 3, 4), np.float32)
    matrices[..., :3] = colour_matrices(hue_turn, saturation_gain, value_gain)
    matrices[..., 3] = offset[:, None]
    if recipe.channel_swap:
        for sample in np.flatnonzero(rng.random(count) < recipe.channel_swap):
            matrices[sample] = matrices[sample, rng.permutation(3)]
    if recipe.swap_rb:
        is_swapped = rng.random(count) < recipe.swap_rb
        matrices[is_swapped] = matrices[is_swapped, ::-1]
    return matrices


def _draw_either_way(
    limits: tuple[float, ...], chance: float, chance_of_each: float, count: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return (len(limits), count) numbers from -limit to limit, and 0 where a change does not apply."""
    sample_applies = rng.random((count, 1)) < chance
    each_applies = rng.random((count, len(limits))) < chance_of_each
    applies = sample_applies & each_applies
    changes = rng.uniform(-1, 1, applies.shape) * applies * limits
    return changes.T


def _draw_rectangles(shares: NDArray[np.float64], size: Size, rng: np.random.Generator) -> NDArray[np.int64]:
    """Return (B, 4) xyxy rectangles that each cover about their share of an image of `size`."""
    width, height = size
    areas = shares[:, None] * width * height
    aspects = np.exp(rng.uniform(-_MOST_LOG_ASPECT, _MOST_LOG_ASPECT, len(shares)))
    sides = np.sqrt(areas * np.stack([aspects, 1 / aspects], axis=1))
    sides = np.minimum(sides, size).round()
    corners = (rng.random(sides.shape) * (size - sides)).round()
    return np.concatenate([corners, corners + sides], axis=1).astype(np.int64)
