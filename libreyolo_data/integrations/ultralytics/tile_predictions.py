"""What a validator predicts for one sample of a batch, in pixels of that sample's tile."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask
from torch import Tensor
from ultralytics.utils import ops

from ...evaluation.detections import Detections, mask_column, to_xywh
from ...structures.geometry import enclosing_boxes
from ...structures.rectangles import rectangle_corners

_MASKS_AT_ONCE = 32


class MaskParts(NamedTuple):
    """The arguments of Ultralytics' functions that draw the masks of one sample."""

    prototypes: Tensor  # (C, h, w)
    coefficients: Tensor  # (N, C)
    boxes: Tensor  # (N, 4) xyxy
    shape: Any  # the height and width of the batch's images


def in_tile(found: Mapping[str, Any], batch: Mapping[str, Any], sample: int) -> Detections:
    """Return what a validator's `postprocess` gave for one sample, less the objects with NaN or infinity."""
    height, width = batch["ori_shape"][sample]
    (gain_down, gain_across), padding = batch["ratio_pad"][sample]

    def moved(points: NDArray[np.float64]) -> NDArray[np.float64]:
        return (points - padding) / [gain_across, gain_down]

    given_boxes = _numbers(found["bboxes"])
    scores = _numbers(found["conf"])
    corners = None
    if given_boxes.shape[1] == 5:
        corners = moved(rectangle_corners(given_boxes))
        boxes = enclosing_boxes(corners)
    else:
        boxes = moved(given_boxes.reshape(-1, 2, 2)).clip(0, [width, height]).reshape(-1, 4)
    keypoints = None
    if "keypoints" in found:
        given_points = _numbers(found["keypoints"])
        keypoints = np.ones((*given_points.shape[:2], 3), np.float32)
        keypoints[..., :2] = moved(given_points[..., :2])
        if given_points.shape[2] == 3:
            keypoints[..., 2] = given_points[..., 2]
    masks = _mask_runs(found["masks"], batch, sample) if "masks" in found else None

    labels = _numbers(found["cls"]).astype(np.int64)
    is_finite = np.isfinite(given_boxes).all(axis=1) & np.isfinite(scores)
    return Detections(labels, scores, to_xywh(boxes), corners, keypoints, masks).take(is_finite)


def unpadded(values: Tensor, batch: Mapping[str, Any], sample: int) -> Tensor:
    """Return the part of a sample's (h, w) map that shows its tile."""
    (height, width), ((gain_down, gain_across), (left, top)) = batch["placement"][sample]
    return values[top : top + round(height * gain_down), left : left + round(width * gain_across)]


def _numbers(values: Tensor) -> NDArray[np.float64]:
    return values.cpu().double().numpy()


def _mask_runs(parts: MaskParts, batch: Mapping[str, Any], sample: int) -> NDArray[np.object_]:
    """Draw the masks at the tile's own resolution, a few at a time, and return their run lengths."""
    runs = []
    for start in range(0, len(parts.boxes), _MASKS_AT_ONCE):
        rows = slice(start, start + _MASKS_AT_ONCE)
        coefficients = parts.coefficients[rows].float()
        masks = ops.process_mask_native(parts.prototypes, coefficients, parts.boxes[rows], parts.shape)
        masks = ops.scale_masks(masks[None], batch["ori_shape"][sample], batch["ratio_pad"][sample])[0]
        by_column = (masks > 0.5).byte().transpose(1, 2).contiguous()
        runs += coco_mask.encode(by_column.cpu().numpy().T)
    return mask_column(runs)
