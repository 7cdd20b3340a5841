"""Which samples must stay in one split: variants of one photo, frames of one video, or images that look alike."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import ConfigError
from ..io.file_names import original_stem
from ..io.locations import folder_of, parts_of, with_slashes
from ..structures.index import Index
from .hashes import ImageHashes, differing_bits, near_pairs

Group = str | Callable[[str], Hashable]  # a rule's name, a pattern, or a function of an image's path

NEAR_DISTANCE = 4  # images look alike if their hashes differ in no more bits than this
_BY_STEM = ("frames", "variants", "near")
_ROBOFLOW_VARIANT = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]+")  # the original's stem, and then a hash
_IMAGE_FOLDERS = ("images", "jpegimages")  # these say nothing of what is in them

_FRAME_DISTANCE = 12  # the most bits in which the hashes of two neighbouring frames differ
_PROBED_STEPS = 16  # of one folder's series, to tell whether all of it is worth decoding
_LEAST_ALIKE = 2  # among those, since two photos may look alike by chance
_NUMBER = re.compile(r"[0-9]{1,100}")

Step = tuple[list[int], list[int]]  # the samples of one name, and those of the next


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


def numbers_in(stem: str) -> list[int]:
    """Return the numbers in a name, by which frames are put in order."""
    return [int(digits) for digits in _NUMBER.findall(stem)]


def neighbouring_frames(names: list[str], stems: list[str], hashes: ImageHashes) -> list[tuple[int, int]]:
    """Return the pairs of samples of which the second follows the first in a video.

    A series is the stems that differ only in their numbers. Of a series of photos, only a few are decoded.
    """
    rows_of: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for row, (name, stem) in enumerate(zip(names, stems)):
        rows_of[_NUMBER.sub("0", stem), folder_of(name)].append(row)
    steps_of = {place: _steps(rows, stems) for place, rows in rows_of.items()}
    probes = {place: steps[:: len(steps) // _PROBED_STEPS + 1] for place, steps in steps_of.items() if steps}
    _decode(itertools.chain.from_iterable(probes.values()), hashes)

    steps: list[Step] = []
    frames_of: defaultdict[str, list[int]] = defaultdict(list)
    for (series, folder), probed in probes.items():
        alike = sum(bool(_alike(step, hashes)) for step in probed)
        if alike >= min(_LEAST_ALIKE, len(probed)):
            steps += steps_of[series, folder]
            frames_of[series] += rows_of[series, folder]
    for rows in frames_of.values():  # an earlier split may have put a video into several folders
        steps += _steps(rows, stems)
    _decode(steps, hashes)
    return [pair for step in steps for pair in _alike(step, hashes)]


def _steps(rows: list[int], stems: list[str]) -> list[Step]:
    rows_of: defaultdict[str, list[int]] = defaultdict(list)
    for row in rows:
        rows_of[stems[row]].append(row)
    in_order = sorted(rows_of, key=lambda stem: (numbers_in(stem), stem))
    return [(rows_of[stem], rows_of[following]) for stem, following in itertools.pairwise(in_order)]


def _decode(steps: Iterable[Step], hashes: ImageHashes) -> None:
    """Hash the images of all `steps` in one go, which uses every core."""
    hashes.of([row for step in steps for rows in step for row in rows])


def _alike(step: Step, hashes: ImageHashes) -> list[tuple[int, int]]:
    """Pair each sample with the one that is most like it under the next name, if they are alike enough."""
    rows, following = step
    candidates = hashes.of(following)
    pairs = []
    for row, own in zip(rows, hashes.of(rows)):
        distances = differing_bits(candidates, own)
        if own and distances.min() <= _FRAME_DISTANCE:  # the hash 0 says nothing about an image
            pairs.append((row, following[distances.argmin()]))
    return pairs
