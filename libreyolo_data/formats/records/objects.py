"""The columns of all records' objects, and what only shows in those."""

import numpy as np
from numpy.typing import NDArray

from ...config.description import numbered_names
from ...errors import ConfigError, LabelError, Problem
from ...structures.columns import Ragged, Strings, to_offsets
from ...structures.index import Objects
from ...structures.outlines import Outlines, Rings
from .collecting import Collected

MAX_UNNAMED_CLASSES = 100_000
_MOST_FRACTION = 1.5  # a record whose boxes all end before this holds fractions, some of which may overhang
_INVERTED_SHARE = 0.2  # of all boxes; so many are no slips
_LEAST_INVERTED = 5


def class_names(found: Collected) -> tuple[str, ...]:
    """Return the given names, or else the labels in sorted order, or else names for their ids."""
    given = found.options.class_names()
    if given is not None:
        return given
    labels = set(found.labels)
    names = sorted(label for label in labels if isinstance(label, str))
    ids = [label for label in labels if isinstance(label, int)]
    if names and ids:
        raise ConfigError(f"`labels` has both names, such as {names[0]!r}, and ids. Pass names=[...].")
    count = max((each for each in ids if each < MAX_UNNAMED_CLASSES), default=-1) + 1
    return tuple(names) or numbered_names(count)


def to_objects(found: Collected, names: tuple[str, ...]) -> Objects:
    """Return all objects in the records' own coordinates. One of an unknown class has the label -1."""
    id_of: dict[int | str, int] = {name: number for number, name in reversed(list(enumerate(names)))}
    id_of |= {number: number for number in range(len(names))}
    id_of |= dict.fromkeys(set(found.labels) - id_of.keys(), -1)
    labels = np.fromiter(map(id_of.__getitem__, found.labels), np.int32, len(found.labels))
    objects = Objects(labels, np.frombuffer(found.boxes, np.float32).reshape(-1, 4))
    if "crowds" in found.columns and (crowds := column(found, "crowds").astype(bool)).any():
        objects = objects.replace(crowds=crowds, ignored=None if found.options.crowds else crowds)
    if found.task == "panoptic":
        return objects.replace(ids=column(found, "segment_ids"))
    if found.task == "obb":
        return objects.replace(corners=_joined([shapes.corners for shapes in found.shapes], (4, 2)))
    if found.task == "pose":
        keypoints = _joined([shapes.keypoints for shapes in found.shapes], (keypoint_count(found), 3))
        return objects.replace(keypoints=keypoints)
    if found.task in ("segment", "painted"):
        rles = Strings(rle for each in found.shapes for rle in each.rles or [""] * len(each.polygons or ()))
        return objects.replace(outlines=_outlines(found), rles=rles if rles.filled.any() else None)
    return objects


def keypoint_count(found: Collected) -> int:
    """Return the number of keypoints of each object."""
    given = (found.options.flip_idx, found.options.keypoint_names)
    count = found.keypoint_count or max(0 if values is None else len(values) for values in given)
    if not count:
        raise ConfigError("No record has `keypoints`. To say how many there are, pass flip_idx=[...].")
    return count


def column(found: Collected, field: str) -> NDArray[np.int64]:
    """Return a field's (N,) values, with zeros for the objects of records that lack it."""
    values = np.zeros(len(found.labels), np.int64)
    for start, some in found.columns.get(field, {}).items():
        values[start : start + len(some)] = some
    return values


def _joined(parts: list[NDArray[np.float32] | None], row_shape: tuple[int, ...]) -> NDArray[np.float32]:
    return np.concatenate([np.zeros((0, *row_shape), np.float32), *(p for p in parts if p is not None)])


def _outlines(found: Collected) -> Outlines:
    of_objects = [rings for each in found.shapes for rings in each.polygons or [[]] * len(each.rles or ())]
    rings = [ring for own in of_objects for ring in own]
    points = Ragged(_joined([*rings], (2,)), to_offsets([len(ring) for ring in rings]))
    return Ragged(Rings(points, np.zeros(len(rings), bool)), to_offsets([len(own) for own in of_objects]))


def refusals(found: Collected, objects: Ragged[Objects], names: tuple[str, ...]) -> dict[int, Problem]:
    """Return the first fault of each sample that has a malformed object, with its field."""
    problems: dict[int, Problem] = {}
    owners = objects.owners
    boxes = objects.values.boxes
    field = "polygons` or `masks" if found.task in ("segment", "painted") else "boxes"

    def refuse(marks: NDArray[np.bool_], cause: str, kind: str = "labels.syntax") -> None:
        for at in np.flatnonzero(marks).tolist():
            row = int(owners[at])
            if row not in problems:
                place = f"record {found.positions[row]}"
                text = cause.format(label=found.labels[at], box=boxes[at].astype(float).round(3).tolist())
                problems[row] = Problem(place, None, text, kind, True, place)

    cause = f"`labels` has {{label!r}}, which is neither in `names` nor an id from 0 to {len(names) - 1}"
    refuse(objects.values.labels < 0, cause, "labels.class_out_of_range")
    if found.task in ("classify", "panoptic"):
        return problems
    refuse(~np.isfinite(boxes).all(axis=1), "`boxes` has {box}, which is not finite")

    is_inverted = (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])
    advice = 'If the numbers are x, y, width and height, pass box_format="xywh" or "cxcywh"'
    refuse(is_inverted, f"`boxes` has {{box}} as x1, y1, x2, y2, which ends before it starts. {advice}")
    # Skipping these would keep just those boxes that happen to look like corners, and are as wrong.
    if is_inverted.sum() >= max(_LEAST_INVERTED, _INVERTED_SHARE * len(boxes)):
        first = problems[int(owners[is_inverted.argmax()])]
        raise LabelError(f"{first}. {is_inverted.sum():,} of {len(boxes):,} boxes are like that.")

    ends = np.maximum(boxes[:, 2], boxes[:, 3])
    if found.options.normalized:
        refuse(ends > 2, f"`{field}` has {{box}}, but normalized=True means numbers from 0 to 1")
    else:
        has_pixels = np.bincount(owners, ends >= _MOST_FRACTION, len(objects)) > 0
        cause = f"`{field}` has {{box}}, which seems to be fractions of the image. Give pixels, or pass normalized=True"
        refuse(~has_pixels[owners] & (ends > 0), cause)
        if objects.values.keypoints is not None:
            reach = objects.values.keypoints[..., :2].max(axis=(1, 2))
            is_in_pixels = np.bincount(owners, reach >= _MOST_FRACTION, len(objects)) > 0
            refuse(~is_in_pixels[owners] & (reach % 1 > 0), "`keypoints` seem to be fractions. Give pixels")
    return problems
