"""The sizes of all images of an index, for the tools that need them before any image is decoded."""

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError
from ..io.images import Size
from ..structures.index import NOMINAL_SIDE, Index
from ..structures.prefetch import headers_ahead
from .reading import labelled_view, read_info


def image_sizes(index: Index, if_unreadable: Size | None = None) -> NDArray[np.int64]:
    """Return the (n, 2) width and height of each image. Only those that no label file states are looked up.

    An image that cannot be read raises, unless a size is given for that.
    """
    sizes = np.zeros((len(index), 2), np.int64) if index.sizes is None else index.sizes.astype(np.int64)
    unknown = np.flatnonzero(np.isin(sizes[:, 0], (0, NOMINAL_SIDE)))
    for row in headers_ahead(index.images, unknown.tolist()):
        try:
            sizes[row] = _labelled_size(index, row)
        except DataError:
            if if_unreadable is None:
                raise
            sizes[row] = if_unreadable
    return sizes


def _labelled_size(index: Index, row: int) -> Size:
    view = labelled_view(index, row)
    if index.maps is None or view.upright == view.stored:
        return view.upright
    # Only its target shows whether a turned photo was labelled upright or as it is stored.
    info, _ = read_info(index, row, view, detail=None)
    return info.size
