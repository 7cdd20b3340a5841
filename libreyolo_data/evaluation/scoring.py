"""What is scored for each task, and the way from predictions and true objects to average precision and recall."""

import operator
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..structures.columns import Ragged, to_offsets
from ..structures.geometry import polygon_areas, quads_as_polygons
from ..structures.index import Schema, Skeleton
from .detections import Detections, Truth
from .matching import (
    THRESHOLDS,
    Bounds,
    Matches,
    Ranking,
    box_bounds,
    find_pairs,
    keypoint_bounds,
    mask_bounds,
    match,
)
from .similarity import Similarity, box_iou, keypoint_similarity, mask_iou, near_mask_iou, quad_iou

_RECALL_LEVELS = np.linspace(0, 1, 101)
_AREAS = {"": (0, 1e5**2), "_small": (0, 32**2), "_medium": (32**2, 96**2), "_large": (96**2, 1e5**2)}
_UNDEFINED = -1.0  # pycocotools' score where there is no object to find

_COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 100 / 10
_COCO_DETECTIONS = 100
_COCO_POSES = 20


@dataclass(frozen=True)
class Measure:
    """One way to compare predictions with true objects."""

    similarity: Similarity
    max_detections: int  # of each class in each image
    is_of_keypoints: bool = False
    bounds: Bounds | None = None  # for images of so many objects that only near ones are compared


def score(
    found: Ragged[Detections], ranking: Ranking, truth: Ragged[Truth], names: Sequence[str], measure: Measure
) -> dict[str, Any]:
    """Return COCO's summary, and the mAP of each class that has an object to find."""
    objects = truth.values
    ranking = ranking.best(measure.max_detections)
    ignored = objects.crowds | objects.ignored
    if measure.is_of_keypoints and objects.lacks_keypoints is not None:
        ignored = ignored | objects.lacks_keypoints
    ignored = ignored[:, None] | ~_in_ranges(objects.areas).T  # (G, A)
    totals = np.stack(
        [np.bincount(objects.labels[~each], minlength=len(names)) for each in ignored.T], axis=1
    )

    pairs = find_pairs(found.values, ranking, truth, len(names), measure.similarity, measure.bounds)
    matches = match(pairs, ranking, objects, ignored)
    labels = found.values.labels[ranking.rows]
    in_range = _in_ranges(_areas(found.values)[ranking.rows])
    precisions = _average_precisions(matches, labels, in_range, totals)  # (K, A, T)
    hit_labels = labels[matches.places]
    hit_shares = matches.is_hit.sum(axis=2) / len(THRESHOLDS)  # (C, A)

    def mean(per_class: NDArray[np.float64], area: int = 0) -> float:
        is_defined = totals[:, area] > 0
        return float(per_class[is_defined].mean()) if is_defined.any() else _UNDEFINED

    def recall(area: int, limit: int) -> float:
        is_within = ranking.ranks[matches.places] < limit
        hits = np.bincount(hit_labels[is_within], hit_shares[is_within, area], len(names))
        return mean(hits / np.maximum(totals[:, area], 1), area)

    summary: dict[str, Any] = {
        "mAP": mean(precisions[:, 0]),
        "mAP50": mean(precisions[:, 0, 0]),
        "mAP75": mean(precisions[:, 0, 5]),
    }
    for area, suffix in enumerate(_AREAS):
        summary[f"mAP{suffix}"] = mean(precisions[:, area], area)
    summary["mAR1"] = recall(0, 1)
    summary["mAR10"] = recall(0, 10)
    for area, suffix in enumerate(_AREAS):
        summary[f"mAR{suffix}"] = recall(area, measure.max_detections)
    keys = distinct_names(names)
    summary["per_class"] = {
        keys[label]: float(precisions[label, 0].mean()) for label in np.flatnonzero(totals[:, 0])
    }
    return summary


def _areas(found: Detections) -> NDArray[np.float64]:
    """Return the (N,) areas of predictions. `loadRes` takes that of the box, even beside a mask."""
    if found.corners is not None:
        return polygon_areas(quads_as_polygons(found.corners))
    return found.boxes[:, 2] * found.boxes[:, 3]


def _in_ranges(areas: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return (A, N) whether each area is in each range. One on a border is in both."""
    return np.stack([(areas >= low) & (areas <= high) for low, high in _AREAS.values()])


def _average_precisions(
    matches: Matches, labels: NDArray[np.int64], in_range: NDArray[np.bool_], totals: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return the (K, A, T) average precision of each class.

    Precision only rises at a hit, so the curve is worked out at the predictions that are in a pair. Each of the
    many others is a false alarm if its area is in range, whatever the threshold.

    Args:
        labels: (N,) of the ranked predictions, ascending.
        in_range: (A, N) whether their area is in each range.
        totals: (K, A) the objects to find.
    """
    class_starts = np.searchsorted(labels, np.arange(len(totals) + 1))
    match_starts = np.searchsorted(matches.places, class_starts)
    precisions = np.zeros((*totals.shape, len(THRESHOLDS)))
    for area, is_in_range in enumerate(in_range):
        is_unpaired_alarm = is_in_range.copy()
        is_unpaired_alarm[matches.places] = False
        alarms_before = to_offsets(is_unpaired_alarm)
        for label in np.flatnonzero(totals[:, area] * np.diff(match_starts)).tolist():
            own = slice(match_starts[label], match_starts[label + 1])
            places = matches.places[own]
            is_hit = matches.is_hit[own, area].T  # (T, C)
            is_counted = is_hit | (is_in_range[places] & ~matches.is_excused[own, area].T)
            counted = is_counted.cumsum(axis=1) + (alarms_before[places] - alarms_before[class_starts[label]])
            precisions[label, area] = _under_curves(is_hit.cumsum(axis=1), counted, totals[label, area])
    return precisions


def _under_curves(hits: NDArray[np.int64], counted: NDArray[np.int64], total: int) -> list[float]:
    """Return the mean of the best precision at or past each level of recall, from (T, C) running counts."""
    precisions = np.zeros((len(hits), hits.shape[1] + 1))  # The last is for levels that are never reached.
    precisions[:, :-1] = hits / np.maximum(counted, 1)
    envelopes = np.maximum.accumulate(precisions[:, ::-1], axis=1)[:, ::-1]
    recalls = hits / total
    return [
        envelope[recall.searchsorted(_RECALL_LEVELS)].sum() / len(_RECALL_LEVELS)
        for envelope, recall in zip(envelopes, recalls)
    ]


def distinct_names(names: Sequence[str]) -> list[str]:
    """Return the class names, with its id after each that several classes share."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({label})" for label, name in enumerate(names)]


def measures_of(
    schema: Schema,
    truth: Ragged[Truth],
    max_detections: int | None,
    oks_sigmas: Sequence[float] | None,
    is_tiled: bool,
) -> dict[str, Measure]:
    """Return what is scored for a task, by the prefix of its keys."""
    if max_detections is not None and operator.index(max_detections) < 1:
        raise ValueError(f"max_detections must be 1 or more, not {max_detections}.")
    most_objects = _most_objects(truth, len(schema.names))
    # An image that needs tiles may hold thousands of objects. So all count, and only near ones are compared.
    limit = max_detections or (sys.maxsize if is_tiled else max(_COCO_DETECTIONS, most_objects))

    def measure(similarity: Similarity, limit: int, bounds: Bounds, is_of_keypoints: bool = False) -> Measure:
        return Measure(similarity, limit, is_of_keypoints, bounds if is_tiled else None)

    boxes = measure(box_iou, limit, box_bounds)
    if schema.skeleton:
        sigmas = _sigmas(schema.skeleton, oks_sigmas)
        oks = partial(keypoint_similarity, sigmas)
        pose_limit = limit if is_tiled else max_detections or max(_COCO_POSES, most_objects)
        poses = measure(oks, pose_limit, partial(keypoint_bounds, sigmas), is_of_keypoints=True)
        return {"": poses, "box_": boxes}
    if oks_sigmas is not None:
        raise ValueError(f"oks_sigmas are for keypoints, and a {schema.task} dataset has none.")
    if schema.kind.has_masks:
        return {"": measure(near_mask_iou if is_tiled else mask_iou, limit, mask_bounds), "box_": boxes}
    if schema.kind.has_corners:  # Aerial images hold hundreds of objects, and DOTA's benchmark has no limit.
        return {"": measure(quad_iou, max_detections or sys.maxsize, box_bounds)}
    return {"": boxes}


def _most_objects(truth: Ragged[Truth], class_count: int) -> int:
    """Return the most objects that one class has in one image. With a lower limit, no model could find them all."""
    groups = truth.owners * class_count + truth.values.labels
    _, counts = np.unique(groups[~truth.values.crowds], return_counts=True)
    return int(counts.max(initial=0))


def _sigmas(skeleton: Skeleton, given: Sequence[float] | None) -> NDArray[np.float64]:
    """Return the (K,) tolerance of each keypoint."""
    count = skeleton.count
    stated = skeleton.oks_sigmas if given is None else given
    if stated is None:
        return _COCO_SIGMAS if count == len(_COCO_SIGMAS) else np.full(count, 1 / count)
    sigmas = np.asarray(stated, np.float64)
    if sigmas.shape != (count,) or not (sigmas > 0).all():
        raise ValueError(f"oks_sigmas must be {count} numbers above 0, one for each keypoint, not {stated}.")
    return sigmas
