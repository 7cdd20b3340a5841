"""Masks saved as JPEG. Its noise can be taken off black and white, but not off other values."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import LabelError
from ..io.images import decode_values, jpeg_segments
from ..io.images.pillow import open_image

_BLOCK = 8  # JPEG codes squares of this side one by one, so its noise stays near an edge
_REACH = 2 * _BLOCK  # of that noise in pixels, also in a mask that was saved or resized more than once
_MOST_BLOCK_ERROR = 32  # the mean distance of a block's pixels from black or white
_MOST_UNEVEN_SHARE = 0.02  # of the pixels beyond that reach, those that may differ from the rest


def decode_mask(data: bytes, name: str, as_stored: bool = False) -> NDArray[Any]:
    """Return what `decode_values` does. A JPEG gives (H, W) values of 0 and 255, and raises if it shows others."""
    values = decode_values(data, name, as_stored)
    if data.startswith(b"GIF8"):
        return _shades_of_gif(data, values)
    if not data.startswith(jpeg_segments.START_BYTES):
        return values
    grey = values if values.ndim == 2 else cv2.cvtColor(values[..., :3], cv2.COLOR_RGB2GRAY)
    _, mask = cv2.threshold(grey, 127, 255, cv2.THRESH_BINARY)
    if not _is_only_noise(cv2.absdiff(grey, mask), mask):
        raise LabelError(
            f"{name}: a JPEG mask can only be black and white, and this one has other values or colours, which "
            "JPEG does not keep exactly. Export the masks as PNG."
        )
    return mask


def _shades_of_gif(data: bytes, indices: NDArray[Any]) -> NDArray[Any]:
    """Return the shades of a GIF that has only greys. Every GIF has a palette, in whatever order its writer chose."""
    palette = open_image(data).getpalette()
    if palette is None or indices.ndim != 2:
        return indices
    colours = np.array(palette, np.uint8).reshape(-1, 3).take(indices, axis=0, mode="clip")
    is_grey = (colours == colours[..., :1]).all()
    return np.ascontiguousarray(colours[..., 0]) if is_grey else indices


def _is_only_noise(errors: NDArray[Any], mask: NDArray[Any]) -> bool:
    """Whether JPEG explains the (H, W) `errors`, which are how far a file's pixels are from those of `mask`."""
    if not mask.any():
        return bool(errors.min() == errors.max() <= _BLOCK)  # with no edge, there is no noise
    if cv2.blur(errors, (_BLOCK, _BLOCK)).max() > _MOST_BLOCK_ERROR:
        return False
    # Class ids such as 1 and 2 are as dark as noise, but they also lie far from anything white.
    is_near_white = cv2.dilate(mask, np.ones((2 * _REACH + 1,) * 2, np.uint8)) > 0
    far_errors = errors[~is_near_white]
    uneven_count = np.count_nonzero(far_errors != far_errors.min(initial=255))
    return bool(uneven_count <= _MOST_UNEVEN_SHARE * len(far_errors))
