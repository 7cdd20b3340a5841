"""Moving one sample's target tensors by a matrix, with the same code that moves a batch's."""

from typing import Any

import cv2
import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

from ..augment.plan import Plan, lone_plan
from ..io.images import Size
from ..render.maps import move_maps
from ..render.objects import KEEP_ALL, move_objects
from ..samples.map_codecs import distinct
from ..structures.columns import Ragged
from ..structures.index import Objects, Schema
from ..structures.maps import MapKind
from .tensors import wrap

_PER_SAMPLE = ("segments", "map", "valid")


def follow(target: Any, schema: Schema, matrix: np.ndarray, before: Size, after: Size) -> Any:
    """Return `target` for an image of size `before` that `matrix` has taken to one of size `after`.

    Objects of which nothing shows are left out.
    """
    plan = lone_plan(matrix, before, after)
    if not schema.maps:
        return _follow_objects(target, schema, plan)
    kind = schema.maps[0]
    fields = target if isinstance(target, dict) else {kind.field: target}
    (values,) = move_maps(plan, [kind.load({name: np.asarray(fields[name]) for name in kind.layout()})], kind)
    moved = wrap(kind.to_fields(values), after)
    if not isinstance(target, dict):
        return moved[kind.field]
    if schema.kind.is_segment:
        target = select(target, np.flatnonzero(np.isin(target["segment_ids"].numpy(), distinct(values))))
    return target | moved


def select(target: dict[str, Any], rows: np.ndarray) -> dict[str, Any]:
    """Return `target` with only the objects at `rows`, in every tensor that has a row per object."""
    count, selected = len(target["labels"]), dict(target)
    for name, value in target.items():
        if isinstance(value, torch.Tensor) and value.shape[:1] == (count,) and name not in _PER_SAMPLE:
            is_typed = isinstance(value, tv_tensors.TVTensor)
            selected[name] = tv_tensors.wrap(value[rows], like=value) if is_typed else value[rows]
    return selected


def _follow_objects(target: dict[str, Any], schema: Schema, plan: Plan) -> dict[str, Any]:
    given, scale = target["boxes"], plan.sizes[0]
    format = tv_tensors.BoundingBoxFormat["XYXYXYXY" if schema.kind.has_corners else "XYXY"]
    boxes = (
        F.convert_bounding_box_format(given, new_format=format)
        if isinstance(given, tv_tensors.BoundingBoxes)
        else given
    )
    points = boxes.numpy().reshape(-1, boxes.shape[1] // 2, 2) / scale
    objects = Objects(
        np.arange(len(points)), np.concatenate([points.min(axis=1), points.max(axis=1)], axis=1).clip(0, 1)
    )
    if schema.kind.has_corners:
        objects = objects.replace(corners=points)
    if schema.skeleton:
        objects = objects.replace(
            keypoints=np.dstack([target["keypoints"].numpy() / scale, target["visibility"]])
        )
    moved = move_objects(Ragged(objects, np.array([0, len(objects)])), plan, KEEP_ALL, schema.skeleton)

    rows, arrays = (
        moved.rows,
        {"boxes": moved.boxes if moved.corners is None else moved.corners.reshape(-1, 8)},
    )
    if moved.keypoints is not None:
        arrays |= {
            "keypoints": moved.keypoints[..., :2].astype(np.float32),
            "visibility": moved.keypoints[..., 2].astype(np.int64),
        }
    if schema.kind.has_masks:
        masks = np.empty((len(rows), *plan.size[::-1]), np.uint8)
        for out, mask in zip(masks, target["masks"].byte().numpy()[rows]):
            (out[...],) = move_maps(plan, [mask], MapKind())
        x, y, w, h = np.array([cv2.boundingRect(mask) for mask in masks]).reshape(-1, 4).T
        # A box that was cut or turned is drawn anew around what shows of its mask.
        is_loose = (moved.left < 1 - 1e-5) | (not plan.upright)
        arrays = {
            "boxes": np.where(is_loose[:, None], np.column_stack([x, y, x + w, y + h]), moved.boxes),
            "masks": masks,
        }
        shows = (w > 0) | ~is_loose
        rows, arrays = rows[shows], {name: array[shows] for name, array in arrays.items()}
    result = select(target, rows) | wrap(arrays | {"boxes": arrays["boxes"].astype(np.float32)}, plan.size)
    if isinstance(given, tv_tensors.BoundingBoxes):
        result["boxes"] = F.convert_bounding_box_format(result["boxes"], new_format=given.format)
    return result
