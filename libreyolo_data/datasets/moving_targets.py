"""Moving one sample's target tensors by a matrix, with the same code that moves a batch's."""

from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

from ..augment.plan import Plan, lone_plan
from ..io.images import Size
from ..io.images.colours import distinct
from ..render.maps import move_maps
from ..render.objects import KEEP_ALL, UNCUT, Moved, move_objects
from ..structures.columns import Ragged
from ..structures.geometry import enclosing_boxes
from ..structures.index import Objects, Schema
from ..structures.maps import MapKind
from ..structures.object_kinds import PixelObjects
from .tensors import to_tensors

# The first dimension of these equals the number of objects only by chance.
_MAP_FIELDS = ("segments", "map", "valid")


def move_target(target: Any, schema: Schema, matrix: NDArray[np.floating], before: Size, after: Size) -> Any:
    """Return `target` for an image of size `before` that the (3, 3) `matrix` has taken to one of size `after`.

    Objects of which nothing shows are left out.
    """
    plan = lone_plan(matrix, before, after)
    if schema.maps:
        return _move_map_target(target, schema, plan)
    return _move_object_target(target, schema, plan)


def select_objects(target: dict[str, Any], rows: NDArray[np.int64]) -> dict[str, Any]:
    """Return `target` with only the objects at `rows`, in every tensor that has a row per object."""
    count = len(target["labels"])
    selected = dict(target)
    for name, value in target.items():
        if name in _MAP_FIELDS or not isinstance(value, torch.Tensor) or value.shape[:1] != (count,):
            continue
        if isinstance(value, tv_tensors.TVTensor):
            selected[name] = tv_tensors.wrap(value[rows], like=value)
        else:
            selected[name] = value[rows]
    return selected


def _move_map_target(target: Any, schema: Schema, plan: Plan) -> Any:
    """Move a target that is one map, or a dict that holds a map's fields."""
    map_kind = schema.maps[0]
    fields = target if isinstance(target, dict) else {map_kind.field: target}
    values = map_kind.load({name: np.asarray(fields[name]) for name in map_kind.layout()})
    (values,) = move_maps(plan, [values], map_kind)
    moved = to_tensors(map_kind.to_fields(values), plan.size)
    if not isinstance(target, dict):
        return moved[map_kind.field]
    if schema.kind.is_segment:
        shows = np.isin(target["segment_ids"].numpy(), distinct(values))
        target = select_objects(target, np.flatnonzero(shows))
    return target | moved


def _move_object_target(target: dict[str, Any], schema: Schema, plan: Plan) -> dict[str, Any]:
    objects = _as_objects(target, schema, plan.sizes[0])
    one_sample = Ragged(objects, np.array([0, len(objects)]))
    moved = move_objects(one_sample, plan, KEEP_ALL, schema.skeleton)
    masks = None
    if schema.kind.has_masks:
        moved, masks = _with_masks(moved, target["masks"].byte().numpy(), plan)

    in_pixels = PixelObjects(objects.labels[moved.rows], moved.boxes, moved.corners, moved.keypoints, masks)
    arrays = schema.kind.to_sample_arrays(in_pixels, schema)
    del arrays["labels"]  # the target keeps its own, which an earlier transform may have changed
    result = select_objects(target, moved.rows) | to_tensors(arrays, plan.size)
    if isinstance(target["boxes"], tv_tensors.BoundingBoxes):
        result["boxes"] = F.convert_bounding_box_format(result["boxes"], new_format=target["boxes"].format)
    return result


def _as_objects(target: dict[str, Any], schema: Schema, size: NDArray[Any]) -> Objects:
    """Return the boxes and keypoints of `target` in fractions of the (2,) `size`. All labels are 0."""
    has_corners = schema.kind.has_corners
    boxes = target["boxes"]
    if isinstance(boxes, tv_tensors.BoundingBoxes):
        as_points = (
            tv_tensors.BoundingBoxFormat.XYXYXYXY if has_corners else tv_tensors.BoundingBoxFormat.XYXY
        )
        boxes = F.convert_bounding_box_format(boxes, new_format=as_points)
    points = boxes.numpy().reshape(-1, boxes.shape[1] // 2, 2) / size
    extents = enclosing_boxes(points)
    keypoints = None
    if schema.skeleton:
        keypoints = np.dstack([target["keypoints"].numpy() / size, target["visibility"]])
    return Objects(
        labels=np.zeros(len(points), np.int32),
        boxes=extents.clip(0, 1),
        corners=points if has_corners else None,
        keypoints=keypoints,
    )


def _with_masks(moved: Moved, masks: NDArray[np.uint8], plan: Plan) -> tuple[Moved, NDArray[np.uint8]]:
    """Return the objects that still show, and their moved masks, given the (N, H, W) `masks` of all."""
    width, height = plan.size
    moved_masks = np.empty((len(moved), height, width), np.uint8)
    for position, mask in enumerate(masks[moved.rows]):
        (moved_masks[position],) = move_maps(plan, [mask], MapKind())

    # A box that was cut or turned is drawn anew around what shows of its mask.
    x, y, w, h = np.array([cv2.boundingRect(mask) for mask in moved_masks]).reshape(-1, 4).T
    mask_boxes = np.column_stack([x, y, x + w, y + h])
    is_loose = (moved.shown_share < UNCUT) | (not plan.upright)
    moved = moved.replace(boxes=np.where(is_loose[:, None], mask_boxes, moved.boxes))
    shows = (w > 0) | ~is_loose
    return moved.take(shows), moved_masks[shows]
