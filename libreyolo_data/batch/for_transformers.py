"""A batch as the models of Hugging Face transformers take it, and the way back for their predictions.

DETR measures positions across the pixels that `pixel_mask` keeps, and RT-DETR across all. So no padding is
masked, and boxes are shares of the whole image, which is right for both.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..render.output import Normalize
from .images import rgb_images
from .objects import boxes_around, instance_masks, split_by_image, with_area

if TYPE_CHECKING:
    from .batch import Batch

_LARGEST_SHARE = 2  # a box whose centre and size are each at most 1 ends by 1.5


def transformers_inputs(batch: "Batch", normalize: Normalize | None) -> dict[str, Any]:
    """Return the keyword arguments of a model's `forward`."""
    task = batch.schema.task
    if task in ("detect", "segment", "panoptic"):
        return _detection_inputs(batch, rgb_images(batch, normalize))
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


def _detection_inputs(batch: "Batch", images: Tensor) -> dict[str, Any]:
    assert batch.labels is not None
    fields = {"class_labels": batch.labels}
    boxes = batch.boxes
    if batch.schema.task != "detect":
        fields["masks"] = instance_masks(batch)
        if boxes is None:  # panoptic segments come without
            boxes = boxes_around(fields["masks"])
    assert boxes is not None

    shares = with_area(boxes) / _box_limits(batch.images, boxes.device)
    starts, ends = shares.clamp(0, 1).chunk(2, dim=1)
    fields["boxes"] = torch.cat([(starts + ends) / 2, ends - starts], dim=1)
    return {
        "pixel_values": images,
        "pixel_mask": torch.ones_like(images[:, 0], dtype=torch.int64),
        "labels": split_by_image(batch, fields),
    }


def transformers_predictions(
    batch: "Batch", predictions: Sequence[Mapping[str, Any]]
) -> list[dict[str, Tensor]]:
    """Return what an image processor made of a model's outputs, in the pixels of `batch`."""
    if isinstance(predictions, Mapping):
        raise TypeError(
            "These are a model's raw outputs. Pass them through the image processor's "
            "post_process_object_detection or post_process_instance_segmentation first."
        )
    if len(predictions) != len(batch):
        raise ValueError(f"The batch has {len(batch)} images, but there are {len(predictions)} predictions.")
    results = []
    for given in predictions:
        prediction = _instances(given) if "segments_info" in given else given
        shares = prediction["boxes"].float()
        if (shares > _LARGEST_SHARE).any():
            raise ValueError(
                "These boxes are in pixels already, and from_transformers() takes them from 0 to 1. "
                "Call post_process_object_detection without target_sizes."
            )
        results.append({**prediction, "boxes": shares * _box_limits(batch.images, shares.device)})
    return results


def _instances(result: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return the objects in a map of segment ids, with boxes as shares of the map."""
    segments = result["segments_info"]
    id_map = result["segmentation"]
    ids = torch.tensor([segment["id"] for segment in segments], device=id_map.device)
    masks = id_map == ids[:, None, None]
    return {
        "boxes": boxes_around(masks.byte()) / _box_limits(id_map, id_map.device),
        "scores": torch.tensor([segment["score"] for segment in segments]),
        "labels": torch.tensor([segment["label_id"] for segment in segments], dtype=torch.int64),
        "masks": masks,
    }


def _box_limits(images: Tensor, device: torch.device) -> Tensor:
    """Return (4,) the width and height of (..., H, W) `images`, twice, to go with xyxy boxes."""
    height, width = images.shape[-2:]
    return torch.tensor([width, height, width, height]).to(device, non_blocking=True)
