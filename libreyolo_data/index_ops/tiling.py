"""An index whose samples are tiles: on a fixed grid, or at places that are drawn for an epoch."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import ConfigError
from ..reading.masks import with_holes_as_rles, with_traced_masks
from ..reading.sizes import image_sizes
from ..structures.columns import concat, ranges, to_offsets
from ..structures.index import Index, Tiling, no_objects
from ..structures.regions import Regions
from .cutting import cut_objects, object_regions
from .tile_places import Grid, cover, placed, targets

TILED_TASKS = ("detect", "segment", "pose", "obb", "semantic", "depth", "normals", "edges")
MAX_TILES = 5_000_000
MAX_PIECES = 50_000_000  # objects in all tiles together
MAX_TILE_SIDE = 1 << 15
_STREAM = 0x711E  # sets the draws of places apart from others with the same seed and epoch

TileSize = int | tuple[int, int]  # one side, or the height and width, as for `imgsz`


def tiled(
    index: Index, size: TileSize, overlap: float = 0.2, empty: float | None = None, *, training: bool = False
) -> Index:
    """Return the tiles of a grid that covers every pixel. An index of records must have been measured.

    For `training`, an image gets more tiles after those of its grid if that many cannot show every object whole.
    Otherwise no label has a say in where the tiles lie.
    """
    size = checked_settings(index, size, overlap, empty)
    assert index.unmeasured is None
    whole = index.replace(sizes=image_sizes(index).astype(np.int32))
    assert whole.sizes is not None
    grid = Grid(whole.sizes, size, overlap)
    _check_counts(whole, grid, size)

    objects = with_traced_masks(whole.objects, whole.sizes)
    objects = objects.holding(objects.values.replace(recorded=None))  # it would be untrue of their pieces
    has_labels = index.schema.kind.has_labels
    covering = cover(grid, targets(objects if has_labels else no_objects(len(whole)), grid))
    counts = np.maximum(grid.counts, covering.counts) if training else grid.counts
    tiling = Tiling(whole, size, float(overlap), empty, objects, counts, covering)

    more = counts - grid.counts
    added = Regions(covering.owners, covering.values).take(ranges(covering.offsets[1:] - more, more))
    tiles = concat([grid.tiles(), added])
    tiles = tiles.take(np.argsort(tiles.images, kind="stable"))
    # The id of an image would no longer tell samples apart.
    rows = whole.replace(objects=no_objects(len(whole)), ids=None).take(tiles.images)
    return rows.replace(
        objects=with_holes_as_rles(cut_objects(tiling, tiles), tiles.sizes),
        sizes=tiles.sizes.astype(np.int32),
        tiling=tiling,
        whole_rows=tiles.images,
        regions=tiles.boxes.astype(np.int32),
    )


def drawn(index: Index, seed: int, epoch: int) -> Index:
    """Return a tiled `index` with each row on the same image, at a place that is drawn for this epoch.

    Every object that fits a tile is whole in at least one. If only some of an image's tiles are left in the index,
    those stay where they are.
    """
    tiling = index.tiling
    images = index.whole_rows
    assert tiling is not None and images is not None and index.regions is not None
    all_tiles = placed(tiling, np.random.default_rng([_STREAM, seed % (1 << 64), epoch]))
    is_complete = np.bincount(images, minlength=len(tiling.counts)) == tiling.counts
    moving = np.flatnonzero(is_complete[images])
    moving = moving[np.argsort(images[moving], kind="stable")]
    boxes = index.regions.astype(np.int64)
    boxes[moving] = all_tiles.boxes[is_complete[all_tiles.images]]
    return index.replace(objects=cut_objects(tiling, Regions(images, boxes)), regions=boxes.astype(np.int32))


def checked_settings(index: Index, size: Any, overlap: Any, empty: Any) -> tuple[int, int]:
    """Return a tile's width and height. Raises if `index` cannot be tiled in this way."""
    task = index.schema.task
    if index.tiling is not None:
        raise ConfigError("This dataset is tiled already. Tile the dataset of whole images instead.")
    if task not in TILED_TASKS:
        raise ConfigError(f"A {task} dataset cannot be tiled. These tasks can: {', '.join(TILED_TASKS)}.")
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    is_whole = [_is_a(numbers.Integral, side) and 1 <= side <= MAX_TILE_SIDE for side in sides]
    if len(sides) != 2 or not all(is_whole):
        raise ValueError(
            f"A tile's size is a whole number of pixels from 1 to {MAX_TILE_SIDE}, not {size!r}."
        )
    if not _is_share(overlap):
        raise ValueError(f"overlap is a share of a tile's size, from 0 to below 1, not {overlap!r}.")
    if empty is not None and not _is_share(empty):
        raise ValueError(f"empty is a share of the training tiles, from 0 to below 1, not {empty!r}.")
    if empty is not None and not index.schema.kind.has_labels:
        raise ConfigError(f"empty= needs objects, and a {task} dataset has none. Leave it out.")
    height, width = sides
    return int(width), int(height)


def _is_a(kind: type, value: Any) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _is_share(value: Any) -> bool:
    return _is_a(numbers.Real, value) and 0 <= value < 1


def _check_counts(whole: Index, grid: Grid, size: tuple[int, int]) -> None:
    """Raise if the tiles, or the objects in them, would be too many to hold."""
    advice = "Use larger tiles, less overlap or fewer images."
    tile_count = grid.counts.sum(dtype=np.float64)
    if tile_count > MAX_TILES:
        raise ConfigError(
            f"This would give {tile_count:,.0f} tiles, and the limit is {MAX_TILES:,}. {advice}"
        )
    places = object_regions(whole.objects, grid.sizes)
    tiles_across = np.minimum((places.sizes + size) / grid.stride, grid.shapes[places.images])
    piece_count = tiles_across.prod(axis=1).sum()
    if piece_count > MAX_PIECES:
        raise ConfigError(
            f"The tiles would hold about {piece_count:,.0f} objects, and the limit is {MAX_PIECES:,}. {advice}"
        )


def whole_images(index: Index) -> Index:
    """Return the images that have a tile in `index`, each once. An index that is not tiled is returned as it is."""
    if index.tiling is None or index.whole_rows is None:
        return index
    return index.tiling.whole.take(np.unique(index.whole_rows))


def check_tiled_alike(indexes: Sequence[Index]) -> None:
    """Raise unless none of `indexes` is tiled, or all are, in the same way."""
    settings = {_settings(index.tiling) for index in indexes}
    if len(settings) > 1:
        raise ConfigError(
            f"These datasets are not tiled alike: {'; '.join(sorted(settings))}. "
            "Merge the datasets of whole images, and then tile the result."
        )


def _settings(tiling: Tiling | None) -> str:
    if tiling is None:
        return "whole images"
    return f"{tiling.size[0]}x{tiling.size[1]} with overlap={tiling.overlap} and empty={tiling.empty}"


def with_joined_tilings(merged: Index, indexes: Sequence[Index]) -> Index:
    """Return `merged`, which holds the rows of the tiled `indexes`, with the whole images of them all."""
    assert merged.whole_rows is not None
    tilings = [index.tiling for index in indexes if index.tiling is not None]
    whole = concat([tiling.whole for tiling in tilings])
    joined = replace(
        tilings[0],
        whole=whole.replace(schema=merged.schema, problems=merged.problems),
        objects=concat([tiling.objects for tiling in tilings]),
        counts=concat([tiling.counts for tiling in tilings]),
        cover=concat([tiling.cover for tiling in tilings]),
    )
    first_rows = to_offsets([len(tiling.whole) for tiling in tilings])[:-1]
    shifts = np.repeat(first_rows, [len(index) for index in indexes])
    return merged.replace(tiling=joined, whole_rows=merged.whole_rows + shifts)
