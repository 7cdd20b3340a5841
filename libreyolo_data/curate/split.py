"""Sharing samples out among splits, in groups that stay together."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from ..errors import ConfigError
from ..io.paths import stem_of
from ..io.storage import digest
from ..samples.reading import read_sample
from ..structures.columns import Ragged
from ..structures.index import Index, trainable
from .hashes import THUMBNAIL_DETAIL, dhash, near_pairs, thumbnail

NEAR_DISTANCE = 4
_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]+")


def _key(name: str, group: str) -> str:
    """Return what a sample shares with its group. It leaves out where the dataset lies, which may change."""
    folder, stem = os.path.basename(os.path.dirname(name)), stem_of(name)
    if group == "folder":
        return folder
    if group in ("variants", "near"):
        return found[1] if (found := _ROBOFLOW.fullmatch(stem)) else stem
    if group == "none":
        return f"{folder}/{os.path.basename(name)}"
    try:
        found = re.search(group, os.path.basename(name))
    except re.error as error:
        raise ConfigError(f"The group {group!r} is no regular expression: {error}.") from None
    if found:
        return found[found.re.groups and 1] or ""
    raise ConfigError(
        f"The pattern {group!r} does not match {name}. A group is variants, folder, near, none, or a pattern."
    )


def group_keys(index: Index, group: str) -> list[str]:
    """Return each sample's group."""
    keys = [_key(name, group) for name in index.images.names]
    return _joined_by_looks(index, keys) if group == "near" else keys


def _hashes(index: Index, rows: Sequence[int]) -> NDArray[np.uint64]:
    with ThreadPoolExecutor() as pool:
        thumbnails = pool.map(lambda row: thumbnail(read_sample(index, row, THUMBNAIL_DETAIL)), rows)
        return dhash(np.array(list(thumbnails)))


def _joined_by_looks(index: Index, keys: list[str]) -> list[str]:
    """Return `keys`, with one key for all groups that have images which look alike."""
    distinct, first, same = np.unique(
        _hashes(index, range(len(index))), return_index=True, return_inverse=True
    )
    parents = {key: key for key in keys}

    def root(key: str) -> str:
        while parents[key] != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    for a, b in [*enumerate(first[same].tolist()), *first[near_pairs(distinct, NEAR_DISTANCE)].tolist()]:
        low, high = sorted((root(keys[a]), root(keys[b])))
        parents[high] = low
    return [root(key) for key in keys]


def twins(index: Index, is_kept: NDArray[np.bool_], group: str) -> NDArray[np.bool_]:
    """Return which of the (n,) samples are not kept, but share a group with one that is."""
    if group == "none" or not is_kept.any():
        return np.zeros(len(index), bool)
    names = list(index.images.names)
    keys = [_key(name, group) for name in names]
    if group in ("variants", "near"):
        # Many datasets count from 0 in each split, so a plain stem makes twins only of images that look alike.
        keys = [key if key != stem_of(name) else name for key, name in zip(keys, names)]
    if group == "near":
        keys = _joined_by_looks(index, keys)
    kept = set(itertools.compress(keys, is_kept))
    is_twin = np.array([key in kept for key in keys], bool)
    if group == "variants":
        is_twin[_namesakes_that_look_alike(index, is_kept)] = True
    return is_twin & ~is_kept


def _namesakes_that_look_alike(index: Index, is_kept: NDArray[np.bool_]) -> list[int]:
    """Return the samples that have the stem and the looks of one that is kept."""
    stems = [stem_of(name) for name in index.images.names]
    kept: dict[str, list[int]] = {}
    for row in np.flatnonzero(is_kept).tolist():
        kept.setdefault(stems[row], []).append(row)
    rows = [row for row in np.flatnonzero(~is_kept).tolist() if stems[row] in kept]
    if not rows:
        return []
    compared = rows + [row for stem in {stems[row] for row in rows} for row in kept[stem]]
    hashes = np.zeros(len(index), np.uint64)
    hashes[compared] = _hashes(index, compared)
    return [
        row for row in rows if np.bitwise_count(hashes[kept[stems[row]]] ^ hashes[row]).min() <= NEAR_DISTANCE
    ]


def assign(
    index: Index, shares: Mapping[str, float], seed: int, group: str, stratify: bool
) -> dict[str, np.ndarray]:
    """Return the rows of each split that has a share.

    Unless stratified, a group's split depends only on its key and the seed, so adding images moves none.
    """
    if min(shares.values()) < 0 or shares["train"] <= 0:
        raise ValueError("The shares of val and test must be 0 or more, and leave some for train.")
    shares = {name: share for name, share in shares.items() if share}
    keys, groups = np.unique(np.array(group_keys(index, group), object), return_inverse=True)
    draws = np.array([int(digest(seed, key)[:13], 16) / 16**13 for key in keys])
    if len(keys) < len(shares):
        raise ConfigError(
            f"The images form {len(keys)} groups under {group!r}, which are too few for {len(shares)} splits."
        )
    if stratify:
        chosen = _stratified(index, groups, draws, list(shares.values()))
    else:
        chosen = np.searchsorted(np.cumsum(list(shares.values()))[:-1], draws, "right")
    rows = {name: np.flatnonzero(chosen[groups] == at) for at, name in enumerate(shares)}
    if empty := [name for name in rows if not len(rows[name])]:
        advice = "Try" if not index.schema.kind.has_labels else "Stratify, or try"
        raise ConfigError(
            f"With {len(keys)} groups, `{empty[0]}` gets no image. {advice} another seed, share or group."
        )
    return rows


def _stratified(index: Index, groups: np.ndarray, draws: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Place the groups with the rarest classes first, each where its rarest class is most wanted."""
    if not index.schema.kind.has_labels:
        raise ConfigError(f"A {index.schema.task} dataset has no objects whose classes could be stratified.")
    objects, width = trainable(index.objects), len(index.schema.names) + 1  # the last column counts images
    cells = np.concatenate(
        [groups[objects.owners] * width + objects.values.labels, groups * width + width - 1]
    )
    cells, counts = np.unique(cells, return_counts=True)
    owners, classes = np.divmod(cells, width)
    totals, held = (
        np.bincount(classes, counts, width),
        Ragged.grouped(np.column_stack([classes, counts]), owners, len(draws)),
    )
    rarity = np.where(np.arange(width) < width - 1, totals, np.inf)
    wanted, chosen = np.outer(shares, totals), np.zeros(len(draws), np.int64)
    order = np.lexsort((draws, np.minimum.reduceat(rarity[classes], held.offsets[:-1])))
    for group in order.tolist():
        own, amounts = held[group].T
        chosen[group] = np.lexsort((wanted[:, -1], wanted[:, own[rarity[own].argmin()]].round(6)))[-1]
        wanted[chosen[group], own] -= amounts
    for empty in np.setdiff1d(np.arange(len(shares)), chosen):  # its share is less than one group
        fullest = np.bincount(chosen).argmax()
        chosen[order[chosen[order] == fullest][-1]] = empty
    return chosen
