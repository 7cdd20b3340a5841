"""What a format cannot hold: counting it, and taking it out of an index."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..formats.yolo.writer import inside_image, is_too_far_out
from ..samples.masks import has_stored_masks, traced_outlines
from ..samples.reading import labelled_view
from ..structures.geometry import box_areas, extents, quads_as_polygons
from ..structures.index import Index, Objects
from ..structures.outlines import or_rectangles
from .sources import has_own_mask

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
        counts.update({kind: int(marks[kind].sum()) for kind in cannot_hold if kind in marks})
    if "names" in cannot_hold:
        names = next(iter(indexes)).schema.names
        counts["names"] = sum(old.strip() != new for old, new in zip(names, _distinct(names)))
    return dict(+counts)


def _marks(index: Index, cannot_hold: Sequence[str]) -> dict[str, NDArray[np.bool_]]:
    """Return, for each kind of label, the (N,) objects that have it."""
    objects = index.objects.values
    marks = {"outside": _corners_outside(objects) | _keypoints_outside(objects).any(axis=1)}
    if objects.difficult is not None:
        marks["difficult"] = objects.difficult
    if objects.attributes is not None and "attributes" in cannot_hold:
        marks["attributes"] = np.fromiter(map(_says_something, objects.attributes), bool, len(objects))
    if objects.keypoints is not None:
        marks["keypoints"] = np.count_nonzero(objects.keypoints[..., 2], axis=1) > 0
    if objects.corners is not None:
        marks["corners"] = np.ones(len(objects), bool)
    if objects.outlines is not None and not index.schema.kind.has_masks:
        marks["second_shape"] = has_own_mask(objects)
    elif objects.outlines is not None:
        marks["masks"] = np.ones(len(objects), bool)
        if "holes" in cannot_hold:
            holes, parts = _holes_and_parts(index)
            marks |= {
                "holes": holes > 0,
                "parts": parts > 1,
                "empty_masks": (parts == 0) | _has_blank_polygons(objects),
            }
    if objects.crowds is not None and "crowds" in cannot_hold:
        marks = {kind: marked & ~objects.crowds for kind, marked in marks.items()}
        marks["crowds"] = objects.crowds
    return marks


@lru_cache(maxsize=1024)
def _says_something(attributes: str) -> bool:
    """Whether `attributes` hold more than unset values, such as the `occluded: false` that CVAT always adds."""
    values = json.loads(attributes or "null")
    if not isinstance(values, dict):
        return bool(values)
    return any(value for key, value in values.items() if key != "rotation")  # that is in the geometry


def _corners_outside(objects: Objects) -> NDArray[np.bool_]:
    if objects.corners is None:
        return np.zeros(len(objects), bool)
    return is_too_far_out(extents(quads_as_polygons(objects.corners)))


def _keypoints_outside(objects: Objects) -> NDArray[np.bool_]:
    """Return an (N, K) mask."""
    if objects.keypoints is None:
        return np.zeros((len(objects), 0), bool)
    reach = np.abs(objects.keypoints[..., :2] - 0.5).max(axis=2)
    return reach > 0.5 + _KEYPOINT_SLACK - 1e-6


def _has_blank_polygons(objects: Objects) -> NDArray[np.bool_]:
    """Return which objects have polygons, but none with any area inside the image."""
    assert objects.outlines is not None
    rings = objects.outlines.values.points
    boxes = extents(rings)
    crossing = np.flatnonzero(((boxes < 0) | (boxes > 1)).any(axis=1))
    boxes[crossing] = extents(inside_image(rings.take(crossing)))
    shown = np.bincount(objects.outlines.owners, box_areas(boxes) > 0, len(objects))
    return (objects.outlines.counts > 0) & (shown == 0)


def _holes_and_parts(index: Index) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    outlines = index.objects.values.outlines
    assert outlines is not None
    holes = np.zeros(len(outlines), np.int64)
    rings = outlines.counts
    for row in np.unique(index.objects.owners[rings == 0]).tolist():
        objects = index.objects[row]
        if has_stored_masks(objects):
            traced = traced_outlines(objects, labelled_view(index, row).upright)
            own = slice(*index.objects.offsets[row : row + 2])
            holes[own] = np.bincount(traced.owners, traced.values.holes, len(traced))
            rings[own] = traced.counts
    return holes, rings - holes


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Return names that a format which knows classes only by name can tell apart."""
    taken = {name.strip() for name in names}
    chosen: dict[str, None] = {}
    for number, name in enumerate(map(str.strip, names)):
        if name in chosen:
            while name in taken:
                name = f"{name}_{number}"
        taken.add(name)
        chosen[name] = None
    return tuple(chosen)


def without(index: Index, cannot_hold: Sequence[str]) -> Index:
    """Return `index` as a format that cannot hold these kinds of label will have it."""
    rows = index.objects
    if "crowds" in cannot_hold and rows.values.crowds is not None:
        rows = rows.filter(~rows.values.crowds)
    objects = rows.values
    if "masks" in cannot_hold or ("second_shape" in cannot_hold and not index.schema.kind.has_masks):
        objects = objects.replace(outlines=None, rles=None, mask_files=None, mask_values=None)
    for kind in ("keypoints", "corners", "difficult", "attributes"):
        if kind in cannot_hold:
            objects = objects.replace(**{kind: None})
    if "empty_masks" in cannot_hold and objects.outlines is not None:
        is_blank = _has_blank_polygons(objects)
        objects = objects.replace(outlines=or_rectangles(objects.outlines, objects.boxes, is_blank))
    if "outside" in cannot_hold:
        objects = _inside(objects)

    schema = index.schema
    if objects.keypoints is None and objects.corners is None:
        schema = replace(schema, task="detect" if objects.outlines is None else "segment", skeleton=None)
    if "names" in cannot_hold:
        schema = replace(schema, names=_distinct(schema.names))
    return index.replace(objects=rows.holding(objects), schema=schema)


def _inside(objects: Objects) -> Objects:
    if objects.keypoints is not None:
        objects = objects.replace(
            keypoints=np.where(_keypoints_outside(objects)[..., None], 0, objects.keypoints)
        )
    if objects.corners is not None:
        is_outside = _corners_outside(objects)[:, None, None]
        objects = objects.replace(corners=np.where(is_outside, objects.corners.clip(0, 1), objects.corners))
    return objects
