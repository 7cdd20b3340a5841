"""Images and maps that are saved as NumPy arrays."""

import io
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SIGNATURE = b"\x93NUMPY"
_LEAST_SQUARE_SIDE = 32  # two equal axes that are shorter may be the bands and the height


class ArrayHeader(NamedTuple):
    """What the header of a `.npy` file says."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    offset: int  # of its values


def read_layout(data: bytes) -> ArrayHeader:
    """Read the header, and refuse whatever is no image or map. So no pickle is ever loaded."""
    file = io.BytesIO(data)
    version = np.lib.format.read_magic(file)
    read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read(file)
    if len(shape) not in (2, 3) or dtype.kind not in "buif" or min(shape) < 1:
        raise ValueError(f"expected a 2-D or 3-D array of numbers, not {dtype} {shape}")
    return ArrayHeader(shape, is_fortran, dtype, file.tell())


def stored_array(data: bytes) -> NDArray[Any]:
    """Return the array as a read-only view of `data`."""
    layout = read_layout(data)
    values = np.frombuffer(data, layout.dtype, math.prod(layout.shape), layout.offset)
    return values.reshape(layout.shape, order="F" if layout.is_fortran else "C")


def has_bands_first(shape: tuple[int, ...], channels: int | None = None) -> bool:
    """Whether a 3-D image is (N, H, W), and not (H, W, N). An end that equals `channels` is N."""
    first, middle, last = shape
    if first == last:
        raise ValueError(f"its shape {shape} could be (H, W, N) or (N, H, W); save it as a TIFF")
    if channels in (first, last):
        return channels == first
    if middle >= _LEAST_SQUARE_SIDE and middle in (first, last):
        return middle == last
    return first < last


def image_shape(shape: tuple[int, ...], channels: int | None = None) -> tuple[int, ...]:
    """Return the height, width and bands of an image that is stored in this `shape`."""
    if len(shape) == 2:
        return (*shape, 1)
    return (*shape[1:], shape[0]) if has_bands_first(shape, channels) else shape


def image_array(data: bytes, channels: int) -> NDArray[Any]:
    """Return an image as a read-only (H, W, N) view of `data`."""
    values = stored_array(data)
    if values.ndim == 3 and has_bands_first(values.shape, channels):
        return values.transpose(1, 2, 0)
    return np.atleast_3d(values)
