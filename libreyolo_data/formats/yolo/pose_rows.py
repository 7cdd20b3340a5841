"""Telling rows of keypoints from rows of polygons, where no `kpt_shape` says which they are."""

import numpy as np
from numpy.typing import NDArray

from ..text.number_rows import Rows
from .joined_rows import MAX_REACH

_MIN_SHARE = 0.8  # of the rows, or of a row's points, those that must agree
_MIN_NO_POLYGON_SHARE = 0.25  # of rows without visibilities, those that must be unlike a polygon
_MARGIN = 0.1  # how far a keypoint may lie outside its box, as a share of the box's side


def guess_keypoint_shape(rows: Rows) -> tuple[int, int] | None:
    """Return the `kpt_shape` that `rows` have, or None if they do not look like boxes with keypoints."""
    counts = rows.fields.counts
    long_counts = counts[counts > 5]
    if not len(long_counts):
        return None
    usual_count = int(np.bincount(long_counts).argmax())
    if (long_counts == usual_count).mean() < _MIN_SHARE:
        return None  # polygons vary in length

    fields = rows.take(counts == usual_count).fields.values.reshape(-1, usual_count)
    is_finite = np.isfinite(fields).all(axis=1)
    if not is_finite.any():
        return None
    fields = fields[is_finite].clip(-1e9, 1e9)
    boxes = fields[:, 1:5]
    for depth in (3, 2):
        keypoint_count, spare = divmod(usual_count - 5, depth)
        if spare:
            continue
        points = fields[:, 5:].reshape(-1, keypoint_count, depth)
        if _are_keypoints(boxes, points):
            return keypoint_count, depth
    return None


def _are_keypoints(boxes: NDArray[np.float64], points: NDArray[np.float64]) -> bool:
    """Whether `points` (N, K, 2 or 3) are keypoints of `boxes` (N, 4), given as centre and size."""
    positions = points[..., :2]
    is_labelled = positions.max(axis=2) > 0
    fits = _fit_their_boxes(boxes, positions, is_labelled)
    most_fit = fits.mean() >= _MIN_SHARE

    if points.shape[2] == 3:
        visibilities = points[..., 2]
        most_are_valid = np.isin(visibilities, (0, 1, 2)).mean() >= _MIN_SHARE
        has_visible_point = (visibilities == 2).any()  # no coordinate is 2
        return bool(most_are_valid and (has_visible_point or most_fit))

    is_no_polygon = fits & _are_unlike_polygons(boxes, positions, is_labelled)
    return bool(most_fit and is_no_polygon.mean() >= _MIN_NO_POLYGON_SHARE)


def _fit_their_boxes(
    boxes: NDArray[np.float64], positions: NDArray[np.float64], is_labelled: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return which `boxes` (N, 4) lie in the image and hold most of their labelled `positions` (N, K, 2)."""
    centres = boxes[:, None, :2]
    sizes = boxes[:, None, 2:]
    is_in_image = (np.abs(centres - 0.5) + sizes / 2 <= MAX_REACH).all(axis=(1, 2))
    is_in_box = (np.abs(positions - centres) <= sizes * (0.5 + _MARGIN)).all(axis=2)
    inside_counts = (is_in_box & is_labelled).sum(axis=1)
    return is_in_image & (inside_counts >= _MIN_SHARE * is_labelled.sum(axis=1))


def _are_unlike_polygons(
    boxes: NDArray[np.float64], positions: NDArray[np.float64], is_labelled: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return which rows of `boxes` (N, 4) and `positions` (N, K, 2) are not just small polygons.

    A small polygon in mid-image also fits the box that its first two corners spell. But its second corner,
    read here as a size, lies among the others, and they keep to one side of its first, read as the centre.
    """
    centres = boxes[:, None, :2]
    sizes = boxes[:, 2:]
    positions = np.where(is_labelled[..., None], positions, centres)
    low = np.minimum(positions, centres).min(axis=1)
    high = np.maximum(positions, centres).max(axis=1)
    spread = high - low

    distance_to_size = np.maximum(low - sizes, sizes - high).max(axis=1)
    is_size_apart = distance_to_size > 1.5 * spread.max(axis=1)
    fills_box = (spread > 0.65 * sizes).all(axis=1)
    return is_size_apart | fills_box
