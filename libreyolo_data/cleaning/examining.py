"""Looking at a dataset through the doctor: before it is cleaned for what must go, and after for what remains."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..doctor import DoctorConfig, Finding
from ..doctor.context import CheckContext, Split, scan_splits
from ..doctor.registry import CHECKS
from ..doctor.scan import UNREADABLE, Scan
from ..errors import Problem
from ..structures.index import Index, Objects
from .change_log import Cleaning, about

# The checks for what is nearly the same, which may be so on purpose, and the kind of entry that each gives.
_JUDGEMENT_CHECKS = {
    "labels.duplicate_box": "near_row",
    "images.near_duplicates": "near_image",
    "splits.leakage_near": "near_leak",
}
_MOST_PAIRS = 100  # listed for one finding; a video's frames give far more pairs than it has images


def scanned(indexes: dict[str, Index], progress: bool) -> dict[str, Split]:
    """Decode every image, and return the splits with their scans."""
    splits = {name: Split(name, index) for name, index in indexes.items()}
    scan_splits(_context(splits), progress)
    return splits


def _context(splits: dict[str, Split]) -> CheckContext:
    task = next(iter(splits.values())).index.schema.task
    return CheckContext(
        config=None, task=task, settings=DoctorConfig(max_examples=_MOST_PAIRS), splits=splits
    )


def scan_of(split: Split) -> Scan:
    """Return the scan of a split that has one."""
    assert split.scan is not None
    return split.scan


def only(split: Split, is_kept: NDArray[np.bool_]) -> Split:
    """Return a scanned split with only the images where `is_kept` (n,) is true."""
    if is_kept.all():
        return split
    scan = scan_of(split)
    columns: dict[str, Any] = {
        name: value[is_kept]
        for name, value in vars(scan).items()
        if isinstance(value, np.ndarray) and name != "has_pixels"
    }
    columns["has_pixels"] = None  # it is by class, and true only of all the images together
    return Split(split.name, split.index.take(is_kept), replace(scan, **columns))


def without_faulty(split: Split, ledger: Cleaning) -> Split:
    """Return `split` without the images that cannot be read or whose labels cannot, and record every problem."""
    scan = scan_of(split)
    problems = list(dict.fromkeys([*split.index.problems, *scan.problems]))
    faulty = {problem.image for problem in problems if _keeps_image_out(problem)}
    for problem in problems:
        if problem.kind == "labels.box_as_mask":
            continue  # `record_rectangles` lists it
        if _keeps_image_out(problem) or problem.image is None or problem.image not in faulty:
            ledger.add(_kind_of_entry(problem, split.objects), [problem])
    is_sound = np.array([name not in faulty for name in split.index.images.names], bool)
    return only(split, is_sound & scan.is_decoded)


def held_back_images(index: Index) -> list[str]:
    """Return the images of a split that their labels keep out of the result."""
    faults = [problem for problem in index.problems if _keeps_image_out(problem)]
    return sorted({fault.image for fault in faults if fault.image and fault.kind not in UNREADABLE})


def _keeps_image_out(problem: Problem) -> bool:
    # The loader may only warn of a misplaced label file. A copy would show its objects as background for good.
    is_stray = problem.kind == "files.stray_label" and problem.image is not None
    return problem.fatal or is_stray


def _kind_of_entry(problem: Problem, objects: Objects) -> str:
    if problem.kind in UNREADABLE:
        return "unreadable"
    if _keeps_image_out(problem):
        return "held_back"
    if problem.kind == "labels.degenerate_box":
        return "no_area"
    if problem.kind != "labels.overhang":
        return "note"
    # Only boxes are cut here. An oriented box or a text row's polygon has no box beside it, and keeps its points.
    is_text_polygon = objects.outlines is not None and objects.from_polygon is not None
    has_own_box = objects.corners is None and not is_text_polygon
    return "clipped" if has_own_box else "overhang"


def record_near_repeats(splits: dict[str, Split], source: str, ledger: Cleaning) -> None:
    """Record the boxes and images that the doctor finds to be nearly the same."""
    context = _context(splits)
    for check_id, kind in _JUDGEMENT_CHECKS.items():
        for finding in CHECKS[check_id].run(context):
            entries = _entries_of(finding)
            unlisted = (finding.count or 0) - len(entries)
            if unlisted > 0:
                entries.append(Problem(source, None, f"has {unlisted:,} more such pairs"))
            ledger.add(kind, entries)


def _entries_of(finding: Finding) -> list[Problem]:
    if finding.pairs:
        return [
            about(first.file, f"in {first.split}, looks like {second.file} in {second.split}")
            for first, second in finding.pairs
        ]
    return [
        replace(place, cause=f"nearly repeats an earlier box {place.cause}".strip())
        for place in finding.locations
    ]
