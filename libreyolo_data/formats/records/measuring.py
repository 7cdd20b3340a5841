"""Looking up the size of every unmeasured image, for the tools that need all labels at once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ...errors import DataError
from ...io.images import Size
from ...samples.reading import labelled_view
from ...samples.scaling import scaled
from ...structures.index import NOMINAL_SIDE, Index
from ..common.validation import validate_labels

_ROWS_AT_ONCE = 4096  # a pool would otherwise hold a future for each of millions


def with_sizes(index: Index) -> Index:
    """Return `index` with all coordinates as fractions of their images. Nothing is clipped or reported yet.

    An image that cannot be read is recorded as the nominal square, which its coordinates do refer to. No image is
    that large, so whatever reads it later raises.
    """
    if index.unmeasured is None:
        return index

    def size_of(row: int) -> Size:
        try:
            return labelled_view(index, row).upright
        except DataError:
            return NOMINAL_SIDE, NOMINAL_SIDE

    sizes = np.zeros((len(index), 2), np.int32) if index.sizes is None else index.sizes.copy()
    rows = np.flatnonzero(index.unmeasured)
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            sizes[some] = list(pool.map(size_of, some.tolist()))
    objects = scaled(index.objects, sizes, index.unmeasured)
    return index.replace(objects=objects, sizes=sizes, unmeasured=None)


def measured(index: Index) -> Index:
    """Return `index` as it would be if its records had given their sizes: scaled, clipped and reported."""
    if index.unmeasured is None:
        return index
    checked = validate_labels(with_sizes(index).replace(problems=()), "raise", "The records")
    return checked.replace(problems=tuple(dict.fromkeys(index.problems + checked.problems)))
