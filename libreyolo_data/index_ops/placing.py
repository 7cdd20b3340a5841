"""Where the training tiles of one epoch lie."""

import numpy as np
from numpy.typing import NDArray

from ..structures.columns import ranges
from ..structures.index import Tiling, trainable
from ..structures.regions import Regions, meetings
from .covering import Grid, homes, targets
from .cutting import object_regions

_TRIES = 4  # random places for an empty tile, before it takes an empty one of the grid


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
