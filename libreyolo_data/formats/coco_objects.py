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
    schema: Schema,
    refuse: Refuse,
    keypoints_of: Callable[[int], int],
) -> Objects:
    """Return the objects that `schema` asks for, given each annotation's class and its image's size."""
    count, scale = len(annotations), sizes.astype(np.float32)
    boxes = _boxes(annotations, sizes, refuse, is_needed=schema.shape != "segment")
    ids = [i if type(i) is int else 0 for i in map(attrgetter("id"), annotations)]
    objects = Objects(
        labels,
        boxes,
        ids=np.array(ids, np.int64),
        areas=np.nan_to_num(np.array(list(map(attrgetter("area"), annotations)), np.float64)),
        crowds=np.fromiter(map(attrgetter("iscrowd"), annotations), bool, count),
        difficult=np.fromiter(map(attrgetter("difficult"), annotations), bool, count),
    )
    if schema.shape == "outline":
        outlines, rles = read_segmentations(annotations, sizes, refuse)
        is_bare = outlines.counts == 0
        is_bare[list(rles)] = False
        outlines = or_rectangles(outlines, boxes.astype(np.float32), is_bare)
        points = all_points(outlines)
        for row in (
            points.owners[~np.isfinite(points.values).all(axis=1)]
            if not np.isfinite(points.values).all()
            else ()
        ):
            refuse(int(row), "a coordinate is not finite")
        np.divide(points.values, np.repeat(scale, points.counts, axis=0), out=points.values)
        stored = Strings(map(rles.get, range(count), itertools.repeat(""))) if rles else None
        objects = objects.replace(outlines=outlines, rles=stored)
    elif schema.shape == "corners":
        corners = read_corners(annotations, boxes, sizes, refuse)
        boxes = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
        objects = objects.replace(corners=corners / scale[:, None])
    if schema.skeleton:
        keypoints = read_keypoints(annotations, schema.skeleton.count, refuse, keypoints_of)
        keypoints[..., :2] /= scale[:, None]
        objects = objects.replace(keypoints=keypoints)
    return objects.replace(boxes=np.clip(boxes / np.tile(sizes, 2), -1e9, 1e9).astype(np.float32))


def _boxes(
    annotations: Sequence[Annotation], sizes: np.ndarray, refuse: Refuse, is_needed: bool
) -> np.ndarray:
    """Return xyxy boxes. One that is not given comes from the segmentation or `obb`."""
    given = [box if box and len(box) == 4 else _NO_BOX for box in map(attrgetter("bbox"), annotations)]
    boxes = np.fromiter(itertools.chain.from_iterable(given), np.float64, 4 * len(given)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    missing = np.flatnonzero(~np.isfinite(boxes).all(axis=1))
    lacking = [annotations[row] for row in missing.tolist()]
    outlines, rles = read_segmentations(lacking, sizes[missing], lambda at, cause: refuse(missing[at], cause))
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
