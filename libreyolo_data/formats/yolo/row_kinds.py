"""Telling polygons from rows that lack the line break between them, and from keypoints with no `kpt_shape`."""

import numpy as np
from numpy.typing import NDArray

from ...structures.geometry import MAX_COORDINATE
from ..text import Rows

_MIN_JOINED_SHARE = 0.9  # of the long rows, those that must fall apart into boxes
_MIN_NO_POLYGON_SHARE = 0.3  # of those, the ones that must also make no sense as polygons
_MIN_UNSPACED_ROWS = 3  # without class ids to go by, fewer rows could be badly drawn polygons
_MAX_POINTS_COMPARED = 200  # every edge is compared with every other
_BOX_FIELDS = 5
_QUAD_FIELDS = 9
_MAX_SKEW = 0.02  # how far apart the middles of a rectangle's diagonals may be, as a share of its extent
JOINED = "has several boxes on one line. Write each on a line of its own"
MAX_REACH = 0.52  # how far a box may reach from the image's centre, allowing a little overhang

_MIN_SHARE = 0.8  # of the rows, or of a row's points, those that must agree
_MIN_UNLIKE_POLYGON_SHARE = 0.25  # of rows without visibilities, those that must be unlike a polygon
_MARGIN = 0.1  # how far a keypoint may lie outside its box, as a share of the box's side


def surely_joined(rows: Rows, for_corners: bool) -> NDArray[np.bool_]:
    """Return which of the (R,) rows are several, judging each by itself.

    Args:
        for_corners: The rows are read as oriented boxes. Few of those are polygons, so less doubt is enough.
    """
    is_joined = np.zeros(len(rows), bool)
    for width in (_BOX_FIELDS, _QUAD_FIELDS):
        for row in _with_second_class_id(rows, width):
            is_joined[row] |= _falls_apart(rows.fields[row], width, for_corners)
    if for_corners:
        counts = rows.fields.counts
        for row in np.flatnonzero((counts > _QUAD_FIELDS) & (counts % 8 == 1)).tolist():
            is_joined[row] |= _are_rectangles(rows.fields[row][1:].reshape(-1, 4, 2))
    return is_joined


def _with_second_class_id(rows: Rows, width: int) -> list[int]:
    """Return the rows that fall into groups of `width` fields, of which the second starts with a whole number."""
    counts = rows.fields.counts
    candidates = np.flatnonzero((counts > width) & (counts % width == 0))
    values = rows.fields.values[rows.fields.offsets[candidates] + width]
    return candidates[values == np.floor(values)].tolist()


def _falls_apart(row: NDArray[np.float64], width: int, for_corners: bool) -> bool:
    """Whether a row is groups of `width` fields that each start with a class id, and cannot be a polygon."""
    groups = row.reshape(-1, width)
    classes = groups[:, 0]
    if not np.isfinite(row).all() or (classes != np.floor(classes)).any():
        return False
    has_id_among_fractions = classes[1:].max() > 1 and np.abs(groups[:, 1:]).max() <= 1.5
    if len(row) % 2 == 0 or has_id_among_fractions:
        return True
    if not for_corners:
        return False  # a polygon has whole numbers where it touches the image's edge
    return _are_boxes(groups[:, 1:]) if width == _BOX_FIELDS else _is_no_polygon(row)


def _are_rectangles(quads: NDArray[np.float64]) -> bool:
    """Whether (N, 4, 2) `quads` are parallelograms, as rectangles are in fractions of an image."""
    quads = np.nan_to_num(quads).clip(-2, 2)
    skews = np.abs(quads[:, 0] + quads[:, 2] - quads[:, 1] - quads[:, 3]).max(axis=1) / 2
    extents = np.ptp(quads, axis=1).max(axis=1)
    return bool((skews < _MAX_SKEW * extents).all())


def are_joined_boxes(rows: Rows) -> bool:
    """Whether the rows of more than five fields are several boxes each, judging them all together."""
    long_rows = np.flatnonzero(rows.fields.counts > _BOX_FIELDS).tolist()
    spaced = [row for row in long_rows if _is_labelled_boxes(rows.fields[row])]
    other_files = rows.take(~np.isin(rows.files, rows.files[spaced]))
    joined = [rows.fields[row] for row in spaced] + _joined_without_spaces(other_files)
    if not joined or len(joined) < _MIN_JOINED_SHARE * len(long_rows):
        return False
    no_polygon_count = sum(_is_no_polygon(row) for row in joined)
    return no_polygon_count >= _MIN_NO_POLYGON_SHARE * len(joined)


def _joined_without_spaces(rows: Rows) -> list[NDArray[np.float64]]:
    """Return the rows in which each class id became the last digit of the number before it."""
    all_are_groups_of_four = (rows.fields.counts % 4 == 1).all()
    has_one_row_per_file = len(rows) == len(np.unique(rows.files))
    if not (all_are_groups_of_four and has_one_row_per_file):
        return []
    long_rows = [rows.fields[row] for row in np.flatnonzero(rows.fields.counts > _BOX_FIELDS).tolist()]
    joined = [row for row in long_rows if _are_boxes(row[1:].reshape(-1, 4))]
    return joined if len(joined) >= _MIN_UNSPACED_ROWS else []


def _are_boxes(boxes: NDArray[np.float64]) -> bool:
    """Whether `boxes` (N, 4), given as centre and size, have an area and lie in the image."""
    if not (np.abs(boxes) <= 1).all():
        return False
    centres = boxes[:, :2]
    sizes = boxes[:, 2:]
    reach = np.abs(centres - 0.5) + sizes / 2
    return bool((sizes > 0).all() and (reach <= MAX_REACH).all())


def _is_labelled_boxes(row: NDArray[np.float64]) -> bool:
    """Whether a row falls into groups of a class id and a box."""
    if len(row) % 5 != 0:
        return False
    groups = row.reshape(-1, 5)
    classes = groups[:, 0]
    are_class_ids = np.isfinite(classes) & (classes == np.floor(classes))
    return bool(are_class_ids.all()) and _are_boxes(groups[:, 1:])


def _is_no_polygon(row: NDArray[np.float64]) -> bool:
    """Whether a row has half a point too many, a class id for a coordinate, or an outline that crosses itself."""
    if len(row) % 2 == 0 or row[1:].max() >= 2:
        return True
    starts = row[1:].reshape(-1, 2)[:_MAX_POINTS_COMPARED].clip(-2, 2)
    ends = np.roll(starts, -1, axis=0)

    def side_of_each_edge(points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return (edges, points) cross products, whose signs tell on which side of an edge a point lies."""
        edges = (ends - starts)[:, None]
        offsets = points[None] - starts[:, None]
        return edges[..., 0] * offsets[..., 1] - edges[..., 1] * offsets[..., 0]

    # Two edges cross if each has its ends on opposite sides of the other.
    straddles = side_of_each_edge(starts) * side_of_each_edge(ends) < -1e-12
    return bool((straddles & straddles.T).any())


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
    fields = fields[is_finite].clip(-MAX_COORDINATE, MAX_COORDINATE)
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
    return bool(most_fit and is_no_polygon.mean() >= _MIN_UNLIKE_POLYGON_SHARE)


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
