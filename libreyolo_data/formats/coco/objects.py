"""COCO annotations as objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...structures.columns import Strings
from ...structures.geometry import MAX_COORDINATE, box_corners, enclosing_boxes
from ...structures.index import Objects, Schema
from ...structures.outlines import with_quads
from ...structures.rectangles import turn_boxes
from .box_checks import find_misfits, find_misfits_by_sampling
from .extras import Attributes, read_attributes
from .segmentations import Refuse, read_segmentations
from .shapes import read_boxes, read_corners, read_keypoints
from .structure import ABSENT, Annotation


@dataclass(frozen=True)
class LinkedAnnotations:
    """N annotations in the file's order, with what their image ids and category ids lead to."""

    annotations: Sequence[Annotation]
    labels: NDArray[np.int32]  # (N,) class ids
    sizes: NDArray[np.int32]  # (N, 2) width and height of each one's image
    order: NDArray[np.int64]  # (M,) positions of those whose image is listed, sorted by image
    keypoint_counts: Mapping[int, int]  # how many keypoints each category id lists
    refuse: Refuse


class ObjectsRead(NamedTuple):
    """The M objects of a file, sorted by image, and what is to be reported about them."""

    objects: Objects
    misfits: NDArray[np.int64]  # the rows whose box does not fit their segmentation
    boxes_as_masks: int = 0  # how many got a rectangle for want of a segmentation


@dataclass(frozen=True)
class _TurnedBoxes:
    """Boxes as they are written, which CVAT may turn about their centres."""

    unturned: NDArray[np.float64]  # (N, 4) xyxy in pixels
    rotations: NDArray[np.float64]  # (N,) degrees clockwise

    def corners(self, rows: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the (len(rows), 4, 2) corners of some, after turning."""
        boxes = self.unturned[rows]
        rotations = self.rotations[rows]
        is_turned = rotations != 0
        corners = box_corners(boxes)
        corners[is_turned] = turn_boxes(boxes[is_turned], rotations[is_turned])
        return corners

    def upright(self) -> NDArray[np.float64]:
        """Return the (N, 4) upright boxes around all, after turning."""
        turned = np.flatnonzero(self.rotations)
        boxes = self.unturned.copy()
        boxes[turned] = enclosing_boxes(self.corners(turned))
        return boxes


def to_objects(linked: LinkedAnnotations, schema: Schema) -> ObjectsRead:
    """Return the objects of the annotations in `linked.order`, with the shapes that the schema's task needs."""
    annotations = linked.annotations
    attributes = read_attributes(annotations)
    for row in attributes.redundant_segmentations:
        annotations[row].segmentation = ABSENT

    unturned = read_boxes(annotations, linked.sizes, linked.refuse, is_needed=not schema.kind.is_segment)
    # A box of negative size is not turned, so that it is refused as it is written.
    is_valid = (unturned[:, 2:] >= unturned[:, :2]).all(axis=1)
    boxes = _TurnedBoxes(unturned, np.where(is_valid, attributes.rotations, 0))
    objects = _without_masks(linked, boxes, attributes, schema).take(linked.order)

    if not schema.kind.has_boxes or schema.kind.has_corners:
        return ObjectsRead(objects, misfits=np.zeros(0, np.int64))
    if schema.kind.has_masks:
        return _with_masks(objects, linked, boxes)
    misfits = find_misfits_by_sampling(objects, annotations, linked.order, linked.sizes[linked.order])
    return ObjectsRead(objects, misfits)


def _without_masks(
    linked: LinkedAnnotations, boxes: _TurnedBoxes, attributes: Attributes, schema: Schema
) -> Objects:
    """Return an object for every annotation, in the file's order."""
    annotations = linked.annotations
    scale = linked.sizes[:, None].astype(np.float32)  # (N, 1, 2)
    upright: NDArray[np.floating[Any]] = boxes.upright()
    corners = None
    if schema.kind.has_corners:
        corners_of_boxes = boxes.corners(np.arange(len(annotations)))
        corners = read_corners(annotations, corners_of_boxes, linked.sizes, linked.refuse)
        upright = enclosing_boxes(corners)
        corners /= scale
    keypoints = None
    if schema.skeleton:
        keypoints = read_keypoints(annotations, schema.skeleton.count, linked.keypoint_counts, linked.refuse)
        keypoints[..., :2] /= scale

    ids = (each if type(each) is int else 0 for each in map(attrgetter("id"), annotations))
    return Objects(
        linked.labels,
        _as_fractions(upright.reshape(-1, 2, 2), linked.sizes).reshape(-1, 4),
        ids=np.fromiter(ids, np.int64, len(annotations)),
        areas=np.nan_to_num(_column(annotations, "area", float)),
        crowds=_column(annotations, "iscrowd", bool) & ~attributes.is_brushed,
        difficult=_column(annotations, "difficult", bool),
        attributes=attributes.texts,
        corners=corners,
        keypoints=keypoints,
    )


def _with_masks(objects: Objects, linked: LinkedAnnotations, boxes: _TurnedBoxes) -> ObjectsRead:
    """Give the sorted objects their polygons or run lengths. One that has neither gets its box as a polygon."""
    order = linked.order
    sizes = linked.sizes[order]

    def refuse(row: int, cause: str) -> None:
        linked.refuse(order[row], cause)

    # Polygons are the bulk, so they are parsed in their final order and never copied.
    texts = [annotation.segmentation for annotation in linked.annotations]
    texts = [texts[at] for at in order.tolist()]
    segmentations = read_segmentations(texts, sizes, refuse, as_fractions=True)
    misfits = find_misfits(objects, segmentations, sizes)

    is_bare = segmentations.outlines.counts == 0
    is_bare[list(segmentations.rles)] = False
    rectangles = _as_fractions(boxes.corners(order[is_bare]), sizes[is_bare])
    outlines = with_quads(segmentations.outlines, rectangles, is_bare)
    rles = None
    if segmentations.rles:
        rles = Strings(segmentations.rles.get(row, "") for row in range(len(order)))
    return ObjectsRead(objects.replace(outlines=outlines, rles=rles), misfits, len(rectangles))


def _column(annotations: Sequence[Annotation], field: str, dtype: type) -> NDArray[Any]:
    return np.fromiter(map(attrgetter(field), annotations), dtype, len(annotations))


def _as_fractions(points: NDArray[np.floating[Any]], sizes: NDArray[np.int32]) -> NDArray[np.float32]:
    """Divide (N, K, 2) points in pixels by the (N, 2) sizes of their images."""
    fractions = points / sizes[:, None].astype(np.float32)
    return fractions.clip(-MAX_COORDINATE, MAX_COORDINATE).astype(np.float32)
