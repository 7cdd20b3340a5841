"""What is compared: predictions and true objects, in pixels of their original images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..structures.columns import Table

Rle = dict[str, Any]  # a mask as pycocotools takes it: `size`, and compressed `counts`


@dataclass(frozen=True, eq=False)
class Detections(Table):
    """Predicted objects. The shapes of other tasks are None."""

    labels: NDArray[np.int64]  # (N,) class ids
    scores: NDArray[np.float64]  # (N,)
    boxes: NDArray[np.float64]  # (N, 4) x, y, width, height; around the corners of an oriented box
    corners: NDArray[np.float64] | None = None  # (N, 4, 2)
    keypoints: NDArray[np.float32] | None = None  # (N, K, 3) x, y, confidence
    masks: NDArray[np.object_] | None = None  # (N,) an `Rle` each


@dataclass(frozen=True, eq=False)
class Truth(Table):
    """True objects. The shapes of other tasks are None."""

    labels: NDArray[np.int64]  # (N,) class ids
    boxes: NDArray[np.float64]  # (N, 4) x, y, width, height
    areas: NDArray[np.float64]  # (N,) in pixels
    crowds: NDArray[np.bool_]  # (N,) neither found nor missed, and any number of predictions may match it
    ignored: NDArray[np.bool_]  # (N,) the same, but it is one object, so its IoU is the ordinary one
    corners: NDArray[np.float64] | None = None  # (N, 4, 2)
    keypoints: NDArray[np.float64] | None = None  # (N, K, 3) x, y, visibility
    lacks_keypoints: NDArray[np.bool_] | None = None  # (N,) ignored when keypoints are scored
    masks: NDArray[np.object_] | None = None  # (N,) an `Rle` each


def no_detections() -> Detections:
    """Return the predictions of an image in which nothing was found."""
    return Detections(np.zeros(0, np.int64), np.zeros(0), np.zeros((0, 4)))


def to_xywh(boxes: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return (N, 4) xyxy boxes as x, y, width and height."""
    xywh = boxes.astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    return xywh


def to_xyxy(boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (N, 4) boxes of x, y, width and height as xyxy."""
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def mask_column(masks: Sequence[Rle | None]) -> NDArray[np.object_]:
    """Return masks as an (N,) array, so that they are selected along with the other columns."""
    return np.fromiter(masks, object, len(masks))
