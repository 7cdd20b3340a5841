"""Checks of the decoded images, and of copies within and between splits."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np
from PIL import Image

from ...curate.hashes import dhash, near_pairs
from ...errors import Problem
from ...structures.columns import concat
from ..context import Exam, Split, images_at
from ..registry import check, check_problems
from ..report import Finding, Severity
from ..scan import Scan

Scanned = tuple[Split, Scan]

check_problems("images.corrupt", "Images that cannot be decoded", decodes=True)


@check("images.exif_orientation", decodes=True)
def exif_orientation(exam: Exam) -> Iterator[Finding]:
    for split, scan in exam.scanned():
        what = "Images with an EXIF orientation; their labels are taken to be for the upright view"
        yield from exam.of_images(split, scan.orientations > 1, Severity.WARNING, what)


@check("images.odd_mode", decodes=True)
def odd_mode(exam: Exam) -> Iterator[Finding]:
    modes = Counter(mode for _, scan in exam.scanned() for mode in scan.modes[scan.ok].tolist())
    channels = {mode: 3 if mode == "P" else Image.getmodebands(mode) for mode in modes}
    usual = max(
        channels.values(),
        key=lambda count: sum(modes[mode] for mode in modes if channels[mode] == count),
        default=0,
    )
    if odd := {mode: count for mode, count in modes.items() if channels[mode] != usual}:
        places = (
            place
            for split, scan in exam.scanned()
            for place in images_at(split, np.flatnonzero(np.isin(scan.modes, list(odd))))
        )
        message = f"Images that have not {usual} channels, as most have: {sum(odd.values()):,}."
        yield exam.finding(Severity.WARNING, message, None, places, sum(odd.values()), modes=odd)


@check("images.tiny_or_extreme", decodes=True)
def tiny_or_extreme(exam: Exam) -> Iterator[Finding]:
    side, aspect = exam.settings.min_image_side, exam.settings.extreme_image_aspect
    for split, scan in exam.scanned():
        short, long = scan.sizes.min(axis=1), scan.sizes.max(axis=1)
        marks = scan.ok & ((short < side) | (long > aspect * short))
        yield from exam.of_images(
            split,
            marks,
            Severity.WARNING,
            f"Images with a side under {side} px, or over {aspect:g} times the other",
        )


@check("images.uniform", decodes=True)
def uniform(exam: Exam) -> Iterator[Finding]:
    for split, scan in exam.scanned():
        marks = scan.ok & (np.ptp(scan.thumbnails, axis=(1, 2)) <= exam.settings.uniform_pixel_range)
        yield from exam.of_images(split, marks, Severity.WARNING, "Images of one flat colour")


@check("images.exact_duplicates", decodes=True)
def exact_duplicates(exam: Exam) -> Iterator[Finding]:
    for split, scan in exam.scanned():
        digests, same, counts = np.unique(scan.digests, return_inverse=True, return_counts=True)
        counts[digests == b""] = 1
        if surplus := int((counts - 1).sum()):
            rows = np.flatnonzero(counts[same] > 1)
            places = images_at(split, rows[np.argsort(same[rows], kind="stable")])
            yield exam.finding(
                Severity.WARNING,
                f"Surplus copies of identical files: {surplus:,}.",
                split.name,
                places,
                surplus,
            )


@check("splits.leakage_exact", decodes=True)
def leakage_exact(exam: Exam) -> Iterator[Finding]:
    for (a, first), (b, second) in itertools.combinations(exam.scanned(), 2):
        shared, *rows = np.intersect1d(first.digests, second.digests, return_indices=True)
        if count := int((is_real := shared != b"").sum()):
            places = itertools.chain.from_iterable(
                zip(images_at(a, rows[0][is_real]), images_at(b, rows[1][is_real]))
            )
            message = f"Identical images in both {a.name} and {b.name}: {count:,}."
            yield exam.finding(Severity.ERROR, message, None, places, count, splits=[a.name, b.name])


def _near(exam: Exam, a: Scanned, b: Scanned) -> tuple[int, Iterator[Problem]]:
    """Count the pairs of one image of `a` and one of `b` that look alike but differ in their bytes.

    Equal hashes are counted and not listed, so that a million still frames cost no more than a million others.
    """
    rows = [np.flatnonzero(scan.ok) for _, scan in (a, b)]

    def tally(columns: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray], np.ndarray, np.ndarray]:
        distinct, same = np.unique(
            concat([column[ok] for column, ok in zip(columns, rows)]), return_inverse=True
        )
        parts = np.split(same, [len(rows[0])])
        return (
            distinct,
            parts,
            np.bincount(parts[0], minlength=len(distinct)),
            np.bincount(parts[1], minlength=len(distinct)),
        )

    hashes, hash_of, in_a, in_b = tally([dhash(scan.thumbnails) for _, scan in (a, b)])
    *_, copies_a, copies_b = tally([scan.digests for _, scan in (a, b)])
    pairs, own = near_pairs(hashes, exam.settings.near_duplicate_distance), np.arange(len(hashes))
    left, right = (
        np.concatenate([pairs[:, 0], pairs[:, 1], own]),
        np.concatenate([pairs[:, 1], pairs[:, 0], own]),
    )
    count = max(int(in_a[left] @ in_b[right] - copies_a @ copies_b), 0) // (2 if a is b else 1)

    def examples() -> Iterator[Problem]:
        members = [dict[int, dict[bytes, int]](), dict[int, dict[bytes, int]]()]
        for found, (_, scan), ok, groups in zip(members, (a, b), rows, hash_of):
            for row, group, digest in zip(ok.tolist(), groups.tolist(), scan.digests[ok].tolist()):
                found.setdefault(group, {}).setdefault(digest, row)
        for u, v in zip(left.tolist(), right.tolist()):
            for (x, i), (y, j) in itertools.product(
                members[0].get(u, {}).items(), members[1].get(v, {}).items()
            ):
                if x != y and (a is not b or i < j):
                    yield from (*images_at(a[0], [i]), *images_at(b[0], [j]))

    return count, examples()


@check("images.near_duplicates", decodes=True)
def near_duplicates(exam: Exam) -> Iterator[Finding]:
    for scanned in exam.scanned():
        count, places = _near(exam, scanned, scanned)
        if count:
            yield exam.finding(
                Severity.INFO, f"Pairs of images that look alike: {count:,}.", scanned[0].name, places, count
            )


@check("splits.leakage_near", decodes=True)
def leakage_near(exam: Exam) -> Iterator[Finding]:
    found = [_near(exam, a, b) for a, b in itertools.combinations(exam.scanned(), 2)]
    if count := sum(count for count, _ in found):
        places = itertools.chain.from_iterable(places for count, places in found if count)
        yield exam.finding(
            Severity.WARNING,
            f"Pairs of images in different splits that look alike: {count:,}.",
            None,
            places,
            count,
        )
