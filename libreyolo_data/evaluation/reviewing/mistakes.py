"""Explaining a score by the kinds of mistake behind it, after TIDE (Bolya et al., 2020)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import shown
from ...io.text import printable
from ...structures.columns import Ragged
from ...structures.index import Index
from ...structures.neighbours import Rows
from ...viz.pages import render
from ...viz.thumbnails import thumbnail_url
from ..detections import Detections, Truth
from ..scoring import distinct_names
from .overlaps import MATCH_IOU, NEAR_IOU, Overlaps, is_first_of_its_value, overlaps_of, paired_off

KINDS = ("missed", "wrong_class", "loose", "duplicate", "background")
_MISSED, _WRONG_CLASS, _LOOSE, _DUPLICATE, _BACKGROUND = range(len(KINDS))
_HIT = -1
_MOST_IMAGES = 20
_SHOWN_IMAGES = 4
_SHOWN_CLASSES = 20

Scorer = Callable[[Ragged[Detections], Ragged[Truth]], dict[str, Any]]


@dataclass(repr=False, eq=False)
class Mistakes:
    """Why a model's score is not 1. The costs are of all its predictions, and the rest of those above `thresholds`."""

    scores: dict[str, float]  # `mAP` and `mAP50`
    costs: dict[str, float]  # by kind, the mAP that the model would gain without such mistakes
    counts: dict[str, int]  # by kind
    thresholds: dict[str, float]  # by class, the confidence that gives its best F1 score
    confusion: NDArray[
        np.int64
    ]  # (classes + 1, classes + 1) labels by predictions; the last of each is "none"
    names: list[str]
    worst_images: list[dict[str, Any]]  # each has its `file`, and its counts by kind
    _pictures: Callable[[], list[str | None]] = field(default=list)

    def __repr__(self) -> str:
        lines = [f"mAP {self.scores['mAP']:.3f}, mAP50 {self.scores['mAP50']:.3f}", ""]
        lines.append(f"{'mistake':12}{'count':>8}{'costs mAP':>11}")
        lines += [f"{kind:12}{self.counts[kind]:>8,}{self.costs[kind]:>11.3f}" for kind in KINDS]
        thresholds = [f"{name} {value:.2f}" for name, value in self.thresholds.items()]
        more = " ..." if len(thresholds) > _SHOWN_CLASSES else ""
        lines += ["", f"Best thresholds: {', '.join(thresholds[:_SHOWN_CLASSES])}{more}"]
        lines += [
            f"{true} taken for {found}: {count:,}" for true, found, count in self._commonest_confusions()
        ]
        for image in self.worst_images[:_SHOWN_IMAGES]:
            lines.append(f"{shown(image['file'])}: {_listed(image)}")
        return "\n".join(printable(line) for line in lines)

    def _commonest_confusions(self) -> list[tuple[str, str, int]]:
        wrong = self.confusion[:-1, :-1] * ~np.eye(len(self.names), dtype=bool)
        places = zip(*np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:3], wrong.shape))
        return [
            (self.names[true], self.names[found], wrong[true, found])
            for true, found in places
            if wrong[true, found]
        ]

    def _repr_html_(self) -> str:
        errors = self.confusion.sum(axis=0) + self.confusion.sum(axis=1) - 2 * self.confusion.diagonal()
        labels = [*sorted(np.argsort(-errors[:-1], kind="stable")[:_SHOWN_CLASSES].tolist()), len(self.names)]
        images = [(shown(image["file"]), _listed(image)) for image in self.worst_images]
        return render(
            __package__,
            "mistakes.html",
            mistakes=self,
            names=[[*self.names, "none"][label] for label in labels],
            confusion=self.confusion[np.ix_(labels, labels)].tolist(),
            images=zip(images, self._pictures()),
        )


def _listed(counts: dict[str, Any]) -> str:
    return ", ".join(f"{counts[kind]} {kind}" for kind in KINDS if counts[kind])


class _Verdicts(NamedTuple):
    """What became of N predictions and G labels."""

    kinds: Rows  # (N,) a position in `KINDS`, or `_HIT`
    targets: Rows  # (N,) the label that it hit, or would hit if it were mended; -1 if there is none
    is_missed: NDArray[np.bool_]  # (G,) it is no prediction's target


def explain(
    found: Ragged[Detections], truth: Ragged[Truth], score: Scorer, index: Index, image_rows: Rows
) -> Mistakes:
    """Return the mistakes on some images, which are the `image_rows` of `index`."""
    names = distinct_names(index.schema.names)
    overlaps = overlaps_of(found, truth)
    overlaps = overlaps.take(overlaps.ious >= NEAR_IOU)
    overlaps = overlaps.take(np.lexsort((-overlaps.ious, overlaps.rows, -found.values.scores[overlaps.rows])))
    # A prediction of an object that is ignored is neither right nor wrong.
    is_match = overlaps.is_same_class & (overlaps.ious >= MATCH_IOU)
    is_counted = np.ones(len(found.values), bool)
    is_counted[overlaps.rows[is_match & truth.values.ignored[overlaps.true_rows]]] = False
    overlaps = overlaps.take(~truth.values.ignored[overlaps.true_rows])
    verdicts = _verdicts(overlaps, found.values, truth.values)
    is_counted |= verdicts.kinds == _HIT

    scores = score(found, truth)
    costs = {
        kind: max(score(*_mended(number, verdicts, found, truth))["mAP"] - scores["mAP"], 0.0)
        for number, kind in enumerate(KINDS)
    }
    thresholds = _best_thresholds(
        found.values.take(is_counted), (verdicts.kinds == _HIT)[is_counted], truth.values, names
    )
    is_sure = is_counted & (found.values.scores >= thresholds[found.values.labels])
    sure = _verdicts(overlaps.take(is_sure[overlaps.rows]), found.values, truth.values)

    counts = np.zeros((len(found), len(KINDS)), np.int64)
    is_wrong = is_sure & (sure.kinds != _HIT)
    np.add.at(counts, (found.owners[is_wrong], sure.kinds[is_wrong]), 1)
    np.add.at(counts[:, _MISSED], truth.owners[sure.is_missed], 1)
    totals = counts.sum(axis=1)
    worst = [image for image in np.argsort(-totals, kind="stable")[:_MOST_IMAGES].tolist() if totals[image]]
    return Mistakes(
        scores={key: scores[key] for key in ("mAP", "mAP50")},
        costs=costs,
        counts=dict(zip(KINDS, counts.sum(axis=0).tolist())),
        thresholds={
            name: float(value) for name, value in zip(names, thresholds) if name in scores["per_class"]
        },
        confusion=_confusion(sure, is_sure, found.values, truth.values, len(names)),
        names=names,
        worst_images=[
            {"file": index.images.name(image_rows[image])} | dict(zip(KINDS, counts[image].tolist()))
            for image in worst
        ],
        _pictures=lambda: [thumbnail_url(index, image_rows[image]) for image in worst[:_SHOWN_IMAGES]],
    )


def _verdicts(ranked: Overlaps, found: Detections, truth: Truth) -> _Verdicts:
    """Judge the predictions, given their overlaps from the surest prediction down."""
    kinds = np.full(len(found), _BACKGROUND)
    targets = np.full(len(found), -1)
    is_match = ranked.ious >= MATCH_IOU
    hits = paired_off(ranked.take(is_match & ranked.is_same_class))
    is_free = ~truth.crowds & ~truth.ignored
    is_free[hits.true_rows] = False

    # Where a prediction has several faults, the later one names it.
    of_faults = np.full(len(found), -1)
    faults = {
        _LOOSE: ~is_match & ranked.is_same_class,
        _WRONG_CLASS: is_match & ~ranked.is_same_class,
        _DUPLICATE: is_match & ranked.is_same_class,
    }
    for kind, applies in faults.items():
        own = ranked.take(applies)
        own = own.take(is_first_of_its_value(own.rows))
        kinds[own.rows] = kind
        of_faults[own.rows] = own.true_rows
    kinds[hits.rows] = _HIT
    targets[hits.rows] = hits.true_rows

    is_mendable = np.isin(kinds[ranked.rows], (_LOOSE, _WRONG_CLASS)) & (
        of_faults[ranked.rows] == ranked.true_rows
    )
    mendable = paired_off(ranked.take(is_mendable & is_free[ranked.true_rows]))
    targets[mendable.rows] = mendable.true_rows
    is_free[mendable.true_rows] = False
    return _Verdicts(kinds, targets, is_free)


def _mended(
    kind: int, verdicts: _Verdicts, found: Ragged[Detections], truth: Ragged[Truth]
) -> tuple[Ragged[Detections], Ragged[Truth]]:
    """Return the predictions and labels without one kind of mistake. What cannot be put right is left out."""
    if kind == _MISSED:
        return found, truth.holding(truth.values.replace(ignored=truth.values.ignored | verdicts.is_missed))
    rows = np.flatnonzero((verdicts.kinds == kind) & (verdicts.targets >= 0))
    columns = {}
    for name in ("labels",) if kind == _WRONG_CLASS else ("boxes", "corners", "masks"):
        if len(rows) and getattr(found.values, name) is not None:
            columns[name] = getattr(found.values, name).copy()
            columns[name][rows] = getattr(truth.values, name)[verdicts.targets[rows]]
    mended = found.holding(found.values.replace(**columns))
    return mended.filter((verdicts.kinds != kind) | (verdicts.targets >= 0)), truth


def _best_thresholds(
    found: Detections, is_hit: NDArray[np.bool_], truth: Truth, names: Sequence[str]
) -> NDArray[np.float64]:
    """Return each class's least confidence at its best F1. A class that is never hit gets the others' median."""
    totals = np.bincount(truth.labels[~truth.crowds & ~truth.ignored], minlength=len(names))
    order = np.lexsort((-found.scores, found.labels))
    by_class = Ragged.grouped(order, found.labels[order], len(names))
    thresholds = np.full(len(names), np.nan)
    for label in np.unique(found.labels[is_hit]).tolist():
        scores = found.scores[by_class[label]]
        f1 = 2 * is_hit[by_class[label]].cumsum() / (totals[label] + np.arange(1, len(scores) + 1))
        is_last_of_score = np.append(scores[1:] != scores[:-1], True)
        thresholds[label] = scores[(f1 * is_last_of_score).argmax()]
    is_known = ~np.isnan(thresholds)
    return np.where(is_known, thresholds, np.median(thresholds[is_known]) if is_known.any() else 0)


def _confusion(
    verdicts: _Verdicts, is_sure: NDArray[np.bool_], found: Detections, truth: Truth, none: int
) -> NDArray[np.int64]:
    """Count each label and each sure prediction once. `none` is the position of a side that has no partner."""
    confusion = np.zeros((none + 1, none + 1), np.int64)
    is_paired = is_sure & (verdicts.targets >= 0) & (verdicts.kinds != _LOOSE)
    np.add.at(confusion, (truth.labels[verdicts.targets[is_paired]], found.labels[is_paired]), 1)
    np.add.at(confusion[none], found.labels[is_sure & ~is_paired], 1)
    is_alone = ~truth.crowds & ~truth.ignored
    is_alone[verdicts.targets[is_paired]] = False
    np.add.at(confusion[:, none], truth.labels[is_alone], 1)
    return confusion
