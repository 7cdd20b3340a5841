"""Where objects will lie, and how much they overlap, for the steps that keep clear of them."""

import numpy as np
from numpy.typing import NDArray

from ..structures import geometry
from ..structures.columns import Ragged
from ..structures.index import Objects
from .plan import Plan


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


def covered_shares(upper: NDArray[np.float64], lower: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (U, L) the share of each `lower` box that each `upper` box covers. All are xyxy and have an area."""
    return geometry.box_areas(geometry.intersect(upper[:, None], lower)) / geometry.box_areas(lower)
