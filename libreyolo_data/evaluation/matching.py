"""COCO's greedy matching, for all images, classes, thresholds and ranges of area at once.

An image of thousands of objects has millions of pairs. To spare nearly all of them, each prediction and true object
has a box around it, such that two can match only if their boxes touch.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ..structures.columns import Ragged, ranges, to_offsets
from ..structures.geometry import enclosing_boxes
from ..structures.neighbours import Boxes, touching
from .detections import Detections, Truth, to_xyxy
from .similarity import Similarity

Bounds = Callable[[Detections, Truth], tuple[Boxes, Boxes]]

THRESHOLDS = np.linspace(0.5, 0.95, 10)
_PAIRS_AT_ONCE = 1 << 15


def box_bounds(found: Detections, truth: Truth) -> tuple[Boxes, Boxes]:
    """Return the boxes themselves, or those around oriented ones."""
    true_boxes = to_xyxy(truth.boxes) if truth.corners is None else enclosing_boxes(truth.corners)
    return to_xyxy(found.boxes), true_boxes


def mask_bounds(found: Detections, truth: Truth) -> tuple[Boxes, Boxes]:
    """Return the boxes around the masks, which need not keep to the boxes that came with them."""
    assert found.masks is not None and truth.masks is not None
    return to_xyxy(coco_mask.toBbox(found.masks.tolist())), to_xyxy(coco_mask.toBbox(truth.masks.tolist()))


def keypoint_bounds(sigmas: NDArray[np.float64], found: Detections, truth: Truth) -> tuple[Boxes, Boxes]:
    """Return the boxes around the keypoints. A true one is widened to where a point's own OKS is a half."""
    assert found.keypoints is not None and truth.keypoints is not None
    is_labelled = truth.keypoints[..., 2:] > 0
    low = truth.keypoints[..., :2].min(axis=1, where=is_labelled, initial=np.inf)
    high = truth.keypoints[..., :2].max(axis=1, where=is_labelled, initial=-np.inf)
    is_bare = ~is_labelled.any(axis=1)  # See `keypoint_similarity`.
    low = np.where(is_bare, truth.boxes[:, :2] - np.abs(truth.boxes[:, 2:]), low)
    high = np.where(is_bare, truth.boxes[:, :2] + np.abs(truth.boxes[:, 2:]) * 2, high)
    radii = 2 * sigmas.max() * np.sqrt(2 * np.log(2) * np.abs(truth.areas[:, None])) + 1
    return enclosing_boxes(found.keypoints[..., :2].astype(np.float64)), np.hstack(
        [low - radii, high + radii]
    )


@dataclass(frozen=True, eq=False)
class Ranking:
    """N predictions, class by class and from the best score down. A group is one class in one image."""

    rows: NDArray[np.int64]  # (N,) among the detections
    groups: NDArray[np.int64]  # (N,) image * classes + class
    ranks: NDArray[np.int64]  # (N,) 0 for the best of its group

    def best(self, count: int) -> "Ranking":
        """Return the `count` best of each group."""
        keep = self.ranks < count
        return Ranking(self.rows[keep], self.groups[keep], self.ranks[keep])


@dataclass(frozen=True, eq=False)
class Pairs:
    """P pairs of a prediction and a true object of its group that reach the lowest threshold."""

    places: NDArray[np.int64]  # (P,) in the ranking
    true_rows: NDArray[np.int64]  # (P,)
    similarities: NDArray[np.float64]  # (P,)


@dataclass(frozen=True, eq=False)
class Matches:
    """What became of the C predictions that are in a pair, for A ranges of area and T thresholds."""

    places: NDArray[np.int64]  # (C,) in the ranking, ascending
    is_hit: NDArray[np.bool_]  # (C, A, T) it found an object
    is_excused: NDArray[np.bool_]  # (C, A, T) it matched one that is ignored


def rank(found: Ragged[Detections], class_count: int) -> Ranking:
    """Rank the predictions of all images. Of equal scores, the earlier image and the earlier row come first."""
    labels = found.values.labels
    rows = np.argsort(-found.values.scores, kind="stable")
    rows = rows[_stable_order(labels[rows])]
    images = found.owners[rows]
    groups = images * class_count + labels[rows]
    by_group = _stable_order(images)
    ranks = np.empty(len(rows), np.int64)
    ranks[by_group] = _places_in_runs(groups[by_group])
    return Ranking(rows, groups, ranks)


def find_pairs(
    found: Detections,
    ranking: Ranking,
    truth: Ragged[Truth],
    class_count: int,
    similarity: Similarity,
    bounds: Bounds | None,
) -> Pairs:
    """Compare each prediction with the true objects of its group, or with those whose bounds touch its own."""
    if bounds is None:
        chunks = _all_pairs(ranking, truth, class_count)
    else:
        chunks = _near_pairs(found, ranking, truth, class_count, bounds)
    parts = [Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for places, true_rows in chunks:
        values = similarity(found, ranking.rows[places], truth.values, true_rows)
        is_close = values >= THRESHOLDS[0]
        parts.append(Pairs(places[is_close], true_rows[is_close], values[is_close]))
    return Pairs(
        np.concatenate([part.places for part in parts]),
        np.concatenate([part.true_rows for part in parts]),
        np.concatenate([part.similarities for part in parts]),
    )


def _near_pairs(
    found: Detections, ranking: Ranking, truth: Ragged[Truth], class_count: int, bounds: Bounds
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Yield the places and true rows of the pairs whose bounds touch, an image at a time."""
    if not len(found) or not len(truth.values):
        return
    boxes, true_boxes = bounds(found, truth.values)
    images = ranking.groups // class_count
    by_image = _stable_order(images)
    for run in _runs(images[by_image]):
        places = by_image[run]
        rows = ranking.rows[places]
        image = images[places[0]]
        own = slice(*truth.offsets[image : image + 2])
        near, true_near = touching(boxes[rows], found.labels[rows], true_boxes[own], truth.values.labels[own])
        order = np.argsort(near)
        if len(order):
            yield places[near[order]], true_near[order] + own.start


def _all_pairs(
    ranking: Ranking, truth: Ragged[Truth], class_count: int
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Yield the places and true rows of all pairs within each group, a bounded number at a time."""
    true_groups = truth.owners * class_count + truth.values.labels
    true_order = np.argsort(true_groups, kind="stable")
    true_groups = true_groups[true_order]
    places = _stable_order(ranking.groups // class_count)  # by group, and within it by rank
    groups = ranking.groups[places]
    starts = np.searchsorted(true_groups, groups, "left")
    counts = np.searchsorted(true_groups, groups, "right") - starts
    has_truth = counts > 0
    places = places[has_truth]
    starts = starts[has_truth]
    counts = counts[has_truth]

    for chunk in _runs(to_offsets(counts)[:-1] // _PAIRS_AT_ONCE):
        yield np.repeat(places[chunk], counts[chunk]), true_order[ranges(starts[chunk], counts[chunk])]


def match(pairs: Pairs, ranking: Ranking, truth: Truth, ignored: NDArray[np.bool_]) -> Matches:
    """Let each prediction, from the best down, take the most similar object that is still free.

    An object that counts beats any that is `ignored` (G, A), and of equally similar ones the last wins. Groups
    share no object, so the first predictions of all groups choose together, then the second ones, and so on.
    """
    starts = np.flatnonzero(np.diff(pairs.places, prepend=-1))
    turns = _places_in_runs(ranking.groups[pairs.places[starts]])
    turns = np.repeat(turns, np.diff(starts, append=len(pairs.places)))
    order = np.lexsort((pairs.true_rows, pairs.similarities, pairs.places, turns))
    places, choosers = np.unique(pairs.places, return_inverse=True)

    shape = (ignored.shape[1], len(THRESHOLDS))
    is_hit = np.zeros((len(places), *shape), bool)
    is_excused = np.zeros((len(places), *shape), bool)
    is_free = np.ones((len(truth), *shape), bool)
    stays_free = truth.crowds | truth.ignored
    for turn in _runs(turns[order]):
        at = order[turn]
        true_rows = pairs.true_rows[at]
        is_open = is_free[true_rows] & (pairs.similarities[at, None, None] >= THRESHOLDS)

        # A prediction's pairs are sorted from worst to best, so its choice is the open one of highest priority.
        positions = np.arange(1, len(at) + 1, dtype=np.int32)[:, None]
        priorities = np.where(ignored[true_rows], positions, positions + len(at))[..., None] * is_open
        own_choosers, firsts, owners = np.unique(choosers[at], return_index=True, return_inverse=True)
        best = np.maximum.reduceat(priorities, firsts)
        is_chosen = is_open & (priorities == best[owners])

        # Within a turn, an object is in one pair at most.
        is_free[true_rows] &= ~is_chosen | stays_free[true_rows, None, None]
        is_hit[own_choosers] = best > len(at)
        is_excused[own_choosers] = (best > 0) & (best <= len(at))
    return Matches(places, is_hit, is_excused)


def _stable_order(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the order that sorts `keys`. NumPy takes linear time for those that fit 16 bits."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")


def _runs(keys: NDArray[np.int64]) -> list[slice]:
    """Return the stretches over which `keys`, which are 0 or more, stay the same."""
    starts = np.flatnonzero(np.diff(keys, prepend=-1)).tolist()
    return [slice(start, end) for start, end in itertools.pairwise([*starts, len(keys)])]


def _places_in_runs(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return 0, 1, 2, ... along each stretch of equal `keys`."""
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return ranges(np.zeros_like(starts), np.diff(starts, append=len(keys)))
