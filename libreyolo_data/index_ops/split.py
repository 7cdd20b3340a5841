"""Sharing samples out among splits, in groups that stay together."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..errors import ConfigError
from ..io.storage import digest
from ..structures.columns import Ragged
from ..structures.index import Index, trainable
from .groups import Group, Groups, groups_of

LONG_RUN = 40  # frames; a shorter run is cut only if the shares would otherwise be far off
_DRAW_DIGITS = 13  # hexadecimal digits; these 52 bits fit a float exactly
_MOST_SURPRISE = 7  # as a logarithm: fair draws are so uneven about once in a thousand times

Numbers = NDArray[np.intp]  # the split of each sample or group, as a position among the shares


def assign(
    index: Index, shares: Mapping[str, float], seed: int, group: Group, stratify: bool
) -> dict[str, NDArray[np.intp]]:
    """Return the rows of each split that has a share.

    Unless stratified, a group's split depends only on its key and the seed, so adding images moves none.
    """
    if min(shares.values()) < 0 or shares["train"] <= 0:
        raise ValueError("The shares of val and test must be 0 or more, and leave some for train.")
    splits = [name for name in shares if shares[name]]
    split_shares = [shares[name] for name in splits]
    groups = groups_of(index, group)
    if stratify:
        split_of_row = balanced(groups, split_shares, seed, stratify_by=index)
    else:
        split_of_row = _with_few_cuts(
            lambda cut: _drawn(groups, split_shares, seed, cut), groups, split_shares
        )

    rows = {name: np.flatnonzero(split_of_row == number) for number, name in enumerate(splits)}
    for name in splits:
        if not len(rows[name]):
            count = len(set(groups.keys))
            refuse_too_few(groups, group, len(splits))
            advice = "Stratify, or try" if index.schema.kind.has_labels else "Try"
            raise ConfigError(
                f"With {count} groups, `{name}` gets no image. {advice} another seed, share or group."
            )
    return rows


def refuse_too_few(groups: Groups, group: Group, splits: int) -> None:
    """Raise if there are fewer groups than splits."""
    count = len(set(groups.keys))
    if count < splits:
        raise ConfigError(
            f"The images form {count} groups under {group!r}, which are too few for {splits} splits."
        )


def _with_few_cuts(
    place: Callable[[NDArray[np.bool_]], Numbers], groups: Groups, shares: Sequence[float]
) -> Numbers:
    """Return what `place` gives if the (n,) frames of long runs may be parted, or if need be those of all runs."""
    split_of_row = place(groups.lengths >= LONG_RUN)
    counts = np.bincount(split_of_row, minlength=len(shares))
    wanted = np.multiply(shares, len(split_of_row))
    is_far_off = ((counts < wanted / 2) | (counts > wanted * 2)).any()
    return place(groups.lengths > 1) if is_far_off and (groups.lengths > 1).any() else split_of_row


def draws_of(seed: int, keys: Sequence[str]) -> NDArray[np.float64]:
    """Return a number in [0, 1) for each key, which depends only on that and the seed."""
    digits = [digest(seed, key)[:_DRAW_DIGITS] for key in keys]
    return np.array([int(each, 16) / 16**_DRAW_DIGITS for each in digits])


def _drawn(groups: Groups, shares: Sequence[float], seed: int, is_cut: NDArray[np.bool_]) -> Numbers:
    """Place each group by its own draw. A run that is cut gives each split one stretch, starting at its draw."""
    keys, group_of_row = np.unique(np.array(groups.keys, object), return_inverse=True)
    boundaries = np.cumsum(shares)[:-1]
    draws = draws_of(seed, keys.tolist())
    whole_groups = np.unique(group_of_row[~is_cut])
    if _were_chosen_by(draws[whole_groups], boundaries):
        ranks = draws[whole_groups].argsort().argsort()
        draws[whole_groups] = (ranks + 0.5) / len(ranks)  # the same order, spread evenly
    places = draws[group_of_row] + is_cut * groups.steps / groups.lengths
    return np.searchsorted(boundaries, places % 1, "right")


def _were_chosen_by(draws: NDArray[np.float64], boundaries: NDArray[np.float64]) -> bool:
    """Whether these groups are a part of an earlier split by the same draws, which lacks a whole range of them."""
    if not len(draws):
        return False
    # Chernoff's bound says how unlikely it is that fair draws fall so unevenly about a point.
    points = np.append(boundaries, draws.max())
    below = (draws[:, None] <= points).mean(axis=0)
    observed = np.array([below, 1 - below]).clip(1e-12)
    expected = np.array([points, 1 - points]).clip(1e-12)
    surprises = len(draws) * (observed * np.log(observed / expected)).sum(axis=0)
    return bool(surprises.max() > _MOST_SURPRISE)


def balanced(groups: Groups, shares: Sequence[float], seed: int, stratify_by: Index | None = None) -> Numbers:
    """Return the split of each sample, with the shares as exact as the groups allow. Adding images may move others.

    Args:
        stratify_by: The samples, if each of their classes is to be shared out too.
    """
    block_count = min(round(1 / min(shares)), len(groups.keys))

    def place(is_cut: NDArray[np.bool_]) -> Numbers:
        blocks = groups.steps * block_count // groups.lengths
        names = [f"{key}/{block}" if cut else key for key, block, cut in zip(groups.keys, blocks, is_cut)]
        keys, group_of_row = np.unique(np.array(names, object), return_inverse=True)
        draws = draws_of(seed, keys.tolist())
        if stratify_by is None:
            return _by_size(np.bincount(group_of_row), draws, shares)[group_of_row]
        return _stratified(stratify_by, group_of_row, draws, shares)[group_of_row]

    return _with_few_cuts(place, groups, shares)


def _by_size(sizes: NDArray[np.intp], draws: NDArray[np.float64], shares: Sequence[float]) -> Numbers:
    """Return the (G,) split of each group. The largest come first, each to the split that lacks the most images."""
    wanted = np.multiply(shares, sizes.sum())
    split_of_group = np.zeros(len(sizes), np.intp)
    for group in np.lexsort((draws, -sizes)).tolist():
        split_of_group[group] = wanted.argmax()
        wanted[split_of_group[group]] -= sizes[group]
    return split_of_group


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
