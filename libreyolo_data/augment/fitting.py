"""Drawing how each source image lies on its canvas: cropped, turned, resized and placed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..io.images import Size
from ..reading.reading import SampleInfo
from ..structures.geometry import intersect, move_upright, scale_and_shift
from ..structures.index import Index
from .crops import boxes_at_origin, draw_regions
from .picks import Picks
from .recipe import Augment
from .warps import CanvasSteps, mirror

# Where a mosaic's centre is on the tile of each quadrant, as a share of the tile's size.
_CENTRE_ON_TILE = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])
_SWAP_AXES = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1]])
# Zero to three quarter turns are a swap of the axes if their number is odd, and then these flips.
_TURN_FLIPS = np.array([[False, False], [False, True], [True, True], [True, False]])

# `max_class_share` tries this many places, and counts each one's classes on a grid of 24 x 24 points.
_PLACE_TRIES = 10
_GRID = (np.indices((24, 24)).reshape(2, -1).T + 0.5) / 24


@dataclass(frozen=True, eq=False)
class FittedTiles:
    """T source images on their canvases."""

    output_size: Size
    source_sizes: NDArray[np.float64]  # (T, 2) width and height
    matrices: NDArray[np.float64]  # (T, 3, 3) from source pixels to the canvas
    crops: NDArray[np.float64]  # (T, 4) xyxy in source pixels: the part that is on the canvas
    padded_sizes: NDArray[np.float64]  # (T, 2) how much of the output a single image and its padding fill


@dataclass(frozen=True, eq=False)
class _Resized:
    """T regions that have been turned, mirrored and resized, and lie at the origin."""

    output_size: Size
    matrices: NDArray[np.float64]  # (T, 3, 3) from source pixels
    sizes: NDArray[np.float64]  # (T, 2) whole pixels, so that an image's edges lie between pixels
    padded_sizes: NDArray[np.float64]  # (T, 2) as in `FittedTiles`


def fit_tiles(
    recipe: Augment,
    picks: Picks,
    steps: CanvasSteps,
    sources: Sequence[SampleInfo],
    index: Index,
    size: Size | None,
    rng: np.random.Generator,
) -> FittedTiles:
    """Draw where each source lies on its canvas. With no `size`, the output fits the largest image."""
    source_sizes = np.array([source.size for source in sources], np.float64)
    in_mosaic = picks.is_mosaic[picks.canvases]
    is_lone_partner = steps.is_lone_partner[picks.canvases]

    regions = draw_regions(recipe, sources, source_sizes, index, ~in_mosaic, rng)
    flips = steps.early_flips[picks.canvases]
    # An image that is smaller than a tile is resized as a whole tile is, so that all keep one scale.
    shares = np.ones_like(source_sizes) if index.tiling is None else source_sizes / index.tiling.size
    resized = _draw_resized(recipe, regions, shares, flips, is_lone_partner, picks.main_tiles, size, rng)

    corners = _draw_corners(recipe, resized, is_lone_partner, rng)
    if recipe.max_class_share < 1:
        tries = [_draw_corners(recipe, resized, is_lone_partner, rng) for _ in range(_PLACE_TRIES)]
        ignored_class = index.schema.maps[0].fill
        corners = _varied_corners(np.stack(tries, axis=1), resized, sources, recipe, ignored_class)
    if recipe.mosaic:
        corners = np.where(in_mosaic[:, None], _draw_mosaic_corners(recipe, picks, resized, rng), corners)
    matrices = resized.matrices.copy()
    matrices[:, :2, 2] += corners

    crops = intersect(regions, boxes_at_origin(source_sizes))
    if recipe.mosaic:
        width, height = resized.output_size
        canvas_boxes = np.tile([0.0, 0.0, 2 * width, 2 * height], (len(crops), 1))
        on_canvas = intersect(crops, move_upright(canvas_boxes, np.linalg.inv(matrices)))
        crops = np.where(in_mosaic[:, None], on_canvas, crops)
    return FittedTiles(resized.output_size, source_sizes, matrices, crops, resized.padded_sizes)


def _draw_resized(
    recipe: Augment,
    regions: NDArray[np.float64],
    shares: NDArray[np.float64],
    flips: NDArray[np.bool_],
    is_lone_partner: NDArray[np.bool_],
    main_tiles: NDArray[np.int64],
    size: Size | None,
    rng: np.random.Generator,
) -> _Resized:
    """`shares` (T, 2) says how much of the fitted width and height each source is to fill."""
    count = len(regions)
    matrices, turned_sizes = _draw_turns(recipe, regions, flips, rng)
    size = _draw_output_size(recipe, size, turned_sizes, rng)
    is_sideways = matrices[:, :1, 0] == 0
    turned_shares = np.where(is_sideways, shares[:, ::-1], shares)
    scales = _fit_scales(recipe, turned_sizes / turned_shares, np.array(size, np.float64))
    if recipe.rect_stride:
        size = _shrunk_to_shapes(size, turned_sizes[main_tiles], recipe.rect_stride)
    output_size = np.array(size, np.float64)

    if recipe.resize != (1, 1):
        low, high = recipe.resize
        scales = scales * rng.uniform(low, high, (count, 1))
    partner_scales = np.ones((count, 1))
    if is_lone_partner.any():
        low, high = recipe.mixup_scale
        partner_scales[is_lone_partner] = rng.uniform(low, high, (is_lone_partner.sum(), 1))
        scales = scales * partner_scales
    sizes = np.maximum(np.round(turned_sizes * scales), 1)

    if recipe.mixup_pad == "black":
        padded_sizes = np.clip(np.round(output_size * partner_scales), 1, output_size)
    else:
        padded_sizes = np.tile(output_size, (count, 1))
    return _Resized(size, scale_and_shift(sizes / turned_sizes) @ matrices, sizes, padded_sizes)


def _draw_turns(
    recipe: Augment, regions: NDArray[np.float64], flips: NDArray[np.bool_], rng: np.random.Generator
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return (T, 3, 3) matrices that put each region, turned and mirrored, at the origin; and its size there."""
    sizes = regions[:, 2:] - regions[:, :2]
    matrices = scale_and_shift(np.ones_like(sizes), -regions[:, :2])
    if recipe.rot90:
        turns = rng.integers(1, 4, len(regions))
        turns *= rng.random(len(regions)) < recipe.rot90
        if recipe.rot90_turns == "one":
            turns = np.minimum(turns, 1)
        is_odd = turns % 2 == 1
        matrices[is_odd] = _SWAP_AXES @ matrices[is_odd]
        sizes[is_odd] = sizes[is_odd, ::-1]
        flips = flips ^ _TURN_FLIPS[turns]
    return mirror(flips, sizes) @ matrices, sizes


def _draw_output_size(
    recipe: Augment, size: Size | None, image_sizes: NDArray[np.float64], rng: np.random.Generator
) -> Size:
    if recipe.multi_scale:
        side = int(rng.choice(recipe.multi_scale))
        return side, side
    if size is None:
        width, height = image_sizes.max(axis=0)
        return int(width), int(height)
    return size


def _shrunk_to_shapes(size: Size, image_sizes: NDArray[np.float64], stride: int) -> Size:
    """Return the least multiples of `stride`, up to `size`, that hold (B, 2) `image_sizes` letterboxed to `size`."""
    width, height = size
    tallness = image_sizes[:, 1] / image_sizes[:, 0] / (height / width)  # 1 for the output's own shape
    needed = np.array([1 / tallness.min(), tallness.max()]) * size
    width, height = np.minimum(np.ceil(needed / stride) * stride, size)
    return int(width), int(height)


def _fit_scales(
    recipe: Augment, sizes: NDArray[np.float64], output_size: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the factors that fit images of (T, 2) `sizes` to the output: (T, 2) if they stretch, else (T, 1)."""
    if recipe.fit == "native":
        return np.ones((len(sizes), 1))
    scales = output_size / sizes
    if recipe.fit == "stretch":
        return scales
    if recipe.fit == "cover":
        return scales.max(axis=1, keepdims=True)
    return scales.min(axis=1, keepdims=True)


def _draw_corners(
    recipe: Augment, resized: _Resized, is_lone_partner: NDArray[np.bool_], rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return (T, 2) where each image's top left corner goes, if it is in no mosaic."""
    spare = resized.padded_sizes - resized.sizes
    is_too_large = spare < 0
    padding = spare // 2 if recipe.fit == "letterbox" else 0
    corners = np.where(is_too_large, np.round(spare / 2), padding)
    if recipe.random_place or is_lone_partner.any():
        is_random = is_too_large & (is_lone_partner[:, None] | recipe.random_place)
        random_corners = -np.floor(rng.random(spare.shape) * (1 - spare))
        corners = np.where(is_random, random_corners, corners)
    return corners


def _draw_mosaic_corners(
    recipe: Augment, picks: Picks, resized: _Resized, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return (T, 2) where each image's top left corner goes, if it is in a mosaic."""
    shifts = rng.uniform(-1, 1, (len(picks.samples), 2)) * recipe.mosaic_shift
    centres = np.floor((1 + shifts) * resized.output_size)
    return centres[picks.canvases] - resized.sizes * _CENTRE_ON_TILE[picks.quadrants]


def _varied_corners(
    tries: NDArray[np.float64],
    resized: _Resized,
    sources: Sequence[SampleInfo],
    recipe: Augment,
    ignored_class: float,
) -> NDArray[np.float64]:
    """Return (T, 2) the first of each image's (T, K, 2) corners at which no class fills too much; else the last."""
    inverses = np.linalg.inv(resized.matrices)
    shown_sizes = np.minimum(resized.output_size, resized.sizes)
    corners = tries[:, -1].copy()
    for tile, source in enumerate(sources):
        shown_classes = _classes_on_grid(source.maps[0], inverses[tile], tries[tile], shown_sizes[tile])
        for corner, classes in zip(tries[tile], shown_classes):
            counts = np.bincount(classes[classes != ignored_class], minlength=1)
            if counts.max() <= recipe.max_class_share * counts.sum():
                corners[tile] = corner
                break
    return corners


def _classes_on_grid(
    class_map: NDArray[Any],
    inverse: NDArray[np.float64],
    corners: NDArray[np.float64],
    shown_size: NDArray[np.float64],
) -> NDArray[Any]:
    """Return (K, G) the classes at G points of what shows, with the image at each of (K, 2) `corners`.

    Args:
        inverse: (3, 3) from the resized image to the (H, W) `class_map`.
        shown_size: (2,) how much of the resized image shows.
    """
    first_shown = np.maximum(-corners, 0)
    points = first_shown[:, None] + _GRID * shown_size
    pixels = (points @ inverse[:2, :2].T + inverse[:2, 2]).astype(np.int64)
    height, width = class_map.shape[:2]
    xs = pixels[..., 0].clip(0, width - 1)
    ys = pixels[..., 1].clip(0, height - 1)
    return class_map[ys, xs]
