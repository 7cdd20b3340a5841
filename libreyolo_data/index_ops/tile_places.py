"""Where tiles lie: on a fixed grid, so that every object shows whole, or at the places drawn for an epoch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..structures import geometry
from ..structures.columns import Ragged, concat, ranges
from ..structures.index import Objects, Tiling, trainable
from ..structures.outlines import all_points
from ..structures.regions import Regions, best_of_each, contains, meetings
from .cutting import object_regions

_TRIES = 4  # random places for an empty tile, before it takes an empty one of the grid


class Grid:
    """Tiles of one `size` over images of (m, 2) `sizes`. The last of a row or column is moved back inside."""

    def __init__(self, sizes: NDArray[Any], size: tuple[int, int], overlap: float) -> None:
        self.sizes = sizes.astype(np.int64)
        self.tile_sizes = np.minimum(self.sizes, size)  # (m, 2); a small image is one tile
        self.last_origins = self.sizes - self.tile_sizes
        self.stride = np.maximum(np.array(size) - np.round(np.array(size) * overlap), 1).astype(np.int64)
        self.shapes = -(-self.last_origins // self.stride) + 1  # (m, 2) columns and rows
        self.counts = self.shapes.prod(axis=1)

    def tiles(self) -> Regions:
        """Return all tiles, image by image and row by row."""
        images = np.repeat(np.arange(len(self.sizes)), self.counts)
        rows, columns = np.divmod(ranges(np.zeros_like(self.counts), self.counts), self.shapes[images, 0])
        return self.tiles_at(images, np.column_stack([columns, rows]) * self.stride)

    def tiles_at(self, images: NDArray[np.int64], origins: NDArray[np.int64]) -> Regions:
        """Return tiles with these (N, 2) top left corners, moved inside their images."""
        return Regions.at(images, origins.clip(0, self.last_origins[images]), self.tile_sizes[images])


def targets(objects: Ragged[Objects], grid: Grid) -> Regions:
    """Return what some training tile must hold of each object: all of it if it fits, and else a part."""
    objects = trainable(objects)
    values = objects.values
    places = object_regions(objects, grid.sizes)
    images = places.images
    sizes = grid.sizes[images]
    tile_sizes = grid.tile_sizes[images]
    boxes = places.boxes
    if values.keypoints is not None:  # they may lie outside the box
        points = np.where(values.keypoints[..., 2:] > 0, values.keypoints[..., :2], values.boxes[:, None, :2])
        points = np.concatenate([points, values.boxes.reshape(-1, 2, 2)], axis=1)
        wider = Regions.around(images, geometry.enclosing_boxes(points), sizes)
        boxes = np.where((wider.sizes <= tile_sizes).all(axis=1, keepdims=True), wider.boxes, boxes)

    large = np.flatnonzero((places.sizes > tile_sizes).any(axis=1))
    spots = (_spots(values.take(large)) * sizes[large]).astype(np.int64)
    spots = spots.clip(boxes[large, :2], boxes[large, 2:] - 1)
    reach = tile_sizes[large] // 4
    near_spots = np.concatenate([spots - reach, spots + reach + 1], axis=1)
    # The part lies in a tile of the grid, so it never asks for one more.
    tiles = grid.tiles_at(images[large], spots // grid.stride * grid.stride)
    boxes[large] = geometry.intersect(geometry.intersect(boxes[large], near_spots), tiles.boxes)
    return Regions(images, boxes)


def _spots(objects: Objects) -> NDArray[np.floating]:
    """Return an (N, 2) point of each object. The centre of its box may lie beside an outline."""
    centres = (objects.boxes[:, :2] + objects.boxes[:, 2:]) / 2
    if objects.outlines is None:
        return centres
    points = all_points(objects.outlines)
    distances = np.abs(points.values - centres[points.owners]).max(axis=1)
    nearest = best_of_each(points.owners, -distances, len(objects))
    centres[nearest >= 0] = points.values[nearest[nearest >= 0]]
    return centres


def homes(tiles: Regions, wanted: Regions) -> NDArray[np.int64]:
    """Return the tile that holds each of `wanted` with the most room to move; -1 if none holds it."""
    tile_rows, rows = meetings(tiles, wanted)
    outer = tiles.boxes[tile_rows]
    inner = wanted.boxes[rows]
    held = np.flatnonzero(contains(outer, inner))
    left, top, right, bottom = (inner - outer).T
    off_centre = np.abs(left + right) + np.abs(top + bottom)
    best = best_of_each(rows[held], -off_centre[held].astype(np.float64), len(wanted))
    return np.append(tile_rows[held], -1)[best]


def cover(grid: Grid, wanted: Regions) -> Ragged[NDArray[np.int64]]:
    """Return each image's xyxy tiles that hold all of `wanted`: some of the grid, and then any others."""
    tiles = grid.tiles()
    found = homes(tiles, wanted)
    parts = [tiles.take(np.unique(found[found >= 0]))]
    on_seams = wanted.take(found < 0)
    by_image = Ragged.grouped(on_seams.boxes, on_seams.images, len(grid.sizes))
    for image in np.flatnonzero(by_image.counts).tolist():
        origins = _origins_that_cover(by_image[image], grid.tile_sizes[image])
        parts.append(grid.tiles_at(np.full(len(origins), image), origins))
    joined = concat(parts)
    order = np.argsort(joined.images, kind="stable")
    return Ragged.grouped(joined.boxes[order], joined.images[order], len(grid.sizes))


def _origins_that_cover(boxes: NDArray[np.int64], size: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the top left corners of a few tiles that hold all (N, 4) `boxes`, going down the image."""
    width, height = size.tolist()
    x1, y1, x2, y2 = np.ascontiguousarray(boxes[np.argsort(boxes[:, 1], kind="stable")].T)
    ends = np.searchsorted(y1, y1 + height).tolist()
    is_open = np.ones(len(boxes), bool)
    origins = []
    for first, end in enumerate(ends):
        if not is_open[first]:
            continue
        near = slice(first, end)
        may_join = is_open[near] & (y2[near] <= y1[first] + height) & (x1[near] >= x2[first] - width)
        left = x1[near][may_join].min()
        is_open[near] &= ~(may_join & (x2[near] <= left + width))
        origins.append((left, y1[first]))
    return np.array(origins, np.int64)


def placed(tiling: Tiling, rng: np.random.Generator) -> Regions:
    """Return as many tiles for each image as it was given, image by image."""
    assert tiling.whole.sizes is not None
    grid = Grid(tiling.whole.sizes, tiling.size, tiling.overlap)
    if not tiling.whole.schema.kind.has_labels:
        return _shaken(grid, rng)

    images = np.repeat(np.arange(len(grid.sizes)), tiling.counts)
    origins = np.zeros((len(images), 2), np.int64)
    numbers = ranges(np.zeros_like(tiling.counts), tiling.counts)  # of each tile within its image

    # The first tiles of an image see to it that every object is whole somewhere.
    groups = _groups(tiling, targets(tiling.objects, grid))
    group_counts = np.bincount(groups.images, minlength=len(grid.sizes))
    is_bound = numbers < group_counts[images]
    own_groups = groups.take(
        ranges(np.cumsum(group_counts) - group_counts, np.minimum(group_counts, tiling.counts))
    )
    origins[is_bound] = _origins_over(own_groups, grid, rng)

    # Each of the others shows either nothing, or an object once more.
    objects = object_regions(trainable(tiling.objects), grid.sizes)
    object_counts = np.bincount(objects.images, minlength=len(grid.sizes))
    grid_tiles = grid.tiles()
    clearings = grid_tiles.take(_is_empty(grid_tiles, objects))
    share = len(clearings) / max(len(images), 1) if tiling.empty is None else tiling.empty
    has_clearing = np.bincount(clearings.images, minlength=len(grid.sizes)) > 0
    must_be_empty = object_counts[images] == 0
    may_be_empty = np.flatnonzero(~is_bound & ~must_be_empty)
    # Images that are known to have room for an empty tile come first.
    may_be_empty = may_be_empty[
        np.argsort(rng.random(len(may_be_empty)) - has_clearing[images[may_be_empty]])
    ]
    is_empty = must_be_empty.copy()
    is_empty[may_be_empty[: max(round(share * len(images)) - must_be_empty.sum(), 0)]] = True
    origins[is_empty] = _empty_origins(images[is_empty], grid, objects, clearings, rng)

    is_free = ~is_bound & ~is_empty
    origins[is_free] = _origins_over(_one_of_each(objects, images[is_free], rng), grid, rng)
    return grid.tiles_at(images, origins)


def _shaken(grid: Grid, rng: np.random.Generator) -> Regions:
    """Return the grid with each tile moved by up to half a stride. Random places would neglect the edges."""
    tiles = grid.tiles()
    shifts = rng.integers(0, grid.stride + 1, (len(tiles), 2)) - grid.stride // 2
    return grid.tiles_at(tiles.images, tiles.boxes[:, :2] + shifts)


def _groups(tiling: Tiling, wanted: Regions) -> Regions:
    """Return the box around those of `wanted` that share a tile of the cover, for each tile that has any."""
    cover = Regions(tiling.cover.owners, tiling.cover.values)
    found = homes(cover, wanted)
    boxes = cover.boxes[:, [2, 3, 0, 1]]  # inside out, so that they only grow
    for side, extreme in enumerate((np.minimum, np.minimum, np.maximum, np.maximum)):
        extreme.at(boxes[:, side], found, wanted.boxes[:, side])
    return Regions(cover.images, boxes).take(np.unique(found))


def _origins_over(regions: Regions, grid: Grid, rng: np.random.Generator) -> NDArray[np.int64]:
    """Draw the (N, 2) corner of a tile that holds each region, or that lies within one that is larger."""
    ending_with_it = regions.boxes[:, 2:] - grid.tile_sizes[regions.images]
    starting_with_it = regions.boxes[:, :2]
    last_origins = grid.last_origins[regions.images]
    low = np.minimum(ending_with_it, starting_with_it).clip(0, last_origins)
    high = np.maximum(ending_with_it, starting_with_it).clip(0, last_origins)
    return rng.integers(low, high + 1)


def _one_of_each(regions: Regions, images: NDArray[np.int64], rng: np.random.Generator) -> Regions:
    """Draw one of the `regions` on each of `images`."""
    starts = np.searchsorted(regions.images, images, "left")
    ends = np.searchsorted(regions.images, images, "right")
    return regions.take(rng.integers(starts, ends))


def _is_empty(tiles: Regions, objects: Regions) -> NDArray[np.bool_]:
    tile_rows, _ = meetings(tiles, objects)
    return np.bincount(tile_rows, minlength=len(tiles)) == 0


def _empty_origins(
    images: NDArray[np.int64], grid: Grid, objects: Regions, clearings: Regions, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Draw the (N, 2) corner of a tile on each of `images` that shows no object, wherever there is room."""
    origins = np.zeros((len(images), 2), np.int64)
    unplaced = np.arange(len(images))
    for _ in range(_TRIES):
        origins[unplaced] = rng.integers(0, grid.last_origins[images[unplaced]] + 1)
        tried = grid.tiles_at(images[unplaced], origins[unplaced])
        unplaced = unplaced[~_is_empty(tried, objects)]
        if not len(unplaced):
            return origins
    unplaced = unplaced[np.isin(images[unplaced], clearings.images)]
    origins[unplaced] = _one_of_each(clearings, images[unplaced], rng).boxes[:, :2]
    return origins
