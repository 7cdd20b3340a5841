"""Which images a batch is made of. This is drawn first, since the rest of the plan needs their sizes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..structures.columns import ranges
from .recipe import Augment

# A canvas's role says how it enters its sample. Canvases are laid on in this order.
BASE = 0  # it fills the sample
MIXED = 1  # mixup blends it in
CUT = 2  # cutmix takes a rectangle from it
PASTED = 3  # copy-paste takes some of its instances


@dataclass(frozen=True, eq=False)
class Picks:
    """B samples, made of C canvases, made of T tiles. A tile shows one source image.

    A sample is a base canvas, and any laid over it. A canvas is one tile, or a mosaic of four.
    Canvas i < B is the base of sample i, and its first tile is that sample's main image.
    """

    batch_size: int
    samples: NDArray[np.int64]  # (C,) the sample that each canvas is part of
    roles: NDArray[np.int64]  # (C,) ascending
    is_mosaic: NDArray[np.bool_]  # (C,)
    canvases: NDArray[np.int64]  # (T,) the canvas of each tile, ascending
    quadrants: NDArray[np.int64]  # (T,) in a mosaic: 0 top left, 1 top right, 2 bottom left, 3 bottom right
    positions: NDArray[np.int64]  # (T,) the tile's image, as a position in the epoch's order

    @property
    def first_tiles(self) -> NDArray[np.int64]:
        """(C,) the first tile of each canvas."""
        return np.searchsorted(self.canvases, np.arange(len(self.samples)))

    @property
    def main_tiles(self) -> NDArray[np.int64]:
        """(B,) the tile that shows each sample's main image."""
        return self.first_tiles[: self.batch_size]

    @property
    def twins(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The (P,) pasted tiles, and the (P,) tiles of their bases that they repeat, if a mode repeats them."""
        pasted = np.flatnonzero(self.roles[self.canvases] == PASTED)
        canvases = self.canvases[pasted]
        number_in_canvas = pasted - self.first_tiles[canvases]
        return pasted, self.main_tiles[self.samples[canvases]] + number_in_canvas


def draw_picks(recipe: Augment, own: NDArray[np.int64], window: range, rng: np.random.Generator) -> Picks:
    """Choose partners from `window` for the samples at the (B,) positions `own`."""
    batch_size = len(own)
    has_role, base_is_mosaic = _draw_roles(recipe, batch_size, rng)
    roles, samples = np.nonzero(has_role)

    is_mosaic = (rng.random(len(samples)) < recipe.mosaic) & _may_be_mosaic(recipe, roles)
    is_mosaic[:batch_size] = base_is_mosaic
    if recipe.copy_paste_mode == "mirror":
        is_mosaic = np.where(roles == PASTED, base_is_mosaic[samples], is_mosaic)
    tile_counts = np.where(is_mosaic, 4, 1)
    canvases = np.repeat(np.arange(len(samples)), tile_counts)

    positions = rng.integers(window.start, window.stop, len(canvases))
    main_tiles = np.searchsorted(canvases, np.arange(batch_size))
    positions[main_tiles] = own

    # Each mosaic starts at a random quadrant, so that its main image may be in any of them.
    first_quadrants = rng.integers(4, size=len(samples))
    quadrants = ranges(first_quadrants, tile_counts) % 4
    picks = Picks(batch_size, samples, roles, is_mosaic, canvases, quadrants, positions)
    if recipe.copy_paste_mode in ("flip", "mirror"):
        pasted, repeated = picks.twins
        picks.positions[pasted] = positions[repeated]
    return picks


def _may_be_mosaic(recipe: Augment, roles: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return (C,) which canvases are partners that are made like a sample of their own."""
    is_like_sample = np.zeros(4, bool)
    is_like_sample[MIXED] = recipe.mixup_partner != "lone"
    is_like_sample[CUT] = recipe.clear_cutmix > 0
    is_like_sample[PASTED] = recipe.copy_paste_mode == "sample"
    return is_like_sample[roles]


def _draw_roles(
    recipe: Augment, batch_size: int, rng: np.random.Generator
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return (4, B) whether each sample has a canvas of each role, and (B,) whether its base is a mosaic."""
    mix_draws = rng.random(batch_size)
    paste_draws = rng.random(batch_size)
    base_is_mosaic = rng.random(batch_size) < recipe.mosaic

    # Mixup and cutmix take opposite ends of one draw, so no sample gets both.
    has_role = np.ones((4, batch_size), bool)
    has_role[MIXED] = mix_draws < (recipe.mixup or recipe.faint_mixup)
    has_role[CUT] = mix_draws >= 1 - recipe.cutmix
    if recipe.clear_cutmix:
        has_role[CUT] = rng.random(batch_size) < recipe.clear_cutmix
    has_role[PASTED] = paste_draws < recipe.copy_paste
    if recipe.mixup_partner == "lone" and recipe.mosaic:
        has_role[MIXED] &= base_is_mosaic
    return has_role, base_is_mosaic
