"""Sharing samples out among splits, in groups that stay together."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..errors import ConfigError
from ..io.storage import digest
from ..structures.columns import Ragged
from ..structures.index import Index, trainable
from .groups import group_keys

_DRAW_DIGITS = 13  # hexadecimal digits; these 52 bits fit a float exactly


def assign(
    index: Index, shares: Mapping[str, float], seed: int, group: str, stratify: bool
) -> dict[str, NDArray[np.intp]]:
    """Return the rows of each split that has a share.

    Unless stratified, a group's split depends only on its key and the seed, so adding images moves none.
    """
    if min(shares.values()) < 0 or shares["train"] <= 0:
        raise ValueError("The shares of val and test must be 0 or more, and leave some for train.")
    splits = [name for name in shares if shares[name]]
    split_shares = [shares[name] for name in splits]

    key_of_row = np.array(group_keys(index, group), object)
    keys, group_of_row = np.unique(key_of_row, return_inverse=True)
    if len(keys) < len(splits):
        raise ConfigError(
            f"The images form {len(keys)} groups under {group!r}, which are too few for {len(splits)} splits."
        )
    draws = np.array([_draw(seed, key) for key in keys])
    if stratify:
        split_of_group = _stratified(index, group_of_row, draws, split_shares)
    else:
        boundaries = np.cumsum(split_shares)[:-1]
        split_of_group = np.searchsorted(boundaries, draws, "right")

    split_of_row = split_of_group[group_of_row]
    rows = {}
    for number, name in enumerate(splits):
        rows[name] = np.flatnonzero(split_of_row == number)
        if not len(rows[name]):
            advice = "Stratify, or try" if index.schema.kind.has_labels else "Try"
            raise ConfigError(
                f"With {len(keys)} groups, `{name}` gets no image. {advice} another seed, share or group."
            )
    return rows


def _draw(seed: int, key: str) -> float:
    """Return a number in [0, 1) that depends only on the seed and a group's key."""
    digits = digest(seed, key)[:_DRAW_DIGITS]
    return int(digits, 16) / 16**_DRAW_DIGITS


def _stratified(
    index: Index, group_of_row: NDArray[np.intp], draws: NDArray[np.float64], shares: Sequence[float]
) -> NDArray[np.intp]:
    """Return the (G,) split of each group, as a position in `shares`.

    The groups with the rarest classes are placed first, each where its rarest class is most wanted. Images are
    counted as one more class, which decides for groups without objects and breaks ties.
    """
    if not index.schema.kind.has_labels:
        raise ConfigError(f"A {index.schema.task} dataset has no objects whose classes could be stratified.")
    image_class = len(index.schema.names)
    class_counts = _class_counts(index, group_of_row, len(draws), image_class)
    classes, counts = class_counts.values.T
    totals = np.bincount(classes, weights=counts, minlength=image_class + 1)
    frequency = totals.astype(np.float64)
    frequency[image_class] = np.inf  # so that it is the rarest only in a group without objects
    lowest_frequency = np.minimum.reduceat(frequency[classes], class_counts.offsets[:-1])
    order = np.lexsort((draws, lowest_frequency))  # the last key comes first

    wanted = np.outer(shares, totals)  # (splits, classes) how many each split still lacks
    split_of_group = np.zeros(len(draws), np.intp)
    for group in order.tolist():
        own_classes, own_counts = class_counts[group].T
        rarest = own_classes[frequency[own_classes].argmin()]
        rarest_wanted = wanted[:, rarest].round(6)  # rounding errors must not break a tie
        split = np.lexsort((wanted[:, image_class], rarest_wanted))[-1]
        split_of_group[group] = split
        wanted[split, own_classes] -= own_counts

    # A split whose share is less than one group takes the last that was placed in the fullest split.
    for empty_split in np.setdiff1d(np.arange(len(shares)), split_of_group):
        fullest = np.bincount(split_of_group).argmax()
        groups_in_fullest = order[split_of_group[order] == fullest]
        split_of_group[groups_in_fullest[-1]] = empty_split
    return split_of_group


def _class_counts(
    index: Index, group_of_row: NDArray[np.intp], group_count: int, image_class: int
) -> Ragged[NDArray[np.int64]]:
    """Return, for each group, a (class, count) row for each class in it. Its images count as `image_class`."""
    objects = trainable(index.objects)
    # A group and a class are packed into one number, so that one sort counts all pairs.
    stride = image_class + 1
    object_pairs = group_of_row[objects.owners] * stride + objects.values.labels
    image_pairs = group_of_row * stride + image_class
    pairs, counts = np.unique(np.concatenate([object_pairs, image_pairs]), return_counts=True)
    groups, classes = np.divmod(pairs, stride)
    return Ragged.grouped(np.column_stack([classes, counts]), groups, group_count)
