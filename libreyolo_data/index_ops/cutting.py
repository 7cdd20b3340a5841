"""Objects cut to the tiles that show them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..structures import geometry
from ..structures.columns import Ragged, concat
from ..structures.index import Objects, Tiling
from ..structures.outlines import Outlines, all_points, with_points
from ..structures.rectangles import enclose, fit_rectangles
from ..structures.regions import Regions, best_of_each, contains, meetings

_LEAST_AREA = 1e-6  # in pixels; less comes only from rounding
_INSET = 2 * geometry.TOLERANCE

Shares = NDArray[np.float64]  # (N,) of each object's area

# A piece is a sliver if it has less than this share of its object's area, or a side of fewer pixels.
SLIVER_SHARE = 0.1
SLIVER_SIDE = 2


def clip_objects(objects: Objects, sizes: NDArray[np.int64]) -> tuple[Objects, Shares]:
    """Return what shows of N objects in frames of (N, 2) `sizes`, all in pixels, and which share of each that is."""
    boxes = geometry.intersect(objects.boxes, np.concatenate([np.zeros_like(sizes), sizes], axis=1))
    shares = geometry.box_areas(boxes) / np.maximum(geometry.box_areas(objects.boxes), 1e-30)
    objects = objects.replace(boxes=boxes)
    if objects.outlines is not None:
        objects, shares = _clip_outlines(objects, sizes, shares)
    if objects.corners is not None:
        objects, shares = _clip_corners(objects, sizes)
    if objects.areas is not None:
        objects = objects.replace(areas=objects.areas * shares)
    return objects, shares


def _planes(sizes: NDArray[np.int64], inset: float = 0) -> NDArray[np.float64]:
    frames = np.concatenate([np.full(sizes.shape, inset), sizes - inset], axis=1)
    return geometry.half_planes(np.broadcast_to(np.eye(3), (len(sizes), 3, 3)), frames)


def _clip_corners(objects: Objects, sizes: NDArray[np.int64]) -> tuple[Objects, Shares]:
    """Clip oriented boxes. As in the loader, each keeps its angle and shrinks to what shows."""
    assert objects.corners is not None
    whole = geometry.quads_as_polygons(objects.corners)
    shown = geometry.clip_polygons(whole, _planes(sizes))
    corners = enclose(shown, fit_rectangles(objects.corners)[:, 4])
    shown_areas = geometry.polygon_areas(shown)
    shares = shown_areas / np.maximum(geometry.polygon_areas(whole), _LEAST_AREA)
    shares[shown_areas < _LEAST_AREA] = 0
    return objects.replace(corners=corners, boxes=geometry.enclosing_boxes(corners)), shares


def _clip_outlines(objects: Objects, sizes: NDArray[np.int64], box_shares: Shares) -> tuple[Objects, Shares]:
    """Clip outlines, and box what shows of each. An object whose outline has no area is cut as its box is."""
    outlines = objects.outlines
    assert outlines is not None
    owners = outlines.owners
    whole = outlines.values.points

    # A traced mask often runs along the frame on its outside. Cutting just inside leaves nothing of such an edge.
    planes = _planes(sizes, _INSET)[owners]
    shown = geometry.clip_polygons(whole, planes)
    is_own = geometry.lies_on_polygon(whole, shown, planes)
    point_sizes = sizes[owners][shown.owners]
    points = np.where(shown.values < 1.001 * _INSET, 0, shown.values)
    points = np.where(point_sizes - points < 1.001 * _INSET, point_sizes, points)
    shown = shown.holding(points)
    outlines = with_points(outlines, shown)
    if outlines.values.holes.any():
        is_own &= ~_is_corner_in_hole(outlines, is_own, point_sizes)

    signs = np.where(outlines.values.holes, -1, 1)
    ring_areas = geometry.polygon_areas(shown)
    whole_areas = np.bincount(owners, signs * geometry.polygon_areas(whole), len(objects))
    shown_areas = np.bincount(owners, signs * ring_areas, len(objects))
    has_area = whole_areas > _LEAST_AREA
    shares = np.divide(shown_areas, whole_areas, out=box_shares.copy(), where=has_area)
    shares[has_area & (shown_areas < _LEAST_AREA)] = 0

    boxes = np.where(has_area[:, None], geometry.extents(all_points(outlines).filter(is_own)), objects.boxes)
    is_ring = np.where(has_area[owners], ring_areas > _LEAST_AREA, shown.counts >= 3)
    return objects.replace(outlines=outlines.filter(is_ring), boxes=boxes), shares


def _is_corner_in_hole(
    outlines: Outlines, is_own: NDArray[np.bool_], sizes: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Return which (P,) points are corners of their frames, of (P, 2) `sizes`, that as many holes as parts cover."""
    points = outlines.values.points
    is_far = points.values == sizes
    at = np.flatnonzero(is_own & (is_far | (points.values == 0)).all(axis=1))
    rings = points.owners[at]
    corners = is_far[at, 0] + 2 * is_far[at, 1]

    is_covered = np.zeros((len(points), 4), np.int64)  # by each ring
    is_covered[rings, corners] = 1
    depths = np.zeros((len(outlines), 4), np.int64)
    np.add.at(depths, outlines.owners, np.where(outlines.values.holes[:, None], -is_covered, is_covered))
    is_in_hole = np.zeros(len(is_own), bool)
    is_in_hole[at] = depths[outlines.owners[rings], corners] <= 0
    return is_in_hole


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
