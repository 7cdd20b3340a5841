"""Which predictions lie on which labels, whatever their classes, and pairing them off."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...structures.columns import Ragged, Table
from ...structures.neighbours import Rows, touching
from ..detections import Detections, Truth, to_xyxy
from ..similarity import box_iou, near_mask_iou, quad_iou

MATCH_IOU = 0.5  # from here on, a prediction shows the labelled object
NEAR_IOU = 0.1  # below this, the two have nothing to do with each other


@dataclass(frozen=True, eq=False)
class Overlaps(Table):
    """P pairs of a prediction and a label of its image."""

    rows: Rows  # (P,) among the predictions
    true_rows: Rows  # (P,)
    ious: NDArray[np.float64]  # (P,) of their masks, oriented boxes or boxes
    is_same_class: NDArray[np.bool_]  # (P,)


def overlaps_of(found: Ragged[Detections], truth: Ragged[Truth]) -> Overlaps:
    """Return the pairs whose boxes touch. A crowd is in none."""
    rows, true_rows = touching(
        to_xyxy(found.values.boxes), found.owners, to_xyxy(truth.values.boxes), truth.owners
    )
    is_object = ~truth.values.crowds[true_rows]
    rows, true_rows = rows[is_object], true_rows[is_object]
    similarity = box_iou
    if len(rows) and truth.values.corners is not None:
        similarity = quad_iou
    elif len(rows) and truth.values.masks is not None:
        similarity = near_mask_iou
        order = np.argsort(rows, kind="stable")
        rows, true_rows = rows[order], true_rows[order]
    ious = similarity(found.values, rows, truth.values, true_rows)
    return Overlaps(rows, true_rows, ious, found.values.labels[rows] == truth.values.labels[true_rows])


def paired_off(ranked: Overlaps) -> Overlaps:
    """Go through pairs from the first to the last, and return each of which neither side is taken yet."""
    chosen = [np.zeros(0, np.intp)]
    left = np.arange(len(ranked))
    while len(left):  # A pair that is the first of both its sides is safe, so all of those are taken at once.
        rows, true_rows = ranked.rows[left], ranked.true_rows[left]
        is_first = is_first_of_its_value(rows) & is_first_of_its_value(true_rows)
        chosen.append(left[is_first])
        left = left[~np.isin(rows, rows[is_first]) & ~np.isin(true_rows, true_rows[is_first])]
    return ranked.take(np.concatenate(chosen))


def is_first_of_its_value(values: Rows) -> NDArray[np.bool_]:
    """Return which of the (N,) values, which are 0 or more, occur for the first time."""
    positions = np.arange(len(values))
    firsts = np.full(values.max(initial=0) + 1, len(values))
    np.minimum.at(firsts, values, positions)
    return firsts[values] == positions


def greatest(values: NDArray[np.float64], rows: Rows, count: int) -> NDArray[np.float64]:
    """Return, for each of `count` rows, the greatest of the (P,) values that belong to it, or else 0."""
    result = np.zeros(count)
    np.maximum.at(result, rows, values)
    return result
