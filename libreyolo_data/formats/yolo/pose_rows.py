"""Telling rows of keypoints from rows of polygons, where no `kpt_shape` says which they are."""

import numpy as np
from numpy.typing import NDArray

from ..common.number_rows import Rows

_MOST = 0.8  # the share of rows, or of a row's points, that must agree
_MARGIN = 0.1  # how far a keypoint may lie outside its box, as a share of the box's side


def guess_keypoint_shape(rows: Rows) -> tuple[int, int] | None:
    """Return the `kpt_shape` that `rows` have, or None if they do not look like boxes with keypoints."""
    counts = rows.fields.counts
    long_counts = counts[counts > 5]
    if not len(long_counts):
        return None
    length = int(np.bincount(long_counts).argmax())
    if (long_counts == length).mean() < _MOST:
        return None  # polygons vary in length
    fields = rows.take(counts == length).fields.values.reshape(-1, length)
    fields = fields[np.isfinite(fields).all(axis=1)].clip(-1e9, 1e9)
    for depth in (3, 2):
        count, spare = divmod(length - 5, depth)
        if (
            len(fields)
            and not spare
            and _are_keypoints(fields[:, 1:5], fields[:, 5:].reshape(-1, count, depth))
        ):
            return count, depth
    return None


def _are_keypoints(boxes: NDArray[np.float64], points: NDArray[np.float64]) -> bool:
    """Whether `points` (N, K, 2 or 3) are keypoints of `boxes` (N, 4), given as centre and size."""
    centres = boxes[:, None, :2]
    sizes = boxes[:, None, 2:]
    positions = points[..., :2]
    is_labelled = positions.max(axis=2) > 0
    is_inside = (np.abs(positions - centres) <= sizes * (0.5 + _MARGIN)).all(axis=2)
    is_in_image = (np.abs(centres - 0.5) + sizes / 2 <= 0.52).all(axis=(1, 2))
    fits = is_in_image & ((is_inside & is_labelled).sum(axis=1) >= _MOST * is_labelled.sum(axis=1))
    if points.shape[2] == 3:
        flags = points[..., 2]
        is_flag = np.isin(flags, (0, 1, 2))
        return bool(is_flag.mean() >= _MOST and ((flags == 2).any() or fits.mean() >= _MOST))

    # A small polygon in mid-image fits too. But its second corner, read here as a size, lies among the
    # others, and they keep to one side of its first corner, read here as the centre.
    positions = np.where(is_labelled[..., None], positions, centres)
    low = np.minimum(positions, centres).min(axis=1)
    high = np.maximum(positions, centres).max(axis=1)
    gap = np.maximum(low - boxes[:, 2:], boxes[:, 2:] - high).max(axis=1)
    is_size_apart = gap > 1.5 * (high - low).max(axis=1)
    fills_box = (high - low > 0.65 * boxes[:, 2:]).all(axis=1)
    is_no_polygon = fits & (is_size_apart | fills_box)
    return bool(fits.mean() >= _MOST and is_no_polygon.mean() >= 0.25)
