"""Drawing the flips and the warp that take each canvas to the output."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..structures.geometry import scale_and_shift
from .picks import MIXED, Picks
from .recipe import Augment


@dataclass(frozen=True, eq=False)
class CanvasSteps:
    """Which steps apply to each of C canvases."""

    flips: NDArray[np.bool_]  # (C, 2) whether it is mirrored across, and down
    flips_last: NDArray[np.bool_]  # (C, 1) it is mirrored after its warp, and not before it is fitted
    is_warped: NDArray[np.bool_]  # (C,)
    is_lone_partner: NDArray[np.bool_]  # (C,) a mixup partner that is one unwarped image, as in YOLOX

    @property
    def early_flips(self) -> NDArray[np.bool_]:
        """(C, 2) the flips that come before an image is fitted."""
        return self.flips & ~self.flips_last

    @property
    def late_flips(self) -> NDArray[np.bool_]:
        """(C, 2) the flips that come after the warp."""
        return self.flips & self.flips_last


def draw_canvas_steps(recipe: Augment, picks: Picks, rng: np.random.Generator) -> CanvasSteps:
    """Draw which canvases are mirrored, and which are warped."""
    count = len(picks.samples)
    is_lone_partner = (picks.roles == MIXED) & (recipe.mixup_partner == "lone")
    flips = rng.random((count, 2)) < (recipe.hflip, recipe.vflip)
    draws_warp = rng.random(count) < recipe.affine
    is_warped = picks.is_mosaic | (draws_warp & ~is_lone_partner)
    # Most single images are mirrored before they are fitted, so that their padding stays where `fit` says.
    flips_last = is_warped if recipe.pivot == "corner" else picks.is_mosaic
    return CanvasSteps(flips, flips_last[:, None], is_warped, is_lone_partner)


def mirror(flips: NDArray[np.bool_], sizes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (N, 3, 3) matrices that mirror images of `sizes` along the axes that (N, 2) `flips` name."""
    return scale_and_shift(1.0 - 2 * flips, flips * sizes)


def draw_warps(
    recipe: Augment,
    is_mosaic: NDArray[np.bool_],
    is_warped: NDArray[np.bool_],
    output_size: NDArray[np.float64],
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    """Return (C, 3, 3) matrices from each canvas to the output. A mosaic's canvas is twice as large."""
    count = len(is_mosaic)
    # The offsets are not drawn but added, and like the draws they are 0 for a canvas that is not warped.
    draws = rng.uniform(-1, 1, (count, 7)) * is_warped[:, None]
    offsets = is_warped[:, None] * np.array(recipe.warp_offset)
    tilts = draws[:, 0:2] * recipe.perspective
    degrees = draws[:, 2] * recipe.degrees + offsets[:, 0]
    shear_degrees = draws[:, 3:5] * recipe.shear + offsets[:, 1:2]
    shifts = (draws[:, 5:7] * recipe.translate + offsets[:, 2:3]) * output_size
    least_zoom, most_zoom = recipe.scale
    zooms = np.where(is_warped, rng.uniform(least_zoom, most_zoom, count), 1.0)

    output_pivot = output_size / 2 if recipe.pivot == "center" else np.zeros(2)
    canvas_pivots = output_pivot * np.where(is_mosaic[:, None], 2, 1)
    ones = np.ones((count, 2))
    warps = scale_and_shift(ones, -canvas_pivots)
    if recipe.perspective:
        warps = _tilt(tilts) @ warps
    if recipe.degrees or recipe.shear or any(recipe.warp_offset[:2]):
        warps = _shear(shear_degrees) @ _rotation(degrees) @ warps
    return scale_and_shift(ones * zooms[:, None], output_pivot + shifts) @ warps


def _identities(count: int) -> NDArray[np.float64]:
    return scale_and_shift(np.ones((count, 2)))


def _tilt(tilts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (N, 3, 3) perspective matrices, given (N, 2) how much depth grows per pixel, across and down."""
    matrices = _identities(len(tilts))
    matrices[:, 2, :2] = tilts
    return matrices


def _rotation(degrees: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (N, 3, 3) matrices that turn anticlockwise by (N,) `degrees`."""
    radians = np.radians(degrees)
    cos = np.cos(radians)
    sin = np.sin(radians)
    matrices = _identities(len(degrees))
    matrices[:, 0, 0] = cos
    matrices[:, 0, 1] = sin
    matrices[:, 1, 0] = -sin
    matrices[:, 1, 1] = cos
    return matrices


def _shear(degrees: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (N, 3, 3) matrices that shear by (N, 2) `degrees`, across and down."""
    slopes = np.tan(np.radians(degrees))
    matrices = _identities(len(degrees))
    matrices[:, 0, 1] = slopes[:, 0]
    matrices[:, 1, 0] = slopes[:, 1]
    return matrices
