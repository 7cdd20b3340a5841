"""Checks of objects' rows and boxes."""

from collections.abc import Iterator

import numpy as np

from ...curate.hashes import sweep
from ...errors import Problem
from ...formats.accounting.leftovers import lack_of_objects
from ...structures.geometry import box_areas, intersect
from ...structures.object_kinds import BOXED_KINDS, BOXES
from ..context import Exam, Split
from ..registry import check, check_problems
from ..report import Finding, Severity

check_problems("labels.syntax", "Rows or files that cannot be read")
check_problems("labels.class_out_of_range", "Objects of a class that has no name")
check_problems("labels.zero_based", "VOC boxes with a coordinate of 0")
check_problems("labels.empty_xml", "VOC files with nothing in them")
check_problems("labels.size_mismatch", "Label files that record another size than their image has")
check_problems("labels.inclusive_box", "Boxes that were one pixel short of their mask", Severity.INFO)


@check("labels.no_objects")
def no_objects(exam: Exam) -> Iterator[Finding]:
    for split in exam.splits.values():
        if exam.config and (lack := lack_of_objects(split.index, split.name)):
            yield exam.finding(Severity.ERROR, f"The split does not open: {lack}.", split.name)


def _in_range(exam: Exam, split: Split) -> np.ndarray:
    return (np.abs(split.xywh - 0.5) <= 0.5 + exam.settings.coord_tolerance).all(axis=1)


def _has_area(split: Split) -> np.ndarray:
    return (split.xywh[:, 2] > 0) & (split.xywh[:, 3] > 0)


@check("labels.polygon_line")
def polygon_line(exam: Exam) -> Iterator[Finding]:
    for split in exam.with_kind(BOXES):
        if (marks := split.index.objects.values.from_polygon) is not None:
            yield from exam.of_objects(
                split, marks, Severity.INFO, "Polygon rows, whose extent is used as the box"
            )


@check("labels.coords_out_of_range")
def coords_out_of_range(exam: Exam) -> Iterator[Finding]:
    for split in exam.with_kind(*BOXED_KINDS):
        index, in_range = split.index, _in_range(exam, split)
        # The reader refuses more than a box can show: a stray keypoint, or a single corner.
        refused = {(p.file, p.line): p for p in split.problems if p.kind == "labels.coords_out_of_range"}
        places = {
            (p.file, p.line or p.cause): p for p in index.object_problems(np.flatnonzero(~in_range), "", "")
        } | refused
        if places:
            message = f"Objects with a centre or size outside 0..1, perhaps in pixels: {len(places):,}."
            yield exam.finding(Severity.ERROR, message, split.name, places.values(), len(places))
        spills = (np.abs(index.objects.values.boxes - 0.5) > 0.5 + exam.settings.box_spill_tolerance).any(
            axis=1
        )
        yield from exam.of_objects(
            split, spills & in_range, Severity.WARNING, "Objects that reach past the edge of the image"
        )


@check("labels.degenerate_box")
def degenerate_box(exam: Exam) -> Iterator[Finding]:
    for split in exam.with_kind(*BOXED_KINDS):
        yield from exam.of_objects(
            split, ~_has_area(split), Severity.ERROR, "Boxes with a width or height of 0 or less"
        )


def _proportions(split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Return each box's sides as shares of its image's longer side, and whether that image's shape is known."""
    is_known = split.image_sizes[:, 0] > 0
    sizes = np.where(is_known[:, None], split.image_sizes, 1)
    return split.xywh[:, 2:] * sizes / np.maximum(sizes[:, :1], sizes[:, 1:]), is_known


@check("labels.tiny_object")
def tiny_object(exam: Exam) -> Iterator[Finding]:
    imgsz, least = exam.settings.imgsz, exam.settings.tiny_box_px
    for split in exam.with_kind(*BOXED_KINDS):
        marks = (
            (_proportions(split)[0].min(axis=1) * imgsz < least) & _has_area(split) & _in_range(exam, split)
        )
        yield from exam.of_objects(
            split,
            marks,
            Severity.WARNING,
            f"Boxes under {least:g} px at imgsz {imgsz}",
            imgsz=imgsz,
            threshold_px=least,
        )


@check("labels.huge_box")
def huge_box(exam: Exam) -> Iterator[Finding]:
    for split in exam.with_kind(*BOXED_KINDS):
        marks = (split.xywh[:, 2] * split.xywh[:, 3] > exam.settings.huge_box_area) & _in_range(exam, split)
        yield from exam.of_objects(
            split,
            marks,
            Severity.WARNING,
            f"Boxes that cover over {exam.settings.huge_box_area:.0%} of their image",
        )


@check("labels.extreme_aspect")
def extreme_aspect(exam: Exam) -> Iterator[Finding]:
    for split in exam.with_kind(*BOXED_KINDS):
        sides, is_known = _proportions(split)
        marks = sides.max(axis=1) > sides.min(axis=1) * exam.settings.extreme_box_aspect * (2 - is_known)
        yield from exam.of_objects(
            split,
            marks & _has_area(split) & _in_range(exam, split),
            Severity.WARNING,
            "Boxes that are extremely thin",
        )


@check("labels.duplicate_box")
def duplicate_box(exam: Exam) -> Iterator[Finding]:
    for split in exam.with_kind(*BOXED_KINDS):
        count, rows = _duplicates(
            split, np.flatnonzero(_in_range(exam, split) & _has_area(split)), exam.settings.duplicate_box_iou
        )
        if count:
            places = split.index.object_problems(rows[: exam.settings.max_examples], "", "")
            yield exam.finding(
                Severity.WARNING,
                f"Pairs of nearly equal boxes of one class: {count:,}.",
                split.name,
                places,
                count,
            )


def _duplicates(split: Split, rows: np.ndarray, least: float) -> tuple[int, np.ndarray]:
    """Return the number of such pairs, and the later object of each. Only boxes that start close are compared."""
    objects = split.index.objects
    groups = objects.owners[rows] << 32 | objects.values.labels[rows].view(np.uint32)
    order = np.lexsort((objects.values.boxes[rows, 0], groups))
    rows, groups = rows[order], groups[order]
    boxes, count, marks = (
        objects.values.boxes[rows].astype(np.float64),
        0,
        np.zeros(len(objects.values), bool),
    )
    reach = boxes[:, 0] + (boxes[:, 2] - boxes[:, 0]) * (1 - least)
    for a, b in sweep(len(rows), lambda a, b: (groups[a] == groups[b]) & (boxes[b, 0] <= reach[a])):
        shared = box_areas(intersect(boxes[a], boxes[b]))
        same = shared > least * (box_areas(boxes[a]) + box_areas(boxes[b]) - shared)
        if (corners := objects.values.corners) is not None:  # two that cross have one extent
            gaps = (
                np.abs(corners[rows[a], :, None] - corners[rows[b], None]).max(axis=3).min(axis=2).max(axis=1)
            )
            same &= gaps <= 2 * (1 - least) * (boxes[a, 2:] - boxes[a, :2]).max(axis=1)
        count += int(same.sum())
        marks[np.maximum(rows[a], rows[b])[same]] = True
    return count, np.flatnonzero(marks)


@check("labels.crowded_image")
def crowded_image(exam: Exam) -> Iterator[Finding]:
    for split in exam.with_kind(*BOXED_KINDS):
        if len(counts := split.index.objects.counts) >= 20:
            limit = max(3 * np.percentile(counts, 99), exam.settings.crowded_min_objects)
            yield from exam.of_images(
                split, counts > limit, Severity.INFO, f"Images with more than {limit:.0f} objects"
            )


@check("labels.identical_files")
def identical_files(exam: Exam) -> Iterator[Finding]:
    for split in exam.with_kind(*BOXED_KINDS):
        index = split.index
        objects, ends = index.objects.values, (index.objects.offsets * 20).tolist()
        packed = np.column_stack([objects.boxes.view(np.int32), objects.labels]).tobytes()
        groups: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(index.objects.counts).tolist():
            groups.setdefault(packed[ends[row] : ends[row + 1]], []).append(row)
        if rows := [
            row
            for group in groups.values()
            if len(group) >= exam.settings.identical_label_files
            for row in group
        ]:
            places = (Problem(index.label_files[row], None, "", image=index.images.name(row)) for row in rows)
            yield exam.finding(
                Severity.WARNING,
                f"Images whose labels are the same as several others': {len(rows):,}.",
                split.name,
                places,
                len(rows),
            )
