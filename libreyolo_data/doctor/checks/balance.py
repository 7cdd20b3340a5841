"""Checks of how objects are spread over classes and splits."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...formats.unlabelled import ignored_ids
from ...io.locations import folder_of, relative
from ...structures.unlabelled import unlabelled_classes
from ..context import CheckContext, Split
from ..findings import Finding, Severity
from ..registry import check

_LEAST_IMBALANCE = 1.5  # a smaller ratio between two classes is not worth telling
_MOST_NAMES = 10  # in one message
# A folder lacks a class if this share of the other images have it, and chance would hardly explain that.
_COMMON_SHARE = 0.1
_MOST_CHANCE = 1e-3


def _class_counts(context: CheckContext, name: str) -> NDArray[np.int64] | None:
    """Return a split's (classes,) object counts, or None if it is missing, empty or not labelled by class."""
    split = context.splits.get(name)
    if split is None or not len(split.index) or not split.index.schema.kind.has_labels:
        return None
    return split.class_counts


def _class_findings(
    context: CheckContext,
    is_marked: NDArray[np.bool_],
    severity: Severity,
    what: str,
    split: str | None = None,
    values: NDArray[Any] | None = None,
) -> Iterator[Finding]:
    """Yield a finding about the classes where `is_marked` (classes,) is true, if there are any.

    Args:
        values: (classes,) a figure for each class, which goes into the finding's details.
    """
    names = [context.names[label] for label in np.flatnonzero(is_marked)]
    if not names:
        return
    listed = ", ".join(names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        listed += f" and {len(names) - _MOST_NAMES} more"
    classes = names if values is None else dict(zip(names, values[is_marked].tolist()))
    yield context.finding(severity, f"{what}: {listed}.", split, count=len(names), classes=classes)


@check(
    "balance.class_zero_instances",
    remedy="Label examples of these classes, or remove them with `libreyolo-data clean DATA --out "
    "DIR --drop NAME`.",
)
def class_zero_instances(context: CheckContext) -> Iterator[Finding]:
    train = _class_counts(context, "train")
    if train is not None:
        what = "Classes with no object to learn from"
        is_ignored = np.isin(context.names, _ignored_names(context))
        yield from _class_findings(context, (train == 0) & ~is_ignored, Severity.WARNING, what, "train")
    for split, scan in context.scanned():
        if scan.has_pixels is not None and scan.is_decoded.any():
            what = "Classes with no pixel"
            yield from _class_findings(context, ~scan.has_pixels, Severity.WARNING, what, split.name)


def _ignored_names(context: CheckContext) -> list[str]:
    train = context.splits["train"].index
    ids = [] if context.config is None else ignored_ids(context.config, train)
    return [context.names[label] for label in ids]


@check(
    "balance.class_few_instances",
    remedy="Label more of them, or fuse or remove them with `--rename` or `--drop` of "
    "`libreyolo-data clean`.",
)
def class_few_instances(context: CheckContext) -> Iterator[Finding]:
    train = _class_counts(context, "train")
    if train is None:
        return
    few = context.settings.few_instances
    is_rare = (train > 0) & (train < few)
    what = f"Classes with fewer than {few} objects"
    yield from _class_findings(context, is_rare, Severity.WARNING, what, "train", values=train)


@check(
    "balance.imbalance",
    remedy="If the rare classes score badly, label more of them or show their images more often.",
)
def imbalance(context: CheckContext) -> Iterator[Finding]:
    train = _class_counts(context, "train")
    if train is None or not train.any():
        return
    commonest = train.argmax()
    rarest = np.where(train > 0, train, np.inf).argmin()  # of the classes that have objects
    ratio = float(train[commonest] / train[rarest])
    if ratio < _LEAST_IMBALANCE:
        return
    severity = Severity.WARNING if ratio > context.settings.imbalance_warn_ratio else Severity.INFO
    message = (
        f"{context.names[commonest]} has {train[commonest]:,} objects, {ratio:.1f} times as many as "
        f"{context.names[rarest]}."
    )
    yield context.finding(severity, message, "train", ratio=round(ratio, 1))


@check(
    "balance.split_coverage",
    remedy="Move images so that both splits have each class, or split anew with `libreyolo-data split`.",
)
def split_coverage(context: CheckContext) -> Iterator[Finding]:
    train = _class_counts(context, "train")
    val = _class_counts(context, "val")
    if train is None or val is None:
        return
    is_only_in_val = (val > 0) & (train == 0)
    yield from _class_findings(context, is_only_in_val, Severity.WARNING, "Classes in val but not in train")
    is_only_in_train = (train > 0) & (val == 0)
    yield from _class_findings(context, is_only_in_train, Severity.WARNING, "Classes in train but not in val")


@check(
    "balance.unlabelled_class",
    remedy="If these images show such objects, nobody labelled them, and they train as background. Add the line "
    "that the finding gives to the YAML. If they show none, change nothing.",
)
def unlabelled_class(context: CheckContext) -> Iterator[Finding]:
    for split in context.splits.values():
        if not split.index.schema.kind.has_boxes:
            continue
        lacking = {}
        for folder, labels in _classes_that_folders_lack(split):
            place = folder if context.config is None else relative(folder, context.config.root)
            lacking[place] = [context.names[label] for label in labels]
        if lacking:
            line = json.dumps(dict(list(lacking.items())[:_MOST_NAMES]), ensure_ascii=False)
            message = f"Folders that never have a class which is common elsewhere: {len(lacking):,}."
            message += f" `unlabelled: {line}`"
            yield context.finding(Severity.WARNING, message, split.name, count=len(lacking), folders=lacking)


def _classes_that_folders_lack(split: Split) -> Iterator[tuple[str, list[int]]]:
    """Yield each folder that has objects, with the classes that it never has and is not known to leave unlabelled."""
    index = split.index
    folders, folder_of_image = np.unique(
        [folder_of(name) for name in index.images.names], return_inverse=True
    )
    class_count = len(index.schema.names)
    if len(folders) < 2:
        return
    labels = split.objects.labels
    is_named = (labels >= 0) & (labels < class_count)
    images, classes = np.divmod(
        np.unique((index.objects.owners * class_count + labels)[is_named]), class_count
    )
    with_class = np.zeros((len(folders), class_count))
    np.add.at(with_class, (folder_of_image[images], classes), 1)
    labelled_for = np.bincount(folder_of_image)[:, None] + np.zeros(class_count)
    if index.has_unlabelled:
        np.subtract.at(labelled_for, folder_of_image, unlabelled_classes(index, np.arange(len(index))))

    shares_elsewhere = with_class.sum(axis=0) / np.maximum(labelled_for.sum(axis=0) - labelled_for, 1)
    chances = (1 - shares_elsewhere.clip(0, 1 - _COMMON_SHARE)) ** labelled_for
    lacks = (with_class == 0) & (shares_elsewhere >= _COMMON_SHARE) & (chances < _MOST_CHANCE)
    for number in np.flatnonzero(lacks.any(axis=1) & with_class.any(axis=1)).tolist():
        yield str(folders[number]), np.flatnonzero(lacks[number]).tolist()


@check(
    "balance.background_ratio",
    remedy="If these images show objects, label them. True background needs no change unless it is "
    "most of the split.",
)
def background_ratio(context: CheckContext) -> Iterator[Finding]:
    for split in context.splits.values():
        count = split.background
        if not count:
            continue
        ratio = count / len(split.index)
        severity = Severity.WARNING if ratio > context.settings.background_warn_ratio else Severity.INFO
        message = f"Images with no object: {count:,}, or {ratio:.1%}."
        yield context.finding(severity, message, split.name, count=count, ratio=round(ratio, 4))


@check("balance.split_skew", remedy="If val should mirror train, split anew with `libreyolo-data split`.")
def split_skew(context: CheckContext) -> Iterator[Finding]:
    train = _class_counts(context, "train")
    val = _class_counts(context, "val")
    if train is None or val is None or not train.any() or not val.any():
        return
    gaps = np.abs(train / train.sum() - val / val.sum())
    limit = context.settings.split_skew_points
    what = f"Classes whose share of the objects differs between train and val by over {100 * limit:g} points"
    yield from _class_findings(context, gaps > limit, Severity.INFO, what, values=gaps.round(3))
