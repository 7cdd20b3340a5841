"""Finding the boxes that touch among many, without comparing each with every other."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .columns import Rows, ranges

Boxes = NDArray[np.float64]  # (N, 4) xyxy


@dataclass(frozen=True, eq=False)
class _Entries:
    """Boxes, entered in each horizontal strip that they reach, with the strips of all groups laid end to end."""

    rows: Rows  # (E,) the box
    is_first: NDArray[np.bool_]  # (E,) this is the top strip of the box
    starts: NDArray[np.int64]  # (E,) ascending
    ends: NDArray[np.int64]  # (E,)

    @classmethod
    def of(cls, cells: NDArray[np.int64], groups: Rows, columns: int, strips: int) -> "_Entries":
        """`cells` (N, 4) are the first column and strip of each box, and its last ones."""
        counts = cells[:, 3] - cells[:, 1] + 1
        rows = np.repeat(np.arange(len(cells)), counts)
        own_strips = ranges(cells[:, 1], counts)
        origins = (groups[rows] * strips + own_strips) * columns
        starts = origins + cells[rows, 0]
        order = np.argsort(starts)
        rows = rows[order]
        return cls(rows, own_strips[order] == cells[rows, 1], starts[order], origins[order] + cells[rows, 2])

    def holding_starts_of(self, others: "_Entries", skipped: int) -> tuple[Rows, Rows]:
        """Return the pairs of boxes where the other starts within this one, past its first `skipped` columns."""
        firsts = np.searchsorted(others.starts, self.starts + skipped, "left")
        counts = np.searchsorted(others.starts, self.ends, "right") - firsts
        own = np.repeat(np.arange(len(counts)), counts)
        other = ranges(firsts, counts)
        is_new = self.is_first[own] | others.is_first[other]  # Two boxes may meet in several strips.
        return self.rows[own[is_new]], others.rows[other[is_new]]


def touching(boxes: Boxes, groups: Rows, others: Boxes, other_groups: Rows) -> tuple[Rows, Rows]:
    """Return the rows of every pair of a box and one of `others` that share a point and a group."""
    if not len(boxes) or not len(others):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    both = np.concatenate([boxes, others]).clip(-1e6, 1e6)  # so that cells can be numbered
    both -= both.min()
    # With strips of twice the mean height, there are at most two entries for each box on average.
    strip_height = max(2 * (both[:, 3] - both[:, 1]).mean(), 1)
    cells = (both / [1, strip_height, 1, strip_height]).astype(np.int64)
    columns = cells[:, 2].max() + 1
    strips = cells[:, 3].max() + 1
    own = _Entries.of(cells[: len(boxes)], groups, columns, strips)
    other = _Entries.of(cells[len(boxes) :], other_groups, columns, strips)

    left, other_right = own.holding_starts_of(other, skipped=0)
    other_left, right = other.holding_starts_of(own, skipped=1)
    rows = np.concatenate([left, right])
    other_rows = np.concatenate([other_right, other_left])
    x1, y1, x2, y2 = boxes.take(rows, axis=0).T
    other_x1, other_y1, other_x2, other_y2 = others.take(other_rows, axis=0).T
    touch = (x1 <= other_x2) & (other_x1 <= x2) & (y1 <= other_y2) & (other_y1 <= y2)
    return rows[touch], other_rows[touch]
