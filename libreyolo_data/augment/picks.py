"""Which images a batch is made of. This is drawn first, since the rest of the plan needs their sizes."""

from dataclasses import dataclass

import numpy as np

from ..columns import ranges
from .recipe import Augment


@dataclass(frozen=True, eq=False)
class Picks:
    """A sample is one canvas, or two that are mixed. A canvas is one tile, or a mosaic of four.

    Canvas i < B is the first canvas of sample i, and its first tile is that sample's main image.
    """

    samples: np.ndarray  # (C,) the sample that each canvas is part of
    is_mosaic: np.ndarray  # (C,)
    canvases: np.ndarray  # (T,) the canvas of each tile, ascending
    quadrants: np.ndarray  # (T,) place in the mosaic: 0 top left, 1 top right, 2 bottom left, 3 bottom right
    positions: np.ndarray  # (T,) the tile's image, as a position in the epoch's order

    @property
    def batch_size(self) -> int:
        """B."""
        return int(self.samples.max()) + 1


def draw_picks(recipe: Augment, own: np.ndarray, window: range, rng: np.random.Generator) -> Picks:
    """Choose partners from `window` for the samples at the positions `own`."""
    count = len(own)
    samples = np.concatenate([np.arange(count), np.flatnonzero(rng.random(count) < recipe.mixup)])
    is_mosaic = rng.random(len(samples)) < recipe.mosaic
    tiles = np.where(is_mosaic, 4, 1)
    canvases = np.repeat(np.arange(len(samples)), tiles)
    positions = rng.integers(window.start, window.stop, len(canvases))
    positions[np.searchsorted(canvases, np.arange(count))] = own
    return Picks(
        samples, is_mosaic, canvases, ranges(rng.integers(4, size=len(samples)), tiles) % 4, positions
    )
