"""Checks of polygons, keypoints and oriented boxes."""

from collections.abc import Iterator

import numpy as np

from ...curate.hashes import sweep
from ...formats.common.skeleton import mirror_by_name
from ...structures.geometry import Polygons, is_flat, polygon_areas, quads_as_polygons, successors
from ...structures.object_kinds import ORIENTED_BOXES
from ...structures.rectangles import fit_rectangles
from ..context import Exam, Split
from ..registry import check, check_problems
from ..report import Finding, Severity

_RINGS_AT_ONCE = 20_000
_CLEAR = 1e-7  # of the image: a crossing nearer than this to an end point is a touch

check_problems("labels.unread", "Shapes under keys that are not read")
check_problems("labels.box_off_mask", "Boxes that do not fit their own segmentation")
check_problems("labels.box_as_mask", "Label files whose boxes stand in for masks")
check_problems("keypoints.count", "Rows whose number of keypoints is not that of `kpt_shape`")
check_problems("keypoints.visibility", "Objects with a visibility other than 0, 1 or 2")
check_problems("keypoints.outside", "Objects with a labelled keypoint outside the image")


def _rings(exam: Exam) -> Iterator[tuple[Split, Polygons, np.ndarray]]:
    """Yield the polygons of each split that has any, and the object of each."""
    for split in exam.splits.values():
        objects = split.index.objects.values
        if objects.outlines is not None:
            yield split, objects.outlines.values.points, objects.outlines.owners
        elif objects.corners is not None:
            yield split, quads_as_polygons(objects.corners), np.arange(len(objects))


def _any_ring(split: Split, marks: np.ndarray, owners: np.ndarray) -> np.ndarray:
    return np.bincount(owners[marks], minlength=len(split.index.objects.values)) > 0


@check("polygons.degenerate")
def degenerate(exam: Exam) -> Iterator[Finding]:
    for split, polygons, owners in _rings(exam):
        yield from exam.of_objects(
            split,
            _any_ring(split, is_flat(polygons), owners),
            Severity.WARNING,
            "Objects with a polygon that has no area",
        )


@check("polygons.self_crossing")
def self_crossing(exam: Exam) -> Iterator[Finding]:
    for split, polygons, owners in _rings(exam):
        chunks = np.array_split(np.arange(len(polygons)), len(polygons) // _RINGS_AT_ONCE + 1)
        marks = np.concatenate([_crosses_itself(polygons.take(chunk)) for chunk in chunks])
        yield from exam.of_objects(
            split, _any_ring(split, marks, owners), Severity.WARNING, "Objects whose outline crosses itself"
        )


def _crosses_itself(polygons: Polygons) -> np.ndarray:
    """Compare only the edges of a ring that overlap from left to right."""
    starts = polygons.values.astype(np.float64) @ [1, 1j]
    ends, rings = starts[successors(polygons)], polygons.owners
    order = np.lexsort((np.minimum(starts.real, ends.real), rings))
    starts, ends, marks = starts[order], ends[order], np.zeros(len(polygons), bool)
    left, right = np.minimum(starts.real, ends.real), np.maximum(starts.real, ends.real)

    def parts(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        along = (ends[a] - starts[a]).conj()
        one, other = ((along * (points[b] - starts[a])).imag for points in (starts, ends))
        return (one * other < 0) & (np.minimum(np.abs(one), np.abs(other)) > _CLEAR * np.abs(along))

    for a, b in sweep(len(starts), lambda a, b: (rings[a] == rings[b]) & (left[b] < right[a])):
        marks[rings[a[parts(a, b) & parts(b, a)]]] = True
    return marks


@check("obb.not_rectangle", decodes=True)
def not_rectangle(exam: Exam) -> Iterator[Finding]:
    for split in exam.with_kind(ORIENTED_BOXES):
        assert split.index.objects.values.corners is not None
        corners = split.index.objects.values.corners * split.image_sizes[:, None]
        marks = (
            polygon_areas(quads_as_polygons(corners))
            < exam.settings.rectangle_fill * fit_rectangles(corners)[:, 2:4].prod(axis=1) - 1e-6
        )
        yield from exam.of_objects(
            split, marks, Severity.WARNING, "Oriented boxes that are far from rectangles"
        )


@check("keypoints.unlabelled")
def unlabelled(exam: Exam) -> Iterator[Finding]:
    for split in exam.splits.values():
        if (points := split.index.objects.values.keypoints) is not None:
            yield from exam.of_objects(
                split, points[..., 2].sum(axis=1) == 0, Severity.INFO, "Objects with no labelled keypoint"
            )


@check("keypoints.flip_idx")
def flip_idx(exam: Exam) -> Iterator[Finding]:
    skeleton = next((split.index.schema.skeleton for split in exam.splits.values()), None)
    if skeleton is None:
        return
    given, by_name = skeleton.flip_idx, mirror_by_name(skeleton.names or ())
    if given is None:
        yield exam.finding(Severity.INFO, "There is no `flip_idx`, so images are never mirrored.", None)
    elif [given[point] for point in given] != list(range(skeleton.count)):
        yield exam.finding(
            Severity.ERROR, "Mirroring twice by `flip_idx` does not give the points back.", None
        )
    elif by_name not in (None, given):
        yield exam.finding(
            Severity.WARNING, f"By the keypoints' names, `flip_idx` should be {list(by_name or ())}.", None
        )
