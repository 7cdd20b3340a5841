"""How two sets of labels for the same images differ."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..structures.columns import Ragged, Rows, ranges
from ..structures.geometry import box_areas, intersect
from ..structures.index import Index, Objects
from ..structures.outlines import all_points

SAME_PLACE = 2e-5  # of the image; formats round coordinates by less
_MOVED_IOU = 0.25  # two boxes of one class that overlap less are two objects
_RELABELLED_IOU = 0.5  # and so are two of different classes


class Differences(NamedTuple):
    """Positions among an index's objects."""

    removed: Rows  # (R,) of the earlier labels
    added: Rows  # (A,) of the later ones
    moved: Rows  # (M, 2) earlier and later: the class is the same, and the shape or a flag is not
    relabelled: Rows  # (L, 2)
    images: NDArray[np.bool_]  # (P,) which pairs of samples differ at all


def differences(
    index: Index, pairs: Rows, is_compared: NDArray[np.bool_], tolerances: NDArray[np.float64]
) -> Differences:
    """Compare the objects of (P, 2) earlier and later samples.

    Args:
        is_compared: (P, classes) the classes that count.
        tolerances: (P,) how far a point may move, as a fraction of the image, and still be the same.
    """
    objects = index.objects.values
    before, after = (_positions(index, rows, is_compared) for rows in pairs.T)

    # Most images have the same objects in the same order, which needs no matching.
    is_as_long = before.counts == after.counts
    in_order = np.column_stack([side.values[is_as_long[side.owners]] for side in (before, after)])
    owners = before.owners[is_as_long[before.owners]]
    is_suspect = ~is_as_long
    is_suspect[owners[~_are_same(objects, in_order, tolerances[owners])]] = True

    suspects = np.flatnonzero(is_suspect)
    matches = [_matched(index, before[pair], after[pair]) for pair in suspects.tolist()]
    owners = np.repeat(suspects, [len(own) for own in matches])
    matched = np.array([match for own in matches for match in own], np.int64).reshape(-1, 2)
    is_changed = ~_are_same(objects, matched, tolerances[owners])
    is_relabelled = objects.labels[matched[:, 0]] != objects.labels[matched[:, 1]]

    match_counts = np.bincount(owners, minlength=len(pairs))
    images = is_suspect & (np.maximum(before.counts, after.counts) > match_counts)
    images[owners[is_changed]] = True
    return Differences(
        removed=np.setdiff1d(before.take(suspects).values, matched[:, 0]),
        added=np.setdiff1d(after.take(suspects).values, matched[:, 1]),
        moved=matched[is_changed & ~is_relabelled],
        relabelled=matched[is_relabelled],
        images=images,
    )


def _positions(index: Index, rows: Rows, is_compared: NDArray[np.bool_]) -> Ragged[Rows]:
    """Return, for each of the (P,) samples, the positions of its objects that are compared."""
    own = index.objects.holding(np.arange(len(index.objects.values))).take(rows)
    return own.filter(is_compared[own.owners, index.objects.values.labels[own.values]])


def _matched(index: Index, before: Rows, after: Rows) -> list[tuple[int, int]]:
    """Pair the earlier and later objects of one image, those that overlap most first."""
    if index.schema.kind.is_whole_image:
        return list(zip(before.tolist(), after.tolist()))
    objects = index.objects.values
    boxes, new_boxes = objects.boxes[before, None], objects.boxes[None, after]
    shared = box_areas(intersect(boxes, new_boxes))
    ious = shared / np.maximum(box_areas(boxes) + box_areas(new_boxes) - shared, np.finfo(np.float32).tiny)
    is_same_class = objects.labels[before, None] == objects.labels[after]
    firsts, seconds = np.nonzero(ious >= np.where(is_same_class, _MOVED_IOU, _RELABELLED_IOU))
    merits = ious[firsts, seconds] + _MOVED_IOU * is_same_class[firsts, seconds]
    order = np.argsort(-merits, kind="stable")

    matches = []
    taken: set[int] = set()
    for match in zip(before[firsts[order]].tolist(), after[seconds[order]].tolist()):
        if taken.isdisjoint(match):
            taken.update(match)
            matches.append(match)
    return matches


def _are_same(objects: Objects, pairs: Rows, tolerances: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return which of the (P, 2) objects have one class, shape and set of flags."""
    first, second = pairs.T
    is_same = np.ones(len(pairs), bool)
    for column in (objects.labels, objects.crowds, objects.difficult):
        if column is not None:
            is_same &= column[first] == column[second]
    for points in (objects.boxes, objects.corners, objects.keypoints):
        if points is not None:
            moves = np.abs(points[first] - points[second])
            is_same &= moves.max(axis=tuple(range(1, moves.ndim))) <= tolerances
    if objects.outlines is not None:
        outlines = all_points(objects.outlines)
        is_same &= outlines.counts[first] == outlines.counts[second]
        counts = outlines.counts[first] * is_same
        one, other = (outlines.values[ranges(outlines.offsets[side], counts)] for side in (first, second))
        owners = np.repeat(np.arange(len(pairs)), counts)
        is_same[owners[np.abs(one - other).max(axis=1) > tolerances[owners]]] = False
    if objects.attributes is not None:  # most formats have none, so a later label without any says nothing
        for pair in np.flatnonzero(is_same & objects.attributes.filled[second]).tolist():
            is_same[pair] = objects.attributes[first[pair]] == objects.attributes[second[pair]]
    if objects.rles is not None or objects.mask_files is not None:
        for pair in np.flatnonzero(is_same).tolist():
            is_same[pair] = pixel_mask(objects, first[pair]) == pixel_mask(objects, second[pair])
    return is_same


def pixel_mask(objects: Objects, row: int) -> tuple[str, bytes, int]:
    """Return an object's mask as it is stored, if that is as pixels: run lengths, or a file and a value in it."""
    files = objects.mask_files
    return (
        "" if objects.rles is None else objects.rles[row],
        files.read(row) if files is not None and files.paths[row] else b"",
        0 if objects.mask_values is None else int(objects.mask_values[row]),
    )
