"""Running torchvision v2 transforms so that every kind of target stays right.

Left alone, torchvision mirrors keypoints one pixel off and without swapping left and right, sanitises boxes
but not their keypoints, pads masks with a class, leaves normals unturned and recolours clean images. So it is
given only the image, with a few points that show what it did, and the target is moved by our own geometry.
Plain boxes it moves rightly, but it keeps those of which nothing is left.
"""

from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from ..io.images import Size
from ..render.objects import LEAST_SIDE
from ..structures.geometry import box_corners, without_noise
from ..structures.index import Schema
from ..structures.object_kinds import BOXES
from .moving_targets import move_target, select_objects
from .tensors import require_points
from .transform_types import CONTAINERS, FLIPS, GEOMETRIC, PHOTOMETRIC, check_transform, expands

if TYPE_CHECKING:
    from .base import Transform

# (4, 2) in fractions of the image. Where a transform puts these four points gives its matrix.
_MARKERS = box_corners(np.array([[0.25, 0.25, 0.75, 0.75]]))[0]


def make_safe(transform: Any, schema: Schema) -> "Transform":
    """Return `transform`, made safe for these targets. Raises for a step that they cannot follow."""
    if schema.kind.is_whole_image:
        return transform
    check_transform(transform, schema)
    return _wrap_steps(transform, schema)


def _wrap_steps(transform: Any, schema: Schema) -> "Transform":
    """Return the same nesting of containers, with each step inside them wrapped."""
    if isinstance(transform, torch.nn.Sequential):
        return v2.Compose([_wrap_steps(child, schema) for child in transform])
    for container in CONTAINERS:
        if isinstance(transform, container):
            children = [_wrap_steps(child, schema) for child in transform.transforms]
            return container(children, p=transform.p) if hasattr(transform, "p") else container(children)
    if schema.kind == BOXES and not schema.skeleton:
        return _BoxStep(transform)
    return _Step(transform, schema)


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
        if isinstance(self.step, GEOMETRIC) and has_boxes and "labels" in target:
            target = _drop_small_objects(target, min_size=LEAST_SIDE, min_area=0)
        return image, target


class _Step:
    """One transform. Any that is not torchvision's own gets the image and the target, and is trusted."""

    def __init__(self, step: Any, schema: Schema) -> None:
        if isinstance(step, GEOMETRIC):
            require_points(f"transforms: {type(step).__name__} for the task {schema.task}")
        self.step = step
        self.schema = schema

    def __call__(self, image: Any, target: Any) -> tuple[Any, Any]:
        step = self.step
        if isinstance(step, GEOMETRIC):
            return self._move(image, target)
        if isinstance(step, PHOTOMETRIC):
            return step(image), target
        if isinstance(step, v2.SanitizeBoundingBoxes):
            if self.schema.kind.has_boxes:
                target = _drop_small_objects(target, step.min_size, step.min_area)
            return image, target
        return step(image, target)

    def _move(self, image: Any, target: Any) -> tuple[Any, Any]:
        size = _size_of(image)
        markers = _MARKERS * size
        if type(image) is torch.Tensor:
            image = tv_tensors.Image(image)
        inputs = [image, tv_tensors.KeyPoints(torch.from_numpy(markers.copy()), canvas_size=size[::-1])]
        if isinstance(self.step, v2.RandomIoUCrop):  # it chooses its crop by the boxes
            inputs.append(target["boxes"])

        image, moved_points, *_ = self.step(*inputs)

        new_size = _size_of(image)
        moved = moved_points.numpy()
        if expands(self.step):
            # torchvision centres the image on the larger canvas, but not the points.
            moved = moved - moved.mean(axis=0) + np.divide(new_size, 2)
        if isinstance(self.step, FLIPS):
            # torchvision mirrors points one pixel off, so those that it moved are mirrored here.
            moved = np.where(np.isclose(moved, markers), markers, size - markers)
        matrix = _matrix_between(markers, moved, size)
        return image, move_target(target, self.schema, matrix, size, new_size)


def _size_of(image: Any) -> Size:
    height, width = F.get_size(image)
    return width, height


def _matrix_between(
    before: NDArray[np.float64], after: NDArray[np.floating], size: Size
) -> NDArray[np.floating]:
    """Return the (3, 3) matrix that takes (4, 2) points of an image of this `size` from `before` to `after`."""
    matrix: NDArray[Any] = cv2.getPerspectiveTransform(before.astype(np.float32), after.astype(np.float32))
    return without_noise(matrix, size)


def _drop_small_objects(target: dict[str, Any], min_size: float, min_area: float) -> dict[str, Any]:
    """Drop small objects. torchvision would also drop an oriented box with a corner outside the image."""
    boxes = target["boxes"]
    is_oriented = boxes.shape[1] > 4  # it has an angle, or all of its corners
    with_sides = tv_tensors.BoundingBoxFormat.XYWHR if is_oriented else tv_tensors.BoundingBoxFormat.XYWH
    sides = F.convert_bounding_box_format(boxes, new_format=with_sides).numpy()[:, 2:4]
    is_large_enough = (sides.min(axis=1) >= min_size) & (sides.prod(axis=1) >= min_area)
    return select_objects(target, np.flatnonzero(is_large_enough))
