"""Running torchvision v2 transforms so that every kind of target stays right.

Left alone, torchvision mirrors keypoints one pixel off and without swapping left and right, sanitises boxes
but not their keypoints, pads masks with a class, leaves normals unturned and recolours clean images. So it is
given only the image, with a few points that show what it did, and the target follows by our own geometry.
Plain boxes it moves rightly, but it keeps those of which nothing is left.
"""

from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from ..render.objects import LEAST_SIDE
from ..structures.geometry import box_corners
from ..structures.index import Schema
from ..structures.object_kinds import BOXES
from .follow import follow, select

Transform = Callable[[Any, Any], tuple[Any, Any]]

_CONTAINERS = (v2.Compose, v2.RandomApply, v2.RandomChoice, v2.RandomOrder)
_FLIPS = (v2.RandomHorizontalFlip, v2.RandomVerticalFlip)
_PADDING = (v2.Pad, v2.RandomCrop, v2.RandomZoomOut, v2.RandomAffine, v2.RandomRotation, v2.RandomPerspective)
_GEOMETRIC = (
    *(*_FLIPS, *_PADDING, v2.Resize, v2.RandomResize, v2.RandomShortestSize, v2.ScaleJitter),
    *(v2.CenterCrop, v2.RandomResizedCrop, v2.RandomIoUCrop),
)
_PHOTOMETRIC = (
    *(
        v2.ColorJitter,
        v2.RandomPhotometricDistort,
        v2.RandomChannelPermutation,
        v2.Grayscale,
        v2.RandomGrayscale,
    ),
    *(v2.GaussianBlur, v2.GaussianNoise, v2.JPEG, v2.RandomAdjustSharpness, v2.RandomAutocontrast, v2.RGB),
    *(
        v2.RandomEqualize,
        v2.RandomInvert,
        v2.RandomPosterize,
        v2.RandomSolarize,
        v2.RandomErasing,
        v2.Normalize,
    ),
)
_UNFOLLOWABLE = (
    *(v2.ElasticTransform, v2.FiveCrop, v2.TenCrop, v2.CutMix, v2.MixUp, v2.LinearTransformation),
    *(v2.AutoAugment, v2.RandAugment, v2.TrivialAugmentWide, v2.AugMix, v2.SanitizeKeyPoints),
)


def guard(transform: Any, schema: Schema) -> Transform:
    """Return `transform`, made safe for these targets. Raises for a step that they cannot follow."""
    if schema.kind.is_whole_image:
        return transform
    for step in _steps(transform):
        if reason := _objection(step, schema):
            raise ValueError(
                f"transforms: {type(step).__name__} does not suit the task {schema.task}: {reason}."
            )
    return _wrap(transform, schema)


def _steps(transform: Any) -> Iterator[Any]:
    if isinstance(transform, (*_CONTAINERS, torch.nn.Sequential)):
        for child in getattr(transform, "transforms", transform):
            yield from _steps(child)
    else:
        yield transform


def _objection(step: Any, schema: Schema) -> str | None:
    if isinstance(step, _UNFOLLOWABLE) or type(step).__module__ == "torchvision.transforms.transforms":
        return "the target cannot follow it"
    is_constant = getattr(step, "padding_mode", "constant") == "constant"
    if isinstance(step, _PADDING) and any(kind.is_image for kind in schema.maps):
        fills = step.fill.values() if isinstance(step.fill, dict) else [step.fill]
        return (
            None
            if is_constant and not any(map(np.any, fills))
            else "the clean image can only be padded with 0"
        )
    if not is_constant and not schema.maps and step.padding_mode != "edge":
        return "it would pad with unlabelled copies of objects"
    if isinstance(step, _FLIPS) and schema.skeleton and not schema.skeleton.flip_idx:
        return "the dataset has no `flip_idx` to swap left and right"
    if isinstance(step, v2.RandomPerspective) and any(kind.is_vectors for kind in schema.maps):
        return "it turns each normal differently"
    if getattr(step, "expand", False) and step.center is not None:
        return "it misplaces targets when given both `center` and `expand`"
    if isinstance(step, v2.RandomIoUCrop) and (schema.maps or schema.kind.has_corners):
        return "it needs upright boxes"
    return None


def _wrap(step: Any, schema: Schema) -> Transform:
    if isinstance(step, torch.nn.Sequential):
        return v2.Compose([_wrap(child, schema) for child in step])
    if not isinstance(step, _CONTAINERS):
        return _BoxStep(step) if schema.kind == BOXES and not schema.skeleton else _Step(step, schema)
    chances = {"p": step.p} if hasattr(step, "p") else {}
    kind = next(kind for kind in _CONTAINERS if isinstance(step, kind))
    return kind([_wrap(child, schema) for child in step.transforms], **chances)


class _BoxStep:
    """One transform of an image and plain boxes.

    Boxes of no area are dropped at once, since a later rotation would give them one again.
    """

    def __init__(self, step: Any) -> None:
        self.step = step

    def __call__(self, image: Any, target: Any) -> tuple[Any, Any]:
        image, target = self.step(image, target)
        # An earlier step of the user's own may have given the target another form.
        has_boxes = isinstance(target, dict) and isinstance(target.get("boxes"), tv_tensors.BoundingBoxes)
        if isinstance(self.step, _GEOMETRIC) and has_boxes and "labels" in target:
            target = _sanitise(target, LEAST_SIDE, 0)
        return image, target


class _Step:
    """One transform. Any that is not torchvision's own gets the image and the target, and is trusted."""

    def __init__(self, step: Any, schema: Schema) -> None:
        self.step, self.schema = step, schema

    def __call__(self, image: Any, target: Any) -> tuple[Any, Any]:
        step = self.step
        if isinstance(step, _GEOMETRIC):
            return self._move(image, target)
        if isinstance(step, _PHOTOMETRIC):
            return step(image), target
        if isinstance(step, v2.SanitizeBoundingBoxes):
            return image, target if self.schema.maps else _sanitise(target, step.min_size, step.min_area)
        return step(image, target)

    def _move(self, image: Any, target: Any) -> tuple[Any, Any]:
        height, width = F.get_size(image)
        marks = box_corners(np.array([[0.25, 0.25, 0.75, 0.75]]))[0] * (width, height)
        inputs = [tv_tensors.Image(image) if type(image) is torch.Tensor else image]
        inputs += [tv_tensors.KeyPoints(torch.from_numpy(marks.copy()), canvas_size=(height, width))]
        inputs += [target["boxes"]] if isinstance(self.step, v2.RandomIoUCrop) else []
        image, found, *_ = self.step(*inputs)
        found, (new_height, new_width) = found.numpy(), F.get_size(image)
        if getattr(
            self.step, "expand", False
        ):  # it centres the image on the larger canvas, but not the points
            found = found - found.mean(axis=0) + (new_width / 2, new_height / 2)
        if isinstance(self.step, _FLIPS):
            found = np.where(np.isclose(found, marks), marks, (width, height) - marks)
        matrix = cv2.getPerspectiveTransform(marks.astype(np.float32), found.astype(np.float32))
        # float32's noise would make a plain resize look like a slight rotation or perspective.
        matrix[np.abs(matrix * (width, height, 1)) < np.array([[2e-3], [2e-3], [1e-5]])] = 0
        return image, follow(target, self.schema, matrix, (width, height), (new_width, new_height))


def _sanitise(target: dict[str, Any], min_size: float, min_area: float) -> dict[str, Any]:
    """Drop small objects. torchvision would also drop an oriented box with a corner outside the image."""
    boxes = target["boxes"]
    format = "XYWHR" if tv_tensors.is_rotated_bounding_format(boxes.format) else "XYWH"
    sides = F.convert_bounding_box_format(boxes, new_format=tv_tensors.BoundingBoxFormat[format]).numpy()[
        :, 2:4
    ]
    return select(target, np.flatnonzero((sides.min(axis=1) >= min_size) & (sides.prod(axis=1) >= min_area)))
