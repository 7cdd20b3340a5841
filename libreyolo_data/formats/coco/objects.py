"""COCO annotations as objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...structures.columns import Ragged, Strings
from ...structures.geometry import MAX_COORDINATE, box_corners, enclosing_boxes
from ...structures.index import CocoCategory, CocoFile, CocoImages, Objects, Recorded, Schema
from ...structures.outlines import with_quads
from ...structures.rectangles import turn_boxes
from ...structures.validity import has_no_area
from .extras import Attributes, read_attributes
from .segmentations import Refuse, read_segmentations
from .shapes import (
    find_misfits,
    find_misfits_by_sampling,
    read_boxes,
    read_corners,
    read_keypoints,
    recorded_boxes,
)
from .structure import ABSENT, Annotation, Coco


@dataclass(frozen=True)
class LinkedAnnotations:
    """N annotations in the file's order, with what their image ids and category ids lead to."""

    annotations: Sequence[Annotation]
    category_ids: NDArray[np.int64]  # (N,)
    labels: NDArray[np.int32]  # (N,) class ids
    owners: NDArray[np.int64]  # (N,) the row of each one's image, or -1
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

    as_written = recorded_boxes(annotations)
    is_needed = not schema.kind.is_segment
    unturned = read_boxes(annotations, as_written, linked.sizes, linked.refuse, is_needed)
    # A box of negative size is not turned, so that it is refused as it is written.
    is_valid = (unturned[:, 2:] >= unturned[:, :2]).all(axis=1)
    boxes = _TurnedBoxes(unturned, np.where(is_valid, attributes.rotations, 0))
    objects = _without_masks(linked, boxes, as_written, attributes, schema).take(linked.order)

    if not schema.kind.has_boxes or schema.kind.has_corners:
        return ObjectsRead(objects, misfits=np.zeros(0, np.int64))
    if schema.kind.has_masks:
        return _with_masks(objects, linked, boxes)
    misfits = find_misfits_by_sampling(objects, annotations, linked.order, linked.sizes[linked.order])
    return ObjectsRead(objects, misfits)


def _without_masks(
    linked: LinkedAnnotations,
    boxes: _TurnedBoxes,
    as_written: NDArray[np.float64],
    attributes: Attributes,
    schema: Schema,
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

    ids = [annotation.id for annotation in annotations]
    areas = _column(annotations, "area", float)
    recorded = None
    if schema.kind.has_boxes:
        recorded = Recorded(
            as_written,
            category_ids=linked.category_ids,
            places=_places_in_images(linked),
            states_area=~np.isnan(areas),
        )
    return Objects(
        linked.labels,
        _as_fractions(upright.reshape(-1, 2, 2), linked.sizes).reshape(-1, 4),
        ids=np.array([each if type(each) is int else 0 for each in ids], np.int64),
        areas=np.nan_to_num(areas),
        crowds=_column(annotations, "iscrowd", bool) & ~attributes.is_brushed,
        difficult=_column(annotations, "difficult", bool),
        attributes=attributes.texts,
        corners=corners,
        keypoints=keypoints,
        recorded=recorded,
    )


def _places_in_images(linked: LinkedAnnotations) -> NDArray[np.int32]:
    """Return the (N,) place of each annotation among those of its image."""
    owners = linked.owners[linked.order]
    first_of_image = np.searchsorted(owners, owners)
    places = np.zeros(len(linked.annotations), np.int32)
    places[linked.order] = np.arange(len(owners)) - first_of_image
    return places


def to_coco_images(coco: Coco, objects: Ragged[Objects], schema: Schema) -> CocoImages:
    """Return what the index keeps of a file beside `objects`, which are those of each of its images."""
    label_of_name = first_labels(schema.names)
    categories = []
    for category in coco.categories:
        name = str(category.name)
        categories.append(CocoCategory(category.id, name, label_of_name.get(name, -1)))
    distinct_ids = {annotation.id for annotation in coco.annotations}
    file = CocoFile(tuple(categories), repeated_ids=len(coco.annotations) - len(distinct_ids))

    recorded = objects.values.recorded
    is_left_out = np.zeros(len(objects.values), bool)
    if recorded is not None and not schema.kind.has_corners:  # pycocotools has no oriented boxes
        has_box = ~np.isnan(recorded.boxes[:, 0])
        is_left_out = has_box & has_no_area(objects.values)
    ids = Strings(msgspec.json.encode(image.id).decode() for image in coco.images)
    return CocoImages(ids, np.full(len(ids), file), objects.filter(is_left_out))


def first_labels(names: Sequence[str]) -> dict[str, int]:
    """Return the id of the first class of each name."""
    label_of_name: dict[str, int] = {}
    for label, name in enumerate(names):
        label_of_name.setdefault(name, label)
    return label_of_name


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
