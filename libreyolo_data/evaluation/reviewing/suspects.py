"""Ranking probable errors of the labels by a model's predictions.

Each label is paired with the prediction that fits it best. A suspect's odds are then the number of true errors that
would look like it, over the number of cases that do. Both are learnt from the data, from the labels and predictions
that agree, so a model's confidences need no threshold, and the kinds share one scale.
"""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import DataWarning
from ...structures.columns import Ragged, Table, concat
from ...structures.geometry import box_areas, intersect
from ...structures.neighbours import Rows
from ..detections import Detections, Truth, to_xyxy
from .overlaps import MATCH_IOU, NEAR_IOU, Overlaps, greatest, overlaps_of, paired_off

KINDS = ("missing", "wrong_class", "loose", "spurious")
NO_ROW = -1

# The shares of labels that are taken to be wrong beforehand. People overlook objects, and rarely invent them.
_ERROR_RATES = {"missing": 0.08, "wrong_class": 0.04, "loose": 0.06, "spurious": 0.015}
_LEAST_SCORE = 1e-4
_MOST_PER_LABEL = 2  # suspects of the kind `missing`, beyond a thousand
_LOOSE_DENSITY = (
    [0.1, 0.35, 0.65, 0.85],
    [0, 2, 2, 0],
)  # of a loose label's IoU; a better one is not worth redrawing
_BEST_IOU = 0.97  # above this, differences mean nothing
_LEAST_SPREAD = 0.25  # of the logits of sound labels' IoUs
_PRIOR_CASES = 10  # that pull each slope to 0
_FAINT = 0.02  # of a usual match's confidence; a label with less support may be on nothing
_LEAST_SEEN = 0.1  # of a class's labels
_EDGE = 1e-4  # keeps logarithms finite
_STEPS = 12
_MOST_FITTED = 20_000  # cases, which settle a few weights as well as any number

Numbers = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Suspects(Table):
    """S probable errors."""

    kinds: Rows  # (S,) positions in `KINDS`
    rows: Rows  # (S,) the prediction that is proposed, or `NO_ROW`
    true_rows: Rows  # (S,) the label that is in doubt, or `NO_ROW`
    scores: Numbers  # (S,) from 0 to 1


def find_suspects(found: Ragged[Detections], truth: Ragged[Truth]) -> Suspects:
    """Return the suspects, the likeliest first. A label or a prediction is in one at most."""
    confidences = _as_probabilities(found.values.scores)
    truth = _without_repeats(truth)
    overlaps = overlaps_of(found, truth)
    fits = overlaps.take(overlaps.ious >= np.where(overlaps.is_same_class, NEAR_IOU, MATCH_IOU))
    merits = confidences[fits.rows] * fits.ious * np.where(fits.is_same_class, 1, 0.5)
    pairs = paired_off(fits.take(np.argsort(-merits, kind="stable")))

    labels = np.count_nonzero(~truth.values.crowds & ~truth.values.ignored)
    agreed = np.count_nonzero(pairs.is_same_class & (pairs.ious >= MATCH_IOU))
    if agreed < _LEAST_SEEN * labels:
        warnings.warn(
            f"The predictions find only {agreed:,} of {labels:,} labels, so their suspects mean little. Check that "
            "they are for these images, in pixels, and with the dataset's ids.",
            DataWarning,
            stacklevel=4,
        )

    of_labels = concat(
        [
            _wrong_classes(pairs, fits, confidences, truth.values),
            _loose(pairs.take(pairs.is_same_class), confidences, truth.values),
            _spurious(pairs, confidences, truth.values),
        ]
    )
    is_open = ~truth.values.crowds & ~truth.values.ignored & (truth.values.boxes[:, 2:] > 0).all(axis=1)
    of_labels = _likeliest_first(of_labels.take(is_open[of_labels.true_rows]))
    _, firsts = np.unique(of_labels.true_rows, return_index=True)
    missing = _missing(pairs, overlaps, confidences, found, truth.values)
    return _likeliest_first(concat([of_labels.take(firsts), missing]))


def _without_repeats(truth: Ragged[Truth]) -> Ragged[Truth]:
    """Mark a label that is written again as a crowd, which nothing is compared with. `clean` removes it anyway."""
    objects = truth.values
    table = np.column_stack([truth.owners, objects.labels, objects.boxes, objects.areas, objects.crowds])
    is_repeat = np.ones(len(objects), bool)
    is_repeat[np.unique(table, axis=0, return_index=True)[1]] = False
    return truth.holding(objects.replace(crowds=objects.crowds | is_repeat))


def _likeliest_first(suspects: Suspects) -> Suspects:
    suspects = suspects.take(suspects.scores >= _LEAST_SCORE)
    return suspects.take(np.argsort(-suspects.scores, kind="stable"))


def _suspects(kind: str, rows: Rows | int, true_rows: Rows | int, ratios: Numbers) -> Suspects:
    """Return suspects, given how much likelier each is to look as it does if its labels are wrong."""
    odds = _ERROR_RATES[kind] * ratios
    column = partial(np.full, len(odds), dtype=np.int64)
    return Suspects(column(KINDS.index(kind)), column(rows), column(true_rows), odds / (1 + odds))


def _missing(
    pairs: Overlaps, overlaps: Overlaps, confidences: Numbers, found: Ragged[Detections], truth: Truth
) -> Suspects:
    """A prediction with no label is suspect if those of its confidence mostly have one, and it shows something new."""
    # One that repeats a label, or lies within one of its class, or around one, is the model's mistake.
    boxes = to_xyxy(found.values.boxes)[overlaps.rows]
    true_boxes = to_xyxy(truth.boxes)[overlaps.true_rows]
    nesting = box_areas(intersect(boxes, true_boxes)) / np.minimum(
        box_areas(boxes), box_areas(true_boxes)
    ).clip(_EDGE)
    repeats = np.maximum(overlaps.ious / MATCH_IOU, 0).clip(0, 1) ** 2
    repeats = np.maximum(repeats, 0.9 * overlaps.is_same_class * nesting**2 * (overlaps.ious > 0))
    novelty = 1 - greatest(repeats, overlaps.rows, len(confidences))
    novelty[pairs.rows] = 0

    rows = np.flatnonzero(novelty * box_areas(to_xyxy(found.values.boxes)) > 0)
    matched = pairs.rows[pairs.ious >= MATCH_IOU]
    ratios = (
        _density_ratios(_logit(confidences[matched, None]), _logit(confidences[rows, None])) * novelty[rows]
    )
    best = np.sort(np.argsort(-ratios, kind="stable")[: 1000 + _MOST_PER_LABEL * len(truth)])
    rows, ratios = rows[best], ratios[best]
    return _suspects("missing", rows, NO_ROW, ratios * _lead_over_rivals(found, rows, ratios))


def _lead_over_rivals(found: Ragged[Detections], rows: Rows, ratios: Numbers) -> Numbers:
    """Return 0 for each of the sorted `rows` that a likelier one repeats, and less than 1 if one is near it."""
    own = found.values.take(rows)
    unmarked = np.zeros(len(rows), bool)
    as_truth = Truth(own.labels, own.boxes, own.scores, unmarked, unmarked, own.corners, masks=own.masks)
    by_image = Ragged.grouped(own, found.owners[rows], len(found))
    rivals = overlaps_of(by_image, by_image.holding(as_truth))
    ranks = np.argsort(np.argsort(-ratios, kind="stable"))
    rivals = rivals.take(ranks[rivals.true_rows] < ranks[rivals.rows])
    return 1 - greatest((rivals.ious / MATCH_IOU).clip(0, 1) ** 2, rivals.rows, len(rows))


def _wrong_classes(pairs: Overlaps, fits: Overlaps, confidences: Numbers, truth: Truth) -> Suspects:
    """A label is suspect if another class is as sure on it, and as unrivalled, as the right class usually is."""
    pairs = pairs.take(pairs.ious >= MATCH_IOU)
    fits = fits.take((fits.ious >= MATCH_IOU) & ~np.isin(fits.rows, pairs.rows))
    for_own_class, for_others = (
        greatest(confidences[fits.rows] * is_counted, fits.true_rows, len(truth))[pairs.true_rows]
        for is_counted in (fits.is_same_class, ~fits.is_same_class)
    )
    rivals = np.where(pairs.is_same_class, for_others, for_own_class)
    own = confidences[pairs.rows]
    features = np.column_stack([_logit(own), -4 * rivals / np.maximum(own + rivals, _EDGE), 4 * pairs.ious])
    others = pairs.take(~pairs.is_same_class)
    ratios = _density_ratios(features[pairs.is_same_class], features[~pairs.is_same_class])
    return _suspects("wrong_class", others.rows, others.true_rows, ratios)


def _loose(pairs: Overlaps, confidences: Numbers, truth: Truth) -> Suspects:
    """A label is suspect if it fits its prediction much worse than labels of its size fit ones as confident."""
    if not len(pairs):
        return _suspects("loose", NO_ROW, NO_ROW, np.zeros(0))
    ious = pairs.ious.clip(max=_BEST_IOU)
    fits = _logit(ious)
    features = [np.ones(len(pairs)), _logit(confidences[pairs.rows]), _log_sides(truth)[pairs.true_rows]]
    residuals = fits - _typical(np.column_stack(features), fits)
    spread = max(np.median(np.abs(residuals)), _LEAST_SPREAD)  # of a logistic distribution, near enough
    tails = np.exp(-np.abs(residuals.clip(max=0)) / spread)
    density_if_sound = tails / (1 + tails) ** 2 / spread / (ious * (1 - ious))
    density_if_loose = np.interp(ious, *_LOOSE_DENSITY)
    ratios = density_if_loose / density_if_sound
    return _suspects("loose", pairs.rows, pairs.true_rows, ratios)


def _typical(inputs: Numbers, values: Numbers) -> Numbers:
    """Return what a linear fit to (N, F) `inputs` gives for the (N,) values. It heeds outliers little."""
    weights = np.ones(len(values))
    inputs = np.column_stack([inputs[:, 0], inputs[:, 1:] - inputs[:, 1:].mean(axis=0)])
    prior = np.diag([_EDGE] + [_PRIOR_CASES] * (inputs.shape[1] - 1))
    for _ in range(_STEPS):
        fitted = inputs @ np.linalg.solve(
            (inputs.T * weights) @ inputs + prior, (inputs.T * weights) @ values
        )
        weights = 1 / np.maximum(np.abs(values - fitted), _LEAST_SPREAD)
    return fitted


def _spurious(pairs: Overlaps, confidences: Numbers, truth: Truth) -> Suspects:
    """A label is suspect if the model sees nothing there, though it finds most labels of that size."""
    supports = np.zeros(len(truth))
    supports[pairs.true_rows] = confidences[pairs.rows] * pairs.ious
    faint = _FAINT * (np.median(supports[pairs.true_rows]) if len(pairs) else 1) + _EDGE**2
    absences = 1 / (1 + (supports / faint) ** 2)
    ratios = absences / _probabilities(_log_sides(truth)[:, None], absences)
    # Nothing follows from the model's silence about a class that it cannot find.
    totals = np.bincount(truth.labels)
    is_seen = 1 - absences
    shares_seen = (np.bincount(truth.labels, is_seen) + is_seen.sum() / max(len(truth), 1)) / (totals + 1)
    rows = np.flatnonzero((supports < 5 * faint) & (shares_seen[truth.labels] >= _LEAST_SEEN))
    return _suspects("spurious", NO_ROW, rows, ratios[rows])


def _log_sides(truth: Truth) -> Numbers:
    return np.log(np.maximum(truth.boxes[:, 2] * truth.boxes[:, 3], 1)) / 2


def _as_probabilities(scores: Numbers) -> Numbers:
    """Return scores from 0 to 1 as they are, and replace any others by their ranks."""
    if ((scores >= 0) & (scores <= 1)).all():
        return scores
    return np.searchsorted(np.sort(scores), scores, "right") / len(scores)


def _logit(values: Any) -> Numbers:
    return np.log((values + _EDGE) / (1 - values + _EDGE).clip(_EDGE))


def _density_ratios(agreeing: Numbers, doubtful: Numbers) -> Numbers:
    """Return, for each of the (D, F) doubtful cases, how many agreeing ones look like it for each doubtful one.

    No feature may lower that, however few the cases are.
    """
    features = np.concatenate([agreeing, doubtful])
    agrees = np.arange(len(features)) < len(agreeing)
    chances = _probabilities(features, agrees.astype(float), least_weight=0.1)[~agrees]
    return chances / (1 - chances)


def _probabilities(features: Numbers, outcomes: Numbers, least_weight: float = -np.inf) -> Numbers:
    """Return the (N,) chances that a logistic regression of `outcomes`, from 0 to 1, on (N, F) `features` gives."""
    if not len(outcomes):
        return outcomes
    inputs = np.column_stack([np.ones(len(outcomes)), features - features.mean(axis=0)])
    step = len(outcomes) // _MOST_FITTED + 1
    fitted, targets = inputs[::step], outcomes[::step]
    weights = np.zeros(inputs.shape[1])
    for _ in range(_STEPS):  # each weight has a normal prior, which keeps a few cases from deciding much
        chances = 1 / (1 + np.exp(-(fitted @ weights).clip(-30, 30)))
        curvature = (fitted.T * (chances * (1 - chances))) @ fitted + np.eye(len(weights))
        change = np.linalg.solve(curvature, fitted.T @ (targets - chances) - weights)
        weights += change / max(1, np.abs(change).max())
    weights[1:] = np.maximum(weights[1:], least_weight)
    return 1 / (1 + np.exp(-(inputs @ weights).clip(-30, 30)))
