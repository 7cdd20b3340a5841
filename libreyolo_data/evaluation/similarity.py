"""How alike a prediction and a true object are, from 0 to 1, for many pairs at once.

Each function takes the rows (P,) of both sides. Pairs come prediction by prediction.
Against a crowd, IoU divides by the prediction's area alone.
"""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ..structures.columns import Rows
from ..structures.geometry import (
    box_areas,
    clip_polygons,
    enclosing_boxes,
    intersect,
    polygon_areas,
    quads_as_polygons,
)
from .detections import Detections, Truth

Similarity = Callable[[Detections, Rows, Truth, Rows], NDArray[np.float64]]
_TRIANGLES = ([0, 1, 2], [0, 2, 3])


def box_iou(found: Detections, found_rows: Rows, truth: Truth, true_rows: Rows) -> NDArray[np.float64]:
    """Return the IoU of upright boxes. The steps are pycocotools', so a tie with a threshold rounds alike."""
    x, y, width, height = found.boxes.take(found_rows, axis=0).T
    true_x, true_y, true_width, true_height = truth.boxes.take(true_rows, axis=0).T
    across = np.minimum(x + width, true_x + true_width) - np.maximum(x, true_x)
    down = np.minimum(y + height, true_y + true_height) - np.maximum(y, true_y)
    shared = np.maximum(across, 0) * np.maximum(down, 0)
    return _over_union(shared, width * height, true_width * true_height, truth.crowds[true_rows])


def mask_iou(found: Detections, found_rows: Rows, truth: Truth, true_rows: Rows) -> NDArray[np.float64]:
    """Return the IoU of masks, with one call into pycocotools for each image and class, all of whose pairs come."""
    assert found.masks is not None and truth.masks is not None
    starts = np.flatnonzero(np.diff(found_rows, prepend=-1))  # the first pair of each prediction
    group_starts = np.flatnonzero(np.diff(true_rows[starts], prepend=-1))  # in `starts`
    bounds = np.append(starts, len(found_rows))
    parts = []
    for first, end in itertools.pairwise([*group_starts.tolist(), len(starts)]):
        masks = found.masks[found_rows[starts[first:end]]].tolist()
        rows = true_rows[bounds[first] : bounds[first + 1]]
        parts.append(coco_mask.iou(masks, truth.masks[rows].tolist(), truth.crowds[rows].tolist()).ravel())
    return np.concatenate(parts)


def near_mask_iou(found: Detections, found_rows: Rows, truth: Truth, true_rows: Rows) -> NDArray[np.float64]:
    """Return the IoU of masks, where each prediction comes with true objects of its own."""
    starts = np.flatnonzero(np.diff(found_rows, prepend=-1)).tolist()
    owns = (slice(start, end) for start, end in itertools.pairwise([*starts, len(found_rows)]))
    return np.concatenate([mask_iou(found, found_rows[own], truth, true_rows[own]) for own in owns])


def keypoint_similarity(
    sigmas: NDArray[np.float64], found: Detections, found_rows: Rows, truth: Truth, true_rows: Rows
) -> NDArray[np.float64]:
    """Return COCO's OKS, given the (K,) `sigmas` of the skeleton."""
    assert found.keypoints is not None and truth.keypoints is not None
    points = found.keypoints[found_rows, :, :2].astype(np.float64)  # (P, K, 2)
    true_points = truth.keypoints[true_rows]
    offsets = points - true_points[..., :2]
    counts = true_points[..., 2] > 0

    # An object without keypoints is anywhere in its box, widened by its own size on every side.
    is_bare = ~counts.any(axis=1)
    boxes = truth.boxes[true_rows[is_bare], None]
    nearest = points[is_bare].clip(boxes[..., :2] - boxes[..., 2:], boxes[..., :2] + boxes[..., 2:] * 2)
    offsets[is_bare] = points[is_bare] - nearest
    counts[is_bare] = True

    squares = offsets[..., 0] ** 2 + offsets[..., 1] ** 2
    errors = squares / (sigmas * 2) ** 2 / (truth.areas[true_rows, None] + np.spacing(1)) / 2
    return (np.exp(-errors) * counts).sum(axis=1) / counts.sum(axis=1)


def quad_iou(found: Detections, found_rows: Rows, truth: Truth, true_rows: Rows) -> NDArray[np.float64]:
    """Return the exact IoU of quadrilaterals, which need not be rectangles, or even convex."""
    assert found.corners is not None and truth.corners is not None
    quads = found.corners[found_rows]
    true_quads = truth.corners[true_rows]
    is_near = box_areas(intersect(enclosing_boxes(quads), enclosing_boxes(true_quads))) > 0
    origins = true_quads[is_near, :1]  # Far from the origin, areas would lose digits.
    polygons = quads_as_polygons(_untwisted(quads[is_near] - origins))
    true_quads = _untwisted(true_quads[is_near] - origins)

    # Clipping needs a convex window. A quadrilateral is the sum of two triangles, or else their difference.
    shared = np.zeros(len(true_quads))
    for corners in _TRIANGLES:
        planes, turn = side_planes(true_quads[:, corners])
        shared += turn * polygon_areas(clip_polygons(polygons, planes))

    ious = np.zeros(len(found_rows))
    true_areas = polygon_areas(quads_as_polygons(true_quads))
    ious[is_near] = _over_union(
        np.abs(shared), polygon_areas(polygons), true_areas, truth.crowds[true_rows[is_near]]
    )
    return ious


def side_planes(corners: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the (N, K, 3) half-planes that bound convex (N, K, 2) polygons, and (N,) which way each turns."""
    sides = np.roll(corners, -1, axis=1) - corners
    turn = np.sign(_cross(sides[:, 0], sides[:, 1]))
    planes = np.stack([-sides[..., 1], sides[..., 0], _cross(corners, sides)], axis=2)
    return planes * turn[:, None, None], turn


def _cross(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _untwisted(quads: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (N, 4, 2) corners, with those that are listed in the order of a bow tie put around their centre."""
    sides = np.roll(quads, -1, axis=1) - quads
    turns = _cross(sides, np.roll(sides, -1, axis=1))
    is_twisted = ((turns > 0).sum(axis=1) == 2) & ((turns < 0).sum(axis=1) == 2)
    twisted = quads[is_twisted]
    from_centre = twisted - twisted.mean(axis=1, keepdims=True)
    order = np.arctan2(from_centre[..., 1], from_centre[..., 0]).argsort(axis=1)
    quads = quads.copy()
    quads[is_twisted] = np.take_along_axis(twisted, order[..., None], axis=1)
    return quads


def _over_union(
    shared: NDArray[np.float64],
    areas: NDArray[np.float64],
    true_areas: NDArray[np.float64],
    crowds: NDArray[np.bool_],
) -> NDArray[np.float64]:
    unions = np.where(crowds, areas, areas + true_areas - shared)
    return np.divide(shared, unions, out=np.zeros(len(shared)), where=(shared > 0) & (unions > 0))
