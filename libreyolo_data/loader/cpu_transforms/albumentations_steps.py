"""Which of Albumentations' steps the loader can run, and a private copy of a pipeline to run them with.

Steps are known by the names of their classes, so that Albumentations is imported only by those who use it.
"""

import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .generators import generators_of

# The fields of `Augment` that do the same as a class and its subclasses.
_FIELDS = {
    "HorizontalFlip": "hflip=",
    "VerticalFlip": "vflip=",
    "RandomRotate90": "rot90=",
    "Transpose": "rot90=, hflip=",
    "D4": "rot90=, hflip=, vflip=",
    "Rotate": "degrees=",
    "SafeRotate": "degrees=",
    "ShiftScaleRotate": "translate=, scale=, degrees=",
    "Affine": "degrees=, scale=, translate=, shear=",
    "Perspective": "perspective=",
    "RandomScale": "scale=",
    "Resize": 'fit="stretch"',
    "LongestMaxSize": 'fit="letterbox"',
    "SmallestMaxSize": 'fit="cover"',
    "PadIfNeeded": 'fit="letterbox", pad=',
    "Pad": "zoom_out=, pad=",
    "CenterCrop": 'fit="cover", resize=',
    "BBoxSafeRandomCrop": "iou_crop=, crop=",
    "AtLeastOneBBoxRandomCrop": "iou_crop=, crop=",
    "BaseCrop": "crop=, crop_area=",
    "_BaseRandomSizedCrop": "crop=, crop_area=, crop_ratio=",
    "CropAndPad": "crop=, zoom_out=",
    "Mosaic": "mosaic=",
    "OverlayElements": "copy_paste=",
}
_SETS_THE_SIZE = {"Resize", "LongestMaxSize", "SmallestMaxSize", "PadIfNeeded", "CenterCrop"}
_CONVERSIONS = {
    "Normalize": "Pass normalize=(mean, deviation) to the loader instead",
    "ToFloat": "The loader's dtype= gives floats from 0 to 1",
    "FromFloat": "The loader's dtype= sets the type of the images",
    "ToTensorV2": "The loader gives tensors already, of its dtype=",
}
_HIDES_BY_LABELS = {"ConstrainedCoarseDropout", "MaskDropout"}
# Besides the first, Albumentations files these with the steps that move pixels, though they move none.
_MOVES_NOTHING = {"ImageOnlyTransform", "BaseDropout", "PixelDropout", "Morphological", "NoOp"}


def is_albumentations(step: object) -> bool:
    """Return whether `step` is one of Albumentations' transforms or containers, or of a subclass."""
    return bool(_library_classes(step))


def has_users_code(pipeline: Any) -> bool:
    """Return whether `pipeline` holds a `Lambda`, or a class of the user's own."""
    kinds = [type(step) for step in _all_steps(pipeline)]
    return any(not _is_in_library(kind) or kind.__name__ == "Lambda" for kind in kinds)


def check_pipeline(pipeline: Any) -> None:
    """Raise if `pipeline` has steps that the loader cannot run, and name them all."""
    refusals = []
    for step in _all_steps(pipeline):
        if reason := _why_refused(step):
            refusals.append(f"{type(step).__name__} {reason}")
    if refusals:
        raise ValueError("cpu_transforms: " + "\n".join(dict.fromkeys(refusals)))


class PrivatePipeline:
    """A copy of a pipeline for one thread, since a pipeline holds its generators and its last draw."""

    def __init__(self, pipeline: Any) -> None:
        self._pipeline = copy.deepcopy(pipeline)
        for step in _all_steps(self._pipeline):
            # `bbox_params` and `keypoint_params` would ask for labels, which the loader has moved already.
            step.processors = {}
            step.check_each_transform = ()

    def generators(self) -> list[Any]:
        """Return the generators that the user's own code in it holds. Albumentations' are new for each call."""
        self._pipeline.set_random_state(None, None)
        return generators_of(self._pipeline)

    def __call__(self, image: NDArray[np.uint8], seed: int) -> Any:
        self._pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
        return self._pipeline(image=image)["image"]


def _why_refused(step: Any) -> str | None:
    classes = _library_classes(step)
    if "BaseCompose" in classes:
        return None
    for name in classes:
        if name in _CONVERSIONS:
            return f"changes the type of the image, which must stay uint8. Take it out. {_CONVERSIONS[name]}."
    if _HIDES_BY_LABELS.intersection(classes):
        return "needs the labels, and gets only the image. Use CoarseDropout, or lyd.Augment(erasing=)."
    if not _MOVES_NOTHING.intersection(classes):
        return f"moves pixels, and the labels would not follow. {_instead(step)}"
    if "Lambda" in classes and _changes_labels(step):
        return "has a function for labels, which would never run. Give it only image=."
    if needed := sorted(set(step.targets_as_params) - {"image"}):
        return (
            f"needs {', '.join(needed)}, and gets only the image. Call it from a function that passes that."
        )
    return None


def _instead(step: Any) -> str:
    for name in _library_classes(step):
        if name in _FIELDS:
            size = ", with the loader's imgsz=" if name in _SETS_THE_SIZE else ""
            return f"Take it out, and use lyd.Augment({_FIELDS[name]}){size}."
    if not _is_in_library(type(step)):
        return "Use the fields of lyd.Augment. If it moves nothing, derive it from ImageOnlyTransform."
    return "Take it out. No field does the same; the nearest are lyd.Augment(perspective=, shear=, degrees=)."


def _changes_labels(step: Any) -> bool:
    functions = [function for target, function in step.custom_apply_fns.items() if target != "image"]
    return any(getattr(function, "__name__", "") != "noop" for function in functions)


def _all_steps(step: Any) -> Iterator[Any]:
    """Yield `step` and, if it is a container, everything inside it."""
    yield step
    if "BaseCompose" in _library_classes(step):
        for child in step.transforms:
            yield from _all_steps(child)


def _library_classes(step: object) -> list[str]:
    """Return the names of the classes of Albumentations that `step` is an instance of, nearest first."""
    return [each.__name__ for each in type(step).__mro__ if _is_in_library(each)]


def _is_in_library(kind: type) -> bool:
    return kind.__module__.startswith("albumentations.")
