"""A `Batch` as the dictionary that Ultralytics' losses and plots take. Nothing here waits for the device."""

import math
from typing import Any

import torch
from torch import Tensor

from ...batch import Batch

WITH_REGIONS = (
    "lyd_batch"  # the key of a `Batch` that has unlabelled regions, which the trainer takes out again
)


def to_dictionary(batch: Batch, with_instance_masks: bool, as_bgra: bool = False) -> dict[str, Any]:
    """Return `batch` as Ultralytics' own loader would give it.

    Args:
        as_bgra: For RGBA files, which its loader, validator and predictor all leave in OpenCV's order.
    """
    if batch.schema.kind.is_whole_image:
        return {"img": batch.images, "cls": batch.labels}
    result: dict[str, Any] = {"img": batch.images, "im_file": tuple(batch.files)}
    if as_bgra:
        red, green, blue, alpha = batch.images.unbind(1)
        result["img"] = torch.stack([blue, green, red, alpha], dim=1)
    if batch.map is not None:
        result["depth"] = batch.map
    elif batch.boxes is not None:
        result |= _objects(batch)
        if batch.unlabelled_edges is not None:
            result[WITH_REGIONS] = batch
        if with_instance_masks:
            result |= _instance_masks(batch)
    elif batch.masks is not None:
        result["semantic_mask"] = batch.masks.int()
    return result


def _objects(batch: Batch) -> dict[str, Tensor]:
    assert batch.boxes is not None and batch.labels is not None and batch.batch_index is not None
    if batch.xywhr is None:
        centres = (batch.boxes[:, :2] + batch.boxes[:, 2:]) / 2
        sizes = batch.boxes[:, 2:] - batch.boxes[:, :2]
        columns = [_as_shares(centres, batch), _as_shares(sizes, batch)]
    else:
        # Its angles run from -pi/4 to 3 pi/4, and half a turn gives the same box.
        angles = batch.xywhr[:, 4:]
        angles = torch.where(angles < -math.pi / 4, angles + math.pi, angles)
        columns = [_as_shares(batch.xywhr[:, :2], batch), _as_shares(batch.xywhr[:, 2:4], batch), angles]
    objects = {
        "cls": batch.labels.float()[:, None],
        "bboxes": torch.cat(columns, dim=1),
        "batch_idx": batch.batch_index.float(),
    }
    if batch.keypoints is not None and batch.visibility is not None:
        visibility = batch.visibility[..., None].float()
        objects["keypoints"] = torch.cat([_as_shares(batch.keypoints, batch), visibility], dim=2)
    return objects


def _as_shares(points: Tensor, batch: Batch) -> Tensor:
    """Return (..., 2) pixels as shares of the images' width and height."""
    height, width = batch.images.shape[2:]
    # Dividing by a tensor of the two would first copy that to the device, and wait for it.
    return torch.stack([points[..., 0] / width, points[..., 1] / height], dim=-1)


def _instance_masks(batch: Batch) -> dict[str, Tensor]:
    """Return the masks, and the (B, h, w) class of the smallest instance at each of their pixels."""
    assert batch.masks is not None and batch.labels is not None
    height, width = batch.images.shape[2:]
    masks = batch.masks[:, : height // batch.mask_stride, : width // batch.mask_stride]
    class_maps = masks.new_zeros((len(batch), *masks.shape[1:]), dtype=torch.float32)
    labels_by_sample = batch.labels.float().split(batch.counts)
    if masks.dtype == torch.int32:  # one map per sample, in which its object k is k + 1
        for class_map, numbers, labels in zip(class_maps, masks, labels_by_sample):
            classes = torch.nn.functional.pad(labels, (1, 0))
            torch.index_select(classes, 0, numbers.flatten(), out=class_map.view(-1))
    else:
        for class_map, instances, labels in zip(class_maps, masks.split(batch.counts), labels_by_sample):
            if len(labels):
                class_map.copy_(_classes_of_smallest(instances, labels))
    return {"masks": masks, "sem_masks": class_maps}


def _classes_of_smallest(instances: Tensor, labels: Tensor) -> Tensor:
    """Return (h, w) the class of the smallest of (N, h, w) `instances` at each pixel, or 0 where there is none."""
    areas = instances.flatten(1).sum(dim=1, dtype=torch.int32)
    largest_first = areas.argsort(descending=True, stable=True)
    numbers = largest_first.argsort().int() + 1
    topmost = (instances * numbers[:, None, None]).amax(dim=0)
    classes = torch.nn.functional.pad(labels[largest_first], (1, 0))
    return classes[topmost]
