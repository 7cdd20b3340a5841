"""Objects that were given in pixels of an image whose size was unknown, once that size is known.

Whatever reads coordinates from an index with `unmeasured` samples goes through here. Tools that need the whole
dataset call `formats.records.measuring.measured` first.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import LabelError
from ..io.images import Size
from ..structures.columns import Ragged
from ..structures.index import NOMINAL_SIDE, Index, Objects, trainable
from ..structures.outlines import all_points, with_points
from ..structures.validity import clipped, faults
from .map_codecs import Note

# These are common and lose no object, so one note stands for all.
_COMMON_NOTES = {
    "labels.overhang": "some objects reach past the edge of their image; the doctor lists them",
    "keypoints.outside": "some keypoints lie outside their image, and are hidden; the doctor lists them",
}
NOTE_KINDS = (*_COMMON_NOTES, "labels.degenerate_box")


def divided(objects: Objects, divisors: NDArray[Any]) -> Objects:
    """Return N objects with each one's x and y divided by its own pair of (N, 2) `divisors`."""
    pairs = divisors.astype(np.float32)
    changed: dict[str, Any] = {"boxes": (objects.boxes.reshape(-1, 2, 2) / pairs[:, None]).reshape(-1, 4)}
    if objects.corners is not None:
        changed["corners"] = objects.corners / pairs[:, None]
    if objects.keypoints is not None:
        changed["keypoints"] = objects.keypoints.copy()
        changed["keypoints"][..., :2] /= pairs[:, None]
    if objects.outlines is not None:
        points = objects.outlines.values.points
        point_pairs = np.repeat(pairs, all_points(objects.outlines).counts, axis=0)
        changed["outlines"] = with_points(objects.outlines, points.holding(points.values / point_pairs))
    return objects.replace(**changed)


def scaled(objects: Ragged[Objects], sizes: NDArray[Any], unmeasured: NDArray[np.bool_]) -> Ragged[Objects]:
    """Return the objects of n samples as fractions of their images' (n, 2) `sizes`. Nothing is clipped."""
    divisors = np.where(unmeasured[:, None], sizes / NOMINAL_SIDE, 1)
    return objects.holding(divided(objects.values, np.repeat(divisors, objects.counts, axis=0)))


def training_objects(index: Index, rows: NDArray[np.int64], sizes: NDArray[Any]) -> Ragged[Objects]:
    """Return the training objects of the (n,) `rows`, as fractions of their images' (n, 2) `sizes`."""
    objects = trainable(index.objects.take(rows))
    if index.unmeasured is None:
        return objects
    return clipped(scaled(objects, sizes, index.unmeasured[rows]))


def _scaled_sample(objects: Objects, size: Size) -> Objects:
    return divided(objects, np.full((len(objects), 2), size) / NOMINAL_SIDE)


def fitted(objects: Objects, size: Size) -> Objects:
    """Return the objects of one unmeasured sample as fractions of its `size`, and clipped to that."""
    return clipped(Ragged(_scaled_sample(objects, size), np.array([0, len(objects)]))).values


def objects_of(index: Index, row: int, size: Size) -> Objects:
    """Return all objects of one sample, as fractions of its image's `size`."""
    objects = index.objects[row]
    return fitted(objects, size) if index.is_unmeasured(row) else objects


def notes_of_objects(index: Index, row: int, size: Size) -> tuple[Note, ...]:
    """Return what `fitted` changes in an unmeasured sample. Raises if one of its objects is malformed."""
    objects = index.objects[row]
    # Boxes enclose corners and outlines. They were clipped at the left and the top when the dataset was made.
    if objects.keypoints is None and (objects.boxes[:, 2:] * NOMINAL_SIDE <= size).all():
        return ()
    notes = []
    for marks, kind, cause, fatal in faults(_scaled_sample(objects, size)):
        for number in np.flatnonzero(marks).tolist():
            where = f"object {number + 1} of {index.images.name(row)}, which is {size[0]}x{size[1]}"
            in_full = f"{index.label_files[row]}: {cause} ({where})"
            if fatal:
                raise LabelError(in_full, kind)
            notes.append(Note(kind, _COMMON_NOTES.get(kind, in_full)))
    return tuple(dict.fromkeys(notes))
