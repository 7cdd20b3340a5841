"""The columns of all records' objects, and the records whose numbers cannot be right."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...config.description import numbered_names
from ...errors import ConfigError, LabelError, Problem
from ...structures.columns import Ragged, Strings, to_offsets
from ...structures.geometry import enclosing_boxes, extents
from ...structures.index import Objects
from ...structures.outlines import Rings, all_points
from ...structures.rectangles import rectangle_corners
from ..labels.boxes import LARGEST_NORMALIZED, to_xyxy
from .collecting import Collected
from .shapes import SHAPES_OF_TASK, UNSTATED

_USUAL_SHARE = 0.2  # of all objects; so many faults are no slips
_LEAST_USUAL = 5

MAX_UNNAMED_CLASSES = 100_000
_MOST_RADIANS = 2 * np.pi + 1e-2


class Refusals:
    """The first fault of each sample that has a malformed object."""

    def __init__(self, found: Collected) -> None:
        self.problems: dict[int, Problem] = {}
        self._positions = found.positions
        self._is_normalized = found.options.normalized
        self._owners = np.repeat(np.arange(len(found.counts)), found.counts)

    def add(
        self, marks: NDArray[np.bool_] | np.bool_, cause: str, values: Any = None, kind: str = "labels.syntax"
    ) -> None:
        """Refuse the samples of the objects that have (N,) `marks`. `cause` may show one of their `values`."""
        for at in np.flatnonzero(marks).tolist():
            row = int(self._owners[at])
            if row in self.problems:
                continue
            value = None if values is None else values[at]
            if isinstance(value, np.ndarray):
                value = value.astype(float).round(3).tolist()
            place = f"record {self._positions[row]}"
            self.problems[row] = Problem(place, None, cause.format(value), kind, True, place)

    def raise_if_usual(self, marks: NDArray[np.bool_]) -> None:
        """Raise if many objects were refused alike. Skipping them would keep others that only happen to pass."""
        count = np.count_nonzero(marks)
        if not count:
            return
        record_count = len(np.unique(self._owners[marks]))
        labelled_count = np.count_nonzero(np.bincount(self._owners))
        is_most = labelled_count > 1 and (2 * count >= len(marks) or 2 * record_count > labelled_count)
        if is_most or count >= max(_LEAST_USUAL, _USUAL_SHARE * len(marks)):
            first = self.problems[int(self._owners[marks.argmax()])]
            raise LabelError(f"{first}. {count:,} of {len(marks):,} objects are like that.", first.kind)

    def check_corners(self, field: str, boxes: NDArray[np.float32]) -> None:
        """Refuse those of the (N, 4) `boxes` that are not x1, y1, x2, y2."""
        self.add(~np.isfinite(boxes).all(axis=1), f"`{field}` has {{}}, which is not finite", boxes)
        is_inverted = (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])
        advice = 'If the numbers are x, y, width and height, pass box_format="xywh" or "cxcywh"'
        self.add(
            is_inverted, f"`{field}` has {{}} as x1, y1, x2, y2, which ends before it starts. {advice}", boxes
        )
        self.raise_if_usual(is_inverted)

    def check_units(self, field: str, reaches: NDArray[np.float32]) -> None:
        """Refuse fractions that are given as pixels, and the reverse, by each object's (N,) largest coordinate."""
        is_far = reaches > LARGEST_NORMALIZED
        has_pixels = (np.bincount(self._owners, is_far, len(self._positions)) > 0)[self._owners]
        if self._is_normalized:
            self.add(reaches > 2, f"`{field}` reaches {{:g}}, but normalized=True means 0 to 1", reaches)
            self.raise_if_usual(reaches > 2)
            return
        advice = "Give pixels, or pass normalized=True"
        is_fraction = ~has_pixels & (reaches > 0)
        self.add(is_fraction, f"`{field}` seems to hold fractions of the image. {advice}")
        self.raise_if_usual(is_fraction)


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


def to_objects(found: Collected, names: tuple[str, ...], refusals: Refusals) -> Objects:
    """Return all objects in the records' own coordinates, and add the malformed ones to `refusals`."""
    objects = Objects(_class_ids(found, names, refusals), _floats(found.boxes, 4))
    if "crowds" in found.columns and (crowds := column(found, "crowds").astype(bool)).any():
        objects = objects.replace(crowds=crowds, ignored=None if found.options.crowds else crowds)
    if found.task == "panoptic":
        return objects.replace(ids=column(found, "segment_ids"))
    if found.task not in SHAPES_OF_TASK:
        return objects

    field = found.keys.get("boxes") or found.keys.get("xywhr", "boxes")
    with np.errstate(all="ignore"):  # what is not finite is refused
        if found.task == "obb":
            corners = _corners(found, refusals)
            objects = objects.replace(boxes=enclosing_boxes(corners), corners=corners)
        else:
            _to_xyxy(objects.boxes, found.options.box_format)
        refusals.check_corners(field, objects.boxes)
        if found.task in ("segment", "painted"):
            objects = _with_outlines(objects, found, refusals)
            field = "polygons"
    refusals.check_units(field, objects.boxes[:, 2:].max(axis=1))
    if found.task == "pose":
        objects = objects.replace(keypoints=_keypoints(found, refusals))
    return objects


def _floats(packed: bytearray, *row_shape: int) -> NDArray[np.float32]:
    return np.frombuffer(packed, np.float32).reshape(-1, *row_shape)


def _class_ids(found: Collected, names: tuple[str, ...], refusals: Refusals) -> NDArray[np.int32]:
    """Return each object's class id; -1 for one that is refused."""
    id_of: dict[int | str, int] = {name: number for number, name in reversed(list(enumerate(names)))}
    id_of |= {number: number for number in range(len(names))}
    id_of |= dict.fromkeys(set(found.labels) - id_of.keys(), -1)
    ids = np.fromiter(map(id_of.__getitem__, found.labels), np.int32, len(found.labels))
    cause = f"`labels` has {{!r}}, which is neither in `names` nor an id from 0 to {len(names) - 1}"
    refusals.add(ids < 0, cause, found.labels, "labels.class_out_of_range")
    return ids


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


def _to_xyxy(boxes: NDArray[np.float32], box_format: str | None) -> None:
    """Change those of the (N, 4) `boxes` that the records state."""
    if box_format in ("xywh", "cxcywh"):
        np.copyto(boxes, to_xyxy(boxes, box_format), where=boxes[:, :1] != UNSTATED)


def _corners(found: Collected, refusals: Refusals) -> NDArray[np.float32]:
    """Return the (N, 4, 2) corners of oriented boxes."""
    rows = _floats(found.points, 8)
    is_xywhr = rows[:, -1] == UNSTATED
    xywhr = rows[:, :5]
    field = found.keys.get("xywhr") or found.keys.get("boxes")
    if found.options.normalized:
        refusals.add(
            is_xywhr, f"`{field}` has angles, which mean nothing in fractions of an image; give corners"
        )
    is_degrees = is_xywhr & (np.abs(xywhr[:, 4]) > _MOST_RADIANS)
    refusals.add(
        is_degrees,
        f"`{field}` has {{}} as xywhr, whose angle must be radians, and seems to be degrees",
        xywhr,
    )
    refusals.raise_if_usual(is_degrees)
    refusals.add(
        is_xywhr & (xywhr[:, 2:4] < 0).any(axis=1),
        f"`{field}` has {{}} as xywhr, with a negative side",
        xywhr,
    )
    corners = rows.reshape(-1, 4, 2)
    corners[is_xywhr] = rectangle_corners(xywhr[is_xywhr])
    return corners


def _keypoints(found: Collected, refusals: Refusals) -> NDArray[np.float32]:
    """Return (N, K, 3) keypoints. Without a visibility, a point is visible unless it is NaN or (0, 0)."""
    keypoints = _floats(found.points, keypoint_count(found), 3)
    x, y, visibility = keypoints.transpose(2, 0, 1)
    is_placed = ((x != 0) | (y != 0)) & ~np.isnan(x) & ~np.isnan(y)
    np.copyto(visibility, is_placed * np.float32(2), where=visibility == UNSTATED)
    is_known = (visibility == 0) | (visibility == 1) | (visibility == 2)
    cause = "`keypoints` has a visibility other than 0 (not labelled), 1 (hidden) or 2 (visible)"
    refusals.add(~is_known.all(axis=1), cause)
    keypoints[visibility == 0] = 0
    refusals.add(
        ~np.isfinite(keypoints).all(axis=(1, 2)), "`keypoints` has a labelled point that is not finite"
    )
    refusals.check_units("keypoints", np.maximum(x, y).max(axis=1))
    return keypoints


def _with_outlines(objects: Objects, found: Collected, refusals: Refusals) -> Objects:
    """Add polygons and masks. A box is widened to hold its mask, and refused if it lies elsewhere."""
    points = Ragged(_floats(found.points, 2), to_offsets(found.point_counts))
    outlines = Ragged(Rings(points, np.zeros(len(points), bool)), to_offsets(found.ring_counts))
    drawn = extents(all_points(outlines))
    refusals.add(~np.isfinite(drawn).all(axis=1), "`polygons` has a point that is not finite")
    is_mask = outlines.counts == 0
    drawn[is_mask] = _floats(found.mask_boxes, 4)
    rles = np.full(len(objects), "", object)
    rles[is_mask] = found.rles

    own = objects.boxes
    sides = drawn[:, 2:] - drawn[:, :2]
    is_compared = (own[:, 0] != UNSTATED) & sides.all(axis=1)
    slack = sides / 2 + (0.01 if found.options.normalized else 2)
    is_near = ((own[:, :2] <= drawn[:, :2] + slack) & (own[:, 2:] >= drawn[:, 2:] - slack)).all(axis=1)
    cause = (
        "`boxes` has {} as x1, y1, x2, y2, which is not where its mask is. Check box_format, or leave it out"
    )
    refusals.add(is_compared & ~is_near, cause, own)
    refusals.raise_if_usual(is_compared & ~is_near)
    widened = np.hstack([np.minimum(own, drawn)[:, :2], np.maximum(own, drawn)[:, 2:]])
    boxes = np.where(is_compared[:, None], widened, drawn)
    return objects.replace(boxes=boxes, outlines=outlines, rles=Strings(rles) if found.rles else None)
