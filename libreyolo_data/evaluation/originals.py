"""Bringing predictions from the pixels of a batch to those of their original images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..batch import Batch
from ..structures.columns import Ragged, to_offsets
from ..structures.geometry import enclosing_boxes, move_points, move_upright
from ..structures.index import Schema
from .mask_runs import original_runs
from .predictions import Prediction, read_prediction
from .records import Detections, no_detections, to_xywh


def to_originals(batch: Batch, predictions: Sequence[Any], schema: Schema) -> list[Detections]:
    """Check the prediction for each image of `batch`, and return it in the pixels of its original."""
    found = _read_all(batch, predictions, schema)
    if not found:
        return [no_detections()] * len(batch)
    counts = [len(found[sample].labels) if sample in found else 0 for sample in range(len(batch))]
    # The whole batch is moved at once, and in NumPy: on arrays this small, torch's threads cost more than they save.
    matrices = np.repeat(batch.matrices.cpu().numpy(), counts, axis=0)

    def joined(field: str) -> NDArray[Any]:
        return np.concatenate([getattr(each, field) for each in found.values()])

    given_boxes = joined("boxes").astype(np.float32)
    corners = None
    if schema.kind.has_corners:
        corners = move_points(given_boxes.reshape(-1, 4, 2), matrices).astype(np.float64)
        boxes = enclosing_boxes(corners)
    else:
        _check_corner_order(given_boxes)
        limits = np.repeat(batch.original_sizes.cpu().numpy()[:, [1, 0, 1, 0]], counts, axis=0)
        boxes = move_upright(given_boxes, matrices).clip(0, limits)
    keypoints = None
    if schema.skeleton:
        keypoints = _original_keypoints(joined("keypoints"), matrices, schema.skeleton.flip_idx)
    masks = None
    if schema.kind.has_masks:
        given_masks = {sample: each.masks for sample, each in found.items() if each.masks is not None}
        masks = np.concatenate([original_runs(batch, own, sample) for sample, own in given_masks.items()])

    detections = Detections(joined("labels"), joined("scores"), to_xywh(boxes), corners, keypoints, masks)
    by_sample = Ragged(detections, to_offsets(counts))
    return [by_sample[sample] for sample in range(len(batch))]


def _read_all(batch: Batch, predictions: Sequence[Any], schema: Schema) -> dict[int, Prediction]:
    """Return the predictions that are not empty, by their position in the batch."""
    if not isinstance(predictions, Sequence):
        raise TypeError(
            f"predictions must be a list with a dict for each image, not a {type(predictions).__name__}."
        )
    if len(predictions) != len(batch):
        raise ValueError(
            f"The batch has {len(batch)} images, but there are {len(predictions)} predictions. Pass a dict for "
            "each image, with empty boxes, scores and labels where nothing was found."
        )
    height, width = batch.images.shape[2:]
    found = {}
    for sample, given in enumerate(predictions):
        try:
            prediction = read_prediction(given, schema, (height, width))
        except (TypeError, ValueError) as error:
            raise type(error)(f"predictions[{sample}], for {batch.files[sample]}: {error}") from None
        if prediction is not None:
            found[sample] = prediction
    return found


def _check_corner_order(boxes: NDArray[np.float32]) -> None:
    """Raise if most (N, 4) boxes end before they begin. A few are only the noise of a young model."""
    is_inverted = (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])
    if is_inverted.mean() > 0.5:
        example = [round(value, 2) for value in boxes[is_inverted][0].tolist()]
        raise ValueError(
            f"{is_inverted.sum()} of this batch's {len(boxes)} boxes end before they begin, such as "
            f"{example}. Pass x1, y1, x2, y2, and not a width and a height."
        )


def _original_keypoints(
    keypoints: NDArray[np.float64], matrices: NDArray[np.float32], flip_idx: tuple[int, ...] | None
) -> NDArray[np.float32]:
    """Return (N, K, 3) keypoints in the original's pixels, given the (N, 3, 3) matrix of each row."""
    moved = keypoints.astype(np.float32)
    moved[..., :2] = move_points(moved[..., :2], matrices)
    if flip_idx:  # A left hand in a mirrored image is a right hand in the original.
        is_mirrored = np.linalg.det(matrices) < 0
        moved[is_mirrored] = moved[is_mirrored][:, np.argsort(flip_idx)]
    return moved
