"""Looking up the size of every unmeasured image, for the tools that need all labels at once."""

import numpy as np

from ...reading.scaling import scaled
from ...reading.sizes import image_sizes
from ...structures.index import NOMINAL_SIDE, Index
from ..labels.validation import validate_labels


def with_sizes(index: Index) -> Index:
    """Return `index` with all coordinates as fractions of their images. Nothing is clipped or reported yet.

    An image that cannot be read is recorded as the nominal square, which its coordinates do refer to. No image is
    that large, so whatever reads it later raises.
    """
    if index.unmeasured is None:
        return index

    sizes = image_sizes(index, if_unreadable=(NOMINAL_SIDE, NOMINAL_SIDE)).astype(np.int32)
    objects = scaled(index.objects, sizes, index.unmeasured)
    return index.replace(objects=objects, sizes=sizes, unmeasured=None)


def measured(index: Index) -> Index:
    """Return `index` as it would be if its records had given their sizes: scaled, clipped and reported."""
    if index.unmeasured is None:
        return index
    checked = validate_labels(with_sizes(index).replace(problems=()), "raise", "The records")
    return checked.replace(problems=tuple(dict.fromkeys(index.problems + checked.problems)))
