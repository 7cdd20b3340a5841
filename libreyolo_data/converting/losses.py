"""What a format cannot hold: counting it, and taking it out of an index."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..errors import LossError
from ..reading.masks import has_stored_masks, traced_outlines
from ..reading.reading import labelled_view
from ..structures.geometry import box_areas, extents, quads_as_polygons
from ..structures.index import Index, Objects
from ..structures.outlines import with_rectangles
from ..structures.unlabelled import as_unlabelled
from .sources import has_own_mask, without_masks

DESCRIPTIONS = {
    "crowds": "crowd regions (left out)",
    "masks": "instance masks (reduced to boxes)",
    "second_shape": "masks of objects that also have keypoints or an oriented box (left out)",
    "holes": "masks with holes (filled)",
    "parts": "masks in several parts (joined by a seam)",
    "empty_masks": "masks with no pixel (replaced by their boxes)",
    "keypoints": "objects with keypoints (reduced to boxes)",
    "corners": "oriented boxes (made upright)",
    "outside": "objects with keypoints or corners too far outside the image (hidden, or moved to its edge)",
    "difficult": "`difficult` flags (left out)",
    "attributes": "objects with `attributes` (those are left out)",
    "names": "class names that repeat another (numbered)",
}
_KEYPOINT_SLACK = 0.01  # Ultralytics leaves out the whole image if a keypoint lies further outside


def count_losses(indexes: Collection[Index], cannot_hold: Sequence[str]) -> dict[str, int]:
    """Return how much of each kind in `cannot_hold` the splits have. Kinds that they lack are left out."""
    counts = Counter[str]()
    for index in indexes:
        marks = _marks(index, cannot_hold)
        for kind in cannot_hold:
            if kind in marks:
                counts[kind] += int(marks[kind].sum())
    if "names" in cannot_hold:
        names = next(iter(indexes)).schema.names
        counts["names"] = sum(old.strip() != new for old, new in zip(names, _distinct(names)))
    return {kind: count for kind, count in counts.items() if count}


def loss_error(format: str, lost: dict[str, int]) -> LossError:
    """Return the error that lists what `format` would lose."""
    listed = "".join(f"\n  {count:,} {DESCRIPTIONS[kind]}" for kind, count in lost.items())
    message = f"The format {format} cannot hold:{listed}\nPass accept_loss=True to convert anyway."
    return LossError(message, lost)


def _marks(index: Index, cannot_hold: Sequence[str]) -> dict[str, NDArray[np.bool_]]:
    """Return, for each kind of label, the (N,) objects that have it. Costly kinds are left out unless lost."""
    objects = index.objects.values
    marks = _mask_marks(index, cannot_hold)
    if "outside" in cannot_hold:
        marks["outside"] = _corners_outside(objects) | _keypoints_outside(objects).any(axis=1)
    if objects.difficult is not None:
        marks["difficult"] = objects.difficult
    if objects.attributes is not None and "attributes" in cannot_hold:
        marks["attributes"] = np.fromiter(map(_says_something, objects.attributes), bool, len(objects))
    if objects.keypoints is not None:
        visibilities = objects.keypoints[..., 2]
        marks["keypoints"] = np.count_nonzero(visibilities, axis=1) > 0
    if objects.corners is not None:
        marks["corners"] = np.ones(len(objects), bool)
    if objects.crowds is not None and "crowds" in cannot_hold:
        # A crowd region is left out whole, so it counts as no other loss.
        marks = {kind: is_marked & ~objects.crowds for kind, is_marked in marks.items()}
        marks["crowds"] = objects.crowds
    return marks


def _mask_marks(index: Index, cannot_hold: Sequence[str]) -> dict[str, NDArray[np.bool_]]:
    objects = index.objects.values
    if objects.outlines is None:
        return {}
    if not index.schema.kind.has_masks:
        return {"second_shape": has_own_mask(objects)}
    marks = {"masks": np.ones(len(objects), bool)}
    if "holes" in cannot_hold:
        holes, parts = _holes_and_parts(index)
        marks["holes"] = holes > 0
        marks["parts"] = parts > 1
        marks["empty_masks"] = (parts == 0) | _has_blank_polygons(objects)
    return marks


@lru_cache(maxsize=1024)
def _says_something(attributes: str) -> bool:
    """Whether `attributes` hold more than unset values, such as the `occluded: false` that CVAT always adds."""
    values = json.loads(attributes or "null")
    if not isinstance(values, dict):
        return bool(values)
    return any(value for key, value in values.items() if key != "rotation")  # that is in the geometry


def _corners_outside(objects: Objects) -> NDArray[np.bool_]:
    """Return which of the (N,) objects have an oriented box that reaches too far out for a YOLO row."""
    from ..formats.yolo.writer import is_too_far_out  # no other format has this loss

    if objects.corners is None:
        return np.zeros(len(objects), bool)
    return is_too_far_out(extents(quads_as_polygons(objects.corners)))


def _keypoints_outside(objects: Objects) -> NDArray[np.bool_]:
    """Return which of the (N, K) keypoints lie too far outside their image."""
    if objects.keypoints is None:
        return np.zeros((len(objects), 0), bool)
    from_centre = np.abs(objects.keypoints[..., :2] - 0.5).max(axis=2)
    return from_centre > 0.5 + _KEYPOINT_SLACK - 1e-6


def _has_blank_polygons(objects: Objects) -> NDArray[np.bool_]:
    """Return which of the (N,) objects have polygons, but none with any area inside the image."""
    from ..formats.yolo.writer import inside_image  # no other format has this loss

    assert objects.outlines is not None
    rings = objects.outlines.values.points
    boxes = extents(rings)
    reaches_out = ((boxes < 0) | (boxes > 1)).any(axis=1)
    rows = np.flatnonzero(reaches_out)
    boxes[rows] = extents(inside_image(rings.take(rows)))
    is_visible = box_areas(boxes) > 0
    visible_rings = np.bincount(objects.outlines.owners, weights=is_visible, minlength=len(objects))
    return (objects.outlines.counts > 0) & (visible_rings == 0)


def _holes_and_parts(index: Index) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the (N,) number of holes in each object's mask, and the (N,) number of its parts."""
    outlines = index.objects.values.outlines
    assert outlines is not None
    hole_counts = np.zeros(len(outlines), np.int64)
    ring_counts = outlines.counts
    # A mask that is stored as pixels has no rings until it is traced.
    rows_to_trace = np.unique(index.objects.owners[ring_counts == 0])
    for row in rows_to_trace.tolist():
        objects = index.objects[row]
        if not has_stored_masks(objects):
            continue
        traced = traced_outlines(objects, labelled_view(index, row).upright)
        start, end = index.objects.offsets[row : row + 2]
        hole_counts[start:end] = np.bincount(traced.owners, traced.values.holes, len(traced))
        ring_counts[start:end] = traced.counts
    return hole_counts, ring_counts - hole_counts


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Return names that a format which knows classes only by name can tell apart."""
    taken = {name.strip() for name in names}
    seen = set()
    distinct = []
    for number, name in enumerate(map(str.strip, names)):
        if name in seen:
            while name in taken:
                name = f"{name}_{number}"
        taken.add(name)
        seen.add(name)
        distinct.append(name)
    return tuple(distinct)


def without(index: Index, cannot_hold: Sequence[str]) -> Index:
    """Return `index` as a format that cannot hold these kinds of label will have it."""
    by_image = index.objects
    if "crowds" in cannot_hold and by_image.values.crowds is not None:
        if index.tiling is None:  # a crowd's shape is still no background
            index = as_unlabelled(index, by_image.values.crowds)
        by_image = by_image.filter(~by_image.values.crowds)
    objects = by_image.values
    loses_second_shape = "second_shape" in cannot_hold and not index.schema.kind.has_masks
    if "masks" in cannot_hold or loses_second_shape:
        objects = without_masks(objects)
    lost_columns = [
        name for name in ("keypoints", "corners", "difficult", "attributes") if name in cannot_hold
    ]
    objects = objects.replace(**dict.fromkeys(lost_columns, None))
    if "empty_masks" in cannot_hold and objects.outlines is not None:
        is_blank = _has_blank_polygons(objects)
        objects = objects.replace(outlines=with_rectangles(objects.outlines, objects.boxes, is_blank))
    if "outside" in cannot_hold:
        objects = _moved_inside(objects)

    schema = index.schema
    if objects.keypoints is None and objects.corners is None:
        task = "detect" if objects.outlines is None else "segment"
        schema = replace(schema, task=task, skeleton=None)
    if "names" in cannot_hold:
        schema = replace(schema, names=_distinct(schema.names))
    return index.replace(objects=by_image.holding(objects), schema=schema)


def _moved_inside(objects: Objects) -> Objects:
    """Hide the keypoints that lie too far outside, and clip the oriented boxes that reach too far out."""
    if objects.keypoints is not None:
        is_outside = _keypoints_outside(objects)[..., None]
        objects = objects.replace(keypoints=np.where(is_outside, 0, objects.keypoints))
    if objects.corners is not None:
        is_outside = _corners_outside(objects)[:, None, None]
        objects = objects.replace(corners=np.where(is_outside, objects.corners.clip(0, 1), objects.corners))
    return objects
