"""Which samples must stay in one split: variants of one photo, frames of one video, or images that look alike."""

import itertools
import os
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..errors import ConfigError
from ..io.file_names import stem_of
from ..samples.scanning import Allowance, in_threads, use_sample
from ..structures.index import Index
from .hashes import THUMBNAIL_DETAIL, dhash, differing_bits, near_pairs, thumbnail

NEAR_DISTANCE = 4  # images look alike if their hashes differ in no more bits than this
_ROBOFLOW_VARIANT = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]+")  # the original's stem, and then a hash


def group_keys(index: Index, group: str) -> list[str]:
    """Return each sample's group."""
    keys = [_key(name, group) for name in index.images.names]
    return _joined_by_looks(index, keys) if group == "near" else keys


def _key(name: str, group: str) -> str:
    """Return what a sample shares with its group. It leaves out where the dataset lies, which may change."""
    if group in ("variants", "near"):
        stem = stem_of(name)
        variant = _ROBOFLOW_VARIANT.fullmatch(stem)
        return variant[1] if variant else stem
    folder = os.path.basename(os.path.dirname(name))
    if group == "folder":
        return folder
    if group == "none":
        return f"{folder}/{os.path.basename(name)}"
    return _key_by_pattern(name, group)


def _key_by_pattern(name: str, pattern: str) -> str:
    """Return what the pattern's first group matches in the file name, or the whole match if it has no group."""
    try:
        found = re.search(pattern, os.path.basename(name))
    except re.error as error:
        raise ConfigError(f"The group {pattern!r} is no regular expression: {error}.") from None
    if not found:
        raise ConfigError(
            f"The pattern {pattern!r} does not match {name}. A group is variants, folder, near, none, or a pattern."
        )
    if found.re.groups:
        return found[1] or ""  # an optional group may have matched nothing
    return found[0]


def _hashes(index: Index, rows: Sequence[int]) -> NDArray[np.uint64]:
    """Return the perceptual hash of each of these samples."""
    allowance = Allowance()
    thumbnails = in_threads(lambda row: use_sample(index, row, THUMBNAIL_DETAIL, thumbnail, allowance), rows)
    return dhash(np.array(thumbnails))


def _joined_by_looks(index: Index, keys: list[str]) -> list[str]:
    """Return `keys`, with one key for all groups that have images which look alike."""
    hashes = _hashes(index, range(len(index)))
    distinct, first_row_of_hash, hash_of_row = np.unique(hashes, return_index=True, return_inverse=True)
    equal_rows = enumerate(first_row_of_hash[hash_of_row].tolist())
    near_rows = first_row_of_hash[near_pairs(distinct, NEAR_DISTANCE)].tolist()

    # This is union-find. The least key of each set is its root, so the order of the pairs does not matter.
    parents = {key: key for key in keys}

    def root(key: str) -> str:
        while parents[key] != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    for row, other_row in itertools.chain(equal_rows, near_rows):
        roots = (root(keys[row]), root(keys[other_row]))
        parents[max(roots)] = min(roots)
    return [root(key) for key in keys]


def twins(index: Index, is_kept: NDArray[np.bool_], group: str) -> NDArray[np.bool_]:
    """Return which of the (n,) samples are not kept, but share a group with one that is."""
    if group == "none" or not is_kept.any():
        return np.zeros(len(index), bool)
    names = list(index.images.names)
    keys = [_key(name, group) for name in names]
    if group in ("variants", "near"):
        # Many datasets count from 0 in each split, so a plain stem makes twins only of images that look alike.
        keys = [name if key == stem_of(name) else key for key, name in zip(keys, names)]
    if group == "near":
        keys = _joined_by_looks(index, keys)
    kept_keys = set(itertools.compress(keys, is_kept))
    is_twin = np.array([key in kept_keys for key in keys], bool)
    if group == "variants":
        is_twin[_namesakes_that_look_alike(index, is_kept)] = True
    return is_twin & ~is_kept


def _namesakes_that_look_alike(index: Index, is_kept: NDArray[np.bool_]) -> list[int]:
    """Return the samples that have the stem and the looks of one that is kept."""
    stems = [stem_of(name) for name in index.images.names]
    kept_rows_of: dict[str, list[int]] = {}
    for row in np.flatnonzero(is_kept).tolist():
        kept_rows_of.setdefault(stems[row], []).append(row)
    namesakes = [row for row in np.flatnonzero(~is_kept).tolist() if stems[row] in kept_rows_of]
    if not namesakes:
        return []

    # Only the images that share a stem are decoded.
    compared = list(namesakes)
    for stem in {stems[row] for row in namesakes}:
        compared += kept_rows_of[stem]
    hashes = np.zeros(len(index), np.uint64)
    hashes[compared] = _hashes(index, compared)

    alike = []
    for row in namesakes:
        kept_hashes = hashes[kept_rows_of[stems[row]]]
        distances = differing_bits(kept_hashes, hashes[row])
        if distances.min() <= NEAR_DISTANCE:
            alike.append(row)
    return alike
