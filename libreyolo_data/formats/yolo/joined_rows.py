"""Telling polygons from boxes that were written one after another, with no line break between them."""

import numpy as np
from numpy.typing import NDArray

from ..common.number_rows import Rows

_MOST = 0.9  # the share of long rows that must fall apart into boxes
_TANGLED = 0.3  # the share of those that must also make no sense as polygons
_FEWEST_GLUED = 3  # without class ids to go by, fewer rows could be badly drawn polygons


def are_joined_boxes(rows: Rows) -> bool:
    """Whether the rows of more than five fields are several boxes each."""
    long_rows = [rows.fields[row] for row in np.flatnonzero(rows.fields.counts > 5).tolist()]
    if (rows.fields.counts % 4 != 1).any() or len(rows) > len(np.unique(rows.files)):
        glued = []
    else:  # with no space either, each class id became the last digit of the number before it
        glued = [row for row in long_rows if _are_boxes(row[1:].reshape(-1, 4))]
    spaced = [row for row in long_rows if len(row) % 5 == 0 and _are_labelled_boxes(row.reshape(-1, 5))]
    joined = glued if len(glued) >= _FEWEST_GLUED else spaced
    if not joined or len(joined) < _MOST * len(long_rows):
        return False
    return sum(map(_is_no_polygon, joined)) >= _TANGLED * len(joined)


def _are_boxes(boxes: NDArray[np.float64]) -> bool:
    """Whether `boxes` (N, 4), given as centre and size, have an area and lie in the image."""
    if not (np.abs(boxes) <= 1).all():
        return False
    reach = np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2
    return bool((boxes[:, 2:] > 0).all() and (reach <= 0.52).all())


def _are_labelled_boxes(fields: NDArray[np.float64]) -> bool:
    classes = fields[:, 0]
    return bool(np.isfinite(classes).all() and (classes == np.floor(classes)).all()) and _are_boxes(
        fields[:, 1:]
    )


def _is_no_polygon(row: NDArray[np.float64]) -> bool:
    """Whether a row has half a point too many, or an outline that crosses itself."""
    if len(row) % 2 == 0:
        return True
    starts = row[1:].reshape(-1, 2)[:200].clip(-2, 2)
    ends = np.roll(starts, -1, axis=0)

    def side_of_each_edge(points: NDArray[np.float64]) -> NDArray[np.float64]:
        edges = (ends - starts)[:, None]
        offsets = points[None] - starts[:, None]
        return edges[..., 0] * offsets[..., 1] - edges[..., 1] * offsets[..., 0]

    straddles = side_of_each_edge(starts) * side_of_each_edge(ends) < -1e-12
    return bool((straddles & straddles.T).any())
