"""Drawing the part of each source image that is used."""

import numpy as np

from .recipe import Augment

_TRIES = 10


def least_crop_side(recipe: Augment) -> float:
    """Return the smallest side that a crop can have, as a share of the image's shorter side."""
    if not recipe.crop:
        return 1.0
    return float(np.sqrt(recipe.crop_area[0] * min(recipe.crop_ratio[0], 1 / recipe.crop_ratio[1])))


def draw_crops(recipe: Augment, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a (T, 4) xyxy box of whole pixels in each image of (T, 2) `sizes`."""
    whole = np.concatenate([np.zeros_like(sizes), sizes], axis=1)
    if not recipe.crop:
        return whole
    count, (low, high) = len(sizes), np.log(recipe.crop_ratio)
    areas = rng.uniform(*recipe.crop_area, (count, _TRIES, 1)) * sizes.prod(axis=1)[:, None, None]
    ratios = np.exp(rng.uniform(low, high, (count, _TRIES, 1)) * (1, -1))
    # The first try that fits; failing that, the largest crop of an allowed shape.
    allowed = np.clip(sizes[:, 0] / sizes[:, 1], *recipe.crop_ratio)[:, None] ** np.array([1, -1])
    tries = np.concatenate(
        [np.sqrt(areas * ratios), np.minimum(sizes, sizes[:, ::-1] * allowed)[:, None]], axis=1
    )
    tries = np.maximum(tries.round(), 1)
    sides = tries[np.arange(count), (tries <= sizes[:, None]).all(axis=2).argmax(axis=1)]
    corners = np.floor(rng.random((count, 2)) * (sizes - sides + 1))
    return np.where(
        rng.random((count, 1)) < recipe.crop, np.concatenate([corners, corners + sides], axis=1), whole
    )
