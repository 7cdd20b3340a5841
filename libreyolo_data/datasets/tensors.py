"""Samples as torchvision's tensor types, and their way from a `DataLoader` worker to the trainer.

torchvision takes over a second and 160 MB to import and `Loader` has no use for it, so datasets import this
module on first use. Naming `collate` imports it too, before a `DataLoader` forks its workers.
"""

import math
import mmap
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
import torchvision
from numpy.typing import NDArray
from torch.torch_version import TorchVersion
from torchvision import tv_tensors

from ..errors import install_advice
from ..io.images import Size
from ..reading.masks import place_of, stacked_masks
from ..reading.reading import Sample
from ..reading.scaling import fitted
from ..structures.index import Objects, Schema
from ..structures.object_kinds import PixelObjects

# 0.23 has keypoints and oriented boxes too, but it clamps the points that leave the image.
_FIRST_WITH_POINTS = "0.24"
HAS_POINTS = TorchVersion(torchvision.__version__) >= f"{_FIRST_WITH_POINTS}.dev0"

_SMALL = 1 << 18  # bytes; copying more would cost what pooling saves
_POOLED = [torch.Tensor, tv_tensors.Image, tv_tensors.Mask, tv_tensors.BoundingBoxes]

_LARGE = 1 << 20  # bytes; smaller masks are as quick to send whole
_HUGE = 1 << 25  # bytes; the allocator reuses the memory of smaller arrays, which is quicker


def require_points(feature: str) -> None:
    """Raise `ImportError` unless torchvision has types for keypoints and oriented boxes, as `feature` needs."""
    if not HAS_POINTS:
        advice = install_advice(f"torchvision>={_FIRST_WITH_POINTS}")
        raise ImportError(
            f"{feature} needs torchvision {_FIRST_WITH_POINTS} or later, but {torchvision.__version__} is "
            f"installed. {advice} That replaces torch too. `lyd.Loader` works with the version that you have."
        )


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


class _Crops(NamedTuple):
    """(N, H, W) masks, as the pixels inside a box around each."""

    shape: tuple[int, int, int]
    places: list[tuple[slice, slice]]  # rows and columns
    pixels: torch.Tensor  # of all boxes, end to end; a tensor travels in shared memory, and not in a pipe


class SparseTarget(dict[str, Any]):
    """A target that crops its masks when it is pickled, and is unpickled as a plain dict with whole masks.

    Until then it is like any dict, so a `collate_fn` that calls ours may still read and change the masks.
    """

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        parts = {key: _cropped(value) if is_large_stack(value) else value for key, value in self.items()}
        return _restored_target, (parts,)


def is_large_stack(value: Any) -> bool:
    """Whether `value` is (N, H, W) uint8 masks that are worth cropping."""
    if type(value) is not tv_tensors.Mask or value.nbytes < _LARGE:
        return False
    return value.ndim == 3 and value.dtype == torch.uint8 and value.is_cpu and value.is_contiguous()


def _cropped(masks: tv_tensors.Mask) -> _Crops:
    stack = masks.numpy()
    places = [place_of(mask) for mask in stack]  # the target's boxes will not do: a transform may leave them
    pixels = np.concatenate([mask[place].ravel() for mask, place in zip(stack, places)])
    return _Crops(stack.shape, places, torch.from_numpy(pixels))


def _restored_target(parts: dict[str, Any]) -> dict[str, Any]:
    return {key: _restored(value) if isinstance(value, _Crops) else value for key, value in parts.items()}


def _blank_masks(shape: tuple[int, int, int]) -> NDArray[np.uint8]:
    """Return (N, H, W) zeros. If they are many, only the pages that are written to take time and memory."""
    byte_count = math.prod(shape)
    if byte_count < _HUGE:
        return np.zeros(shape, np.uint8)
    # NumPy would ask for pages of 2 MB, and each small object would have the system clear a whole one.
    pages = mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, np.uint8).reshape(shape)


def _restored(crops: _Crops) -> tv_tensors.Mask:
    stack = _blank_masks(crops.shape)
    pixels = crops.pixels.numpy()
    start = 0
    for mask, place in zip(stack, crops.places):
        box = mask[place]
        box[...] = pixels[start : start + box.size].reshape(box.shape)
        start += box.size
    return tv_tensors.Mask(torch.from_numpy(stack))
