"""Drawing the part of each source image that is used."""

from collections.abc import Callable

import numpy as np

from ..structures.columns import Ragged
from ..structures.geometry import box_areas, intersect
from ..structures.index import Objects
from .recipe import Augment

TRIES = 10
_OVERLAPS = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
_IOU_ROUNDS, _IOU_TRIES, _LEAST_IOU_SIDE = 4, 40, 0.3
_MOST_BOXES = 100  # of an image, that an IoU crop is measured against
_GRID = (np.indices((24, 24)).reshape(2, -1).T + 0.5) / 24


def least_crop_side(recipe: Augment) -> float:
    """Return the smallest side that a crop can have, as a share of the image's shorter side."""
    area = recipe.crop_area[0] * min(recipe.crop_ratio[0], 1 / recipe.crop_ratio[1]) if recipe.crop else 1
    return float(np.sqrt(area)) * (_LEAST_IOU_SIDE if recipe.iou_crop else 1)


def _resized_crops(recipe: Augment, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a (T, 4) xyxy box of whole pixels in each image of (T, 2) `sizes`."""
    whole = np.concatenate([np.zeros_like(sizes), sizes], axis=1)
    if not recipe.crop:
        return whole
    count, (low, high) = len(sizes), np.log(recipe.crop_ratio)
    areas = rng.uniform(*recipe.crop_area, (count, TRIES, 1)) * sizes.prod(axis=1)[:, None, None]
    ratios = np.exp(rng.uniform(low, high, (count, TRIES, 1)) * (1, -1))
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


def _zoom_out(
    recipe: Augment, frames: np.ndarray, applies: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    sides = frames[:, 2:] - frames[:, :2]
    larger = np.floor(sides * rng.uniform(1, recipe.zoom_out_side, (len(sides), 1)))
    corners = frames[:, :2] - np.floor((larger - sides) * rng.random(sides.shape))
    applies = applies & (rng.random(len(sides)) < recipe.zoom_out)
    return np.where(applies[:, None], np.concatenate([corners, corners + larger], axis=1), frames)


def _iou_crop(
    frames: np.ndarray, boxes: Ragged[np.ndarray], applies: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """SSD's crop (Liu et al., 2016): one that holds some box's centre, and overlaps some box by a drawn share."""
    shape, full = (len(frames), _IOU_ROUNDS * _IOU_TRIES, 2), (frames[:, 2:] - frames[:, :2])[:, None]
    sides = np.maximum(np.floor(full * rng.uniform(_LEAST_IOU_SIDE, 1, shape)), 1)
    corners = frames[:, None, :2] + np.floor((full - sides) * rng.random(shape))
    tries = np.concatenate([corners, corners + sides], axis=2)
    needed = rng.choice(_OVERLAPS, (len(frames), _IOU_ROUNDS)).repeat(_IOU_TRIES, axis=1)
    tries[needed == 1] = np.broadcast_to(frames[:, None], tries.shape)[needed == 1]  # that draw means no crop

    boxes = boxes.filter(np.arange(len(boxes.values)) - boxes.offsets[boxes.owners] < _MOST_BOXES)
    own, each = tries[boxes.owners], boxes.values[:, None]
    centres, shared = (each[..., :2] + each[..., 2:]) / 2, box_areas(intersect(own, each))
    is_held = ((own[..., :2] < centres) & (centres < own[..., 2:])).all(axis=2)
    fits = is_held & (shared >= needed[boxes.owners] * (box_areas(own) + box_areas(each) - shared))
    is_good, filled = needed == 1, boxes.counts > 0
    is_good[filled] |= (
        np.logical_or.reduceat(fits, boxes.offsets[:-1][filled]) & (sides.max(2) <= 2 * sides.min(2))[filled]
    )
    return np.where(
        (applies & is_good.any(axis=1))[:, None],
        tries[np.arange(len(frames)), is_good.argmax(axis=1)],
        frames,
    )


def draw_frames(
    recipe: Augment,
    sizes: np.ndarray,
    objects: Callable[[], Ragged[Objects]],
    is_lone: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the (T, 4) xyxy box of whole pixels that takes each image's place. It may reach past the image."""
    frames = _resized_crops(recipe, sizes, rng)
    if recipe.zoom_out:
        frames = _zoom_out(recipe, frames, is_lone, rng)
    if recipe.iou_crop:
        found = objects()
        boxes = found.holding(found.values.boxes * np.tile(sizes, 2)[found.owners])
        frames = _iou_crop(frames, boxes, is_lone & (rng.random(len(sizes)) < recipe.iou_crop), rng)
    return frames


def most_varied(
    classes: np.ndarray,
    inverse: np.ndarray,
    corners: np.ndarray,
    shown: np.ndarray,
    limit: float,
    ignore: float,
) -> np.ndarray:
    """Return the first of (K, 2) `corners` at which no class fills more than `limit` of what shows; else the last.

    `inverse` leads from the fitted image to `classes`, and `shown` is how much of that image shows.
    """
    points = np.maximum(-corners, 0)[:, None] + _GRID * shown
    x, y = np.moveaxis(points @ inverse[:2, :2].T + inverse[:2, 2], 2, 0).astype(np.int64)
    for corner, found in zip(corners, classes[y.clip(0, len(classes) - 1), x.clip(0, classes.shape[1] - 1)]):
        counts = np.bincount(found[found != ignore], minlength=1)
        if counts.max() <= limit * counts.sum():
            return corner
    return corners[-1]
