"""A batch as the models of Hugging Face transformers take it, and the way back for their predictions.

DETR takes each image in the top left corner, with a `pixel_mask` that hides the padding, and its boxes are
shares of the image alone. So each sample's window, the part that holds its image, is moved to that corner, and
predictions are moved back. A model that ignores the mask, such as RT-DETR, has the whole sample as its window.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..render.output import Normalize
from .images import rgb_images
from .objects import boxes_around, instance_masks, split_by_image, with_area
from .projecting import image_windows, whole_windows

if TYPE_CHECKING:
    from .batch import Batch

_LARGEST_SHARE = 2  # a box whose centre and size are each at most 1 ends by 1.5


def transformers_inputs(batch: "Batch", normalize: Normalize | None, pixel_mask: bool) -> dict[str, Any]:
    """Return the keyword arguments of a model's `forward`."""
    task = batch.schema.task
    if task in ("detect", "segment", "panoptic"):
        return _detection_inputs(batch, rgb_images(batch, normalize), pixel_mask)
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


def _detection_inputs(batch: "Batch", images: Tensor, pixel_mask: bool) -> dict[str, Any]:
    windows = _windows(batch, pixel_mask)
    labels = _detection_labels(batch, windows)
    if not pixel_mask:
        return {"pixel_values": images, "labels": labels}
    return {
        "pixel_values": _to_corner(images, windows),
        "pixel_mask": _corner_masks(windows, images.shape[2:]).long(),
        "labels": labels,
    }


def _detection_labels(batch: "Batch", windows: Tensor) -> list[dict[str, Tensor]]:
    assert batch.labels is not None and batch.batch_index is not None
    object_windows = windows[batch.batch_index]
    fields = {"class_labels": batch.labels}
    boxes = batch.boxes
    if batch.schema.task != "detect":
        masks = instance_masks(batch)
        fields["masks"] = _to_corner(masks[:, None], object_windows)[:, 0]
        if boxes is None:  # panoptic segments come without
            boxes = boxes_around(masks)
    assert boxes is not None

    origins, sizes = _origins_and_sizes(object_windows)
    shares = (with_area(boxes) - origins) / sizes
    starts, ends = shares.clamp(0, 1).chunk(2, dim=1)
    fields["boxes"] = torch.cat([(starts + ends) / 2, ends - starts], dim=1)
    return split_by_image(batch, fields)


def transformers_predictions(
    batch: "Batch", predictions: Sequence[Mapping[str, Any]], pixel_mask: bool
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
    for prediction, window in zip(predictions, _windows(batch, pixel_mask).split(1)):
        if "segments_info" in prediction:
            results.append(_instances(prediction, window, batch.images.shape[2:]))
        else:
            results.append({**prediction, "boxes": _boxes_in_pixels(prediction["boxes"], window)})
    return results


def _boxes_in_pixels(shares: Tensor, window: Tensor) -> Tensor:
    """Return (N, 4) xyxy boxes in a sample's pixels, given them as `shares` of its (1, 4) `window`."""
    if (shares > _LARGEST_SHARE).any():
        raise ValueError(
            "These boxes are in pixels already, and from_transformers() takes them from 0 to 1. "
            "Call post_process_object_detection without target_sizes."
        )
    origins, sizes = _origins_and_sizes(window.to(shares.device))
    return shares.float() * sizes + origins


def _instances(result: Mapping[str, Any], window: Tensor, size: torch.Size) -> dict[str, Tensor]:
    """Return the objects in a map of segment ids, in a sample of `size` with this (1, 4) `window`."""
    segments = result["segments_info"]
    id_map = result["segmentation"]
    ids = torch.tensor([segment["id"] for segment in segments], device=id_map.device)
    coarse_masks = id_map == ids[:, None, None, None]
    # The map spans the padding too, at the model's stride, and a window may start between its pixels.
    masks = torch.nn.functional.interpolate(coarse_masks.float(), size, mode="bilinear") > 0.5
    masks = _from_corner(masks, window.to(masks.device))[:, 0]
    return {
        "boxes": boxes_around(masks.byte()),
        "scores": torch.tensor([segment["score"] for segment in segments]),
        "labels": torch.tensor([segment["label_id"] for segment in segments], dtype=torch.int64),
        "masks": masks,
    }


def _windows(batch: "Batch", pixel_mask: bool) -> Tensor:
    """Return (B, 4) xyxy, the part of each sample that a model's boxes are shares of."""
    return image_windows(batch) if pixel_mask else whole_windows(batch)


def _origins_and_sizes(windows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the top left corners and the sizes of (N, 4) `windows`, each twice, to go with xyxy boxes."""
    starts, ends = windows.chunk(2, dim=1)
    return starts.repeat(1, 2), (ends - starts).repeat(1, 2)


def _corner_masks(windows: Tensor, size: torch.Size) -> Tensor:
    """Return (N, H, W) bool masks of what (N, 4) `windows` cover once they lie in the top left corner."""
    height, width = size
    left, top, right, bottom = windows[:, :, None].unbind(1)
    rows = torch.arange(height, device=windows.device) < bottom - top
    columns = torch.arange(width, device=windows.device) < right - left
    return rows[:, :, None] & columns[:, None, :]


def _to_corner(planes: Tensor, windows: Tensor) -> Tensor:
    """Return (N, C, H, W) `planes` with their (N, 4) `windows` in the top left corner, and 0 elsewhere."""
    is_inside = _corner_masks(windows, planes.shape[2:])
    return _roll(planes, -windows[:, :2]) * is_inside[:, None]


def _from_corner(planes: Tensor, windows: Tensor) -> Tensor:
    """Undo `_to_corner`. One window may stand for all."""
    is_inside = _corner_masks(windows, planes.shape[2:])
    return _roll(planes * is_inside[:, None], windows[:, :2])


def _roll(planes: Tensor, shifts: Tensor) -> Tensor:
    """Roll (N, C, H, W) `planes` by (N, 2) `shifts` in x and y. `torch.roll` would need them on the host."""
    height, width = planes.shape[2:]
    rows = (torch.arange(height, device=planes.device) - shifts[:, 1:]) % height
    columns = (torch.arange(width, device=planes.device) - shifts[:, :1]) % width
    planes = planes.gather(2, rows[:, None, :, None].expand_as(planes))
    return planes.gather(3, columns[:, None, None, :].expand_as(planes))
