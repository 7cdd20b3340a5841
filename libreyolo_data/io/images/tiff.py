"""Decoding all bands of a TIFF, whether they are the samples of a pixel or pages."""

import io
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .headers import Header


def decode_tiff_bands(data: bytes, header: Header, name: str) -> NDArray[Any]:
    """Return the (H, W, N) values as they are stored, page after page."""
    tifffile = _import_tifffile(name)
    planes = []
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        for number in header.pages:
            # The axes are the separate samples, the depth, the height, the width and the interleaved samples.
            values = file.pages[number].asarray(squeeze=False, maxworkers=1)
            planes += list(values[:, 0])
    return _interleaved(planes)


def _interleaved(planes: list[NDArray[Any]]) -> NDArray[Any]:
    """Join (H, W, n) arrays along their last axis."""
    if len(planes) == 1:
        return planes[0]
    if len(planes) <= 4 and all(plane.dtype == np.uint8 for plane in planes):
        return cv2.merge(planes)  # several times as fast as NumPy
    return np.concatenate(planes, axis=2)


def _import_tifffile(name: str) -> Any:
    try:
        import imagecodecs  # noqa: F401
        import tifffile
    except ImportError as error:
        raise ImportError(
            f'{name} needs tifffile and imagecodecs. Run pip install "libreyolo-data[tiff]".'
        ) from error
    return tifffile
