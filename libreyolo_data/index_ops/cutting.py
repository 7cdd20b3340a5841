"""Objects cut to the tiles that show them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..structures import geometry
from ..structures.clipping import Shares, clip_objects
from ..structures.columns import Ragged, concat
from ..structures.index import Objects, Tiling
from ..structures.outlines import all_points, with_points
from ..structures.regions import Regions, best_of_each, contains, meetings

# A piece is a sliver if it has less than this share of its object's area, or a side of fewer pixels.
SLIVER_SHARE = 0.1
SLIVER_SIDE = 2


def object_regions(objects: Ragged[Objects], sizes: NDArray[Any]) -> Regions:
    """Return the pixels that each object's box touches, given the (m, 2) `sizes` of all images."""
    images = objects.owners
    return Regions.around(images, objects.values.boxes.astype(np.float64), sizes[images])


def cut_objects(tiling: Tiling, tiles: Regions) -> Ragged[Objects]:
    """Return the objects of each tile, as fractions of it and in their own order."""
    assert tiling.whole.sizes is not None
    source = tiling.objects.values
    places = object_regions(tiling.objects, tiling.whole.sizes)
    tile_rows, rows = meetings(tiles, places)
    is_whole = contains(tiles.boxes[tile_rows], places.boxes[rows])
    is_shown_whole = np.bincount(rows[is_whole], minlength=len(source)) > 0

    # Most objects are whole, and are spared the clipping. They come first.
    whole_count = int(is_whole.sum())
    order = np.argsort(~is_whole, kind="stable")
    tile_rows = tile_rows[order]
    rows = rows[order]
    image_sizes = tiling.whole.sizes[tiles.images[tile_rows]]
    origins = tiles.boxes[tile_rows, :2]
    tile_sizes = tiles.sizes[tile_rows]
    first = slice(whole_count)
    rest = slice(whole_count, None)

    uncut = _moved(source.take(rows[first]), image_sizes[first], -origins[first])
    pieces = _moved(source.take(rows[rest]), image_sizes[rest], -origins[rest])
    pieces, shares = clip_objects(pieces, tile_sizes[rest])
    is_kept = np.ones(len(rows), bool)
    may_drop_slivers = tiling.whole.schema.kind.has_labels  # otherwise they stand for the pixels of a map
    is_kept[rest] = _worth_keeping(pieces, shares, rows[rest], is_shown_whole & may_drop_slivers)

    objects = concat([_as_fractions(uncut, tile_sizes[first]), _as_fractions(pieces, tile_sizes[rest])])
    kept = np.flatnonzero(is_kept)
    kept = kept[np.argsort(tile_rows[kept] * len(source) + rows[kept])]
    return Ragged.grouped(objects.take(kept), tile_rows[kept], len(tiles))


def _worth_keeping(
    pieces: Objects, shares: Shares, rows: NDArray[np.int64], is_shown_whole: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return which pieces are kept. `rows` names the object of each, among those of `is_shown_whole`."""
    if pieces.corners is None:
        sides = pieces.boxes[:, 2:] - pieces.boxes[:, :2]
    else:
        sides = np.linalg.norm(pieces.corners[:, 1:3] - pieces.corners[:, :2], axis=2)
    shorter_sides = sides.min(axis=1)
    is_sliver = (shares < SLIVER_SHARE) | (shorter_sides < SLIVER_SIDE)
    is_needed = ~is_shown_whole[rows]
    if pieces.crowds is not None:
        is_needed |= pieces.crowds  # a small part of a crowd still holds objects
    is_kept = (shares > 0) & (shorter_sides > geometry.TOLERANCE) & (is_needed | ~is_sliver)

    # However thin an object is, one piece of it stays.
    largest = best_of_each(rows, shares, len(is_shown_whole))[~is_shown_whole]
    largest = largest[largest >= 0]
    is_kept[largest[shares[largest] > 0]] = True
    return is_kept


def _moved(objects: Objects, scales: NDArray[Any], shifts: NDArray[Any], dtype: type = np.float64) -> Objects:
    """Return N objects with each point at `point * scale + shift`, from (N, 2) arrays."""

    def move(points: NDArray[Any]) -> NDArray[Any]:
        return (points * scales[:, None] + shifts[:, None]).astype(dtype, copy=False)

    changed: dict[str, Any] = {"boxes": move(objects.boxes.reshape(-1, 2, 2)).reshape(-1, 4)}
    if objects.corners is not None:
        changed["corners"] = move(objects.corners)
    if objects.keypoints is not None:
        changed["keypoints"] = objects.keypoints.astype(dtype)
        changed["keypoints"][..., :2] = move(objects.keypoints[..., :2])
    if objects.outlines is not None:
        counts = all_points(objects.outlines).counts
        points = objects.outlines.values.points
        values = points.values * np.repeat(scales.astype(np.float64), counts, axis=0)
        values += np.repeat(shifts, counts, axis=0)
        changed["outlines"] = with_points(objects.outlines, points.holding(values.astype(dtype, copy=False)))
    return objects.replace(**changed)


def _as_fractions(objects: Objects, sizes: NDArray[np.int64]) -> Objects:
    """Return N objects as fractions of their tiles' (N, 2) `sizes`. A keypoint outside becomes zeros."""
    if objects.keypoints is not None:
        points = objects.keypoints[..., :2]
        inside = points.clip(0, sizes[:, None])
        visibility = objects.keypoints[..., 2:]
        shows = (np.abs(points - inside) <= geometry.TOLERANCE).all(axis=2, keepdims=True) & (visibility > 0)
        objects = objects.replace(keypoints=np.where(shows, np.concatenate([inside, visibility], axis=2), 0))
    objects = _moved(objects, 1 / sizes, np.zeros(sizes.shape), np.float32)
    return objects.replace(boxes=objects.boxes.clip(0, 1))
