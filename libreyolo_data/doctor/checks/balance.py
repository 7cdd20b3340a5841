"""Checks of how objects are spread over classes and splits."""

from collections.abc import Iterator

import numpy as np

from ..context import Exam
from ..registry import check
from ..report import Finding, Severity

_WORTH_TELLING = 1.5


def _counts(exam: Exam, name: str) -> np.ndarray | None:
    split = exam.splits.get(name)
    return split.class_counts if split and len(split.index) and split.index.schema.kind.has_labels else None


def _of_classes(
    exam: Exam,
    marks: np.ndarray,
    severity: Severity,
    what: str,
    split: str | None = None,
    values: np.ndarray | None = None,
) -> Iterator[Finding]:
    if names := [exam.names[at] for at in np.flatnonzero(marks)]:
        message = (
            f"{what}: {', '.join(names[:10])}{f' and {len(names) - 10} more' if len(names) > 10 else ''}."
        )
        yield exam.finding(
            severity,
            message,
            split,
            count=len(names),
            classes=names if values is None else dict(zip(names, values[marks].tolist())),
        )


@check("balance.class_zero_instances")
def class_zero_instances(exam: Exam) -> Iterator[Finding]:
    if (train := _counts(exam, "train")) is not None:
        yield from _of_classes(
            exam, train == 0, Severity.WARNING, "Classes with no object to learn from", "train"
        )
    for split, scan in exam.scanned():
        if scan.has_pixels is not None and scan.ok.any():
            yield from _of_classes(
                exam, ~scan.has_pixels, Severity.WARNING, "Classes with no pixel", split.name
            )


@check("balance.class_few_instances")
def class_few_instances(exam: Exam) -> Iterator[Finding]:
    if (train := _counts(exam, "train")) is not None:
        few = exam.settings.few_instances
        yield from _of_classes(
            exam,
            (train > 0) & (train < few),
            Severity.WARNING,
            f"Classes with fewer than {few} objects",
            "train",
            train,
        )


@check("balance.imbalance")
def imbalance(exam: Exam) -> Iterator[Finding]:
    if (train := _counts(exam, "train")) is not None and train.any():
        most, least = train.argmax(), np.where(train > 0, train, np.inf).argmin()
        if (ratio := float(train[most] / train[least])) >= _WORTH_TELLING:
            severity = Severity.WARNING if ratio > exam.settings.imbalance_warn_ratio else Severity.INFO
            message = (
                f"{exam.names[most]} has {train[most]:,} objects, {ratio:.1f} times as many as "
                f"{exam.names[least]}."
            )
            yield exam.finding(severity, message, "train", ratio=round(ratio, 1))


@check("balance.split_coverage")
def split_coverage(exam: Exam) -> Iterator[Finding]:
    if (train := _counts(exam, "train")) is not None and (val := _counts(exam, "val")) is not None:
        yield from _of_classes(
            exam, (val > 0) & (train == 0), Severity.WARNING, "Classes in val but not in train"
        )
        yield from _of_classes(
            exam, (train > 0) & (val == 0), Severity.WARNING, "Classes in train but not in val"
        )


@check("balance.background_ratio")
def background_ratio(exam: Exam) -> Iterator[Finding]:
    for split in exam.splits.values():
        if split.background:
            ratio = split.background / len(split.index)
            severity = Severity.WARNING if ratio > exam.settings.background_warn_ratio else Severity.INFO
            message = f"Images with no object: {split.background:,}, or {ratio:.1%}."
            yield exam.finding(severity, message, split.name, count=split.background, ratio=round(ratio, 4))


@check("balance.split_skew")
def split_skew(exam: Exam) -> Iterator[Finding]:
    train, val = _counts(exam, "train"), _counts(exam, "val")
    if train is not None and val is not None and train.any() and val.any():
        gaps, limit = np.abs(train / train.sum() - val / val.sum()), exam.settings.split_skew_points
        what = (
            f"Classes whose share of the objects differs between train and val by over {100 * limit:g} points"
        )
        yield from _of_classes(exam, gaps > limit, Severity.INFO, what, values=gaps.round(3))
