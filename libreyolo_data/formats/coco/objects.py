"""COCO annotations as objects."""

import itertools
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...structures.columns import Strings
from ...structures.geometry import box_areas, box_corners, extents, intersect
from ...structures.index import Objects, Schema
from ...structures.outlines import Outlines, all_points, with_quads
from ...structures.rectangles import turn_boxes
from .extras import read_attributes
from .shapes import Refuse, read_corners, read_keypoints, read_segmentations, rle_box
from .structure import Annotation

_NO_BOX = (np.nan,) * 4
_SAMPLE = 2000  # annotations whose box is compared with their segmentation
_LEAST_OVERLAP = 0.4  # of a box and its segmentation's extent, as intersection over union


class Reading(NamedTuple):
    """The objects of a file, and what is to be reported about them."""

    objects: Objects
    off_their_masks: NDArray[np.int64]  # the objects whose box does not fit their segmentation
    boxes_as_masks: int = 0  # how many got a rectangle for want of a segmentation


def to_objects(
    annotations: Sequence[Annotation],
    labels: np.ndarray,
    sizes: np.ndarray,
    order: np.ndarray,
    schema: Schema,
    refuse: Refuse,
    keypoints_of: Callable[[int], int],
) -> Reading:
    """Return the objects at the positions `order`, given each annotation's class and its image's size."""

    def column(name: str, dtype: type) -> np.ndarray:
        return np.fromiter(map(attrgetter(name), annotations), dtype, len(annotations))

    scale = sizes[:, None].astype(np.float32)
    attributes = read_attributes(annotations)
    written = _boxes(annotations, sizes, refuse, is_needed=not schema.kind.is_segment)
    # A box of negative size stays as it is, to be refused.
    rotations = np.where((written[:, 2:] >= written[:, :2]).all(axis=1), attributes.rotations, 0)

    def corners_of(rows: np.ndarray) -> np.ndarray:
        corners = box_corners(written[rows])
        is_turned = rotations[rows] != 0
        corners[is_turned] = turn_boxes(written[rows][is_turned], rotations[rows][is_turned])
        return corners

    boxes = written.copy()
    turned = np.flatnonzero(rotations)
    boxes[turned] = _around(corners_of(turned))
    ids = np.fromiter(
        (i if type(i) is int else 0 for i in map(attrgetter("id"), annotations)), np.int64, len(annotations)
    )
    objects = Objects(
        labels,
        boxes,
        ids=ids,
        areas=np.nan_to_num(column("area", float)),
        crowds=column("iscrowd", bool) & ~attributes.is_brushed,
        difficult=column("difficult", bool),
        attributes=attributes.texts,
    )
    if schema.kind.has_corners:
        corners = read_corners(annotations, corners_of(np.arange(len(boxes))), sizes, refuse)
        boxes = _around(corners)
        objects = objects.replace(corners=corners / scale)
    if schema.skeleton:
        keypoints = read_keypoints(annotations, schema.skeleton.count, refuse, keypoints_of)
        keypoints[..., :2] /= scale
        objects = objects.replace(keypoints=keypoints)
    objects = objects.replace(boxes=_as_fractions(boxes.reshape(-1, 2, 2), scale).reshape(-1, 4)).take(order)
    if not schema.kind.has_boxes or schema.kind.has_corners:
        return Reading(objects, np.zeros(0, np.int64))
    sizes = sizes[order]
    if not schema.kind.has_masks:
        return Reading(objects, _sampled_misfits(objects, annotations, order, sizes))
    # Polygons are the bulk, so they are parsed in their final order and never copied.
    texts = list(map(list(map(attrgetter("segmentation"), annotations)).__getitem__, order.tolist()))
    outlines, rles = read_segmentations(texts, sizes, lambda row, cause: refuse(order[row], cause), sizes)
    misfits = _misfits(objects, outlines, rles, sizes)
    is_bare = outlines.counts == 0
    is_bare[list(rles)] = False
    bare = order[is_bare]
    outlines = with_quads(outlines, _as_fractions(corners_of(bare), scale[bare]), is_bare)
    stored = Strings(map(rles.get, range(len(order)), itertools.repeat(""))) if rles else None
    return Reading(objects.replace(outlines=outlines, rles=stored), misfits, len(bare))


def _around(corners: np.ndarray) -> np.ndarray:
    return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)


def _as_fractions(points: np.ndarray, scale: np.ndarray) -> NDArray[np.float32]:
    return np.clip(points / scale, -1e9, 1e9).astype(np.float32)


def _misfits(
    objects: Objects, outlines: Outlines, rles: dict[int, str], sizes: np.ndarray
) -> NDArray[np.int64]:
    """Return the objects whose box lies elsewhere than their segmentation. Crowds' boxes are often loose."""
    scale = np.tile(sizes, 2).astype(np.float32)
    masks = extents(all_points(outlines)) * scale
    for row, counts in rles.items():
        masks[row] = rle_box(counts, *sizes[row].tolist())
    has_mask = (masks[:, 2:] > masks[:, :2]).all(axis=1)
    margin = np.array([-1, -1, 1, 1], np.float32)  # writers differ by a pixel, which is much of a tiny object
    masks = masks.clip(0, scale) + margin
    boxes = objects.boxes.clip(0, 1) * scale + margin
    shared = box_areas(intersect(boxes, masks))
    fits = shared >= _LEAST_OVERLAP * (box_areas(boxes) + box_areas(masks) - shared)
    assert objects.crowds is not None
    return np.flatnonzero(has_mask & ~fits & ~objects.crowds)


def _sampled_misfits(
    objects: Objects, annotations: Sequence[Annotation], order: np.ndarray, sizes: np.ndarray
) -> NDArray[np.int64]:
    """Return the misfits of a task that needs no polygons. All are parsed only if a sample has one."""

    def among(step: int) -> NDArray[np.int64]:
        rows = np.arange(0, len(order), step)
        texts = [annotations[at].segmentation for at in order[rows].tolist()]
        outlines, rles = read_segmentations(texts, sizes[rows], lambda *_: None, sizes[rows])
        return rows[_misfits(objects.take(rows), outlines, rles, sizes[rows])]

    step = len(order) // _SAMPLE + 1
    found = among(step)
    return among(1) if len(found) and step > 1 else found


def _boxes(
    annotations: Sequence[Annotation], sizes: np.ndarray, refuse: Refuse, is_needed: bool
) -> np.ndarray:
    """Return xyxy boxes. One that is not given comes from the segmentation or `obb`."""
    given = [box if box and len(box) == 4 else _NO_BOX for box in map(attrgetter("bbox"), annotations)]
    boxes = np.fromiter(itertools.chain.from_iterable(given), np.float64, 4 * len(given)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    missing = np.flatnonzero(~np.isfinite(boxes).all(axis=1))
    lacking = [annotations[row] for row in missing.tolist()]
    outlines, rles = read_segmentations(
        [each.segmentation for each in lacking], sizes[missing], lambda at, cause: refuse(missing[at], cause)
    )
    boxes[missing] = extents(all_points(outlines))
    for at, (row, annotation) in enumerate(zip(missing.tolist(), lacking)):
        if annotation.bbox:
            refuse(row, "`bbox` is not four finite numbers")
        elif at in rles:
            boxes[row] = rle_box(rles[at], *sizes[row].tolist())
        elif annotation.obb:
            corners = read_corners([annotation], box_corners(boxes[[row]]), sizes[[row]], lambda *_: None)[0]
            boxes[row] = *corners.min(axis=0), *corners.max(axis=0)
        elif not is_needed:
            boxes[row, 2:] = sizes[row]
        elif not len(outlines[at]):
            refuse(row, "it has neither a box nor a segmentation")
    return boxes
