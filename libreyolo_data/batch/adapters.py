"""A batch as the models of other libraries take it, and the way back for their predictions.

Laying a batch's objects out reads no value back from the device.

DETR takes each image in the top left corner, with a `pixel_mask` that hides the padding, and its boxes are
shares of the image alone. So each sample's window, the part that holds its image, is moved to that corner, and
predictions are moved back. A model that ignores the mask, such as RT-DETR, has the whole sample as its window.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..augment.refusals import RGB
from ..render.pixels import Normalize
from .images import IMAGENET, rgb_images
from .points import image_windows, whole_windows

if TYPE_CHECKING:
    from .batch import Batch

_NO_EXTENT = 0.01  # pixels: a side this short could round to 0 when a model rescales its box

_FIRST_CLASS = 1  # its detectors keep label 0 for the background

_LARGEST_SHARE = 2  # a box whose centre and size are each at most 1 ends by 1.5


def split_by_image(batch: "Batch", fields: Mapping[str, Tensor]) -> list[dict[str, Tensor]]:
    """Return a dict for each image, given `fields` with a row for each object."""
    parts = [rows.split(batch.counts) for rows in fields.values()]
    return [dict(zip(fields, values)) for values in zip(*parts)]


def with_area(boxes: Tensor) -> Tensor:
    """Return (N, 4) xyxy `boxes`, in which a side of no length has become the pixel that it lies in.

    torchvision refuses such a box, and dropping it would lose a label.
    """
    starts, ends = boxes.chunk(2, dim=1)
    is_flat = ends - starts < _NO_EXTENT
    pixel_ends = ends.ceil().clamp(min=1)
    starts = torch.where(is_flat, pixel_ends - 1, starts)
    ends = torch.where(is_flat, pixel_ends, ends)
    return torch.cat([starts, ends], dim=1)


def instance_masks(batch: "Batch") -> Tensor:
    """Return a uint8 mask for each object, (N, H, W) at the size of the images."""
    if batch.segments is not None:
        assert batch.segment_ids is not None
        return _masks_of_ids(batch.segments, batch.segment_ids.split(batch.counts))

    masks = batch.masks
    assert masks is not None
    if masks.dtype != torch.uint8:  # one map for each image, in which its object k is k + 1
        numbers = torch.arange(1, max(batch.counts) + 1, device=masks.device)
        masks = _masks_of_ids(masks, tuple(numbers[:count] for count in batch.counts))
    stride = batch.mask_stride
    if stride == 1:
        return masks
    # The last row and column may reach past the image, so resizing would move the others.
    height, width = batch.images.shape[2:]
    masks = masks.repeat_interleave(stride, dim=2)[:, :, :width]
    return masks.repeat_interleave(stride, dim=1)[:, :height]


def boxes_around(masks: Tensor) -> Tensor:
    """Return the (N, 4) xyxy boxes of (N, H, W) uint8 `masks`. That of an empty mask is all zeros."""
    x1, x2 = _extent(masks.amax(1))
    y1, y2 = _extent(masks.amax(2))
    return torch.stack([x1, y1, x2, y2], dim=1).float()


def _extent(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return where the ones in each of (N, L) `rows` start and end."""
    pixel_ends = torch.arange(1, rows.shape[1] + 1, device=rows.device)
    return rows.argmax(1), (rows * pixel_ends).amax(1)


def _masks_of_ids(maps: Tensor, ids: tuple[Tensor, ...]) -> Tensor:
    """Return (N, h, w) uint8 masks, given (B, h, w) `maps` and the ids to look for in each."""
    masks = [id_map == wanted[:, None, None] for id_map, wanted in zip(maps, ids)]
    return torch.cat(masks).view(torch.uint8)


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


def places_in_sample(samples: Tensor) -> Tensor:
    """Return each object's place among those of its sample, given the sorted (N,) sample of each."""
    first_of_sample = torch.searchsorted(samples, samples)
    return torch.arange(len(samples), device=samples.device) - first_of_sample
