"""Drawing a plan: fit, mosaic, warp and flips, composed into one matrix per tile."""

import numpy as np

from ..geometry import intersect, move_upright, scale_and_shift
from ..images import Detail, Size
from .picks import Picks
from .plan import Plan
from .recipe import Augment

# Where a mosaic's centre is on the tile of each quadrant, as a share of the tile's size.
_CENTRE_ON_TILE = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])


def needed_detail(recipe: Augment, size: Size) -> Detail:
    """Return how much of an image's resolution `recipe` can show at this output size."""
    zoom = max(1.0, recipe.scale[1] / 2)  # a random zoom may enlarge the decoded image, up to twice
    choose = max if recipe.fit == "stretch" else min
    return lambda width, height: zoom * choose(size[0] / width, size[1] / height)


def draw_plan(recipe: Augment, picks: Picks, sizes: np.ndarray, size: Size, rng: np.random.Generator) -> Plan:
    """Draw the geometry of one batch, given the (T, 2) width and height of each tile's image."""
    out = np.array(size, np.float64)
    count, of_tile = len(picks.samples), picks.canvases
    in_mosaic = picks.is_mosaic[of_tile, None]

    # A lone image is mirrored before it is fitted, so that its padding stays where `fit` says.
    flips = rng.random((count, 2)) < (recipe.hflip, recipe.vflip)
    matrices = _mirror(flips[of_tile] & ~in_mosaic, sizes)

    fitted = _fitted_sizes(recipe, sizes, out)
    centres = np.floor(rng.uniform(0.5, 1.5, (count, 2)) * out)
    alone = np.zeros_like(fitted) if recipe.fit == "top-left" else (out - fitted) // 2
    corners = np.where(in_mosaic, centres[of_tile] - fitted * _CENTRE_ON_TILE[picks.quadrants], alone)
    matrices = scale_and_shift(fitted / sizes, corners) @ matrices

    crops = np.concatenate([np.zeros_like(sizes), sizes], axis=1)
    if recipe.mosaic:
        on_canvas = intersect(
            crops, move_upright(np.tile([0, 0, *2 * out], (len(crops), 1)), np.linalg.inv(matrices))
        )
        crops = np.where(in_mosaic, on_canvas, crops)

    warps = _mirror(flips & picks.is_mosaic[:, None], out) @ _draw_warps(recipe, picks.is_mosaic, out, rng)
    frames = np.tile([0.0, 0.0, *size], (len(crops), 1))
    window = warps[of_tile] @ matrices, frames
    return Plan(
        size, picks.batch_size, picks.samples, _draw_weights(picks, rng), of_tile, sizes, crops, (window,)
    )


def _mirror(flips: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return scale_and_shift(1.0 - 2 * flips, flips * sizes)


def _fitted_sizes(recipe: Augment, sizes: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Return each image's size once fitted, in whole pixels so that its edges lie between pixels."""
    ratios = out / sizes
    if recipe.fit != "stretch":
        ratios = ratios.min(axis=1, keepdims=True)
    return np.maximum(np.round(sizes * ratios), 1)


def _draw_warps(
    recipe: Augment, is_mosaic: np.ndarray, out: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return (C, 3, 3) matrices from each canvas to the output. A mosaic's canvas is twice as large."""
    count = len(is_mosaic)
    applies = is_mosaic | (rng.random(count) < recipe.affine)
    draws = rng.uniform(-1, 1, (count, 7)) * applies[:, None]
    zoom = np.where(applies, rng.uniform(*recipe.scale, count), 1.0)
    pivot = out / 2 if recipe.pivot == "center" else np.zeros(2)
    ones = np.ones((count, 2))

    warps = scale_and_shift(ones, -pivot * (1 + is_mosaic[:, None]))
    if recipe.perspective:
        tilt = scale_and_shift(ones)
        tilt[:, 2, :2] = draws[:, :2] * recipe.perspective
        warps = tilt @ warps
    if recipe.degrees or recipe.shear:
        angle = np.radians(draws[:, 2] * recipe.degrees)
        turn, shear = scale_and_shift(ones * np.cos(angle)[:, None]), scale_and_shift(ones)
        turn[:, 0, 1], turn[:, 1, 0] = np.sin(angle), -np.sin(angle)
        shear[:, 0, 1], shear[:, 1, 0] = np.tan(np.radians(draws[:, 3:5] * recipe.shear)).T
        warps = shear @ turn @ warps
    return scale_and_shift(ones * zoom[:, None], pivot + draws[:, 5:] * recipe.translate * out) @ warps


def _draw_weights(picks: Picks, rng: np.random.Generator) -> np.ndarray:
    weights, second = np.ones(len(picks.samples)), slice(picks.batch_size, None)
    weights[second] = rng.beta(32, 32, len(weights) - picks.batch_size)
    weights[picks.samples[second]] -= weights[second]
    return weights
