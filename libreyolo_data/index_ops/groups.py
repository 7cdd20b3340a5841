"""Which samples must stay in one split: variants of one photo, frames of one video, or images that look alike."""

import itertools
import re
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import ConfigError
from ..io.file_names import original_stem
from ..io.locations import parts_of, with_slashes
from ..structures.index import Index
from .frames import neighbouring_frames, numbers_in
from .hashes import ImageHashes, differing_bits, near_pairs

Group = str | Callable[[str], Hashable]  # a rule's name, a pattern, or a function of an image's path

NEAR_DISTANCE = 4  # images look alike if their hashes differ in no more bits than this
_BY_STEM = ("frames", "variants", "near")
_ROBOFLOW_VARIANT = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]+")  # the original's stem, and then a hash
_IMAGE_FOLDERS = ("images", "jpegimages")  # these say nothing of what is in them


class Groups(NamedTuple):
    """The group of each of n samples. A run of video frames is a group that may be cut into blocks."""

    keys: list[str]
    steps: NDArray[np.int64]  # (n,) how many frames of its run come before it
    lengths: NDArray[np.int64]  # (n,) how many frames its run has; 1 if it is in none

    def take(self, rows: NDArray[np.intp]) -> "Groups":
        """Return the groups of some samples."""
        return Groups([self.keys[row] for row in rows], self.steps[rows], self.lengths[rows])


def groups_of(index: Index, group: Group, hashes: ImageHashes | None = None) -> Groups:
    """Return the groups of the samples, given any `hashes` that are known already."""
    hashes = hashes or ImageHashes(index)
    names = list(index.images.names)
    keys = [_key(name, group) for name in names]
    if group == "frames":
        return _with_runs(names, keys, hashes)
    if group == "near":
        keys = _joined_by_looks(keys, hashes)
    return Groups(keys, np.zeros(len(keys), np.int64), np.ones(len(keys), np.int64))


def _key(name: str, group: Group) -> str:
    """Return what a sample shares with its group. It leaves out where the dataset lies, which may change."""
    if callable(group):
        key = group(name)
        if key is None:
            raise ConfigError(f"The group function returns None for {name}. Return the name of its group.")
        return str(key)
    if group in _BY_STEM:
        stem = original_stem(name)
        variant = _ROBOFLOW_VARIANT.fullmatch(stem)
        return variant[1] if variant else stem
    *folders, file = ["", *parts_of(name)]
    if group == "folder":
        return next(folder for folder in reversed(folders) if folder.lower() not in _IMAGE_FOLDERS)
    if group == "none":
        return f"{folders[-1]}/{file}"
    return _key_by_pattern(name, group)


def _key_by_pattern(name: str, pattern: str) -> str:
    """Return what the pattern's first group matches, or the whole match if it has no group.

    The file name is tried first, and then with one more of its folders each time.
    """
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ConfigError(f"The group {pattern!r} is no regular expression: {error}.") from None
    parts = with_slashes(name).split("/")
    for start in reversed(range(len(parts))):
        if found := compiled.search("/".join(parts[start:])):
            return (found[1] or "") if compiled.groups else found[0]  # an optional group may match nothing
    raise ConfigError(
        f"The pattern {pattern!r} does not match {name}. "
        "A group is frames, variants, folder, near, none, or a pattern."
    )


def _least_of_each_set(count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """Return, for each of `count` items, the least item that a chain of `pairs` joins it to."""
    parents = list(range(count))

    def root(item: int) -> int:
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    for first, second in pairs:
        roots = (root(first), root(second))
        parents[max(roots)] = min(roots)
    return [root(item) for item in range(count)]


def _joined_by_looks(keys: list[str], hashes: ImageHashes) -> list[str]:
    """Return `keys`, with one key for all groups that have images which look alike."""
    of_rows = hashes.of(range(len(keys)))
    distinct, first_row_of_hash, hash_of_row = np.unique(of_rows, return_index=True, return_inverse=True)
    equal_rows = np.column_stack([np.arange(len(keys)), first_row_of_hash[hash_of_row]])
    near_rows = first_row_of_hash[near_pairs(distinct, NEAR_DISTANCE)]
    sorted_keys, key_of_row = np.unique(np.array(keys, object), return_inverse=True)
    pairs = key_of_row[np.concatenate([equal_rows, near_rows])]
    least = _least_of_each_set(len(sorted_keys), pairs.tolist())
    return sorted_keys[least][key_of_row].tolist()


def _with_runs(names: list[str], keys: list[str], hashes: ImageHashes) -> Groups:
    """Return the groups of these `keys`, less the frames, whose runs are groups of their own."""
    groups = Groups(list(keys), np.zeros(len(keys), np.int64), np.ones(len(keys), np.int64))
    pairs = neighbouring_frames(names, keys, hashes)
    if not pairs:
        return groups
    first_variant: dict[str, int] = {}
    for row, (name, key) in enumerate(zip(names, keys)):
        if key != original_stem(name):
            pairs.append((first_variant.setdefault(key, row), row))
    rows_of_run: dict[int, list[int]] = {}
    for row, run in enumerate(_least_of_each_set(len(keys), pairs)):
        rows_of_run.setdefault(run, []).append(row)

    for rows in rows_of_run.values():
        frames = sorted({keys[row] for row in rows}, key=lambda key: (numbers_in(key), key))
        if len(frames) == 1:
            continue
        step_of = {frame: step for step, frame in enumerate(frames)}
        # Many videos start with the same name, and their looks tell them apart.
        first_looks = hashes.of([row for row in rows if keys[row] == frames[0]]).min()
        for row in rows:
            groups.keys[row] = f"{frames[0]}/{first_looks}"
            groups.steps[row] = step_of[keys[row]]
            groups.lengths[row] = len(frames)
    return groups


def twins(
    index: Index, is_kept: NDArray[np.bool_], group: Group, hashes: ImageHashes | None = None
) -> NDArray[np.bool_]:
    """Return which of the (n,) samples are not kept, but share a group with one that is. Runs do not count."""
    if group == "none" or not is_kept.any():
        return np.zeros(len(index), bool)
    hashes = hashes or ImageHashes(index)
    names = list(index.images.names)
    keys = [_key(name, group) for name in names]
    is_twin = np.zeros(len(index), bool)
    if group in _BY_STEM:
        # Many datasets count from 0 in each split, so a plain stem makes twins only of images that look alike.
        stems = [original_stem(name) for name in names]
        keys = [name if key == stem else key for key, stem, name in zip(keys, stems, names)]
        is_twin[_namesakes_that_look_alike(stems, is_kept, hashes)] = True
    if group == "near":
        keys = _joined_by_looks(keys, hashes)
    kept_keys = set(itertools.compress(keys, is_kept))
    is_twin |= np.array([key in kept_keys for key in keys], bool)
    return is_twin & ~is_kept


def _namesakes_that_look_alike(
    stems: list[str], is_kept: NDArray[np.bool_], hashes: ImageHashes
) -> list[int]:
    """Return the samples that have the stem and the looks of one that is kept. Only namesakes are decoded."""
    kept_rows_of: dict[str, list[int]] = {}
    for row in np.flatnonzero(is_kept).tolist():
        kept_rows_of.setdefault(stems[row], []).append(row)
    namesakes = [row for row in np.flatnonzero(~is_kept).tolist() if stems[row] in kept_rows_of]
    shared_stems = {stems[row] for row in namesakes}
    hashes.of([row for row, stem in enumerate(stems) if stem in shared_stems])  # in one go, with all threads
    kept_hashes = {stem: hashes.of(kept_rows_of[stem]) for stem in shared_stems}
    return [
        row
        for row, own in zip(namesakes, hashes.of(namesakes))
        if differing_bits(kept_hashes[stems[row]], own).min() <= NEAR_DISTANCE
    ]
