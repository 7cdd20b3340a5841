"""Drawing the region of each source image that takes the image's place."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..reading.reading import SampleInfo
from ..reading.scaling import training_objects
from ..structures.columns import Ragged
from ..structures.geometry import box_areas, intersect
from ..structures.index import Index
from .plan import source_boxes
from .recipe import Augment

_CROP_TRIES = 10

# An IoU crop draws an overlap for each round, and tries several crops against it.
_IOU_ROUNDS = 4
_IOU_TRIES_PER_ROUND = 40
_NO_CROP = 1  # this overlap stands for leaving the image as it is
_OVERLAPS = (0, 0.1, 0.3, 0.5, 0.7, 0.9, _NO_CROP)
_LEAST_IOU_SIDE = 0.3  # as a share of the image's side
_MOST_BOXES = 100  # of an image, that an IoU crop is measured against


def boxes_at_origin(sizes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (N, 4) xyxy boxes of (N, 2) `sizes` that start at (0, 0)."""
    return np.concatenate([np.zeros_like(sizes), sizes], axis=1)


def least_crop_side(recipe: Augment) -> float:
    """Return the smallest side that a crop can have, as a share of the image's shorter side."""
    side = 1.0
    if recipe.crop:
        narrowest, widest = recipe.crop_ratio
        least_ratio = min(narrowest, 1 / widest)
        side = float(np.sqrt(recipe.crop_area[0] * least_ratio))
    if recipe.iou_crop:
        side *= _LEAST_IOU_SIDE
    return side


def draw_regions(
    recipe: Augment,
    sources: Sequence[SampleInfo],
    sizes: NDArray[np.float64],
    index: Index,
    is_alone: NDArray[np.bool_],
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    """Return the (T, 4) xyxy box of whole pixels that takes each image's place. It may reach past the image.

    Args:
        sizes: (T, 2) width and height of the `sources`.
        is_alone: (T,) which tiles are in no mosaic. Only those are zoomed out or cropped by their boxes.
    """
    regions = _draw_resized_crops(recipe, sizes, rng) if recipe.crop else boxes_at_origin(sizes)
    if recipe.zoom_out:
        zoomed = _draw_zoomed_out(recipe, regions, rng)
        applies = is_alone & (rng.random(len(sizes)) < recipe.zoom_out)
        regions = np.where(applies[:, None], zoomed, regions)
    if recipe.iou_crop:
        applies = is_alone & (rng.random(len(sizes)) < recipe.iou_crop)
        cropped = _draw_iou_crops(regions, _boxes_in_pixels(sources, sizes, index), rng)
        regions = np.where(applies[:, None], cropped, regions)
    return regions


def _draw_resized_crops(
    recipe: Augment, sizes: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return a (T, 4) xyxy box of whole pixels in each image of (T, 2) `sizes`."""
    count = len(sizes)
    shape = (count, _CROP_TRIES, 1)
    least_share, most_share = recipe.crop_area
    areas = rng.uniform(least_share, most_share, shape) * sizes.prod(axis=1)[:, None, None]
    least_log_ratio, most_log_ratio = np.log(recipe.crop_ratio)
    log_ratios = rng.uniform(least_log_ratio, most_log_ratio, shape)
    drawn_sides = np.sqrt(areas * np.exp(log_ratios * (1, -1)))  # (T, tries, 2)

    # The first try that fits is taken. The last is the largest crop of an allowed shape, and always fits.
    largest_sides = _largest_sides(sizes, recipe.crop_ratio)
    tries = np.concatenate([drawn_sides, largest_sides[:, None]], axis=1)
    tries = np.maximum(tries.round(), 1)
    fits = (tries <= sizes[:, None]).all(axis=2)
    sides = tries[np.arange(count), fits.argmax(axis=1)]

    corners = np.floor(rng.random((count, 2)) * (sizes - sides + 1))
    crops = np.concatenate([corners, corners + sides], axis=1)
    applies = rng.random((count, 1)) < recipe.crop
    return np.where(applies, crops, boxes_at_origin(sizes))


def _largest_sides(sizes: NDArray[np.float64], ratio_limits: tuple[float, float]) -> NDArray[np.float64]:
    """Return the (T, 2) size of each image's largest crop whose width over height is within the limits."""
    narrowest, widest = ratio_limits
    ratios = np.clip(sizes[:, 0] / sizes[:, 1], narrowest, widest)
    ratios_and_inverses = ratios[:, None] ** np.array([1, -1])
    return np.minimum(sizes, sizes[:, ::-1] * ratios_and_inverses)


def _draw_zoomed_out(
    recipe: Augment, regions: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return a larger (T, 4) xyxy box around each region."""
    sides = regions[:, 2:] - regions[:, :2]
    larger = np.floor(sides * rng.uniform(1, recipe.zoom_out_side, (len(sides), 1)))
    corners = regions[:, :2] - np.floor((larger - sides) * rng.random(sides.shape))
    return np.concatenate([corners, corners + larger], axis=1)


def _boxes_in_pixels(
    sources: Sequence[SampleInfo], sizes: NDArray[np.float64], index: Index
) -> Ragged[NDArray[np.float64]]:
    """Return the (N, 4) xyxy boxes of each source, up to `_MOST_BOXES` of them."""
    rows = np.array([source.row for source in sources])
    objects = training_objects(index, rows, sizes)
    owners = objects.owners
    boxes = objects.holding(source_boxes(objects, sizes))
    number_in_image = np.arange(len(owners)) - objects.offsets[owners]
    return boxes.filter(number_in_image < _MOST_BOXES)


def _draw_iou_crops(
    regions: NDArray[np.float64], boxes: Ragged[NDArray[np.float64]], rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return SSD's (T, 4) xyxy crop of each region (Liu et al., 2016), or the region if no try is good.

    A good crop holds some box's centre and overlaps that box by a drawn share. Neither of its sides is
    more than twice the other.
    """
    count = len(regions)
    shape = (count, _IOU_ROUNDS * _IOU_TRIES_PER_ROUND, 2)
    full_sides = (regions[:, 2:] - regions[:, :2])[:, None]
    sides = np.maximum(np.floor(full_sides * rng.uniform(_LEAST_IOU_SIDE, 1, shape)), 1)
    corners = regions[:, None, :2] + np.floor((full_sides - sides) * rng.random(shape))
    tries = np.concatenate([corners, corners + sides], axis=2)

    overlaps = rng.choice(_OVERLAPS, (count, _IOU_ROUNDS)).repeat(_IOU_TRIES_PER_ROUND, axis=1)
    is_uncropped = overlaps == _NO_CROP
    tries = np.where(is_uncropped[..., None], regions[:, None], tries)

    has_good_shape = sides.max(axis=2) <= 2 * sides.min(axis=2)
    is_good = is_uncropped | (has_good_shape & _holds_a_box(tries, boxes, overlaps))
    first_good = tries[np.arange(count), is_good.argmax(axis=1)]
    return np.where(is_good.any(axis=1)[:, None], first_good, regions)


def _holds_a_box(
    tries: NDArray[np.float64], boxes: Ragged[NDArray[np.float64]], overlaps: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Return which of (T, K, 4) `tries` hold the centre of a box, with an IoU of (T, K) `overlaps` or more."""
    owners = boxes.owners
    crops = tries[owners]  # (N, K, 4): the tries of each box's image
    each_box = boxes.values[:, None]
    centres = (each_box[..., :2] + each_box[..., 2:]) / 2
    holds_centre = ((crops[..., :2] < centres) & (centres < crops[..., 2:])).all(axis=2)
    intersections = box_areas(intersect(crops, each_box))
    unions = box_areas(crops) + box_areas(each_box) - intersections
    holds_box = holds_centre & (intersections >= overlaps[owners] * unions)

    has_boxes = boxes.counts > 0
    holds_any = np.zeros(overlaps.shape, bool)
    holds_any[has_boxes] = np.logical_or.reduceat(holds_box, boxes.offsets[:-1][has_boxes])
    return holds_any
