"""Training goes on past a sample that cannot be read: the next good one takes its place."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError, Problem
from ..structures.index import Index
from .reading import AnySample, unreadable


def substitute(
    index: Index,
    rows: Sequence[int] | NDArray[np.integer],
    position: int,
    error: DataError,
    read: Callable[[int], AnySample | DataError],
    record: Callable[[Problem], None],
) -> AnySample | DataError:
    """Return the next readable sample after one that failed, or the last error if none can be read.

    Args:
        rows: The rows of `index` in the order in which they are read. The first follows the last.
        position: Where in `rows` the failed sample is.
        error: Why it failed.
        read: Returns the sample at a position in `rows`, or its error.
        record: Is given the problem of each sample that fails, beginning with the one at `position`.
    """
    record(unreadable(index, int(rows[position]), error))
    images = index.whole_rows
    failed = position
    for distance in range(1, len(rows)):
        candidate = (position + distance) % len(rows)
        if images is not None and images[rows[candidate]] == images[rows[failed]]:
            continue  # another tile of the same image would fail too
        result = read(candidate)
        if not isinstance(result, DataError):
            return result
        error = result
        failed = candidate
        record(unreadable(index, int(rows[candidate]), error))
    return error
