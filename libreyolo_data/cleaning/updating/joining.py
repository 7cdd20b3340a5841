"""Choosing the split that each new image joins."""

import numpy as np
from numpy.typing import NDArray

from ...doctor import DoctorConfig
from ...doctor.context import Split
from ...doctor.look_alikes import Looks, look_alikes
from ...index_ops.groups import Group, Groups, groups_of, twins
from ...index_ops.hashes import ImageHashes, dhash
from ...index_ops.split import LONG_RUN, balanced, draws_of
from ...structures.columns import concat
from ..change_log import Update, about
from ..examining import scan_of

_UNPLACED = -1


def splits_to_join(old: list[Split], new: Split, group: Group, seed: int, ledger: Update) -> NDArray[np.intp]:
    """Return, for each new image, the position among `old` of the split that it joins."""
    whole = concat([split.index for split in (*old, new)])
    hashes = ImageHashes(whole, np.concatenate([dhash(scan_of(split).thumbnails) for split in (*old, new)]))
    sizes = [len(split.index) for split in old]
    known = sum(sizes)
    homes = np.repeat([*range(len(old)), _UNPLACED], [*sizes, len(new.index)])

    groups = groups_of(whole, group, hashes)
    homes[known:] = _splits_of_look_alikes(old, new, groups.lengths[known:] > 1, ledger)
    for number in range(len(old)):
        is_old_member = (homes == number) & (np.arange(len(whole)) < known)
        homes[twins(whole, is_old_member, group, hashes) & (homes == _UNPLACED)] = number
    _follow_new_members(groups, homes, known)

    rest = np.flatnonzero(homes == _UNPLACED)
    if len(rest):
        # A test split that has no labels is for predictions, and labelled images would be lost in it.
        weights = np.array(sizes) * [
            split.name != "test" or split.index.label_files.filled.any() for split in old
        ]
        counts = np.bincount(homes[homes != _UNPLACED], minlength=len(old)) * (weights > 0)
        lacking = (weights / weights.sum() * (counts.sum() + len(rest)) - counts).clip(0)
        # Rounding by lot gives val its share even of images that come one at a time.
        lot = draws_of(seed, [groups.keys[rest[0]]])[0]
        lacking = np.diff(np.floor(lacking.cumsum() / lacking.sum() * len(rest) + lot), prepend=0)
        takers = np.flatnonzero(lacking)
        homes[rest] = takers[balanced(groups.take(rest), (lacking[takers] / lacking.sum()).tolist(), seed)]
    _, first_copies, copy_of = np.unique(scan_of(new).digests, return_index=True, return_inverse=True)
    return homes[known:][first_copies[copy_of]]


def _splits_of_look_alikes(
    old: list[Split], new: Split, is_frame: NDArray[np.bool_], ledger: Update
) -> NDArray[np.intp]:
    """Return the split in which each new image has a look-alike, such as a copy that a tool encoded again."""
    homes = np.full(len(new.index), _UNPLACED)
    looks = Looks(new.index, scan_of(new))
    limits = (DoctorConfig.near_duplicate_distance, DoctorConfig.near_duplicate_difference)
    for number, split in enumerate(old):
        for old_row, row in look_alikes(Looks(split.index, scan_of(split)), looks, *limits):
            if homes[row] == _UNPLACED and not is_frame[row]:  # a frame follows its neighbours
                homes[row] = number
                cause = f"looks like {split.index.images.name(old_row)}, so both are in {split.name}"
                ledger.add("look_alike", [about(new.index.images.name(row), cause)])
    return homes


def _follow_new_members(groups: Groups, homes: NDArray[np.intp], known: int) -> None:
    """Give each image that has no split that of its nearest placed frame, or of a new image in its group."""
    rows_of: dict[str, list[int]] = {}
    for row, key in enumerate(groups.keys):
        if (
            row >= known or groups.lengths[row] > 1
        ):  # `twins` has judged the old images that only share a name
            rows_of.setdefault(key, []).append(row)
    for members in rows_of.values():
        placed = sorted((row for row in members if homes[row] != _UNPLACED), key=groups.steps.__getitem__)
        if not placed:
            continue
        rows = np.array([row for row in members if homes[row] == _UNPLACED], np.intp)
        steps = groups.steps[placed]
        nearest = np.searchsorted((steps[:-1] + steps[1:]) / 2, groups.steps[rows])
        is_near = np.abs(steps[nearest] - groups.steps[rows]) < LONG_RUN
        homes[rows[is_near]] = homes[placed][nearest[is_near]]
