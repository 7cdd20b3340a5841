"""The rules that every format's labels go through between reading and use."""

import warnings
from collections import Counter
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ...errors import DataWarning, LabelError, Problem, list_problems
from ...structures.index import Index
from ...structures.validity import clipped, faults

OnError = Literal["raise", "skip"]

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

    for fault in faults(objects):
        report(*fault)
    return problems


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

    if problems:
        warnings.warn(_summary(where, problems, len(skipped)), DataWarning, stacklevel=5)
    return index.replace(objects=clipped(index.objects), problems=tuple(problems))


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
