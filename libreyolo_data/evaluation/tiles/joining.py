"""One prediction for each object, from its pieces in several tiles, and clusters that can be matched apart.

A trainer compares every prediction with every true object of its image. With thousands of both, that takes gigabytes.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from ...structures.columns import Ragged, to_offsets
from ...structures.geometry import box_areas, box_corners, enclosing_boxes, intersect
from ...structures.neighbours import Boxes, Rows, touching
from ..detections import Detections, mask_column, no_detections, to_xywh
from ..mask_runs import runs_of_patches
from .grouping import TileDetections, leaders_of, tile_detections

_ON_EDGE = 0.05  # pixels
_NEARLY_ALL = 0.98

_LEAST_IOU = 0.02  # of the boxes around two shapes that may match


def join(parts: Sequence[Detections], regions: NDArray[np.integer], size: Sequence[int]) -> Detections:
    """Return the predictions of an image of this width and height.

    Args:
        parts: The predictions of its tiles, each in pixels of its own tile.
        regions: (T, 4) xyxy of the tiles.
    """
    filled = [tile for tile, part in enumerate(parts) if len(part.labels)]
    if not filled:
        return no_detections()
    seen = tile_detections([parts[tile] for tile in filled], regions[filled], size)
    leaders = leaders_of(seen)
    order = np.lexsort((-seen.scores, leaders))
    counts = np.bincount(leaders)
    return _fused(Ragged(seen.take(order), to_offsets(counts[counts > 0])), size)


def _fused(objects: Ragged[TileDetections], size: Sequence[int]) -> Detections:
    """Return each object as its whole detections show it, or else as all its pieces do."""
    seen = objects.values  # within an object, from the best score down
    starts = objects.offsets[:-1]
    owners = objects.owners
    spans = np.hstack(
        [np.minimum.reduceat(seen.boxes[:, :2], starts), np.maximum.reduceat(seen.boxes[:, 2:], starts)]
    )
    # A detection may stay clear of its tile's edges, and yet another tile sees the object go on past them.
    own_spans = spans.take(owners, axis=0).clip(0, np.tile(size, 2))
    is_within = (own_spans[:, :2] >= seen.regions[:, :2]) & (own_spans[:, 2:] <= seen.regions[:, 2:])
    is_whole = is_within.all(axis=1) & ~seen.is_cut
    whole_counts = np.bincount(owners, is_whole)
    has_whole = whole_counts > 0
    used = objects.holding(np.arange(len(seen))).filter(is_whole | ~has_whole[owners])
    best = used.values[used.offsets[:-1]]

    sums = np.add.reduceat(seen.boxes * is_whole[:, None], starts)
    boxes = np.where(has_whole[:, None], sums / np.maximum(whole_counts, 1)[:, None], spans)
    corners = None
    if seen.corners is not None:
        corners = seen.corners[best]
        for row in np.flatnonzero(~has_whole & (used.counts > 1)).tolist():
            corners[row] = _quad_around(seen.corners[used[row]])
        boxes = enclosing_boxes(corners)
    masks = None
    if seen.patches is not None:
        sources = (best[[row]] if has_whole[row] else used[row] for row in range(len(best)))
        masks = mask_column([runs_of_patches(seen.patches[rows].tolist(), size) for rows in sources])
    keypoints = None if seen.keypoints is None else _best_keypoints(objects, is_whole, boxes)
    return Detections(seen.labels[best], seen.scores[best], to_xywh(boxes), corners, keypoints, masks)


def _quad_around(pieces: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the (4, 2) corners of the rectangle that (P, 4, 2) `pieces` make up, or the piece that fills it."""
    origin = pieces[0, 0]  # Far from the origin, float32 would lose digits.
    near = (pieces - origin).astype(np.float32)
    _, sides, degrees = cv2.minAreaRect(near.reshape(-1, 2))
    areas = [math.prod(cv2.minAreaRect(piece)[1]) for piece in near]
    if max(areas) >= _NEARLY_ALL * math.prod(sides):  # It is whole after all, and may be no rectangle.
        return pieces[np.argmax(areas)]

    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    axes = np.array([[cos, sin], [-sin, cos]])
    turned = np.sort(near @ axes.T, axis=1)
    # A piece's side lies between two of its corners. Taking the outer one would widen a box by each error of angle.
    low = turned[:, :2].mean(axis=1).min(axis=0)
    high = turned[:, 2:].mean(axis=1).max(axis=0)
    return box_corners(np.concatenate([low, high])[None])[0] @ axes + origin


def _best_keypoints(
    objects: Ragged[TileDetections], is_whole: NDArray[np.bool_], boxes: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Return each point from a tile that shows it: that of a whole detection, or else the most confident one."""
    seen = objects.values
    assert seen.keypoints is not None
    points = seen.keypoints[..., :2]
    confidences = seen.keypoints[..., 2]
    depths = np.minimum(points - seen.regions[:, None, :2], seen.regions[:, None, 2:] - points)  # (N, K, 2)
    # A batch gives zeros for a point that it does not show. That is a corner of the tile, or in line with one.
    is_blank = np.abs(depths.max(axis=2)) <= _ON_EDGE
    is_shown = (depths.min(axis=2) > -_ON_EDGE) & ~is_blank & (confidences != 0)

    keys = (depths.min(axis=2), confidences, is_whole[:, None], ~is_blank, is_shown, objects.owners[:, None])
    best = np.lexsort(np.broadcast_arrays(*keys), axis=0)[objects.offsets[1:] - 1]  # (objects, K)
    keypoints = np.take_along_axis(seen.keypoints, best[..., None], axis=0)
    # A tile's corner says nothing of the object, so a point that no tile gave lies amid its box, with no confidence.
    rows, columns = np.nonzero(np.take_along_axis(is_blank, best, axis=0))
    keypoints[rows, columns, :2] = (boxes[rows, :2] + boxes[rows, 2:]) / 2
    keypoints[rows, columns, 2] = 0
    return keypoints


def clusters_of(true_boxes: Boxes, found_boxes: Boxes) -> tuple[Rows, Rows]:
    """Return the cluster of each true and each predicted xyxy box. Two that may match have the same."""
    true_count = len(true_boxes)
    found_count = len(found_boxes)
    true_rows, found_rows = touching(
        true_boxes, np.zeros(true_count, np.int64), found_boxes, np.zeros(found_count, np.int64)
    )
    shared = box_areas(intersect(true_boxes[true_rows], found_boxes[found_rows]))
    unions = box_areas(true_boxes)[true_rows] + box_areas(found_boxes)[found_rows] - shared
    may_match = shared >= _LEAST_IOU * unions
    clusters = _components(true_rows[may_match], true_count + found_rows[may_match], true_count + found_count)
    return clusters[:true_count], clusters[true_count:]


def _components(first: Rows, second: Rows, count: int) -> Rows:
    """Return, for each of `count` nodes, the least node that the edges `first` to `second` connect it with."""
    least = np.arange(count)
    while (least[first] != least[second]).any():
        ends = least[first]
        other_ends = least[second]
        np.minimum.at(least, ends, other_ends)
        np.minimum.at(least, other_ends, ends)
        while (least[least] != least).any():
            least = least[least]
    return least
