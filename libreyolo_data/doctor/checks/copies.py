"""Checks for images that are identical or look alike, within a split and between splits."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import Problem
from ..context import CheckContext, Split
from ..findings import Finding, PairedImage, Severity
from ..look_alikes import Looks, look_alikes
from ..registry import CLEAN, check

_NO_DIGEST = b""  # of a file that is empty or cannot be read, which is a copy of nothing


@check(
    "images.exact_duplicates",
    decodes=True,
    remedy=f"{CLEAN} removes the copies. Where their labels differ, choose the right ones yourself.",
)
def exact_duplicates(context: CheckContext) -> Iterator[Finding]:
    what = "Surplus copies of identical files"
    for split, scan in context.scanned():
        _, first_rows, groups = np.unique(scan.digests, return_index=True, return_inverse=True)
        originals = first_rows[groups]
        is_surplus = (originals != np.arange(len(originals))) & (scan.digests != _NO_DIGEST)
        rows = sorted(zip(originals[is_surplus].tolist(), np.flatnonzero(is_surplus).tolist()))
        if rows:
            pairs = _pairs(split, split, rows)
            yield _pair_finding(context, Severity.WARNING, what, split.name, pairs, len(rows))


@check(
    "splits.leakage_exact",
    decodes=True,
    remedy=f"{CLEAN} takes the twins of val and test images out of train, "
    "and those of test images out of val.",
)
def leakage_exact(context: CheckContext) -> Iterator[Finding]:
    for (first, first_scan), (second, second_scan) in itertools.combinations(context.scanned(), 2):
        digests, first_rows, second_rows = np.intersect1d(
            first_scan.digests, second_scan.digests, return_indices=True
        )
        is_copy = digests != _NO_DIGEST
        count = int(is_copy.sum())
        if not count:
            continue
        pairs = _pairs(first, second, zip(first_rows[is_copy], second_rows[is_copy]))
        what = f"Identical images in both {first.name} and {second.name}"
        names = [first.name, second.name]
        yield _pair_finding(context, Severity.ERROR, what, None, pairs, count, splits=names)


@check(
    "images.near_duplicates",
    decodes=True,
    remedy="Look at the pairs, and delete one image of each that is a copy.",
)
def near_duplicates(context: CheckContext) -> Iterator[Finding]:
    what = "Pairs of images that look alike"
    for split, scan in context.scanned():
        looks = Looks(split.index, scan)
        rows = _look_alikes(context, looks, looks)
        if rows:
            pairs = _pairs(split, split, rows)
            yield _pair_finding(context, Severity.INFO, what, split.name, pairs, len(rows))


@check(
    "splits.leakage_near",
    decodes=True,
    remedy="Look at the pairs, and take true copies out of train, or split anew with `libreyolo-data"
    " split --group near`.",
)
def leakage_near(context: CheckContext) -> Iterator[Finding]:
    looks_of_splits = [(split, Looks(split.index, scan)) for split, scan in context.scanned()]
    count = 0
    pairs_of_each = []
    for (first, first_looks), (second, second_looks) in itertools.combinations(looks_of_splits, 2):
        rows = _look_alikes(context, first_looks, second_looks)
        count += len(rows)
        pairs_of_each.append(_pairs(first, second, rows))
    if count:
        what = "Pairs of images in different splits that look alike"
        pairs = itertools.chain.from_iterable(pairs_of_each)
        yield _pair_finding(context, Severity.WARNING, what, None, pairs, count)


def _look_alikes(context: CheckContext, first: Looks, second: Looks) -> list[tuple[int, int]]:
    settings = context.settings
    return look_alikes(first, second, settings.near_duplicate_distance, settings.near_duplicate_difference)


def _pairs(
    first: Split, second: Split, rows: Iterable[tuple[int, int]]
) -> Iterator[tuple[PairedImage, PairedImage]]:
    """Yield the images at each pair of `rows`, one of `first` and one of `second`."""
    for first_row, second_row in rows:
        first_file = first.index.images.name(int(first_row))
        second_file = second.index.images.name(int(second_row))
        yield PairedImage(first_file, first.name), PairedImage(second_file, second.name)


def _pair_finding(
    context: CheckContext,
    severity: Severity,
    what: str,
    split: str | None,
    pairs: Iterable[tuple[PairedImage, PairedImage]],
    count: int,
    **details: Any,
) -> Finding:
    """Return a finding with the first `pairs`, whose images are its places too."""
    examples = list(itertools.islice(pairs, context.settings.max_examples))
    copies = dict.fromkeys(itertools.chain.from_iterable(examples))
    places = [Problem(copy.file, None, "", image=copy.file) for copy in copies]
    finding = context.counted_finding(severity, what, split, places, count, **details)
    return replace(finding, pairs=examples)
