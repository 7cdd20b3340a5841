"""What shows of objects within upright frames, whose top left corners are the origin."""

import numpy as np
from numpy.typing import NDArray

from . import geometry
from .index import Objects
from .outlines import Outlines, all_points, with_points
from .rectangles import enclose, fit_rectangles

_LEAST_AREA = 1e-6  # in pixels; less comes only from rounding
_INSET = 2 * geometry.TOLERANCE

Shares = NDArray[np.float64]  # (N,) of each object's area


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
