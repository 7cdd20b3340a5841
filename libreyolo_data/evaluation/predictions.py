"""Checking what a model gave for one image, bringing it to the original's pixels, and giving it back in that form."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..batch import Batch
from ..errors import DataWarning
from ..structures.columns import Ragged, to_offsets
from ..structures.geometry import enclosing_boxes, move_points, move_upright
from ..structures.index import Schema
from ..structures.rectangles import rectangle_corners
from .detections import Detections, no_detections, to_xywh, to_xyxy
from .mask_runs import original_runs

_ROUNDING = 1e-2  # how far resizing in half precision may take a probability past 0 or 1


@dataclass(frozen=True, eq=False)
class Prediction:
    """The N objects that a model found in one image, in the pixels of its batch. N is 1 or more."""

    labels: NDArray[np.int64]  # (N,)
    scores: NDArray[np.float64]  # (N,)
    boxes: NDArray[np.float64]  # (N, 4) xyxy, or the (N, 8) corners of oriented boxes
    keypoints: NDArray[np.float64] | None  # (N, K, 3) x, y, confidence
    masks: Tensor | None  # (N, h, w) 0 or 1, or probabilities; still on the model's device


def read_prediction(given: Any, schema: Schema, image_size: tuple[int, int]) -> Prediction | None:
    """Return one image's checked prediction, or None if it is empty.

    Args:
        image_size: The height and width of the batch's images.
    """
    keys = _needed_keys(schema)
    if not isinstance(given, Mapping):
        raise TypeError(f"it is a {type(given).__name__}. Pass a dict with {', '.join(keys)}.")
    values = {key: _to_tensor(key, given[key]) for key in keys if given.get(key) is not None}
    is_empty = all(value.shape[:1] == (0,) for value in values.values())
    if is_empty and (values or not given):
        return None
    missing = [key for key in keys if key not in values]
    if missing:
        raise ValueError(f"it has no {missing[0]!r}. The task {schema.task} needs {', '.join(keys)}.")

    boxes = _read_boxes(_to_numbers("boxes", values["boxes"]), schema)
    count = len(boxes)
    _warn_of_shares("boxes", boxes)
    for key in ("scores", "labels"):
        if values[key].shape != (count,):
            raise _wrong_shape(key, values[key].shape, f"({count},), one for each box")
    labels = _read_labels(_to_numbers("labels", values["labels"]), len(schema.names))
    keypoints = None
    if schema.skeleton:
        numbers = _to_numbers("keypoints", values["keypoints"])
        keypoints = _read_keypoints(numbers, count, schema.skeleton.count)
        _warn_of_shares("keypoints", keypoints[..., :2])
    masks = _read_masks(values["masks"], count, image_size) if schema.kind.has_masks else None
    return Prediction(labels, _to_numbers("scores", values["scores"]), boxes, keypoints, masks)


def as_dict(found: Detections, schema: Schema) -> dict[str, Any]:
    """Return one image's predictions under the keys that a model gives. Masks stay run lengths."""
    boxes = to_xyxy(found.boxes)
    if schema.kind.has_corners:
        boxes = np.zeros((0, 8)) if found.corners is None else found.corners.reshape(-1, 8)
    given: dict[str, Any] = {
        "boxes": torch.tensor(boxes, dtype=torch.float32),
        "scores": torch.tensor(found.scores, dtype=torch.float32),
        "labels": torch.tensor(found.labels),
    }
    if schema.skeleton:
        nothing = np.zeros((0, schema.skeleton.count, 3), np.float32)
        given["keypoints"] = torch.tensor(nothing if found.keypoints is None else found.keypoints)
    if schema.kind.has_masks:
        given["masks"] = [] if found.masks is None else [dict(mask) for mask in found.masks]
    return given


def _warn_of_shares(key: str, coordinates: NDArray[np.float64]) -> None:
    if np.abs(coordinates).max(initial=0) <= 1 and (coordinates % 1).any():
        message = f"An image's predicted {key} all lie within one pixel. If they run from 0 to 1, scale them to pixels."
        warnings.warn(message, DataWarning, stacklevel=2)


def _needed_keys(schema: Schema) -> list[str]:
    keys = ["boxes", "scores", "labels"]
    if schema.kind.has_masks:
        keys.append("masks")
    if schema.skeleton:
        keys.append("keypoints")
    return keys


def _to_tensor(key: str, value: Any) -> Tensor:
    """Return a tensor, an array or a list of any of them as one tensor."""
    if isinstance(value, Tensor):
        return value.detach()
    try:
        if isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
            return torch.stack(list(value)).detach()
        # Through NumPy, Python's floats keep their precision. torch needs a copy of a reversed array.
        return torch.from_numpy(np.array(value, order="C"))
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{key} must be numbers in rows of one length ({error})") from None


def _to_numbers(key: str, value: Tensor) -> NDArray[np.float64]:
    numbers = value.cpu().double().numpy()
    if not np.isfinite(numbers).all():
        raise ValueError(f"{key} hold NaN or infinity. The model has diverged, or half precision overflowed.")
    return numbers


def _wrong_shape(key: str, shape: tuple[int, ...], expected: str) -> ValueError:
    return ValueError(f"{key} have the shape {tuple(shape)}, but must be {expected}.")


def _read_boxes(boxes: NDArray[np.float64], schema: Schema) -> NDArray[np.float64]:
    if not schema.kind.has_corners:
        if boxes.shape[1:] != (4,):
            raise _wrong_shape("boxes", boxes.shape, "(N, 4) xyxy, without scores or classes")
        return boxes
    if boxes.shape[1:] == (8,):
        return boxes
    if boxes.shape[1:] != (5,):
        raise _wrong_shape("boxes", boxes.shape, "(N, 8) corners or (N, 5) xywhr")
    widest_angle = np.abs(boxes[:, 4]).max(initial=0)
    if widest_angle > 2 * np.pi + _ROUNDING:
        raise ValueError(f"a box is turned by {widest_angle:g}, which looks like degrees. Pass radians.")
    return rectangle_corners(boxes).reshape(-1, 8)


def _read_labels(labels: NDArray[np.float64], class_count: int) -> NDArray[np.int64]:
    is_wrong = (labels < 0) | (labels >= class_count) | (labels != np.floor(labels))
    if is_wrong.any():
        raise ValueError(
            f"label {labels[is_wrong][0]:g} is no class id of the dataset, which run from 0 to {class_count - 1}. "
            "Labels must be positions in `names`, and not a COCO file's category ids or another model's classes. "
            "Those of torchvision's detectors are shifted by one, until they pass batch.from_torchvision."
        )
    return labels.astype(np.int64)


def _read_keypoints(keypoints: NDArray[np.float64], count: int, points: int) -> NDArray[np.float64]:
    if keypoints.shape == (count, points, 3):
        return keypoints
    if keypoints.shape != (count, points, 2):
        raise _wrong_shape("keypoints", keypoints.shape, f"({count}, {points}, 2) or ({count}, {points}, 3)")
    return np.concatenate([keypoints, np.ones((count, points, 1))], axis=2)


def _read_masks(masks: Tensor, count: int, image_size: tuple[int, int]) -> Tensor:
    if masks.ndim == 4 and masks.shape[1] == 1:
        masks = masks[:, 0]
    if masks.ndim != 3 or len(masks) != count or not masks.numel():
        raise _wrong_shape("masks", masks.shape, f"({count}, h, w) or ({count}, 1, h, w)")

    # At any stride, each side is within a pixel of the image's side divided by that stride.
    height, width = image_size
    if abs(masks.shape[1] * width - masks.shape[2] * height) >= width + height:
        expected = f"({count}, {height}, {width}) as the batch's images are, or that divided by one stride"
        raise _wrong_shape("masks", masks.shape, expected)

    if masks.dtype != torch.bool:
        low, high = (value.item() for value in torch.aminmax(masks))
        if not -_ROUNDING <= low <= high <= 1 + _ROUNDING:  # NaN fails this too
            raise ValueError(
                f"masks run from {low:g} to {high:g}, but must be bool, 0 and 1, or probabilities. "
                "For logits, pass masks.sigmoid(); for 0 and 255, masks > 0."
            )
    return masks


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
