"""Boxes around predictions and around true objects, such that two can match only if their boxes touch.

An image of thousands of objects has millions of pairs, and these spare nearly all of them.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ..structures.geometry import enclosing_boxes
from ..structures.neighbours import Boxes
from .records import Detections, Truth, to_xyxy

Reaches = Callable[[Detections, Truth], tuple[Boxes, Boxes]]


def box_reaches(found: Detections, truth: Truth) -> tuple[Boxes, Boxes]:
    """Return the boxes themselves, or those around oriented ones."""
    true_boxes = to_xyxy(truth.boxes) if truth.corners is None else enclosing_boxes(truth.corners)
    return to_xyxy(found.boxes), true_boxes


def mask_reaches(found: Detections, truth: Truth) -> tuple[Boxes, Boxes]:
    """Return the boxes around the masks, which need not keep to the boxes that came with them."""
    assert found.masks is not None and truth.masks is not None
    return to_xyxy(coco_mask.toBbox(found.masks.tolist())), to_xyxy(coco_mask.toBbox(truth.masks.tolist()))


def keypoint_reaches(sigmas: NDArray[np.float64], found: Detections, truth: Truth) -> tuple[Boxes, Boxes]:
    """Return the boxes around the keypoints. A true one is widened to where a point's own OKS is a half."""
    assert found.keypoints is not None and truth.keypoints is not None
    is_labelled = truth.keypoints[..., 2:] > 0
    low = truth.keypoints[..., :2].min(axis=1, where=is_labelled, initial=np.inf)
    high = truth.keypoints[..., :2].max(axis=1, where=is_labelled, initial=-np.inf)
    is_bare = ~is_labelled.any(axis=1)  # See `keypoint_similarity`.
    low = np.where(is_bare, truth.boxes[:, :2] - np.abs(truth.boxes[:, 2:]), low)
    high = np.where(is_bare, truth.boxes[:, :2] + np.abs(truth.boxes[:, 2:]) * 2, high)
    radii = 2 * sigmas.max() * np.sqrt(2 * np.log(2) * np.abs(truth.areas[:, None])) + 1
    return enclosing_boxes(found.keypoints[..., :2].astype(np.float64)), np.hstack(
        [low - radii, high + radii]
    )
