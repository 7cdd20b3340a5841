"""COCO annotations as objects."""

import itertools
from collections.abc import Callable, Sequence
from operator import attrgetter

import numpy as np

from ..columns import Strings
from ..geometry import extents
from ..index import Objects, Schema
from ..outlines import all_points, or_rectangles
from .coco_json import Annotation
from .coco_shapes import Refuse, read_corners, read_keypoints, read_segmentations, rle_box

_NO_BOX = (np.nan,) * 4


def to_objects(
    annotations: Sequence[Annotation],
    labels: np.ndarray,
    sizes: np.ndarray,
    order: np.ndarray,
    schema: Schema,
    refuse: Refuse,
    keypoints_of: Callable[[int], int],
) -> Objects:
    """Return the objects at the positions `order`, given each annotation's class and its image's size."""

    def column(name: str, dtype: type) -> np.ndarray:
        return np.fromiter(map(attrgetter(name), annotations), dtype, len(annotations))

    scale, boxes = (
        sizes[:, None].astype(np.float32),
        _boxes(annotations, sizes, refuse, is_needed=schema.shape != "segment"),
    )
    ids = np.fromiter(
        (i if type(i) is int else 0 for i in map(attrgetter("id"), annotations)), np.int64, len(annotations)
    )
    flags = {"crowds": column("iscrowd", bool), "difficult": column("difficult", bool)}
    objects = Objects(labels, boxes, ids=ids, areas=np.nan_to_num(column("area", float))).replace(**flags)
    if schema.shape == "corners":
        corners = read_corners(annotations, boxes, sizes, refuse)
        boxes = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
        objects = objects.replace(corners=corners / scale)
    if schema.skeleton:
        keypoints = read_keypoints(annotations, schema.skeleton.count, refuse, keypoints_of)
        keypoints[..., :2] /= scale
        objects = objects.replace(keypoints=keypoints)
    objects = objects.replace(
        boxes=np.clip(boxes.reshape(-1, 2, 2) / scale, -1e9, 1e9).astype(np.float32).reshape(-1, 4)
    ).take(order)
    if schema.shape != "outline":
        return objects
    # Polygons are the bulk, so they are parsed in their final order and never copied.
    texts = list(map(list(map(attrgetter("segmentation"), annotations)).__getitem__, order.tolist()))
    outlines, rles = read_segmentations(
        texts, sizes[order], lambda row, cause: refuse(order[row], cause), sizes[order]
    )
    is_bare = outlines.counts == 0
    is_bare[list(rles)] = False
    stored = Strings(map(rles.get, range(len(order)), itertools.repeat(""))) if rles else None
    return objects.replace(outlines=or_rectangles(outlines, objects.boxes, is_bare), rles=stored)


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
            corners = read_corners([annotation], boxes[[row]], sizes[[row]], lambda *_: None)[0]
            boxes[row] = *corners.min(axis=0), *corners.max(axis=0)
        elif not is_needed:
            boxes[row, 2:] = sizes[row]
        elif not len(outlines[at]):
            refuse(row, "it has neither a box nor a segmentation")
    return boxes
