"""Samples as torchvision's tensor types.

torchvision takes over a second and 160 MB to import and `Loader` has no use for it, so datasets import this
module on first use. Naming `collate` imports it too, before a `DataLoader` forks its workers.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from ..io.images import Size
from ..samples.masks import instance_patches
from ..samples.reading import Sample
from ..structures.index import Objects, Schema
from ..structures.maps import CleanImage

_SMALL = 1 << 18  # bytes; copying more would cost what pooling saves
_POOLED = (torch.Tensor, tv_tensors.Image, tv_tensors.Mask, tv_tensors.BoundingBoxes, tv_tensors.KeyPoints)


def collate(samples: Sequence[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    """Return a list of images and a list of targets, as torchvision's detectors take them."""
    images, targets = [image for image, _ in samples], [target for _, target in samples]
    if torch.utils.data.get_worker_info() is not None:
        targets = [target.copy() if type(target) is dict else target for target in targets]
        _pool_small_tensors([images, targets, *(target for target in targets if type(target) is dict)])
    return images, targets


def _pool_small_tensors(holders: list[Any]) -> None:
    """Make the small tensors in some lists and dicts views of one tensor per dtype.

    A worker sends each storage through a shared file of its own, and receiving one takes the trainer as long
    as decoding a small image does.
    """
    places = defaultdict(list)
    for holder in holders:
        for key, value in holder.items() if type(holder) is dict else enumerate(holder):
            if type(value) in _POOLED and value.layout == torch.strided and value.nbytes < _SMALL:
                places[value.dtype, value.device].append((holder, key, value))
    for group in places.values():
        flat = [value.as_subclass(torch.Tensor).flatten() for _, _, value in group]
        for (holder, key, value), part in zip(group, torch.cat(flat).split(list(map(len, flat)))):
            part = part.view(value.shape)
            holder[key] = part if type(value) is torch.Tensor else tv_tensors.wrap(part, like=value)


def to_pair(sample: Sample, objects: Objects, schema: Schema) -> tuple[tv_tensors.Image, Any]:
    """Return the image and target of one sample, given its training objects."""
    image = tv_tensors.Image(torch.from_numpy(CleanImage().to_fields(sample.pixels)["targets"]))
    if schema.kind.is_whole_image:
        return image, int(objects.labels[0])
    arrays = schema.maps[0].to_fields(sample.maps[0]) if schema.maps else {}
    if schema.kind.has_labels:
        arrays |= _object_arrays(objects, sample.size, schema)
    target = wrap(arrays, sample.size)
    return image, target if len(target) > 1 else target.popitem()[1]


def _object_arrays(objects: Objects, size: Size, schema: Schema) -> dict[str, np.ndarray]:
    scale, labels = np.array(size, np.float32), objects.labels.astype(np.int64)
    if schema.kind.is_segment:
        return {"segment_ids": np.array(objects.ids), "labels": labels, "is_thing": schema.is_thing(labels)}
    points = objects.boxes.reshape(-1, 2, 2) if objects.corners is None else objects.corners
    arrays = {"boxes": (points * scale).reshape(-1, 2 * points.shape[1]), "labels": labels}
    if objects.outlines is not None:
        arrays["masks"] = np.zeros((len(objects), *size[::-1]), np.uint8)
        for mask, patch in zip(arrays["masks"], instance_patches(objects, size)):
            mask[patch.place] = patch.pixels
    if objects.keypoints is not None:
        arrays["keypoints"] = objects.keypoints[..., :2] * scale
        arrays["visibility"] = objects.keypoints[..., 2].astype(np.int64)
    return arrays


def wrap(arrays: Mapping[str, np.ndarray], size: Size) -> dict[str, Any]:
    """Return target arrays as the tensor types that their names call for."""
    target: dict[str, Any] = {}
    for name, array in arrays.items():
        tensor = torch.from_numpy(array)
        if name == "boxes" and array.shape[1] == 8:  # clamping would turn an oriented box
            tensor = tv_tensors.BoundingBoxes(
                tensor, format="XYXYXYXY", canvas_size=size[::-1], clamping_mode=None
            )
        elif name == "boxes":
            tensor = tv_tensors.BoundingBoxes(tensor, format="XYXY", canvas_size=size[::-1])
        elif name == "keypoints":
            tensor = tv_tensors.KeyPoints(tensor, canvas_size=size[::-1])
        elif name in ("masks", "segments", "map", "valid"):
            tensor = tv_tensors.Mask(tensor)
        elif name == "targets":
            tensor = tv_tensors.Image(tensor)
        target[name] = tensor
    return target
