"""What is scored for each task, and how many predictions count."""

import operator
import sys
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..structures.columns import Ragged
from ..structures.index import Schema, Skeleton
from .reaches import Reaches, box_reaches, keypoint_reaches, mask_reaches
from .records import Truth
from .scoring import Measure
from .similarity import Similarity, box_iou, keypoint_similarity, mask_iou, near_mask_iou, quad_iou

_COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 100 / 10
_COCO_DETECTIONS = 100
_COCO_POSES = 20


def measures_of(
    schema: Schema,
    truth: Ragged[Truth],
    max_detections: int | None,
    oks_sigmas: Sequence[float] | None,
    is_tiled: bool,
) -> dict[str, Measure]:
    """Return what is scored for a task, by the prefix of its keys."""
    if max_detections is not None and operator.index(max_detections) < 1:
        raise ValueError(f"max_detections must be 1 or more, not {max_detections}.")
    most_objects = _most_objects(truth, len(schema.names))
    # An image that needs tiles may hold thousands of objects. So all count, and only near ones are compared.
    limit = max_detections or (sys.maxsize if is_tiled else max(_COCO_DETECTIONS, most_objects))

    def measure(
        similarity: Similarity, limit: int, reaches: Reaches, is_of_keypoints: bool = False
    ) -> Measure:
        return Measure(similarity, limit, is_of_keypoints, reaches if is_tiled else None)

    boxes = measure(box_iou, limit, box_reaches)
    if schema.skeleton:
        sigmas = _sigmas(schema.skeleton, oks_sigmas)
        oks = partial(keypoint_similarity, sigmas)
        pose_limit = limit if is_tiled else max_detections or max(_COCO_POSES, most_objects)
        poses = measure(oks, pose_limit, partial(keypoint_reaches, sigmas), is_of_keypoints=True)
        return {"": poses, "box_": boxes}
    if oks_sigmas is not None:
        raise ValueError(f"oks_sigmas are for keypoints, and a {schema.task} dataset has none.")
    if schema.kind.has_masks:
        return {"": measure(near_mask_iou if is_tiled else mask_iou, limit, mask_reaches), "box_": boxes}
    if schema.kind.has_corners:  # Aerial images hold hundreds of objects, and DOTA's benchmark has no limit.
        return {"": measure(quad_iou, max_detections or sys.maxsize, box_reaches)}
    return {"": boxes}


def _most_objects(truth: Ragged[Truth], class_count: int) -> int:
    """Return the most objects that one class has in one image. With a lower limit, no model could find them all."""
    groups = truth.owners * class_count + truth.values.labels
    _, counts = np.unique(groups[~truth.values.crowds], return_counts=True)
    return int(counts.max(initial=0))


def _sigmas(skeleton: Skeleton, given: Sequence[float] | None) -> NDArray[np.float64]:
    """Return the (K,) tolerance of each keypoint."""
    count = skeleton.count
    stated = skeleton.oks_sigmas if given is None else given
    if stated is None:
        return _COCO_SIGMAS if count == len(_COCO_SIGMAS) else np.full(count, 1 / count)
    sigmas = np.asarray(stated, np.float64)
    if sigmas.shape != (count,) or not (sigmas > 0).all():
        raise ValueError(f"oks_sigmas must be {count} numbers above 0, one for each keypoint, not {stated}.")
    return sigmas
