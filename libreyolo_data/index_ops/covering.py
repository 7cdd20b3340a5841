"""The fixed grid of tiles, and tiles that between them show every object whole."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..structures import geometry
from ..structures.columns import Ragged, concat, ranges
from ..structures.index import Objects, trainable
from ..structures.outlines import all_points
from ..structures.regions import Regions, best_of_each, contains, meetings
from .cutting import object_regions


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
