"""The rules that every format's labels go through between reading and use."""

import warnings
from collections import Counter
from typing import Literal

import numpy as np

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
    objects, count = index.objects.values, len(index.schema.names)
    x1, y1, x2, y2 = objects.boxes.T
    unknown = (objects.labels < 0) | (objects.labels >= count)
    negative = (x2 < x1) | (y2 < y1)
    empty = _is_empty(objects) & ~negative
    overhang = ((np.minimum(x1, y1) < -ROUNDING) | (np.maximum(x2, y2) > 1 + ROUNDING)) & ~empty & ~negative
    no_name = f"class {{label}} is not in the dataset's names, which run from 0 to {count - 1}"
    checks = [
        (unknown, "labels.class_out_of_range", no_name, True),
        (negative, "labels.degenerate_box", "the box has a negative width or height", True),
        (empty, "labels.degenerate_box", "the object has no area inside the image, and is left out", False),
        (overhang, "labels.overhang", "the object reaches past the edge of the image", False),
    ]
    far_out = f"a point of the object lies over {MAX_REACH} times the image's size away from it"
    checks.append((_is_far_out(objects), "labels.syntax", far_out, True))
    if objects.keypoints is not None:
        outside = (np.abs(objects.keypoints[..., :2] - 0.5) > 0.5 + ROUNDING).any(axis=(1, 2))
        checks.append(
            (outside, "keypoints.outside", "a keypoint lies outside the image; the loader hides it", False)
        )
    return [
        problem
        for bad, kind, cause, fatal in checks
        for problem in index.object_problems(np.flatnonzero(bad), kind, cause, fatal)
    ]


def _is_far_out(objects: Objects) -> np.ndarray:
    far = np.zeros(len(objects), bool)
    if objects.corners is not None:
        far = ~(np.abs(objects.corners) <= MAX_REACH).all(axis=(1, 2))
    if objects.outlines is not None:
        points = all_points(objects.outlines)
        if not -MAX_REACH <= points.values.min(initial=0) <= points.values.max(initial=0) <= MAX_REACH:
            far[points.owners[~(np.abs(points.values) <= MAX_REACH).all(axis=1)]] = True
    return far


def _is_empty(objects: Objects) -> np.ndarray:
    x1, y1, x2, y2 = objects.boxes.T
    empty = (np.minimum(x2, 1) <= np.maximum(x1, 0)) | (np.minimum(y2, 1) <= np.maximum(y1, 0))
    if objects.corners is not None:
        empty |= is_flat(quads_as_polygons(objects.corners))
    return empty


def validate_labels(index: Index, on_error: OnError, where: str) -> Index:
    """Raise for malformed labels or leave their images out; clip boxes; warn once about it all."""
    problems = [*index.problems, *audit(index)]
    fatal = sorted((p for p in problems if p.fatal), key=lambda p: (p.file, p.line or 0))
    skipped = {problem.image for problem in fatal}
    is_kept = np.array([name not in skipped for name in index.images.names] if skipped else [], bool)
    if fatal and on_error == "raise":
        has_rest = (
            (index.objects.counts[is_kept] > 0).any() if index.schema.kind.has_labels else is_kept.any()
        )
        advice = 'Correct these, or pass on_error="skip" to leave those images out.'
        raise LabelError(
            f"{where} cannot be used as it is ({len(fatal)} in all):\n{list_problems(fatal)}\n"
            + (advice if has_rest else "Correct these; no labelled image is left without them.")
        )
    if skipped:
        index = index.take(is_kept)
        problems = [p for p in problems if p.fatal or p.image not in skipped]
        if not len(index):
            raise LabelError(f"{where} has no usable image:\n{list_problems(fatal)}")
    objects = index.objects
    if (empty := _is_empty(objects.values)).any():
        objects = objects.filter(~empty)
    objects = objects.holding(objects.values.replace(boxes=np.clip(objects.values.boxes, 0, 1)))
    if problems:
        counts = Counter(_SUMMARIES.get(p.kind, "other notes") for p in problems if not p.fatal)
        counts += Counter({"images left out": len(skipped)})
        summary = ", ".join(f"{what}: {count}" for what, count in counts.items())
        message = (
            f"{where}: {summary}. `dataset.problems` lists them; the first:\n{list_problems(problems, 3)}"
        )
        warnings.warn(message, DataWarning, stacklevel=5)
    return index.replace(objects=objects, problems=tuple(problems))
