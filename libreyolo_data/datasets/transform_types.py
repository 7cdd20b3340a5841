"""What each of torchvision's v2 transforms does to an image, and which of them a dataset refuses."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torchvision.transforms import v2

from ..augment.refusals import Change, why_refused
from ..structures.index import Schema
from .tensors import HAS_POINTS

CONTAINERS = (v2.Compose, v2.RandomApply, v2.RandomChoice, v2.RandomOrder)
FLIPS = (v2.RandomHorizontalFlip, v2.RandomVerticalFlip)
_PADDING = (v2.Pad, v2.RandomCrop, v2.RandomZoomOut, v2.RandomAffine, v2.RandomRotation, v2.RandomPerspective)
_RESIZING = (v2.Resize, v2.RandomResize, v2.RandomShortestSize, v2.ScaleJitter)
_CROPPING = (v2.CenterCrop, v2.RandomResizedCrop, v2.RandomIoUCrop)
GEOMETRIC = FLIPS + _PADDING + _RESIZING + _CROPPING
PHOTOMETRIC = (
    v2.ColorJitter,
    v2.GaussianBlur,
    v2.GaussianNoise,
    v2.Grayscale,
    v2.JPEG,
    v2.Normalize,
    v2.RandomAdjustSharpness,
    v2.RandomAutocontrast,
    v2.RandomChannelPermutation,
    v2.RandomEqualize,
    v2.RandomErasing,
    v2.RandomGrayscale,
    v2.RandomInvert,
    v2.RandomPhotometricDistort,
    v2.RandomPosterize,
    v2.RandomSolarize,
    v2.RGB,
)
# No one matrix says what these do to a target.
_UNTRACKED: tuple[type, ...] = (
    v2.AugMix,
    v2.AutoAugment,
    v2.CutMix,
    v2.ElasticTransform,
    v2.FiveCrop,
    v2.LinearTransformation,
    v2.MixUp,
    v2.RandAugment,
    v2.TenCrop,
    v2.TrivialAugmentWide,
)
if HAS_POINTS:
    _UNTRACKED += (v2.SanitizeKeyPoints,)
_V1_MODULE = "torchvision.transforms.transforms"  # its transforms take only an image


def check_transform(transform: Any, schema: Schema) -> None:
    """Raise `ValueError` if `transform` has a step that the targets of `schema` cannot follow."""
    for step in _steps(transform):
        reason = _why_step_is_refused(step, schema)
        if reason:
            name = type(step).__name__
            raise ValueError(f"transforms: {name} does not suit the task {schema.task}: {reason}.")


def _steps(transform: Any) -> Iterator[Any]:
    """Yield the transforms inside any nesting of containers."""
    if isinstance(transform, CONTAINERS):
        children = transform.transforms
    elif isinstance(transform, torch.nn.Sequential):
        children = transform
    else:
        yield transform
        return
    for child in children:
        yield from _steps(child)


def _why_step_is_refused(step: Any, schema: Schema) -> str | None:
    is_untracked = isinstance(step, _UNTRACKED) or type(step).__module__ == _V1_MODULE
    if is_untracked and why_refused(Change.UNTRACKED, schema):
        return "the target cannot follow it"
    pads_visibly = isinstance(step, _PADDING) and not _pads_with_zero(step)
    if pads_visibly and (reason := why_refused(Change.NONZERO_PADDING, schema)):
        return reason
    is_reflected = _padding_mode(step) not in ("constant", "edge")
    if is_reflected and (reason := why_refused(Change.REFLECTED_PADDING, schema)):
        return reason
    if isinstance(step, FLIPS) and (reason := why_refused(Change.MIRRORING, schema)):
        return f"{reason} to swap left and right"
    if isinstance(step, v2.RandomPerspective) and (reason := why_refused(Change.PERSPECTIVE, schema)):
        return reason

    # These two are limits of torchvision, and not of the targets.
    if expands(step) and step.center is not None:
        return "it misplaces targets when given both `center` and `expand`"
    has_upright_boxes = schema.kind.has_boxes and not schema.kind.has_corners
    if isinstance(step, v2.RandomIoUCrop) and not has_upright_boxes:
        return "it needs upright boxes"
    return None


def expands(step: Any) -> bool:
    """Whether `step` enlarges the canvas to hold the whole of a rotated image."""
    return getattr(step, "expand", False)


def _padding_mode(step: Any) -> str:
    return getattr(step, "padding_mode", "constant")


def _pads_with_zero(step: Any) -> bool:
    fills = step.fill.values() if isinstance(step.fill, dict) else [step.fill]
    return _padding_mode(step) == "constant" and not any(np.any(fill) for fill in fills)
