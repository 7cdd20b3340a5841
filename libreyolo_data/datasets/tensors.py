"""Samples as torchvision's tensor types.

torchvision takes over a second and 160 MB to import and `Loader` has no use for it, so datasets import this
module on first use. Naming `collate` imports it too, before a `DataLoader` forks its workers.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors

from ..io.images import Size
from ..reading.masks import stacked_masks
from ..reading.reading import Sample
from ..reading.scaling import fitted
from ..structures.index import Objects, Schema
from ..structures.object_kinds import PixelObjects
from .sparse_masks import SparseTarget, is_large_stack
from .torchvision_version import HAS_POINTS, require_points

_SMALL = 1 << 18  # bytes; copying more would cost what pooling saves
_POOLED = [torch.Tensor, tv_tensors.Image, tv_tensors.Mask, tv_tensors.BoundingBoxes]
if HAS_POINTS:
    _POOLED.append(tv_tensors.KeyPoints)


class _Entry(NamedTuple):
    """A tensor in a list or a dict: `container[key]`."""

    container: Any
    key: Any
    tensor: torch.Tensor


def collate(samples: Sequence[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    """Return a list of images and a list of targets, as torchvision's detectors take them."""
    images = [image for image, _ in samples]
    targets = [target for _, target in samples]
    if torch.utils.data.get_worker_info() is not None:
        targets = [target.copy() if type(target) is dict else target for target in targets]
        dict_targets = [target for target in targets if type(target) is dict]
        _pool_small_tensors([images, targets, *dict_targets])
        targets = [SparseTarget(target) if _has_large_masks(target) else target for target in targets]
    return images, targets


def _has_large_masks(target: Any) -> bool:
    return type(target) is dict and any(map(is_large_stack, target.values()))


def _pool_small_tensors(containers: list[Any]) -> None:
    """Make the small tensors in some lists and dicts views of one tensor per dtype.

    A worker sends each storage through a shared file of its own, and receiving one takes the trainer as long
    as decoding a small image does.
    """
    groups = defaultdict(list)
    for container in containers:
        items = container.items() if type(container) is dict else enumerate(container)
        for key, value in items:
            if type(value) in _POOLED and value.layout == torch.strided and value.nbytes < _SMALL:
                groups[value.dtype, value.device].append(_Entry(container, key, value))
    for entries in groups.values():
        flat = [entry.tensor.as_subclass(torch.Tensor).flatten() for entry in entries]
        parts = torch.cat(flat).split([len(tensor) for tensor in flat])
        for entry, part in zip(entries, parts):
            view = part.view(entry.tensor.shape)
            if type(entry.tensor) is not torch.Tensor:
                view = tv_tensors.wrap(view, like=entry.tensor)
            entry.container[entry.key] = view


def to_pair(sample: Sample, objects: Objects, schema: Schema) -> tuple[tv_tensors.Image, Any]:
    """Return the image and target of one sample, given its training objects.

    A target of several parts is a dict. One of a single part is just that part.
    """
    planes = _planes_of(sample.pixels)
    image = tv_tensors.Image(torch.from_numpy(planes))

    arrays = schema.maps[0].to_fields(sample.maps[0]) if schema.maps else {}
    if sample.is_unmeasured:
        objects = fitted(objects, sample.size)
    in_pixels = PixelObjects.scaled(objects, np.array(sample.size, np.float32))
    if schema.kind.has_masks and objects.outlines is not None:
        in_pixels.masks = stacked_masks(objects, sample.size)
    arrays |= schema.kind.to_sample_arrays(in_pixels, schema)

    target = to_tensors(arrays, sample.size)
    if len(target) > 1:
        return image, target
    (only_part,) = target.values()
    return image, only_part


def _planes_of(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return a (C, H, W) copy of (H, W, C) `pixels`."""
    height, width, channels = pixels.shape
    if channels > 4:
        return pixels.transpose(2, 0, 1).copy()
    planes = np.empty((channels, height, width), np.uint8)
    cv2.split(pixels, list(planes))  # several times as fast as NumPy
    return planes


def to_tensors(arrays: Mapping[str, NDArray[Any]], size: Size) -> dict[str, Any]:
    """Return the target arrays of an image of this `size` as the tensor types that their names call for."""
    return {name: _to_tensor(name, array, size) for name, array in arrays.items()}


def _to_tensor(name: str, array: NDArray[Any], size: Size) -> torch.Tensor | int:
    if array.ndim == 0:  # the class of the whole image
        return int(array)
    tensor = torch.from_numpy(array)
    canvas_size = size[::-1]
    if name == "boxes" and array.shape[1] == 8:  # clamping would turn an oriented box
        require_points("`dataset[i]` with oriented boxes")
        return tv_tensors.BoundingBoxes(
            tensor, format="XYXYXYXY", canvas_size=canvas_size, clamping_mode=None
        )
    if name == "boxes":
        return tv_tensors.BoundingBoxes(tensor, format="XYXY", canvas_size=canvas_size)
    if name == "keypoints":
        require_points("`dataset[i]` with keypoints")
        return tv_tensors.KeyPoints(tensor, canvas_size=canvas_size)
    if name in ("masks", "segments", "map", "valid"):
        return tv_tensors.Mask(tensor)
    if name == "targets":
        return tv_tensors.Image(tensor)
    return tensor
