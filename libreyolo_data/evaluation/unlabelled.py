"""Which predictions are neither right nor wrong, since they lie where their class is unlabelled."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..reading.scaling import training_objects
from ..structures import geometry
from ..structures.columns import Ragged
from ..structures.index import Index
from ..structures.neighbours import Rows, touching
from ..structures.unlabelled import EVERY_CLASS, Unlabelled, unlabelled_regions
from .detections import Detections, Truth, to_xywh, to_xyxy
from .matching import THRESHOLDS
from .similarity import quad_iou, side_planes

_LEAST_SHARE = 0.5  # of a prediction's area, for it to lie in a region


def is_excused(
    index: Index, rows: Rows, sizes: NDArray[Any], found: Ragged[Detections], crowds: bool
) -> NDArray[np.bool_]:
    """Return which (N,) predictions lie in a region of their class, and on no labelled object of that class.

    Args:
        rows: (n,) the samples that `found` has the predictions of.
        sizes: (n, 2) their widths and heights.
        crowds: Whether crowds count as regions. COCO's matching has a rule of its own for them.
    """
    if not index.has_unlabelled or not len(found.values):
        return np.zeros(len(found.values), bool)
    regions = unlabelled_regions(index, rows, sizes, crowds)
    shapes = found.values
    if shapes.corners is None:
        shapes = shapes.replace(corners=geometry.box_corners(to_xyxy(shapes.boxes)))
    samples = found.owners
    # A model may have more classes than the data.
    is_known = shapes.labels < regions.everywhere.shape[1]
    is_inside = is_known & regions.everywhere[samples, np.where(is_known, shapes.labels, 0)]
    is_inside |= _shares_in_polygons(shapes, samples, regions) >= _LEAST_SHARE

    inside = np.flatnonzero(is_inside)
    is_inside[inside[_on_objects(shapes.take(inside), samples[inside], index, rows, sizes)]] = False
    return is_inside


def _shares_in_polygons(found: Detections, samples: Rows, regions: Unlabelled) -> NDArray[np.float64]:
    """Return how much of each of the (N,) predictions lies in polygons that have its class."""
    assert found.corners is not None
    own, near = touching(to_xyxy(found.boxes), samples, geometry.extents(regions.polygons), regions.samples)
    has_class = (regions.labels[near] == EVERY_CLASS) | (regions.labels[near] == found.labels[own])
    own = own[has_class]
    planes, _ = side_planes(found.corners[own])
    shared = geometry.polygon_areas(geometry.clip_polygons(regions.polygons.take(near[has_class]), planes))
    areas = geometry.polygon_areas(geometry.quads_as_polygons(found.corners))
    return np.divide(np.bincount(own, shared, len(found)), areas, out=np.zeros(len(found)), where=areas > 0)


def _on_objects(found: Detections, samples: Rows, index: Index, rows: Rows, sizes: NDArray[Any]) -> Rows:
    """Return the predictions that are near enough to a labelled object of their class to match it."""
    objects = training_objects(index, rows, sizes)
    values = objects.values
    corners = geometry.box_corners(values.boxes) if values.corners is None else values.corners
    corners = corners.astype(np.float64) * sizes[objects.owners, None]
    boxes = geometry.enclosing_boxes(corners)
    unmarked = np.zeros(len(values), bool)
    labels = values.labels.astype(np.int64)
    truth = Truth(labels, to_xywh(boxes), geometry.box_areas(boxes), unmarked, unmarked, corners)

    own, near = touching(to_xyxy(found.boxes), samples, boxes, objects.owners)
    has_class = found.labels[own] == labels[near]
    own = own[has_class]
    return own[quad_iou(found, own, truth, near[has_class]) >= THRESHOLDS[0]]
