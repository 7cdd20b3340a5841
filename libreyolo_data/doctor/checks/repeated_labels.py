"""Checks for labels that were written twice: within an image, or for several images."""

import hashlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ...errors import Problem
from ...index_ops.hashes import sweep
from ...structures.geometry import box_areas, intersect
from ...structures.index import Objects
from ...structures.object_kinds import BOXED_KINDS
from ..context import CheckContext, Split
from ..findings import Finding, Severity
from ..registry import CLEAN, check
from .labels import is_sound_box


@check(
    "labels.duplicate_box",
    remedy=f"{CLEAN} removes repeated rows. Where two boxes differ a little, delete one if they show one object.",
)
def duplicate_box(context: CheckContext) -> Iterator[Finding]:
    what = "Pairs of nearly equal boxes of one class"
    for split in context.with_kind(*BOXED_KINDS):
        rows = np.flatnonzero(is_sound_box(context, split))
        count = 0
        is_repeat = np.zeros(len(split.objects), bool)
        for later_rows in _repeated_boxes(split, rows, context.settings.duplicate_box_iou):
            count += len(later_rows)
            is_repeat[later_rows] = True
        if count:
            examples = np.flatnonzero(is_repeat)[: context.settings.max_examples]
            places = split.object_places(examples)
            yield context.counted_finding(Severity.WARNING, what, split.name, places, count)


def _repeated_boxes(split: Split, rows: NDArray[np.int64], least_iou: float) -> Iterator[NDArray[np.int64]]:
    """Yield, some at a time, the later object of each nearly equal pair among the objects at `rows`."""
    objects = split.objects
    # One number stands for an object's image and class together. Each group is sorted from left to right.
    image_rows = split.index.objects.owners[rows]
    groups = (image_rows << 32) | objects.labels[rows].view(np.uint32)
    order = np.lexsort((objects.boxes[rows, 0], groups))
    rows = rows[order]
    groups = groups[order]
    boxes = objects.boxes[rows].astype(np.float64)

    # A box that starts further right than this cannot overlap enough, and so is never compared.
    widths = boxes[:, 2] - boxes[:, 0]
    latest_starts = boxes[:, 0] + widths * (1 - least_iou)

    def may_pair(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.bool_]:
        return (groups[first] == groups[second]) & (boxes[second, 0] <= latest_starts[first])

    for first, second in sweep(len(rows), may_pair):
        overlaps = box_areas(intersect(boxes[first], boxes[second]))
        unions = box_areas(boxes[first]) + box_areas(boxes[second]) - overlaps
        is_same = overlaps > least_iou * unions
        if objects.corners is not None:  # two oriented boxes that cross can have the same upright box
            gaps = _corner_gaps(objects.corners[rows[first]], objects.corners[rows[second]])
            long_sides = (boxes[first, 2:] - boxes[first, :2]).max(axis=1)
            is_same &= gaps <= 2 * (1 - least_iou) * long_sides
        later_rows = np.maximum(rows[first], rows[second])
        yield later_rows[is_same]


def _corner_gaps(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return how far, at most, a corner of `first` lies from the nearest of `second`. Both are (N, 4, 2)."""
    distances = np.abs(first[:, :, None] - second[:, None]).max(axis=3)  # (N, 4, 4)
    return distances.min(axis=2).max(axis=1)


@check(
    "labels.identical_files",
    remedy="Check whether one label file was copied by mistake, and label those images again if so.",
)
def identical_files(context: CheckContext) -> Iterator[Finding]:
    what = "Images whose labels are the same as several others'"
    least = context.settings.identical_label_files
    for split in context.with_kind(*BOXED_KINDS):
        index = split.index
        rows = []
        for candidates in _images_by_boxes(split):
            if len(candidates) < least:
                continue
            for group in _images_by_shapes(split, candidates):
                if len(group) >= least:
                    rows += group
        if rows:
            places = (Problem(index.label_files[row], None, "", image=index.images.name(row)) for row in rows)
            yield context.counted_finding(Severity.WARNING, what, split.name, places, len(rows))


def _images_by_boxes(split: Split) -> list[list[int]]:
    """Return the rows of the images that have objects, grouped by their exact boxes and classes."""
    table = np.column_stack([split.objects.boxes.view(np.int32), split.objects.labels])  # (N, 5)
    data = table.tobytes()
    bytes_per_object = table.shape[1] * table.itemsize
    offsets = (split.index.objects.offsets * bytes_per_object).tolist()
    groups: dict[bytes, list[int]] = {}
    for row in np.flatnonzero(split.index.objects.counts).tolist():
        labels = data[offsets[row] : offsets[row + 1]]
        groups.setdefault(labels, []).append(row)
    return list(groups.values())


def _images_by_shapes(split: Split, rows: list[int]) -> list[list[int]]:
    """Return the images at `rows`, grouped by all that their objects have besides a box."""
    groups: dict[bytes, list[int]] = {}
    for row in rows:
        groups.setdefault(_digest_of_shapes(split.index.objects[row]), []).append(row)
    return list(groups.values())


def _digest_of_shapes(objects: Objects) -> bytes:
    digest = hashlib.sha1()
    for column in (objects.corners, objects.keypoints, objects.mask_values):
        if column is not None:
            digest.update(column.tobytes())
    if objects.outlines is not None:
        digest.update(objects.outlines.values.points.values.tobytes())
    if objects.rles is not None:
        digest.update(" ".join(objects.rles).encode())
    if objects.mask_files is not None:
        for row, path in enumerate(objects.mask_files.paths):
            if path:
                digest.update(objects.mask_files.read(row))
    return digest.digest()
