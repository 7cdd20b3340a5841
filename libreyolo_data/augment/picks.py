"""Which images a batch is made of. This is drawn first, since the rest of the plan needs their sizes."""

from dataclasses import dataclass

import numpy as np

from ..structures.columns import ranges
from .recipe import Augment

BASE, MIXED, CUT, PASTED = range(4)  # how a canvas enters its sample


@dataclass(frozen=True, eq=False)
class Picks:
    """A sample is a base canvas, and any laid over it. A canvas is one tile, or a mosaic of four.

    Canvas i < B is the base of sample i, and its first tile is that sample's main image.
    """

    batch_size: int
    samples: np.ndarray  # (C,) the sample that each canvas is part of
    roles: np.ndarray  # (C,) ascending
    is_mosaic: np.ndarray  # (C,)
    canvases: np.ndarray  # (T,) the canvas of each tile, ascending
    quadrants: np.ndarray  # (T,) place in the mosaic: 0 top left, 1 top right, 2 bottom left, 3 bottom right
    positions: np.ndarray  # (T,) the tile's image, as a position in the epoch's order


def draw_picks(recipe: Augment, own: np.ndarray, window: range, rng: np.random.Generator) -> Picks:
    """Choose partners from `window` for the samples at the positions `own`."""
    count = len(own)
    mix, paste = rng.random((2, count))
    base_is_mosaic, is_lone = rng.random(count) < recipe.mosaic, recipe.mixup_partner == "lone"
    may_mix = base_is_mosaic | (not (is_lone and recipe.mosaic))
    roles, samples = np.nonzero(
        [mix >= 0, (mix < recipe.mixup) & may_mix, mix >= 1 - recipe.cutmix, paste < recipe.copy_paste]
    )
    is_mosaic = (rng.random(len(samples)) < recipe.mosaic) & (roles == MIXED) & (not is_lone)
    is_mosaic[:count] = base_is_mosaic
    tiles = np.where(is_mosaic, 4, 1)
    canvases = np.repeat(np.arange(len(samples)), tiles)
    positions = rng.integers(window.start, window.stop, len(canvases))
    positions[np.searchsorted(canvases, np.arange(count))] = own
    if recipe.copy_paste_mode == "flip":
        is_pasted = roles[canvases] == PASTED
        positions[is_pasted] = own[samples[canvases[is_pasted]]]
    quadrants = ranges(rng.integers(4, size=len(samples)), tiles) % 4
    return Picks(count, samples, roles, is_mosaic, canvases, quadrants, positions)
