"""Checks for images that are identical or look alike, within a split and between splits."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...curate.hashes import dhash, near_pairs
from ...errors import Problem
from ..context import CheckContext, Split
from ..findings import Finding, Severity
from ..registry import check
from ..scan import Scan

_NO_DIGEST = b""  # of a file that is empty or cannot be read, which is a copy of nothing


@check("images.exact_duplicates", decodes=True)
def exact_duplicates(context: CheckContext) -> Iterator[Finding]:
    what = "Surplus copies of identical files"
    for split, scan in context.scanned():
        digests, groups, group_sizes = np.unique(scan.digests, return_inverse=True, return_counts=True)
        group_sizes[digests == _NO_DIGEST] = 1
        surplus = int((group_sizes - 1).sum())
        if not surplus:
            continue
        rows = np.flatnonzero(group_sizes[groups] > 1)
        rows = rows[np.argsort(groups[rows], kind="stable")]  # so that copies are listed side by side
        places = map(split.image_place, rows)
        yield context.counted_finding(Severity.WARNING, what, split.name, places, surplus)


@check("splits.leakage_exact", decodes=True)
def leakage_exact(context: CheckContext) -> Iterator[Finding]:
    for (first, first_scan), (second, second_scan) in itertools.combinations(context.scanned(), 2):
        digests, first_rows, second_rows = np.intersect1d(
            first_scan.digests, second_scan.digests, return_indices=True
        )
        is_copy = digests != _NO_DIGEST
        count = int(is_copy.sum())
        if not count:
            continue
        first_places = map(first.image_place, first_rows[is_copy])
        second_places = map(second.image_place, second_rows[is_copy])
        places = itertools.chain.from_iterable(zip(first_places, second_places))
        what = f"Identical images in both {first.name} and {second.name}"
        names = [first.name, second.name]
        yield context.counted_finding(Severity.ERROR, what, None, places, count, splits=names)


@check("images.near_duplicates", decodes=True)
def near_duplicates(context: CheckContext) -> Iterator[Finding]:
    what = "Pairs of images that look alike"
    for split, scan in context.scanned():
        images = _decoded_images(split, scan)
        pairs = _LookAlikes(images, images, context.settings.near_duplicate_distance)
        if pairs.count:
            yield context.counted_finding(Severity.INFO, what, split.name, pairs.places(), pairs.count)


@check("splits.leakage_near", decodes=True)
def leakage_near(context: CheckContext) -> Iterator[Finding]:
    images_of_splits = [_decoded_images(split, scan) for split, scan in context.scanned()]
    count = 0
    places_of_each = []
    for first, second in itertools.combinations(images_of_splits, 2):
        pairs = _LookAlikes(first, second, context.settings.near_duplicate_distance)
        if pairs.count:
            count += pairs.count
            places_of_each.append(pairs.places())
    if count:
        what = "Pairs of images in different splits that look alike"
        places = itertools.chain.from_iterable(places_of_each)
        yield context.counted_finding(Severity.WARNING, what, None, places, count)


class _Images(NamedTuple):
    """The n images of a split that could be decoded."""

    split: Split
    rows: NDArray[np.int64]  # (n,) in the split
    hashes: NDArray[np.uint64]  # (n,) of the pixels; they differ in few bits if images look alike
    digests: NDArray[np.bytes_]  # (n,) of the files


def _decoded_images(split: Split, scan: Scan) -> _Images:
    rows = np.flatnonzero(scan.is_decoded)
    return _Images(split, rows, dhash(scan.thumbnails)[rows], scan.digests[rows])


class _Groups:
    """The values of two arrays, with equal values in one group."""

    def __init__(self, first: NDArray[Any], second: NDArray[Any]) -> None:
        self.values, groups = np.unique(np.concatenate([first, second]), return_inverse=True)
        # The group of each entry of the two arrays.
        self.of_first = groups[: len(first)]
        self.of_second = groups[len(first) :]
        # How many entries of the two arrays each group has.
        self.first_counts = np.bincount(self.of_first, minlength=len(self.values))
        self.second_counts = np.bincount(self.of_second, minlength=len(self.values))


class _LookAlikes:
    """The pairs of an image of `first` and one of `second` that look alike but differ in their bytes.

    Equal hashes are counted and not listed, so that a million still frames cost no more than a million others.
    """

    def __init__(self, first: _Images, second: _Images, distance: int) -> None:
        self._first = first
        self._second = second
        self._is_one_split = first is second
        self._by_hash = _Groups(first.hashes, second.hashes)

        # Two near hashes pair up in both directions, and every hash pairs up with itself.
        near = near_pairs(self._by_hash.values, distance)
        every_group = np.arange(len(self._by_hash.values))
        self._first_groups = np.concatenate([near[:, 0], near[:, 1], every_group])
        self._second_groups = np.concatenate([near[:, 1], near[:, 0], every_group])
        self.count = self._count()

    def _count(self) -> int:
        by_hash = self._by_hash
        alike = by_hash.first_counts[self._first_groups] @ by_hash.second_counts[self._second_groups]
        by_digest = _Groups(self._first.digests, self._second.digests)
        identical = by_digest.first_counts @ by_digest.second_counts
        count = max(int(alike - identical), 0)
        if self._is_one_split:  # each pair was met from both of its images
            return count // 2
        return count

    def places(self) -> Iterator[Problem]:
        """Yield both images of each pair. Of identical files, the first stands for all."""
        first_files = _files_by_group(self._first, self._by_hash.of_first)
        second_files = _files_by_group(self._second, self._by_hash.of_second)
        for first_group, second_group in zip(self._first_groups.tolist(), self._second_groups.tolist()):
            for first_digest, first_row in first_files.get(first_group, {}).items():
                for second_digest, second_row in second_files.get(second_group, {}).items():
                    is_reversed = self._is_one_split and first_row >= second_row
                    if first_digest != second_digest and not is_reversed:
                        yield self._first.split.image_place(first_row)
                        yield self._second.split.image_place(second_row)


def _files_by_group(images: _Images, groups: NDArray[np.int64]) -> dict[int, dict[bytes, int]]:
    """Return, for each of the images' (n,) `groups`, the first row that has each digest."""
    files: dict[int, dict[bytes, int]] = {}
    for row, group, digest in zip(images.rows.tolist(), groups.tolist(), images.digests.tolist()):
        first_rows = files.setdefault(group, {})
        first_rows.setdefault(digest, row)
    return files
