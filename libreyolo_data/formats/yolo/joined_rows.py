"""Telling polygons from boxes that were written one after another, with no line break between them."""

import numpy as np
from numpy.typing import NDArray

from ..common.number_rows import Rows

_MIN_JOINED_SHARE = 0.9  # of the long rows, those that must fall apart into boxes
_MIN_NO_POLYGON_SHARE = 0.3  # of those, the ones that must also make no sense as polygons
_MIN_UNSPACED_ROWS = 3  # without class ids to go by, fewer rows could be badly drawn polygons
_MAX_POINTS_COMPARED = 200  # every edge is compared with every other
MAX_REACH = 0.52  # how far a box may reach from the image's centre, allowing a little overhang


def are_joined_boxes(rows: Rows) -> bool:
    """Whether the rows of more than five fields are several boxes each."""
    long_rows = [rows.fields[row] for row in np.flatnonzero(rows.fields.counts > 5).tolist()]
    joined = _joined_without_spaces(rows, long_rows)
    if len(joined) < _MIN_UNSPACED_ROWS:
        joined = [row for row in long_rows if _is_labelled_boxes(row)]
    if not joined or len(joined) < _MIN_JOINED_SHARE * len(long_rows):
        return False
    no_polygon_count = sum(_is_no_polygon(row) for row in joined)
    return no_polygon_count >= _MIN_NO_POLYGON_SHARE * len(joined)


def _joined_without_spaces(rows: Rows, long_rows: list[NDArray[np.float64]]) -> list[NDArray[np.float64]]:
    """Return the `long_rows` in which each class id became the last digit of the number before it."""
    all_are_groups_of_four = (rows.fields.counts % 4 == 1).all()
    has_one_row_per_file = len(rows) == len(np.unique(rows.files))
    if not (all_are_groups_of_four and has_one_row_per_file):
        return []
    return [row for row in long_rows if _are_boxes(row[1:].reshape(-1, 4))]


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
    """Whether a row has half a point too many, or an outline that crosses itself."""
    if len(row) % 2 == 0:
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
