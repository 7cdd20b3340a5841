"""A batch as torchvision's models take it, and the way back for their predictions."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..augment.refusals import RGB
from .images import IMAGENET, rgb_images
from .objects import instance_masks, split_by_image, with_area

if TYPE_CHECKING:
    from .batch import Batch

_FIRST_CLASS = 1  # its detectors keep label 0 for the background


def torchvision_inputs(batch: "Batch") -> tuple[Any, Any]:
    """Return the images and targets of `batch`."""
    task = batch.schema.task
    # Its detectors normalise their input themselves. Its other models do not.
    if task in ("detect", "segment", "pose"):
        return list(rgb_images(batch, None)), _detection_targets(batch)
    if task in ("classify", "semantic") and batch.schema.channels != RGB:
        raise ValueError(
            f"for_torchvision() normalises with ImageNet's RGB means, and the dataset has `channels: "
            f"{batch.schema.channels}`. Give the Loader `normalize`, and your model the batch's own fields."
        )
    if task == "classify":
        return rgb_images(batch, IMAGENET), batch.labels
    if task == "semantic":
        return rgb_images(batch, IMAGENET), batch.masks
    raise ValueError(
        f"torchvision has no model for the task {task!r}. for_torchvision() takes batches of detect, segment, "
        "pose, classify and semantic. Give your model the batch's own fields instead."
    )


def _detection_targets(batch: "Batch") -> list[dict[str, Tensor]]:
    assert batch.boxes is not None and batch.labels is not None
    fields = {"boxes": with_area(batch.boxes), "labels": batch.labels + _FIRST_CLASS}
    if batch.masks is not None:
        fields["masks"] = instance_masks(batch)
    if batch.keypoints is not None:
        assert batch.visibility is not None
        # An occluded point has a label too, and Keypoint R-CNN trains on every point that has one.
        is_labelled = (batch.visibility > 0).to(batch.keypoints.dtype)
        fields["keypoints"] = torch.cat([batch.keypoints, is_labelled[..., None]], dim=-1)
    return split_by_image(batch, fields)


def torchvision_predictions(predictions: Sequence[Mapping[str, Tensor]]) -> list[dict[str, Tensor]]:
    """Return a detector's `predictions` with the dataset's class ids, and with (N, H, W) bool masks."""
    results = []
    for prediction in predictions:
        # RetinaNet and FCOS score label 0 like any other, though it is no class.
        is_object = prediction["labels"] >= _FIRST_CLASS
        result = {name: values[is_object] for name, values in prediction.items()}
        result["labels"] -= _FIRST_CLASS
        if "masks" in result:
            result["masks"] = result["masks"][:, 0] > 0.5
        results.append(result)
    return results
