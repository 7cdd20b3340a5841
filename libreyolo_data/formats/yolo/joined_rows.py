"""Telling polygons from rows that were written one after another, with no line break between them."""

import numpy as np
from numpy.typing import NDArray

from ..text.number_rows import Rows

_MIN_JOINED_SHARE = 0.9  # of the long rows, those that must fall apart into boxes
_MIN_NO_POLYGON_SHARE = 0.3  # of those, the ones that must also make no sense as polygons
_MIN_UNSPACED_ROWS = 3  # without class ids to go by, fewer rows could be badly drawn polygons
_MAX_POINTS_COMPARED = 200  # every edge is compared with every other
_BOX_FIELDS = 5
_QUAD_FIELDS = 9
_MAX_SKEW = 0.02  # how far apart the middles of a rectangle's diagonals may be, as a share of its extent
JOINED = "has several boxes on one line. Write each on a line of its own"
MAX_REACH = 0.52  # how far a box may reach from the image's centre, allowing a little overhang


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
