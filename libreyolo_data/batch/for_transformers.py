"""A batch as the models of Hugging Face transformers take it, and the way back for their predictions.

DETR measures positions across the pixels that `pixel_mask` keeps, so its boxes are shares of the unpadded
image. Deformable DETR also reads the size of that image off the mask's first row and column, so all padding
must lie at the right and the bottom.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..render.output import Normalize
from .images import rgb_images
from .objects import boxes_around, instance_masks, split_by_image, with_area
from .padding import move_to_corner, unpadded_frames

if TYPE_CHECKING:
    from .batch import Batch

_LARGEST_SHARE = 2  # a box whose centre and size are each at most 1 ends by 1.5


def transformers_inputs(batch: "Batch", normalize: Normalize | None, mask_padding: bool) -> dict[str, Any]:
    """Return the keyword arguments of a model's `forward`."""
    task = batch.schema.task
    if task in ("detect", "segment", "panoptic"):
        return _detection_inputs(batch, rgb_images(batch, normalize), mask_padding)
    if task == "semantic":
        return {"pixel_values": rgb_images(batch, normalize), "labels": batch.masks}
    if task != "classify":
        raise ValueError(
            f"transformers has no model that trains on the task {task!r}. for_transformers() takes batches of "
            "detect, segment, panoptic, classify and semantic. Give your model the batch's own fields instead."
        )
    assert batch.labels is not None
    if batch.labels.is_floating_point():
        raise ValueError(
            "With mixup or cutmix the labels are shares of each class, which transformers would take for a "
            "multi-label problem. Turn both off, or give the Loader `normalize` and compute "
            "cross_entropy(model(batch.images).logits, batch.labels)."
        )
    return {"pixel_values": rgb_images(batch, normalize), "labels": batch.labels}


def _detection_inputs(batch: "Batch", images: Tensor, mask_padding: bool) -> dict[str, Any]:
    assert batch.labels is not None and batch.batch_index is not None
    frames = _frames(batch, mask_padding)
    object_frames = frames[batch.batch_index]
    fields = {"class_labels": batch.labels}
    boxes = batch.boxes
    if batch.schema.task != "detect":
        masks = instance_masks(batch)
        fields["masks"] = move_to_corner(masks[:, None], object_frames)[:, 0]
        if boxes is None:  # panoptic segments come without
            boxes = boxes_around(masks)
    assert boxes is not None

    origins, sizes = _origins_and_sizes(object_frames)
    starts, ends = ((with_area(boxes) - origins) / sizes).clamp(0, 1).chunk(2, dim=1)
    fields["boxes"] = torch.cat([(starts + ends) / 2, ends - starts], dim=1)
    ones = torch.ones_like(images[:, :1], dtype=torch.bool)
    return {
        "pixel_values": move_to_corner(images, frames),
        "pixel_mask": move_to_corner(ones, frames)[:, 0].long(),
        "labels": split_by_image(batch, fields),
    }


def transformers_predictions(
    batch: "Batch", predictions: Sequence[Mapping[str, Tensor]], mask_padding: bool
) -> list[dict[str, Tensor]]:
    """Return `predictions`, whose xyxy boxes are shares of the model's image, in the pixels of `batch`."""
    if len(predictions) != len(batch):
        raise ValueError(f"The batch has {len(batch)} images, but there are {len(predictions)} predictions.")
    origins, sizes = _origins_and_sizes(_frames(batch, mask_padding))
    results = []
    for prediction, origin, size in zip(predictions, origins, sizes):
        shares = prediction["boxes"].float()
        if (shares > _LARGEST_SHARE).any():
            raise ValueError(
                "These boxes are in pixels already, and from_transformers() takes them from 0 to 1. "
                "Call post_process_object_detection without target_sizes."
            )
        boxes = shares * size.to(shares.device) + origin.to(shares.device)
        results.append({**prediction, "boxes": boxes})
    return results


def _frames(batch: "Batch", mask_padding: bool) -> Tensor:
    """Return (B, 4) xyxy: the part of each sample that the model takes for the image."""
    height, width = batch.images.shape[2:]
    whole = torch.tensor([0, 0, width, height]).to(batch.images.device, non_blocking=True)
    whole = whole.expand(len(batch), 4)
    return unpadded_frames(batch, whole) if mask_padding else whole


def _origins_and_sizes(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Return the top left corners and the sizes of (N, 4) `frames`, each as (N, 4) to go with xyxy boxes."""
    starts, ends = frames.chunk(2, dim=1)
    return starts.repeat(1, 2), (ends - starts).repeat(1, 2)
