"""The rules that every format's labels go through between reading and use."""

import warnings
from collections import Counter
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ...errors import DataWarning, LabelError, Problem, list_problems
from ...structures.geometry import is_flat, quads_as_polygons
from ...structures.index import Index, Objects
from ...structures.outlines import MAX_REACH, all_points

OnError = Literal["raise", "skip"]
ROUNDING = 1e-5  # an overhang this small comes from writing six decimals, and is clipped without a word


_SUMMARIES = {
    "labels.overhang": "objects that overhang their image",
    "labels.degenerate_box": "objects of no area left out",
    "files.orphan_label": "label files with no image",
    "files.unused_images": "folders of labelled images that are in no split",
    "labels.box_as_mask": "notes of boxes that stand in for masks",
}


def audit(index: Index) -> list[Problem]:
    """Return what is wrong with the objects of `index`, beyond what its reader found."""
    objects = index.objects.values
    problems: list[Problem] = []

    def report(marks: NDArray[np.bool_], kind: str, cause: str, fatal: bool) -> None:
        problems.extend(index.object_problems(np.flatnonzero(marks), kind, cause, fatal))

    class_count = len(index.schema.names)
    is_unknown = (objects.labels < 0) | (objects.labels >= class_count)
    cause = f"class {{label}} is not in the dataset's names, which run from 0 to {class_count - 1}"
    report(is_unknown, "labels.class_out_of_range", cause, fatal=True)

    x1, y1, x2, y2 = objects.boxes.T
    is_negative = (x2 < x1) | (y2 < y1)
    report(is_negative, "labels.degenerate_box", "the box has a negative width or height", fatal=True)

    is_empty = _is_empty(objects) & ~is_negative
    cause = "the object has no area inside the image, and is left out"
    report(is_empty, "labels.degenerate_box", cause, fatal=False)

    reaches_out = (np.minimum(x1, y1) < -ROUNDING) | (np.maximum(x2, y2) > 1 + ROUNDING)
    cause = "the object reaches past the edge of the image"
    report(reaches_out & ~is_empty & ~is_negative, "labels.overhang", cause, fatal=False)

    cause = f"a point of the object lies over {MAX_REACH} times the image's size away from it"
    report(_is_far_out(objects), "labels.syntax", cause, fatal=True)

    if objects.keypoints is not None:
        from_centre = np.abs(objects.keypoints[..., :2] - 0.5)
        is_outside = (from_centre > 0.5 + ROUNDING).any(axis=(1, 2))
        cause = "a keypoint lies outside the image; the loader hides it"
        report(is_outside, "keypoints.outside", cause, fatal=False)
    return problems


def _is_far_out(objects: Objects) -> NDArray[np.bool_]:
    """Return which of the (N,) objects have a point too far from the image. NaN counts as too far."""
    is_far = np.zeros(len(objects), bool)
    if objects.corners is not None:
        is_far |= ~(np.abs(objects.corners) <= MAX_REACH).all(axis=(1, 2))
    if objects.outlines is not None:
        points = all_points(objects.outlines)
        # The extremes clear nearly every dataset, and cost far less than a verdict on each point.
        lowest = points.values.min(initial=0)
        highest = points.values.max(initial=0)
        if not -MAX_REACH <= lowest <= highest <= MAX_REACH:
            is_near = (np.abs(points.values) <= MAX_REACH).all(axis=1)
            is_far[points.owners[~is_near]] = True
    return is_far


def _is_empty(objects: Objects) -> NDArray[np.bool_]:
    """Return which of the (N,) objects have no area inside their image."""
    x1, y1, x2, y2 = objects.boxes.T
    has_no_width = np.minimum(x2, 1) <= np.maximum(x1, 0)
    has_no_height = np.minimum(y2, 1) <= np.maximum(y1, 0)
    is_empty: NDArray[np.bool_] = has_no_width | has_no_height
    if objects.corners is not None:
        is_empty |= is_flat(quads_as_polygons(objects.corners))
    return is_empty


def validate_labels(index: Index, on_error: OnError, where: str) -> Index:
    """Raise for malformed labels or leave their images out; clip boxes; warn once about it all."""
    problems = [*index.problems, *audit(index)]
    fatal = [problem for problem in problems if problem.fatal]
    fatal.sort(key=lambda problem: (problem.file, problem.line or 0))
    skipped = {problem.image for problem in fatal}
    if fatal:
        is_kept = np.array([name not in skipped for name in index.images.names], bool)
        if on_error == "raise":
            raise LabelError(
                f"{where} cannot be used as it is ({len(fatal)} in all):\n{list_problems(fatal)}\n"
                + _advice(index, is_kept)
            )
        index = index.take(is_kept)
        problems = [problem for problem in problems if problem.fatal or problem.image not in skipped]
        if not len(index):
            raise LabelError(f"{where} has no usable image:\n{list_problems(fatal)}")

    objects = index.objects
    is_empty = _is_empty(objects.values)
    if is_empty.any():
        objects = objects.filter(~is_empty)
    clipped = np.clip(objects.values.boxes, 0, 1)
    objects = objects.holding(objects.values.replace(boxes=clipped))
    if problems:
        warnings.warn(_summary(where, problems, len(skipped)), DataWarning, stacklevel=5)
    return index.replace(objects=objects, problems=tuple(problems))


def _advice(index: Index, is_kept: NDArray[np.bool_]) -> str:
    """Return what to do about malformed labels. Skipping is offered only if it leaves something to use."""
    is_usable = is_kept
    if index.schema.kind.has_labels:
        is_usable = is_kept & (index.objects.counts > 0)
    if is_usable.any():
        return 'Correct these, or pass on_error="skip" to leave those images out.'
    return "Correct these; no labelled image is left without them."


def _summary(where: str, problems: list[Problem], skipped_count: int) -> str:
    counts = Counter(_SUMMARIES.get(problem.kind, "other notes") for problem in problems if not problem.fatal)
    if skipped_count:
        counts["images left out"] = skipped_count
    listed = ", ".join(f"{what}: {count}" for what, count in counts.items())
    return f"{where}: {listed}. `dataset.problems` lists them; the first:\n{list_problems(problems, 3)}"
