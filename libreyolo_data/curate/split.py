"""Sharing samples out among splits, in groups that stay together."""

import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..columns import Ragged
from ..errors import ConfigError
from ..index import Index, trainable
from ..paths import stem_of
from ..samples import read_sample
from ..storage import digest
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
    if found := re.search(group, os.path.basename(name)):
        return found[found.re.groups and 1] or ""
    raise ConfigError(
        f"The pattern {group!r} does not match {name}. A group is variants, folder, near, none, or a pattern."
    )


def group_keys(index: Index, group: str) -> list[str]:
    """Return each sample's group."""
    try:
        keys = [_key(name, group) for name in index.images.names]
    except re.error as error:
        raise ConfigError(f"The group {group!r} is no regular expression: {error}.") from None
    if group != "near":
        return keys
    with ThreadPoolExecutor() as pool:
        hashes = dhash(
            np.array(
                list(
                    pool.map(
                        lambda row: thumbnail(read_sample(index, row, THUMBNAIL_DETAIL)), range(len(index))
                    )
                )
            )
        )
    distinct, first, same = np.unique(hashes, return_index=True, return_inverse=True)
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
    if stratify:
        chosen = _stratified(index, groups, draws, list(shares.values()))
    else:
        chosen = np.searchsorted(np.cumsum(list(shares.values()))[:-1], draws, "right")
    rows = {name: np.flatnonzero(chosen[groups] == at) for at, name in enumerate(shares)}
    if empty := [name for name in rows if not len(rows[name])]:
        raise ConfigError(
            f"With {len(keys)} groups, `{empty[0]}` gets no image. Stratify, or try another seed, share or group."
        )
    return rows


def _stratified(index: Index, groups: np.ndarray, draws: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Place the groups with the rarest classes first, each where its rarest class is most wanted."""
    if index.schema.shape is None:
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
    for group in np.lexsort((draws, np.minimum.reduceat(rarity[classes], held.offsets[:-1]))).tolist():
        own, amounts = held[group].T
        chosen[group] = np.lexsort((wanted[:, -1], wanted[:, own[rarity[own].argmin()]].round(6)))[-1]
        wanted[chosen[group], own] -= amounts
    return chosen
