"""Where objects will lie, and how much they overlap, for the steps that keep clear of them."""

import numpy as np
from numpy.typing import NDArray

from ..structures import geometry
from ..structures.columns import Ragged
from ..structures.index import Objects
from .plan import Plan

_BOXES_AT_ONCE = 64  # so that memory does not grow with the square of a crowd


def source_boxes(objects: Ragged[Objects], sizes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the (N, 4) xyxy boxes of `objects` in pixels, given the (T, 2) `sizes` of their images."""
    return objects.values.boxes * np.tile(sizes, 2)[objects.owners]


def shown_boxes(objects: Ragged[Objects], plan: Plan) -> NDArray[np.float64]:
    """Return (N, 4) xyxy boxes in the output that hold all that shows of the `objects` of each tile."""
    tiles = objects.owners
    if objects.values.corners is None:
        corners = geometry.box_corners(source_boxes(objects, plan.sizes))
    else:
        corners = objects.values.corners * plan.sizes[tiles, None]
    shown = geometry.clip_polygons(geometry.quads_as_polygons(corners), plan.planes[tiles])
    return geometry.extents(geometry.move_polygons(shown, plan.matrices[tiles]))


def most_covered(upper: NDArray[np.float64], lower: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (U,) the largest share of a `lower` box that each `upper` box covers. The lower have an area."""
    areas = geometry.box_areas(lower)
    shares = np.zeros(len(upper))
    for start in range(0, len(upper), _BOXES_AT_ONCE):
        rows = slice(start, start + _BOXES_AT_ONCE)
        overlaps = geometry.box_areas(geometry.intersect(upper[rows, None], lower))
        shares[rows] = (overlaps / areas).max(axis=1, initial=0)
    return shares
