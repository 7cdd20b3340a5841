"""Arrays, tensors and PIL images as the files that stand for them. None is compressed."""

import io
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ...io.images.npy import image_shape
from ...io.images.raw import encode_raw

Encode = Callable[[Any], bytes]  # raises ValueError for what it cannot take
_CHANNEL_COUNTS = (1, 3, 4)
_MODES_OF_BANDS = ("L", "LA", "RGB", "RGBA", "CMYK")


def to_array(value: Any) -> NDArray[Any]:
    """Return the numbers in a list, an array, a PIL image or a tensor on any device."""
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.dtype.kind not in "buif":
        raise ValueError(f"holds {str(value)[:60]!r}, where numbers are expected")
    return array


def encoded(value: Any, encode: Encode) -> bytes:
    """Return the bytes of a file as they are, and anything else as `encode` writes it."""
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else encode(value)


def encode_upright(encode: Encode, value: Any) -> bytes:
    """Encode a picture, after turning a PIL image as its EXIF orientation says, as its file would be."""
    return encode(ImageOps.exif_transpose(value) if isinstance(value, Image.Image) else value)


def _channels_last(value: Any, counts: tuple[int, ...] = _CHANNEL_COUNTS) -> NDArray[Any]:
    """Return an (H, W) or (H, W, C) array. Where both ends could be channels, a tensor has them first."""
    array = to_array(value)
    may_start_with_channels = array.ndim == 3 and array.shape[0] in counts
    if may_start_with_channels and (hasattr(value, "detach") or array.shape[2] not in counts):
        array = array.transpose(1, 2, 0)
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in counts)):
        raise ValueError(
            f"has the shape {array.shape}, and not (H, W), (H, W, C) or (C, H, W) with C in {counts}"
        )
    return array[..., 0] if array.shape[2:] == (1,) else array


def encode_image(value: Any) -> bytes:
    """Encode 8-bit grey, RGB or RGBA pixels."""
    if isinstance(value, Image.Image) and not value.mode.startswith(("I", "F")):
        value = value.convert("RGB")
    pixels = _channels_last(value)
    if pixels.dtype != np.uint8:
        raise ValueError(f"holds {pixels.dtype}; scale its values to 0..255, and make them uint8")
    if pixels.ndim == 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    return encode_raw(pixels[..., :3])


def encode_bands(channels: int, value: Any) -> bytes:
    """Encode an image, of any depth, for a dataset that has other `channels` than three."""
    if isinstance(value, Image.Image) and value.mode not in _MODES_OF_BANDS and value.mode[0] not in "IF":
        value = value.convert("RGB")
    values = _channels_last(value, _CHANNEL_COUNTS if channels == 1 else (channels,))
    if values.ndim == 2:
        return _as_npy(values)
    if channels == 1:
        values = values[..., :3]
    # The file does not say which axis holds the bands, so it gets an order that cannot be mistaken.
    for stored in (values, values.transpose(2, 0, 1)):
        if stored.shape[0] != stored.shape[2] and image_shape(stored.shape) == values.shape:
            return _as_npy(stored)
    raise ValueError(f"has the shape {values.shape}, with more bands than pixels a side; pass a TIFF's bytes")


def _as_npy(values: NDArray[Any]) -> bytes:
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def encode_values(value: Any) -> bytes:
    """Encode depths, or a mask of valid pixels."""
    return _as_npy(_channels_last(value))


def encode_levels(value: Any) -> bytes:
    """Encode class ids or edges. Whole numbers of a wide type take the narrowest that holds them."""
    values = _channels_last(value)
    if values.dtype.kind != "f" and values.dtype not in (np.uint8, np.uint16):
        if values.min() < 0:
            raise ValueError(f"holds {values.min()}, where no value may be below 0")
        values = values.astype(np.min_scalar_type(int(values.max())))
    return _as_npy(values)


def encode_normals(value: Any) -> bytes:
    """Encode normals as 16-bit files hold them. Floats run from -1 to 1, and zeros or NaN are no normal."""
    values = _channels_last(value)
    if values.dtype.kind == "f":
        vectors = np.nan_to_num(values.astype(np.float32))
        if np.abs(vectors).max() > 1.01:
            raise ValueError("holds values beyond -1 to 1, so they are no unit vectors")
        values = np.rint((vectors.clip(-1, 1) + 1) * 32767.5).astype(np.uint16)
    return _as_npy(values)


def encode_segments(value: Any) -> bytes:
    """Encode segment ids as COCO's colours: R + 256 G + 65536 B."""
    ids = _channels_last(value)
    if ids.ndim == 3:
        return encode_image(value)
    if ids.dtype.kind == "f" or ids.min() < 0 or int(ids.max()) >= 1 << 24:
        raise ValueError(f"must hold whole numbers from 0 to {(1 << 24) - 1}")
    channels = np.ascontiguousarray(ids, "<u4").view(np.uint8).reshape(*ids.shape, 4)
    return encode_raw(channels[..., :3])
