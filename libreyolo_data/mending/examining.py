"""Looking at a dataset through the doctor: before it is mended for what must go, and after for what remains."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..doctor import DoctorConfig
from ..doctor.context import CheckContext, Split
from ..doctor.reading import scan_splits
from ..doctor.registry import CHECKS
from ..doctor.scan import Scan
from ..errors import Problem
from ..structures.index import Index, Objects
from .ledger import Cleaning

_UNREADABLE = ("images.corrupt", "files.missing_image")
# The loader only warns of these. A copy would lose the unread labels for good, and show their objects as background.
_UNREAD_LABELS = ("files.stray_label", "labels.unread")
# The checks for what is nearly the same, which may be so on purpose.
_JUDGEMENT_CHECKS = ("labels.duplicate_box", "images.near_duplicates", "splits.leakage_near")


def scanned(indexes: dict[str, Index], progress: bool) -> dict[str, Split]:
    """Decode every image, and return the splits with their scans."""
    splits = {name: Split(name, index) for name, index in indexes.items()}
    scan_splits(_context(splits), progress)
    return splits


def _context(splits: dict[str, Split]) -> CheckContext:
    task = next(iter(splits.values())).index.schema.task
    return CheckContext(config=None, task=task, settings=DoctorConfig(), splits=splits)


def scan_of(split: Split) -> Scan:
    """Return the scan of a split that has one."""
    assert split.scan is not None
    return split.scan


def only(split: Split, is_kept: NDArray[np.bool_]) -> Split:
    """Return a scanned split with only the images where `is_kept` (n,) is true."""
    if is_kept.all():
        return split
    scan = scan_of(split)
    columns = {name: value[is_kept] for name, value in vars(scan).items() if isinstance(value, np.ndarray)}
    return Split(split.name, split.index.take(is_kept), replace(scan, **columns))


def without_faulty(split: Split, ledger: Cleaning) -> Split:
    """Return `split` without the images that cannot be read or whose labels cannot, and record every problem."""
    scan = scan_of(split)
    problems = list(dict.fromkeys([*split.index.problems, *scan.problems]))
    faulty = {problem.image for problem in problems if _keeps_image_out(problem)}
    for problem in problems:
        if _keeps_image_out(problem) or problem.image is None or problem.image not in faulty:
            ledger.add(_kind_of_entry(problem, split.objects), [problem])
    is_sound = np.array([name not in faulty for name in split.index.images.names], bool)
    return only(split, is_sound & scan.is_decoded)


def _keeps_image_out(problem: Problem) -> bool:
    return problem.fatal or (problem.kind in _UNREAD_LABELS and problem.image is not None)


def _kind_of_entry(problem: Problem, objects: Objects) -> str:
    if problem.kind in _UNREADABLE:
        return "unreadable"
    if _keeps_image_out(problem):
        return "held_back"
    if problem.kind == "labels.degenerate_box":
        return "no_area"
    # Only boxes are cut. An oriented box or a text row's polygon has no box beside it, and keeps its points.
    is_text_polygon = objects.outlines is not None and objects.from_polygon is not None
    has_own_box = objects.corners is None and not is_text_polygon
    return "clipped" if problem.kind == "labels.overhang" and has_own_box else "note"


def near_repeats(splits: dict[str, Split], source: str) -> Iterable[Problem]:
    """Yield an entry for each of the doctor's findings about boxes and images that are nearly the same."""
    context = _context(splits)
    for check_id in _JUDGEMENT_CHECKS:
        for finding in CHECKS[check_id].run(context):
            where = f"{source} ({finding.split})" if finding.split else source
            examples = ", ".join(_place(place) for place in finding.locations)
            yield Problem(where, None, f"{finding.message} The first: {examples}")


def _place(place: Problem) -> str:
    return str(place).removesuffix(": ")
