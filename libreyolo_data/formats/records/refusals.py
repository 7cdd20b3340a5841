"""The records whose numbers cannot be right."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import LabelError, Problem
from ..labels.boxes import LARGEST_NORMALIZED
from .collecting import Collected

_USUAL_SHARE = 0.2  # of all objects; so many faults are no slips
_LEAST_USUAL = 5


class Refusals:
    """The first fault of each sample that has a malformed object."""

    def __init__(self, found: Collected) -> None:
        self.problems: dict[int, Problem] = {}
        self._positions = found.positions
        self._is_normalized = found.options.normalized
        self._owners = np.repeat(np.arange(len(found.counts)), found.counts)

    def add(
        self, marks: NDArray[np.bool_] | np.bool_, cause: str, values: Any = None, kind: str = "labels.syntax"
    ) -> None:
        """Refuse the samples of the objects that have (N,) `marks`. `cause` may show one of their `values`."""
        for at in np.flatnonzero(marks).tolist():
            row = int(self._owners[at])
            if row in self.problems:
                continue
            value = None if values is None else values[at]
            if isinstance(value, np.ndarray):
                value = value.astype(float).round(3).tolist()
            place = f"record {self._positions[row]}"
            self.problems[row] = Problem(place, None, cause.format(value), kind, True, place)

    def raise_if_usual(self, marks: NDArray[np.bool_]) -> None:
        """Raise if many objects were refused alike. Skipping them would keep others that only happen to pass."""
        count = np.count_nonzero(marks)
        if not count:
            return
        record_count = len(np.unique(self._owners[marks]))
        labelled_count = np.count_nonzero(np.bincount(self._owners))
        is_most = labelled_count > 1 and (2 * count >= len(marks) or 2 * record_count > labelled_count)
        if is_most or count >= max(_LEAST_USUAL, _USUAL_SHARE * len(marks)):
            first = self.problems[int(self._owners[marks.argmax()])]
            raise LabelError(f"{first}. {count:,} of {len(marks):,} objects are like that.", first.kind)

    def check_corners(self, field: str, boxes: NDArray[np.float32]) -> None:
        """Refuse those of the (N, 4) `boxes` that are not x1, y1, x2, y2."""
        self.add(~np.isfinite(boxes).all(axis=1), f"`{field}` has {{}}, which is not finite", boxes)
        is_inverted = (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])
        advice = 'If the numbers are x, y, width and height, pass box_format="xywh" or "cxcywh"'
        self.add(
            is_inverted, f"`{field}` has {{}} as x1, y1, x2, y2, which ends before it starts. {advice}", boxes
        )
        self.raise_if_usual(is_inverted)

    def check_units(self, field: str, reaches: NDArray[np.float32]) -> None:
        """Refuse fractions that are given as pixels, and the reverse, by each object's (N,) largest coordinate."""
        is_far = reaches > LARGEST_NORMALIZED
        has_pixels = (np.bincount(self._owners, is_far, len(self._positions)) > 0)[self._owners]
        if self._is_normalized:
            self.add(reaches > 2, f"`{field}` reaches {{:g}}, but normalized=True means 0 to 1", reaches)
            self.raise_if_usual(reaches > 2)
            return
        advice = "Give pixels, or pass normalized=True"
        is_fraction = ~has_pixels & (reaches > 0)
        self.add(is_fraction, f"`{field}` seems to hold fractions of the image. {advice}")
        self.raise_if_usual(is_fraction)
